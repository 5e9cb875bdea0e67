"""One method on one partition: fit, test once, and write the run. `train` and `benchmark` use it."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lesionlab.datasets.splits import TEST, TRAIN
from lesionlab.datasets.subgroups import build_subgroup_table
from lesionlab.evaluation.curves import find_best_f1
from lesionlab.evaluation.metrics import compute_ranking_scores
from lesionlab.model.manifest import check_prevalence, describe_members
from lesionlab.pipeline.clinical_metrics import compute_all_metrics
from lesionlab.pipeline.cross_validation import FoldResult, cross_validate
from lesionlab.pipeline.fitting import FittedModel
from lesionlab.pipeline.overrun import PhaseSeconds, list_overrun_warnings
from lesionlab.pipeline.partition import Partition
from lesionlab.pipeline.planning import RunPlan
from lesionlab.pipeline.result import RESULT_FILES, Result, write_result
from lesionlab.pipeline.run_description import build_report_context
from lesionlab.pipeline.scoring import LabelledPredictions, concatenate_predictions
from lesionlab.reports.card import write_card
from lesionlab.reports.cohort import FOLD_PREFIX
from lesionlab.runtime.files import write_json
from lesionlab.runtime.progress import log
from lesionlab.tables.writing import write_csv
from lesionlab.training.time_limit import TimeAllocator

RUN_FILES = ("model", "plan.json", "split.csv", "curves.json", *RESULT_FILES)
LEAKY_WARNING = (
    "Leaky split: images were split without regard to patients or lesions. These metrics are too high."
)


@dataclass(frozen=True)
class TrainingRun:
    """A plan and the data to run it on."""

    plan: RunPlan
    partition: Partition
    auxiliary: Partition | None
    is_leaky: bool = False

    def describe_identity(self) -> dict[str, Any]:
        """Return the settings that must be equal for an interrupted run to resume."""
        return {
            **self.plan.describe_settings(),
            "data": self.partition.cohort.compute_digest(),
            "seed": self.partition.seed,
            "split": self.plan.config.split.fractions,
            "folds": len(self.partition.folds),
            "machine": self.plan.config.stored_timings,
        }


@dataclass(frozen=True)
class RunEvaluation:
    """The result of `evaluate_run`."""

    predictions: LabelledPredictions
    metrics: dict[str, Any]
    warnings: list[str]
    subgroups: pd.DataFrame


def execute_run(
    run: TrainingRun, staging_directory: Path, checkpoint_directory: Path, out: Path, start_time: float
) -> Result:
    """Fit and test `run`, and write `RUN_FILES` into `staging_directory`, which is to become `out`.

    `checkpoint_directory` outlives an interruption. The time limit counts from `start_time`, a value of
    `time.monotonic`.

    Raises:
        InputError: An option does not fit the data, or as `fit_model`.
    """
    config, recipe, cohort = run.plan.config, run.plan.recipe, run.partition.cohort
    subgroups = build_subgroup_table(cohort.dataset, config.report.subgroup_columns, cohort.name)
    if config.decision.prevalence:
        check_prevalence(config.decision.prevalence, bool(run.partition.malignant_classes))
    for note in recipe.notes:
        log.info("%s", note)
    log.info("Members: %s.", describe_members([member.architecture for member in recipe.members]))
    allocator = TimeAllocator(start_time + config.limit.seconds)
    fit_start_time = time.monotonic()
    model, results = cross_validate(
        run.plan, run.partition, run.auxiliary, staging_directory / "model", checkpoint_directory, allocator
    )
    fit_end_time = time.monotonic()
    evaluation = evaluate_run(run, model, results, subgroups)
    evaluation.metrics["train_seconds"] = time.monotonic() - start_time + allocator.cached_seconds
    # `benchmark` decodes and groups the images before `start_time`.
    search_seconds = fit_start_time - cohort.decode_end_time if cohort.decode_end_time > start_time else 0
    scoring_seconds = sum(result.seconds for result in results)

    def list_warnings() -> list[str]:
        phase_seconds = PhaseSeconds(
            reading=fit_start_time - start_time - search_seconds,
            duplicate_search=search_seconds,
            training=fit_end_time - fit_start_time - scoring_seconds,
            scoring=scoring_seconds,
            reporting=time.monotonic() - fit_end_time,
        )
        return [*evaluation.warnings, *list_overrun_warnings(phase_seconds, config.limit.seconds)]

    write_run(staging_directory, run, model, replace(evaluation, warnings=list_warnings()))
    # The warning in the report cannot include the time that writing the report takes. This one does.
    return Result(out, evaluation.metrics, evaluation.predictions.table, list_warnings())


def evaluate_run(
    run: TrainingRun, model: FittedModel, results: Sequence[FoldResult], subgroups: pd.DataFrame
) -> RunEvaluation:
    """Pool the fold `results` of `run`, whose final model is `model`, and compute metrics by `subgroups`."""
    partition, manifest = run.partition, model.manifest
    predictions = concatenate_predictions([result.predictions for result in results])
    predictions = replace(predictions, label_space=manifest.label_space, rule=manifest.decision_rule)
    metrics = compute_all_metrics(predictions, subgroups, run.plan.config.decision.prevalence)
    image_only = concatenate_predictions([result.image_only for result in results])
    if manifest.metadata_likelihood or not image_only.table.equals(predictions.table):
        metrics["without_metadata"] = image_only.compute_metrics()
        if "per_lesion" in metrics and image_only.lesions:
            metrics["per_lesion"]["without_metadata"] = image_only.lesions.compute_metrics()
    for name in results[0].per_member:
        member_predictions = concatenate_predictions([result.per_member[name] for result in results])
        metrics.setdefault("members", {})[name] = member_predictions.compute_metrics()
    metrics |= _compute_f1_metrics(predictions, results) | {
        "excluded_as_seen": partition.overlap_count,
        "images_per_second": len(predictions.labels) / sum(result.seconds for result in results),
        "leaky_split": run.is_leaky,
        "folds": len(results),
    }
    warnings = [*partition.cohort.list_warnings(), *partition.warnings, *model.recipe.warnings]
    return RunEvaluation(predictions, metrics, [LEAKY_WARNING] * run.is_leaky + warnings, subgroups)


def write_run(directory: Path, run: TrainingRun, model: FittedModel, evaluation: RunEvaluation) -> None:
    """Write `RUN_FILES` for `run` and its `evaluation` into `directory`, and the card of `model`."""
    plan, partition = run.plan, run.partition
    curves = [member.curves for member in model.recipe.members if member.curves]
    write_json(_describe_plan(run, model), directory / "plan.json")
    write_json(curves, directory / "curves.json")
    write_csv(partition.build_table(), directory / "split.csv")
    context = build_report_context(
        plan, model, evaluation.warnings, evaluation.metrics["train_seconds"], run.is_leaky
    )
    parent_directory = plan.parent_model.directory if plan.parent_model else None
    write_card(model.directory, model.manifest, evaluation.metrics, parent_directory, context)
    notes = [
        *partition.kept_dataset.notes,
        *(f"Auxiliary data: {note}" for note in (run.auxiliary.kept_dataset.notes if run.auxiliary else ())),
        *plan.recipe.notes,
        *model.recipe.head.notes,
    ]
    write_result(
        directory,
        evaluation.predictions,
        evaluation.metrics,
        context,
        excluded=partition.kept_dataset.excluded,
        notes=notes,
        subgroups=evaluation.subgroups,
        splits=_label_splits(partition),
        curves=curves,
        include_images=plan.config.report.include_images,
    )


def _label_splits(partition: Partition) -> np.ndarray:
    """Return each row's split. Under cross-validation, it is the fold that tests the row, if any does."""
    if not partition.folds:
        return partition.splits
    names = [f"{FOLD_PREFIX}{index + 1}" for index in range(len(partition.folds))]
    untested = np.where(partition.splits == "", "", TRAIN)
    return np.select([fold.splits == TEST for fold in partition.folds], names, untested)


