"""Testing the systems of `evaluate` on the rows of a cohort that all of them may be tested on."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from lesionlab.datasets.dataset import Dataset
from lesionlab.errors import InputError
from lesionlab.images.corruptions import CORRUPTIONS
from lesionlab.model.ensemble import Ensemble
from lesionlab.model.input_columns import list_input_warnings
from lesionlab.model.manifest import describe_members
from lesionlab.pipeline.cohort import SYNTHETIC_WARNING, Cohort
from lesionlab.pipeline.comparison import (
    Classifier,
    compare_lesions,
    compare_systems,
    compute_differences,
    list_comparison_warnings,
    summarize_predictions,
)
from lesionlab.pipeline.overlap import find_model_overlap
from lesionlab.pipeline.scoring import EvaluationSet, LabelledPredictions
from lesionlab.pipeline.systems import Systems
from lesionlab.reports.methods import describe_prediction_table, describe_saved_model
from lesionlab.runtime.progress import log

OVERLAP_REASON = "the model has seen this image, lesion or patient"
BASELINE_NAME = "the model before recalibration"

type Recalibrator = Callable[[Ensemble, EvaluationSet], tuple[Ensemble, EvaluationSet]]
"""Returns the recalibrated model, and the rows that it has not seen."""


class RowSelection(NamedTuple):
    """The rows of a cohort to test on, and the record of the others."""

    rows: np.ndarray
    kept_dataset: Dataset
    counts: dict[str, int]
    """The entries of `metrics.json` that count excluded images."""
    warnings: list[str]


@dataclass
class Evaluation:
    """The predictions of every classifier, and what the report states besides the standard metrics."""

    classifiers: list[Classifier] = field(default_factory=list)
    """The report describes the first."""
    facts: dict[str, str] = field(default_factory=dict)
    methods: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    extra_metrics: dict[str, Any] = field(default_factory=dict)
    lesion_metrics: dict[str, Any] = field(default_factory=dict)
    """The additions to `per_lesion` in `metrics.json`."""


def select_common_rows(systems: Systems, cohort: Cohort, same_collection: bool | None) -> RowSelection:
    """Select the rows that no model has seen, and that every table, score and reader has a value for.

    `same_collection` is that of `find_model_overlap`. An excluded row counts under its first reason.

    Raises:
        InputError: No row remains, or it is unclear whether a model has seen a row.
    """
    directories = [model.ensemble.directory for model in systems.models.values()]
    overlap = find_model_overlap(directories, cohort, same_collection)
    if overlap.overlapping.all():
        raise InputError(
            f"All {len(overlap.overlapping):,} images of {cohort.name} overlap with the training data of "
            f"{'the' if len(directories) == 1 else 'a'} model, by image, lesion or patient, "
            "so no test image remains. Pass other data."
        )
    reasons = np.where(overlap.overlapping, OVERLAP_REASON, "").astype(object)
    counts, warnings = {"excluded_as_seen": int(overlap.overlapping.sum())}, list(overlap.warnings)
    for key, reason, subject, is_missing in systems.list_missing_rows():
        is_excluded = is_missing & (reasons == "")
        reasons[is_excluded] = reason
        counts[key] = counts.get(key, 0) + int(is_excluded.sum())
        if (reasons != "").all():
            raise InputError(
                f"The systems have no image of {cohort.name} in common: every remaining one lacks {subject}. "
                "Pass systems that cover the same images."
            )
        if is_excluded.any():
            warnings.append(
                f"{is_excluded.sum():,} of {len(reasons):,} images lack {subject} and are not tested. "
                "If hard cases were skipped, these metrics are too high."
            )
    return RowSelection(np.flatnonzero(reasons == ""), cohort.exclude_rows(reasons), counts, warnings)


def evaluate_systems(
    systems: Systems, cohort: Cohort, rows: np.ndarray, recalibrator: Recalibrator | None, robustness: bool
) -> Evaluation:
    """Test every system, and compare them if there are several.

    Args:
        systems: The systems.
        cohort: The data.
        rows: The rows of `select_common_rows`.
        recalibrator: Applied to the first model. Every system is then tested on the rows that it leaves.
        robustness: Whether to also test the first model on corrupted images.
    """
    evaluation = Evaluation()
    for name, (model, match) in systems.models.items():
        test_set = match.build_evaluation_set(cohort, rows)
        if evaluation.classifiers:
            evaluation.classifiers.append(Classifier(name, "model", test_set.test_model(model)))
        else:
            evaluation = _evaluate_first_model(name, model, test_set, recalibrator, robustness)
            rows = evaluation.classifiers[0].predictions.rows
        evaluation.warnings += [SYNTHETIC_WARNING] * model.manifest.synthetic
        evaluation.warnings += list_input_warnings(
            model.manifest.inputs, test_set.collect_metadata(model.manifest)
        )
    for name, table in systems.tables.items():
        if not evaluation.classifiers:
            evaluation.facts, evaluation.methods = {"Predictions": name}, describe_prediction_table(name)
        evaluation.classifiers.append(Classifier(name, "predictions", table.attach_labels(cohort, rows)))
        evaluation.warnings += table.warnings
    evaluation.warnings += [warning for entry in systems.assessments for warning in entry.warnings]
    if len(evaluation.classifiers) + len(systems.assessments) > 1:
        comparison = compare_systems(evaluation.classifiers, systems.assessments)
        evaluation.extra_metrics |= comparison
        evaluation.lesion_metrics |= compare_lesions(evaluation.classifiers, systems.assessments)
        evaluation.warnings += list_comparison_warnings(comparison)
    return evaluation


def _evaluate_first_model(
    name: str, model: Ensemble, test_set: EvaluationSet, recalibrator: Recalibrator | None, robustness: bool
) -> Evaluation:
    facts = {"Method": model.manifest.method, "Members": describe_members(model.manifest.members)}
    baselines = []
    if recalibrator:
        original, row_count = model, len(test_set.rows)
        model, test_set = recalibrator(original, test_set)
        baselines.append(Classifier(BASELINE_NAME, "model", test_set.test_model(original)))
        facts["Recalibrated"] = (
            f"on {row_count - len(test_set.rows):,} other images of {test_set.cohort.name}"
        )
    manifest, (batch, _) = model.manifest, test_set.predict_images(model)
    predictions = test_set.attach_batch(manifest, batch)
    evaluation = Evaluation(
        [Classifier(name, "model", predictions), *baselines],
        {"Model id": model.model_id, **facts},
        describe_saved_model(name, manifest, is_recalibrated=bool(recalibrator)),
    )
    if not np.allclose(batch.probabilities, batch.image_only_probabilities):
        image_only = test_set.attach_batch(manifest, batch, uses_metadata=False)
        evaluation.extra_metrics["without_metadata"] = image_only.compute_metrics()
        if image_only.lesions:
            evaluation.lesion_metrics["without_metadata"] = image_only.lesions.compute_metrics()
    if robustness:
        evaluation.extra_metrics["robustness"] = _measure_robustness(model, test_set, predictions)
    return evaluation


def _measure_robustness(
    model: Ensemble, test_set: EvaluationSet, predictions: LabelledPredictions
) -> dict[str, Any]:
    metrics = {}
    for name, corruption in CORRUPTIONS.items():
        log.info("Testing with %s.", name)
        corrupted = test_set.test_model(model, corruption)
        metrics[name] = {
            **summarize_predictions(corrupted),
            "difference": compute_differences(corrupted, predictions),
        }
    return metrics
