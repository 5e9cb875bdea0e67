"""Fitting and testing a recipe on each fold of a partition. A single split is one fold."""

import shutil
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from lesionlab.evaluation.curves import find_best_f1
from lesionlab.model.calibration import adjust_prior, apply_calibration
from lesionlab.model.ensemble import Ensemble
from lesionlab.model.manifest import Manifest, write_manifest
from lesionlab.model.metadata import Metadata
from lesionlab.model.ood import OOD_IMAGE_SIZE
from lesionlab.model.prediction_rows import OK
from lesionlab.model.validation_scores import set_thresholds
from lesionlab.pipeline.final_stages import compute_validation_probabilities
from lesionlab.pipeline.fitting import FittedModel, fit_model
from lesionlab.pipeline.held_out_scores import collect_validation_scores
from lesionlab.pipeline.input_checks import check_inputs
from lesionlab.pipeline.label_mapping import infer_unmatched_malignancy
from lesionlab.pipeline.partition import Partition
from lesionlab.pipeline.planning import RunPlan
from lesionlab.pipeline.scoring import EvaluationSet, LabelledPredictions, concatenate_predictions
from lesionlab.runtime.progress import log
from lesionlab.training.time_limit import TimeAllocator, measure_cpu_contention

REPORT_SECONDS = 6
MAX_REJECTION_SAMPLE_SIZE = 1000


class FoldResult(NamedTuple):
    """One fold's predictions for its test images."""

    predictions: LabelledPredictions
    image_only: LabelledPredictions
    """Without the metadata likelihood and the inputs."""
    per_member: dict[str, LabelledPredictions]
    tuned_f1_predictions: pd.Series
    """With two classes, whether each cohort row is positive at the threshold with the best validation F1."""
    seconds: float
    """The time that predicting took."""


def cross_validate(
    plan: RunPlan,
    partition: Partition,
    auxiliary: Partition | None,
    directory: Path,
    checkpoint_directory: Path,
    allocator: TimeAllocator,
) -> tuple[FittedModel, list[FoldResult]]:
    """Fit and test each fold of `partition`, then fit the final model, which `directory` keeps.

    Every fold is a complete fit, so nothing that scores an image was fitted on it. `allocator` divides the
    time equally, and accumulates the cached seconds. The other parameters are those of `fit_model`.

    Returns:
        The final model, and the result of each fit that had images to test.

    Raises:
        InputError: As `check_inputs` and `fit_model`.
    """
    check_inputs(partition, plan.config.input_columns)
    scan, folds = partition.cohort.scan, [*partition.folds, partition]
    results: list[FoldResult] = []
    for index, (fold, rows) in enumerate(zip(folds, partition.list_test_rows(), strict=True)):
        shutil.rmtree(directory, ignore_errors=True)
        if partition.folds:
            log.info("Final model." if fold is partition else f"Fold {index + 1}.")
        report_seconds = REPORT_SECONDS * measure_cpu_contention()
        allocator.reserved_seconds = report_seconds + scan.decode_seconds * len(rows) / len(scan)
        model = fit_model(
            plan,
            fold,
            auxiliary,
            test_count=len(rows),
            time_limit_seconds=allocator.remaining_seconds / (len(folds) - index),
            directory=directory,
            checkpoint_directory=checkpoint_directory,
        )
        allocator.cached_seconds += model.recipe.cached_seconds
        if len(rows):
            results.append(_test_model(model, rows))
    if not (scores := model.manifest.validation_scores):
        return model, results
    if partition.folds:
        sensitivity = plan.config.decision.target_sensitivity
        manifest = _pool_thresholds(model.manifest, results, sensitivity)
        # This estimates the saved thresholds, which pool all folds, without choosing any on the test rows.
        results = [
            _apply_thresholds(
                result,
                _pool_thresholds(manifest, results[:index] + results[index + 1 :], sensitivity),
                manifest,
            )
            for index, result in enumerate(results)
        ]
    else:
        scores = scores.model_copy(update={"rejection_rate": _measure_rejection_rate(model)})
        manifest = model.manifest.model_copy(update={"validation_scores": scores})
    write_manifest(manifest, directory)
    return replace(model, manifest=manifest), results