def _describe_plan(run: TrainingRun, model: FittedModel) -> dict[str, Any]:
    """Return the contents of `plan.json`."""
    head, config, recipe = model.recipe.head.head, run.plan.config, run.plan.recipe
    estimators = {"reducer": [head.reducer], "learners": head.learners, "combiner": [head.combiner]}
    return {
        "lesionlab": version("lesionlab"),
        "request": run.plan.describe_settings(),
        "seed": run.partition.seed,
        "initial_weights": run.plan.initial_weights,
        "device": str(config.resources.device),
        "members": [
            plan.model_copy(
                update={"architecture": member.architecture, "schedule": member.schedule}
            ).model_dump()
            for plan, member in zip(recipe.members, model.recipe.members, strict=True)
        ],
        "teachers": [plan.replace_epochs(config.limit.epochs).model_dump() for plan in recipe.teachers],
        "online_distillation": recipe.distills_online,
        "head": {
            "reads": head.layout.reads,
            "metadata": head.layout.metadata and head.layout.metadata.style,
            "evidence": recipe.head.uses_metadata_likelihood,
            **{
                role: [" ".join(repr(estimator).split()) for estimator in values if estimator is not None]
                for role, values in estimators.items()
            },
        },
    }


def _compute_f1_metrics(predictions: LabelledPredictions, results: Sequence[FoldResult]) -> dict[str, float]:
    """With two classes, return F1 at the validation data's best threshold and at the test data's."""
    tuned, positive = (
        pd.concat([result.tuned_f1_predictions for result in results]),
        predictions.positive_index,
    )
    if (
        positive is None
        or len(tuned) != len(predictions.rows)
        or not (y_true := predictions.labels == positive).any()
    ):
        return {}
    y_pred = tuned[predictions.rows[predictions.is_scored]].to_numpy(bool)
    scores = compute_ranking_scores(predictions.arrays.probabilities, positive, predictions.labels)[
        :, positive
    ]
    return {
        "tuned_f1": float(2 * (y_pred & y_true).sum() / (y_pred.sum() + y_true.sum())),
        "test_optimal_f1": find_best_f1(y_true, scores)[1],
    }
