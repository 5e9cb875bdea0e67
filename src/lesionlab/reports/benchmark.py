"""The report of `benchmark`: an HTML page, with its tables and figures as manuscript files."""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lesionlab.errors import InputError
from lesionlab.evaluation.comparison import compute_mean_interval
from lesionlab.reports import benchmark_tables as tables
from lesionlab.reports.benchmark_tables import LEAKY_SUFFIX, BenchmarkRun
from lesionlab.reports.figures import RenderedFigure
from lesionlab.reports.manuscript import FIGURES_DIRECTORY, TABLES_DIRECTORY, Table, write_manuscript_files
from lesionlab.reports.metric_names import get_metric_names
from lesionlab.reports.page import render_template
from lesionlab.reports.plots import (
    ForestRow,
    Line,
    plot_confusion,
    plot_forest,
    plot_precision_recall,
    plot_roc,
    plot_training,
)
from lesionlab.reports.predictions import compute_class_curves
from lesionlab.reports.privacy import REVIEW_FILE, redact_warnings
from lesionlab.reports.review import write_review
from lesionlab.tables.writing import write_csv

__all__ = ["LEAKY_SUFFIX", "OUTPUTS", "BenchmarkRun", "write_benchmark_report"]

OUTPUTS = (TABLES_DIRECTORY, FIGURES_DIRECTORY, "results.csv", REVIEW_FILE, "report.html")

# Methods are ranked by the first metric.
MULTICLASS_PRIMARY_METRICS = ("balanced_accuracy", "macro_auc", "macro_auc_pr", "macro_f1", "accuracy")
BINARY_PRIMARY_METRICS = ("macro_auc", "auc_pr", "f1", "balanced_accuracy", "accuracy")
MEAN_NOTE = "Means over the repeats, with 95% t intervals. CI, confidence interval."
DIFFERENCE_NOTE = (
    "Corrected resampled t-tests, not adjusted for multiple comparisons. CI, confidence interval."
)


def write_benchmark_report(
    directory: Path,
    runs: Sequence[BenchmarkRun],
    *,
    notes: Sequence[str],
    warnings: Sequence[str] = (),
    include_images: bool = True,
    data_description: str = "",
) -> pd.DataFrame:
    """Compare the methods of a benchmark and write `OUTPUTS`.

    Args:
        directory: The output directory.
        runs: The finished runs, one for each method and repeat.
        notes: Sentences on the data and the protocol, for the review page.
        warnings: Sentences shown at the top of both pages. The report redacts their quotations.
        include_images: Whether to write the review page, which is patient data.
        data_description: The name and size of the data.

    Returns:
        The summary table, with the columns method, repeats, metric, mean, low and high.

    Raises:
        InputError: `runs` is empty.
    """
    if not runs:
        raise InputError("No run has finished, so there is nothing to compare.")
    runs_by_method = tables.group_by_method(runs)
    classes = next(iter(runs_by_method.values()))[0].classes
    primary_metrics = BINARY_PRIMARY_METRICS if len(classes) == 2 else MULTICLASS_PRIMARY_METRICS
    metric_names = get_metric_names(len(classes))

    results = tables.build_results_table(runs_by_method)
    summary = tables.build_summary_table(results)
    leaky_methods = [method for method, method_runs in runs_by_method.items() if method_runs[0].leaky]
    ranking = summary[summary["metric"] == primary_metrics[0]].sort_values(
        "mean", ascending=False, kind="stable"
    )
    methods = sorted(ranking["method"], key=leaky_methods.__contains__)
    runs_by_method = {method: runs_by_method[method] for method in methods}
    paired = tables.build_paired_table(runs_by_method, primary_metrics)
    members = tables.build_nested_table(runs_by_method, "members", "member")
    per_class = tables.build_nested_table(runs_by_method, "per_class", "class")
    leakage = tables.build_leakage_table(runs_by_method, primary_metrics)
    confusion = tables.build_confusion_table(runs_by_method)

    estimates = summary.set_index(["metric", "method"])[["mean", "low", "high"]]
    plotted_metrics = primary_metrics[:2]
    forest_rows = [
        ForestRow(
            method,
            np.array([estimates.loc[(key, method), :] for key in plotted_metrics]),
            method in leaky_methods,
        )
        for method in methods
    ]
    curves = {
        method: [compute_class_curves(run.predictions, run.classes, run.positive) for run in method_runs]
        for method, method_runs in runs_by_method.items()
    }
    macro_curves = {method: _average_over_classes(repeats) for method, repeats in curves.items()}
    overview_plots = {
        "summary": plot_forest(forest_rows, [metric_names[key] for key in plotted_metrics], "Leaky split"),
        **_plot_mean_curves(macro_curves, dashed_labels=leaky_methods),
    }
    method_plots = {
        method: _plot_method(method, runs_by_method[method], curves[method], confusion) for method in methods
    }

    manuscript_tables = {
        stem: Table.from_estimates(caption, values, note, metric_names)
        for stem, caption, values, note in (
            ("summary", "Performance by method", summary, MEAN_NOTE),
            ("paired-differences", "Paired differences: method minus other", paired, DIFFERENCE_NOTE),
            ("members", "Performance by ensemble member", members, MEAN_NOTE),
            ("per-class", "Performance by class", per_class, MEAN_NOTE),
            ("leaky-minus-honest", "Leaky split minus grouped split", leakage, DIFFERENCE_NOTE),
        )
        if len(values)
    }
    figures = overview_plots | {
        f"{kind}-{_make_file_stem(method)}": figure
        for method, plots in method_plots.items()
        for kind, figure in plots.items()
    }
    write_manuscript_files(directory, manuscript_tables, figures)
    write_csv(confusion, directory / TABLES_DIRECTORY / "confusion.csv")
    write_csv(results, directory / "results.csv")
    if include_images:
        write_review(directory / REVIEW_FILE, "Benchmark", warnings, notes)
    screenings = [run.metrics["flag"] for run in runs if "flag" in run.metrics]
    render_template(
        "benchmark.html",
        directory / "report.html",
        title="Benchmark",
        data_description=data_description,
        warnings=redact_warnings(warnings),
        weakest_screening=min(
            screenings, key=lambda flag: flag.get("threshold_positive_count") or 0, default=None
        ),
        metric_names=metric_names,
        primary_metrics=primary_metrics,
        is_binary=len(classes) == 2,
        positive=runs[0].positive or classes[-1],
        repeat_counts={method: len(method_runs) for method, method_runs in runs_by_method.items()},
        leaky_methods=leaky_methods,
        available_metrics=set(summary["metric"]),
        summary=_group_rows(summary, "method"),
        paired=_group_rows(paired, "method", "other"),
        members=_group_rows(members, "method", "member"),
        per_class=_group_rows(per_class, "method", "class"),
        leakage=_group_rows(leakage, "method"),
        overview_plots=overview_plots,
        method_plots=method_plots,
    )
    return summary