def _pool_thresholds(manifest: Manifest, results: list[FoldResult], sensitivity: float) -> Manifest:
    """Return `manifest` with the validation scores and the thresholds of the test rows of `results`."""
    predictions, image_only = (
        replace(concatenate_predictions(folds), label_space=manifest.label_space)
        for folds in ([result.predictions for result in results], [result.image_only for result in results])
    )
    return set_thresholds(manifest, collect_validation_scores(predictions, image_only), sensitivity)


def _apply_thresholds(result: FoldResult, held_out: Manifest, saved: Manifest) -> FoldResult:
    """Screen `result` at the thresholds of `held_out`. Its lesions report the rule of the `saved` model."""

    def screen_predictions(predictions: LabelledPredictions) -> LabelledPredictions:
        predictions = predictions.apply_threshold(held_out.flag_threshold or 0, held_out.lesion_threshold)
        lesions = predictions.fused_lesions and replace(predictions.fused_lesions, rule=saved.lesion_rule)
        return replace(predictions, fused_lesions=lesions)

    return result._replace(
        predictions=screen_predictions(result.predictions), image_only=screen_predictions(result.image_only)
    )


def _measure_rejection_rate(model: FittedModel) -> float:
    scan, ensemble = model.partition.cohort.scan, Ensemble(model.directory)
    rows = model.data.validation.rows[-MAX_REJECTION_SAMPLE_SIZE:]
    statuses = [
        status
        for chunk in np.array_split(rows, len(rows) // 16 + 1)
        for status in ensemble.check_images(scan.images[OOD_IMAGE_SIZE][chunk], scan.short_sides[chunk])
    ]
    return float(np.mean([status.name != OK for status in statuses]))


def _test_model(model: FittedModel, rows: np.ndarray) -> FoldResult:
    cohort, manifest = model.partition.cohort, model.manifest
    unmatched = [label for label in cohort.dataset.classes if label not in manifest.classes]
    malignancy = infer_unmatched_malignancy(unmatched, cohort.dataset, manifest.label_space)
    evaluation_set = EvaluationSet(cohort, rows, {}, unmatched_malignancy=malignancy)
    batch, seconds = evaluation_set.predict_images(Ensemble(model.directory))

    per_member = {}
    for index, fitted_head in model.recipe.member_heads.items():
        probabilities = batch.image_only_probabilities
        if len(probabilities):
            metadata = Metadata.create_unknown(len(probabilities))
            scores = fitted_head.head.compute_scores([batch.outputs[index]], metadata)
            probabilities = apply_calibration(scores, fitted_head.calibration)
            probabilities = adjust_prior(probabilities, model.data.train.prior, manifest.prior)
        per_member[manifest.members[index].name] = evaluation_set.attach_labels(
            manifest.label_space, manifest.decision_rule, batch.statuses, probabilities
        )
    predictions = evaluation_set.attach_batch(manifest, batch)
    image_only = evaluation_set.attach_batch(manifest, batch, uses_metadata=False)
    return FoldResult(predictions, image_only, per_member, _predict_at_best_f1(model, predictions), seconds)


def _predict_at_best_f1(model: FittedModel, predictions: LabelledPredictions) -> pd.Series:
    positive, partition = predictions.positive_index, model.partition
    if positive is None or not (y_true := model.data.validation.labels == positive).any():
        return pd.Series(dtype=bool)
    scores = compute_validation_probabilities(model.recipe, model.data, partition.cohort, model.manifest)[
        :, positive
    ]
    prevalence = partition.prior[positive] if partition.cohort.dataset.population_counts else None
    test_scores = predictions.table[f"p_{model.manifest.classes[positive]}"].to_numpy(float)
    return pd.Series(test_scores >= find_best_f1(y_true, scores, prevalence)[0], predictions.rows)
