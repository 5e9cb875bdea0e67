"""The report and the manuscript files of `train` and `evaluate`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from lesionlab.datasets.vocabulary.diagnoses import get_display_name
from lesionlab.reports.analysis import Analysis
from lesionlab.reports.cohort import StudyCohort, build_cohort_tables, list_flow_steps
from lesionlab.reports.context import ReportContext
from lesionlab.reports.flow import build_flow_table, plot_flow
from lesionlab.reports.manuscript import FIGURES_DIRECTORY, TABLES_DIRECTORY, write_manuscript_files
from lesionlab.reports.methods import METHODS_FILE, build_methods_paragraph, describe_target_condition
from lesionlab.reports.metric_names import (
    CALIBRATION_METRIC_NAMES,
    CALIBRATION_OUTCOME_NAMES,
    SCREENING_METRIC_NAMES,
    get_metric_names,
)
from lesionlab.reports.page import render_template
from lesionlab.reports.plots import plot_training
from lesionlab.reports.privacy import redact_warnings
from lesionlab.reports.run_figures import draw_metric_figures
from lesionlab.reports.run_tables import build_metric_tables, get_subgroup_metric_names

REPORT_FILES = (TABLES_DIRECTORY, FIGURES_DIRECTORY, METHODS_FILE, "report.html")
LEAKY_TITLE = "Leaky split: not a valid result"
MIN_CLASS_SIZE = 20
"""The report warns about classes with fewer test cases."""
MAX_RECALL_ROWS = 8
MAX_CONFUSION_ROWS = 5


class _Subgroup(NamedTuple):
    auc: float
    column: str
    value: str


class _Confusion(NamedTuple):
    label: str
    prediction: str
    case_count: int
    class_size: int


def write_run_report(
    directory: Path,
    context: ReportContext,
    cohort: StudyCohort,
    *,
    predictions: pd.DataFrame,
    metrics: dict[str, Any],
    curves: Sequence[dict[str, Any]] = (),
) -> None:
    """Write `REPORT_FILES`, which have no photographs, ids or quotations of the data.

    Args:
        directory: The output directory.
        context: The title, facts, warnings and methods.
        cohort: The included images.
        predictions: The readable rows of `lesions.csv` if `metrics` has `per_lesion`, otherwise those of
            `predictions.csv`.
        metrics: The contents of `metrics.json`.
        curves: The training curves of each member.
    """
    title = LEAKY_TITLE * context.is_leaky
    steps = list_flow_steps(cohort, _count_unclassified(metrics, int(cohort.is_tested.sum())))
    tables = build_cohort_tables(cohort) | {"flow": build_flow_table(steps)} | build_metric_tables(metrics)
    if title:
        tables = {stem: replace(table, caption=f"{table.caption}. {title}") for stem, table in tables.items()}
    figures = {"flow": plot_flow(steps, title=title)} | draw_metric_figures(metrics, predictions, title)
    if training_figure := plot_training(curves, title):
        figures["training"] = training_figure
    write_manuscript_files(directory, tables, figures)
    warnings, paragraph = redact_warnings(context.warnings), build_methods_paragraph(context, cohort, metrics)
    render_template("methods.md", directory / METHODS_FILE, warnings=warnings, paragraph=paragraph)

    analyses = Analysis.list_analyses(metrics)
    primary, classes = analyses[0].metrics, list(metrics["per_class"])
    per_class = primary["per_class"]
    present_classes = [name for name in classes if per_class[name]["accepted"]]
    classes_by_recall = sorted(present_classes, key=lambda name: per_class[name]["recall"]["value"])
    render_template(
        "run.html",
        directory / "report.html",
        title=context.title,
        warnings=warnings,
        facts=context.facts,
        system_name=context.system_name,
        target_condition=describe_target_condition(metrics.get("flag", {}).get("malignant", ())),
        data_name=cohort.name,
        test_size=cohort.count_sample(cohort.is_tested),
        metrics=metrics,
        analyses=analyses,
        analysis=analyses[0],
        compared=Analysis.find_comparison(metrics),
        primary=primary,
        unit=analyses[0].unit,
        classes=classes,
        metric_names=get_metric_names(len(classes)),
        screening_names=SCREENING_METRIC_NAMES,
        calibration_names=CALIBRATION_METRIC_NAMES,
        outcome_names=CALIBRATION_OUTCOME_NAMES,
        subgroup_names=get_subgroup_metric_names(analyses[0]),
        get_display_name=get_display_name,
        present_classes=present_classes,
        min_class_size=MIN_CLASS_SIZE,
        small_classes=[name for name in present_classes if per_class[name]["accepted"] < MIN_CLASS_SIZE],
        lowest_recall_classes=classes_by_recall[:MAX_RECALL_ROWS],
        confusions=_find_top_confusions(np.array(primary["confusion"]), classes),
        worst_subgroup=_find_worst_subgroup(primary),
        tables=tables,
        figures=figures,
        methods=paragraph,
    )


def _count_unclassified(metrics: Mapping[str, Any], test_count: int) -> dict[str, int]:
    unknown_count = sum(entry["images"] for entry in metrics.get("unknown_classes", {}).values())
    return {
        "Rejected, counted as test-positive" if "flag" in metrics else "Rejected": metrics["unfamiliar"],
        "Diagnosis outside the predicted classes": unknown_count,
        "Marked unreadable in the predictions": test_count - metrics["images"] - unknown_count,
    }


def _find_worst_subgroup(metrics: Mapping[str, Any]) -> _Subgroup | None:
    """Return the subgroup with the lowest AUC, excluding those marked `too_small`."""
    subgroups = [
        _Subgroup(auc, column, value)
        for column, metrics_by_value in metrics.get("subgroups", {}).items()
        for value, subgroup in metrics_by_value.items()
        if not subgroup["too_small"]
        and (auc := subgroup.get("auc", subgroup.get("macro_auc"))["value"]) is not None
    ]
    return min(subgroups, default=None)


def _find_top_confusions(confusion: np.ndarray, classes: Sequence[str]) -> list[_Confusion]:
    confusions = [
        _Confusion(classes[row], classes[column], confusion[row, column], confusion[row].sum())
        for row, column in np.argwhere(confusion).tolist()
        if row != column
    ]
    # Sort by rate: by count, the majority class would fill the list and displace missed melanomas.
    return sorted(confusions, key=lambda entry: -entry.case_count / entry.class_size)[:MAX_CONFUSION_ROWS]