def _average_over_classes(repeats: list[dict[str, np.ndarray]]) -> list[np.ndarray]:
    return [np.mean(list(curves.values()), axis=0) for curves in repeats if curves]


def _plot_mean_curves(
    curves_by_label: dict[str, list[np.ndarray]], dashed_labels: Sequence[str] = (), title: str = ""
) -> dict[str, RenderedFigure]:
    """Plot each label's mean ROC and precision-recall curve over its repeats, with a confidence band."""
    roc_lines: list[Line] = []
    precision_lines: list[Line] = []
    for label, curves in curves_by_label.items():
        if curves:
            for lines, mean, low, high in zip(
                (roc_lines, precision_lines), *compute_mean_interval(np.array(curves)), strict=True
            ):
                lines.append(
                    Line(label, mean, (low, high) if len(curves) > 1 else None, label in dashed_labels)
                )
    if not roc_lines:
        return {}
    return {
        "roc": plot_roc(roc_lines, title=title),
        "precision-recall": plot_precision_recall(precision_lines, title=title),
    }


def _plot_method(
    method: str, runs: Sequence[BenchmarkRun], curves: list[dict[str, np.ndarray]], confusion: pd.DataFrame
) -> dict[str, RenderedFigure]:
    rows = confusion[confusion["method"] == method]
    classes = list(rows["label"].unique())
    counts = rows.pivot_table("images", "label", "prediction", "sum", fill_value=0).loc[classes, classes]
    curves_by_class = {name: [repeat[name] for repeat in curves if name in repeat] for name in classes}
    training_figure = plot_training([curve for run in runs for curve in run.curves], method)
    return {
        "confusion": plot_confusion(counts.to_numpy(), classes, title=method),
        **_plot_mean_curves(curves_by_class, title=method),
        **({"training": training_figure} if training_figure else {}),
    }


def _group_rows(table: pd.DataFrame, *key_columns: str) -> dict[str, Any]:
    """Return the rows in nested dictionaries, keyed by each of `key_columns` and then by metric."""
    root: dict[str, Any] = {}
    for row in table.to_dict("records"):
        node = root
        for column in key_columns:
            node = node.setdefault(row[column], {})
        node[row["metric"]] = row
    return root


def _make_file_stem(method: str) -> str:
    """Return a portable file name. A hash is appended to a sanitised name to prevent collisions."""
    name = method.removesuffix(LEAKY_SUFFIX)
    stem = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")[:80]
    if stem != name:
        stem += "-" + hashlib.sha256(name.encode(errors="replace")).hexdigest()[:6]
    return stem if name == method else f"{stem}.leaky-split"
