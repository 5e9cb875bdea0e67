"""The groups of a cohort that overlap with the training data of saved models."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lesionlab.errors import InputError
from lesionlab.model.training_index import OverlapMasks, find_training_overlap
from lesionlab.pipeline.cohort import Cohort


class TrainingOverlap(NamedTuple):
    """Masks over a cohort's rows."""

    overlapping: np.ndarray
    """Rows whose group a model was trained or calibrated on."""
    trained: np.ndarray
    """Those of `overlapping` whose group a network was trained on."""
    warnings: list[str]


def find_model_overlap(
    model_directories: Sequence[Path], cohort: Cohort, same_collection: bool | None
) -> TrainingOverlap:
    """Return the groups of `cohort` that any model in `model_directories` has seen.

    `same_collection` says whether equal ids name the same patient or lesion; None means unknown. Globally
    unique ids always do, and so do all ids if most of the duplicate images have equal ids.

    Raises:
        InputError: `same_collection` is None and the result depends on it, or a model's index is damaged.
    """
    return combine_matches(match_models(model_directories, cohort, same_collection), cohort, same_collection)


def match_models(
    model_directories: Sequence[Path], cohort: Cohort, same_collection: bool | None
) -> list[OverlapMasks]:
    """Return `find_training_overlap` of `cohort` for each of `model_directories`."""
    table, scan = cohort.dataset.table, cohort.scan
    return [find_training_overlap(path, table, scan, same_collection) for path in model_directories]


def combine_matches(
    matches: Sequence[OverlapMasks], cohort: Cohort, same_collection: bool | None
) -> TrainingOverlap:
    """Return `find_model_overlap`, with its errors, from the `matches` of `match_models`."""
    table, scan = cohort.dataset.table, cohort.scan
    overlapping, trained, id_collisions = np.array(matches, bool).reshape(-1, 3, len(table)).any(axis=0)
    overlapping, trained = (cohort.expand_to_groups(mask) for mask in (overlapping, trained))
    warnings = []
    is_unclear = id_collisions & ~overlapping & scan.readable
    if is_unclear.any():
        finding = f"{is_unclear.sum():,} images have an id that the model's training data has too"
        if same_collection is None:
            raise InputError(
                f"{cohort.name}: {finding}, such as '{table['image'][is_unclear].iloc[0]}'. Pass "
                "--same-collection if equal ids are the same patient, to leave them out of the test, or "
                "--no-same-collection if this data assigns its own ids."
            )
        warnings.append(
            f"{finding}. They count as another collection's; if it is the same one, pass --same-collection."
        )
    return TrainingOverlap(overlapping, trained, warnings)
