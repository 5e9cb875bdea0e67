"""Fitting a recipe on one partition, and saving it as a model."""

import shutil
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from lesionlab.datasets.dataset import SPLITS
from lesionlab.datasets.lesions import get_image_types
from lesionlab.datasets.readers.costs import read_costs
from lesionlab.datasets.splits import TEST, TRAIN, VALIDATION
from lesionlab.model.manifest import Manifest, write_manifest
from lesionlab.model.ood import OOD_IMAGE_SIZE, save_ood_detector
from lesionlab.model.training_index import TRAINING_INDEX_FILE, add_fingerprint_set
from lesionlab.pipeline.final_stages import build_manifest
from lesionlab.pipeline.partition import Partition
from lesionlab.pipeline.planning import RunPlan
from lesionlab.training.fit import FittedRecipe, fit_recipe
from lesionlab.training.fit_inputs import FitContext, FitData
from lesionlab.training.transfer import TransferData, fit_transfer_recipe
from lesionlab.training.transfer_head import build_coverage

OOD_IMAGES_PER_CLASS = 200


@dataclass(frozen=True)
class FittedModel:
    """A saved model, with what was learnt while fitting it."""

    partition: Partition
    data: FitData
    recipe: FittedRecipe
    manifest: Manifest
    directory: Path


def fit_model(
    plan: RunPlan,
    partition: Partition,
    auxiliary: Partition | None,
    *,
    test_count: int,
    time_limit_seconds: float,
    directory: Path,
    checkpoint_directory: Path,
) -> FittedModel:
    """Fit `plan` on `partition`, and write the model, without its card, into the new `directory`.

    Args:
        plan: The recipe and settings.
        partition: The training and validation splits.
        auxiliary: The data of `--auxiliary`.
        test_count: The number of images to be scored afterwards.
        time_limit_seconds: The time for fitting and for that scoring.
        directory: The model directory.
        checkpoint_directory: Holds what an interrupted run resumes from.

    Raises:
        InputError: The costs table is invalid, or as `fit_recipe`.
    """
    deadline, config = time.monotonic() + time_limit_seconds, plan.config
    costs_path = config.decision.costs_path
    costs = read_costs(costs_path, partition.classes) if costs_path else None
    directory.mkdir()
    train, network_train = partition.get_samples(TRAIN), partition.get_samples(TRAIN, include_partial=True)
    # Auxiliary data is never tested on, so both of its held-out splits serve as validation data.
    auxiliary_samples = (
        (auxiliary.get_samples(TRAIN), auxiliary.get_samples(VALIDATION, TEST)) if auxiliary else None
    )
    data = FitData(train, network_train, partition.get_samples(VALIDATION), auxiliary_samples, test_count)
    parent_model = plan.parent_model and plan.parent_model.replace_classes(partition.classes)
    context = FitContext(
        config.resources,
        config.limit,
        partition.seed,
        checkpoint_directory,
        parent_model,
        plan.feature_caches,
    )
    strata = [train.labels] if train.sources is None else [train.labels, train.sources]
    ood_indexes = pd.Series(train.labels).groupby(strata).head(OOD_IMAGES_PER_CLASS).index.to_numpy()
    ood_samples, dataset = train.select_rows(ood_indexes), partition.cohort.dataset
    save_ood_detector(
        directory,
        ood_samples.images[OOD_IMAGE_SIZE][ood_samples.rows],
        ood_samples.groups,
        short_sides=partition.cohort.scan.short_sides[ood_samples.rows],
        image_types=get_image_types(dataset.table, dataset.columns)[ood_samples.rows],
    )
    _save_training_index(directory, plan, partition, auxiliary)
    if plan.recipe.fits_frozen_head:
        transfer = _build_transfer_data(plan, partition)
        recipe, data = fit_transfer_recipe(
            plan.recipe, transfer, data, context, directory, deadline - time.monotonic()
        )
    else:
        recipe = fit_recipe(plan.recipe, data, context, directory, deadline - time.monotonic())
    manifest = build_manifest(plan, partition, recipe, data, costs).adjust_prevalence(
        config.decision.prevalence
    )
    write_manifest(manifest, directory)
    return FittedModel(partition, data, recipe, manifest, directory)


def _build_transfer_data(plan: RunPlan, partition: Partition) -> TransferData:
    samples = partition.get_samples(TRAIN, VALIDATION, include_partial=True)
    coverage = np.ones((len(partition.classes), 1), bool)
    if parent := plan.parent_model and plan.parent_model.manifest:
        coverage = build_coverage(
            partition.classes,
            partition.malignant_classes,
            partition.cohort.dataset.label_mapping,
            parent.classes,
            parent.malignant,
        )
    is_parent_trained = np.isin(samples.rows, partition.parent_trained_rows)
    return TransferData(plan.embedder, samples, is_parent_trained, coverage, plan.config.split.fold_count > 1)


def _save_training_index(
    directory: Path, plan: RunPlan, main: Partition, auxiliary: Partition | None
) -> None:
    if plan.parent_model:
        shutil.copyfile(plan.parent_model.directory / TRAINING_INDEX_FILE, directory / TRAINING_INDEX_FILE)
    for partition, splits in ((main, (TRAIN, VALIDATION)), (auxiliary, SPLITS)):
        if partition:
            rows, cohort = partition.get_rows(*splits), partition.cohort
            # A head on frozen networks is trained on the validation split too.
            is_trained = (partition.splits[rows] == TRAIN) | plan.recipe.fits_frozen_head
            add_fingerprint_set(directory, cohort.build_fingerprint_set(rows, is_trained))
