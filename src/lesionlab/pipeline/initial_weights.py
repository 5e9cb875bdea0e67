"""Whether `auto` starts from a starter model, as it does by default unless that model has seen the data."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd

from lesionlab.datasets.dataset import Dataset
from lesionlab.images.scan import scan_images
from lesionlab.model.ensemble import STARTER_DIRECTORY
from lesionlab.model.training_index import OverlapMasks, find_training_overlap
from lesionlab.pipeline.config import RunConfig
from lesionlab.pipeline.planning import RunPlan, plan_run
from lesionlab.runtime.progress import suppress_info_logs

PROBE_IMAGE_COUNT = 32
NETWORK_OPTIONS = ("from_", "backbone", "plan", "distill", "size")
"""Each of these chooses the networks or their initial weights."""
OVERLAP_NOTE = (
    "The starter model has seen some of these images, lesions or patients, so training starts from ImageNet. "
    "--from starter would use it, and never test on what it has seen."
)


def plan_default_run(config: RunConfig, dataset: Dataset) -> RunPlan:
    """Return `plan_run` of `config`, from the starter model if it has seen none of a sample of `dataset`.

    The caller must pass the plan to `replan_on_overlap` once all images are decoded.
    """
    return plan_default_runs([config], dataset, checks_all_images=False)[0]


def plan_default_runs(
    configs: Sequence[RunConfig], dataset: Dataset, checks_all_images: bool
) -> list[RunPlan]:
    """Return `plan_default_run` for each of `configs`. They share their split settings, and one scan.

    With `checks_all_images`, a sample without overlap is followed by all images, so the plans are final.
    """

    def check_rows(table: pd.DataFrame) -> bool:
        scan = scan_images(list(table["path"]))
        masks = find_training_overlap(STARTER_DIRECTORY, table, scan, configs[0].split.same_collection)
        return _has_possible_overlap(masks, configs[0])

    @cache
    def has_overlap() -> bool:
        step = max(len(dataset.table) // PROBE_IMAGE_COUNT, 1)
        with suppress_info_logs():
            if check_rows(dataset.table.iloc[::step]):
                return True
        return checks_all_images and step > 1 and check_rows(dataset.table)

    return [
        _plan_by_overlap(config, dataset.predefined_splits, has_overlap())
        if _can_default_to_starter(config)
        else plan_run(config, dataset.predefined_splits)
        for config in configs
    ]


def _can_default_to_starter(config: RunConfig) -> bool:
    options = config.method.options
    return (
        config.method.name == "auto"
        and options.get("pretrained") is not False
        and not any(map(options.get, NETWORK_OPTIONS))
    )


def replan_on_overlap(plan: RunPlan, dataset: Dataset, matches: Sequence[OverlapMasks]) -> RunPlan | None:
    """Return a plan from ImageNet if `plan` defaults to a starter model that has seen part of `dataset`.

    `matches` are the results of `find_training_overlap` for `plan.parent_directories`.
    """
    if plan.defaults_to_starter and any(_has_possible_overlap(masks, plan.config) for masks in matches):
        return _plan_by_overlap(plan.config, dataset.predefined_splits, True)
    return None


def _plan_by_overlap(config: RunConfig, predefined_splits: np.ndarray, overlaps: bool) -> RunPlan:
    plan = plan_run(config, predefined_splits, defaults_to_starter=not overlaps)
    if overlaps:
        return replace(plan, recipe=replace(plan.recipe, notes=[OVERLAP_NOTE, *plan.recipe.notes]))
    return plan


def _has_possible_overlap(masks: OverlapMasks, config: RunConfig) -> bool:
    is_unclear = config.split.same_collection is None and masks.id_collisions.any()
    return bool(masks.overlapping.any() or is_unclear)
