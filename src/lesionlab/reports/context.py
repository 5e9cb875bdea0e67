"""The description of a run that its report and its model card have in common."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd


@dataclass(frozen=True)
class ReportContext:
    """The heading of a report or a model card."""

    title: str
    facts: Mapping[str, str]
    """Name-value pairs, such as the method and the training time."""
    warnings: Sequence[str] = ()
    counts: pd.DataFrame | None = None
    """Images by class (rows) and split (columns)."""
    system_name: str = ""
    """The model or the table of predictions that was tested."""
    methods: Sequence[str] = ()
    """The sentences of the methods paragraph that describe the split and that system."""
    initial_weights: str = ""
    """Of a trained model: the value of `RunPlan.initial_weights`."""
    has_duplicate_search: bool = True
    """False if the images were not decoded, so that only ids define the groups."""
    is_leaky: bool = False
    """Whether the data was split by image instead of by group."""
