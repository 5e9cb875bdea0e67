"""What `train`, `evaluate` and `demo` write and return."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lesionlab.datasets.splits import TEST, VALIDATION
from lesionlab.errors import InputError
from lesionlab.pipeline.scoring import LabelledPredictions
from lesionlab.reports.analysis import Analysis
from lesionlab.reports.cohort import StudyCohort
from lesionlab.reports.context import ReportContext
from lesionlab.reports.manuscript import FIGURES_DIRECTORY, TABLES_DIRECTORY
from lesionlab.reports.methods import METHODS_FILE
from lesionlab.reports.metric_names import METRIC_NAMES
from lesionlab.reports.page import format_p_value
from lesionlab.reports.privacy import REVIEW_FILE
from lesionlab.reports.review import build_galleries, write_review
from lesionlab.reports.run import REPORT_FILES, write_run_report
from lesionlab.reports.threshold import describe_threshold
from lesionlab.runtime.files import write_json
from lesionlab.tables.writing import write_csv

RESULT_FILES = ("left_out.csv", "predictions.csv", "lesions.csv", REVIEW_FILE, *REPORT_FILES, "metrics.json")
HEADLINE_METRICS = ("balanced_accuracy", "macro_auc")
MAX_SUMMARY_COMPARISONS = 12


def check_manuscript_directories(out: Path) -> None:
    """Raise `InputError` if `out` has a `tables` or `figures` directory that no run or evaluation wrote."""
    for directory in (out / TABLES_DIRECTORY, out / FIGURES_DIRECTORY):
        if directory.is_dir() and any(directory.iterdir()) and not (out / METHODS_FILE).exists():
            raise InputError(f"{directory} is not from an earlier result. Move it, or choose another --out.")


@dataclass(frozen=True)
class Result:
    """A finished test. A run can be passed wherever a model's path is expected."""

    out: Path
    metrics: dict[str, Any]
    """The contents of `metrics.json`."""
    predictions: pd.DataFrame
    """The contents of `predictions.csv`."""
    warnings: list[str]

    def __fspath__(self) -> str:
        return str(self.out)

    def summary(self) -> str:
        """Return the text that the command line prints."""
        lines = [
            *_summarize_analysis(Analysis.list_analyses(self.metrics)[0]),
            *_summarize_comparison(self.metrics),
        ]
        lines += self.warnings
        if (self.out / REVIEW_FILE).exists():
            lines.append(f"Errors and notes (patient data): {self.out / REVIEW_FILE}")
        return "\n".join([*lines, f"Report: {self.out / 'report.html'}"])


def _summarize_analysis(analysis: Analysis) -> list[str]:
    metrics, units = analysis.metrics, f"{analysis.unit}s"
    lines = [f"Tested on {metrics['images']:,} {units} in {metrics['groups']:,} groups."]
    if metrics["unfamiliar"]:
        lines.append(
            f"Rejected: {metrics['unfamiliar']:,}. Coverage: {_format_estimate(metrics['coverage'])}. "
            f"Balanced accuracy and AUC describe the accepted {units}."
        )
    lines += [f"{METRIC_NAMES[key]}: {_format_estimate(metrics[key])}" for key in HEADLINE_METRICS]
    if point := analysis.operating_point:
        suffix = ", with rejections as referrals" * bool(metrics["unfamiliar"])
        lines += [
            f"{METRIC_NAMES[f'flag_{key}']}{suffix}: {_format_estimate(point[key])}"
            for key in ("sensitivity", "specificity")
        ]
        if point["cases"] > metrics["images"]:
            lines.append(
                f"Sensitivity and specificity describe {point['cases']:,} {units}, including those outside "
                "the model's classes whose malignancy is known."
            )
        lines.append(describe_threshold(metrics["flag"]))
    return lines


def _summarize_comparison(metrics: dict[str, Any]) -> list[str]:
    compared = Analysis.find_comparison(metrics)
    if not compared or not (rows := compared.metrics["comparison"]["tests"]):
        return []
    lines = [
        f"{METRIC_NAMES[row['metric']]}, {row['first']} minus {row['second']}: "
        f"{_format_estimate(row | {'value': row['difference']}, '+')}, "
        f"Holm-adjusted p-value {format_p_value(row['p_holm'])}"
        for row in rows[:MAX_SUMMARY_COMPARISONS]
    ]
    lines += [f"The report has all {len(rows):,} comparisons."] * (len(rows) > len(lines))
    return [f"Paired differences, per {compared.unit}:", *lines]


def _format_estimate(estimate: dict[str, Any], sign: str = "") -> str:
    value, low, high = (estimate[key] for key in ("value", "low", "high"))
    if value is None:
        return "undefined"
    interval = "" if None in (low, high) else f" (95% interval {low:{sign}.3f} to {high:{sign}.3f})"
    return f"{value:{sign}.3f}{interval}"


def write_result(
    directory: Path,
    predictions: LabelledPredictions,
    metrics: dict[str, Any],
    context: ReportContext,
    *,
    excluded: pd.DataFrame,
    notes: Sequence[str],
    include_images: bool,
    subgroups: pd.DataFrame | None = None,
    splits: np.ndarray | None = None,
    curves: Sequence[dict[str, Any]] = (),
) -> None:
    """Write `RESULT_FILES`; `lesions.csv` only if the data has lesion ids.

    Args:
        directory: The output directory.
        predictions: The test predictions.
        metrics: The contents of `metrics.json`.
        context: The title, facts, warnings and methods of the report.
        excluded: The contents of `left_out.csv`.
        notes: Sentences on how the data was read, for the review page.
        include_images: Whether to write the review page.
        subgroups: The result of `build_subgroup_table`, for the cohort table.
        splits: As for `StudyCohort.from_dataset`. By default, the rows of `predictions` are the test split,
            and any other included rows, which recalibrated the model, are the validation split.
        curves: The training curves of each member.
    """
    readable, classes = predictions.table[predictions.is_readable], predictions.label_space.classes
    write_csv(excluded, directory / "left_out.csv")
    write_csv(predictions.table, directory / "predictions.csv")
    primary_rows = readable
    if lesions := predictions.lesions:
        write_csv(lesions.table, directory / "lesions.csv")
        primary_rows = lesions.table[lesions.is_readable] if "per_lesion" in metrics else readable
    cohort, table = predictions.cohort, predictions.cohort.dataset.table
    if splits is None:
        splits = np.where(table["image"].isin(excluded["image"]), "", VALIDATION)
        is_readable: np.ndarray = cohort.scan.readable[predictions.rows]
        readable_rows: np.ndarray = predictions.rows[is_readable]
        splits[readable_rows] = TEST
    study_cohort = StudyCohort.from_dataset(
        cohort.name,
        table,
        cohort.groups,
        splits,
        table[[]] if subgroups is None else subgroups,
        excluded["reason"],
    )
    write_run_report(
        directory, context, study_cohort, predictions=primary_rows, metrics=metrics, curves=curves
    )
    if include_images:
        paths = dict(predictions.dataset_rows[["image", "path"]].itertuples(index=False))
        galleries = build_galleries(readable, classes, paths)
        write_review(directory / REVIEW_FILE, context.title, context.warnings, notes, galleries)
    write_json(metrics, directory / "metrics.json")
