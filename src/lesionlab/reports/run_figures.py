"""The figures of `train` and `evaluate`. Each is drawn once, for both the report and `figures/`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from lesionlab.evaluation.curves import compute_precision_curve, compute_roc_curve
from lesionlab.evaluation.operating import compute_net_benefit
from lesionlab.reports.analysis import Analysis
from lesionlab.reports.figures import RenderedFigure
from lesionlab.reports.metric_names import CALIBRATION_OUTCOME_NAMES
from lesionlab.reports.page import format_estimate, format_number
from lesionlab.reports.plots import (
    CURVE_GRID,
    DECISION_THRESHOLDS,
    ForestRow,
    Line,
    OperatingPoint,
    plot_calibration,
    plot_confusion,
    plot_decision_curve,
    plot_forest,
    plot_precision_recall,
    plot_roc,
)
from lesionlab.reports.predictions import compute_class_curves
from lesionlab.reports.run_tables import get_subgroup_metric_names, list_subgroups


def draw_metric_figures(
    metrics: Mapping[str, Any], predictions: pd.DataFrame, title: str = ""
) -> dict[str, RenderedFigure]:
    """Draw the figures that the data supports.

    Args:
        metrics: The contents of `metrics.json`.
        predictions: The readable rows of the primary analysis: of `lesions.csv` or of `predictions.csv`.
        title: Text to draw above each figure.

    Returns:
        The figures by file stem.
    """
    analysis = Analysis.list_analyses(metrics)[0]
    primary, classes = analysis.metrics, list(metrics["per_class"])
    figures = _draw_screening_figures(analysis, predictions, title) if analysis.operating_point else {}
    has_screening_curves = "roc" in figures
    if len(classes) > 2 or not has_screening_curves:
        figures |= _draw_class_curves(analysis, predictions, "-by-class" * has_screening_curves, title)
    figures["confusion-matrix"] = plot_confusion(np.array(primary["confusion"]), classes, title=title)
    if calibration := primary.get("calibration"):
        bins = {
            f"{name} (calibration slope {format_number(calibration[key]['slope'], '.2f')})": np.array(
                calibration[key]["bins"]
            )
            for key, name in CALIBRATION_OUTCOME_NAMES.items()
            if key in calibration
        }
        figures["calibration"] = plot_calibration(bins, title=title)
    if subgroups := list_subgroups(analysis):
        figures["subgroups"] = _draw_subgroups(analysis, subgroups, title)
    systems = compared.metrics["systems"] if (compared := Analysis.find_comparison(metrics)) else {}
    if any("roc" in system or "sensitivity" in system for system in systems.values()):
        figures["roc-comparison"] = _draw_systems(systems, title)
    return figures


def _draw_screening_figures(
    analysis: Analysis, predictions: pd.DataFrame, title: str
) -> dict[str, RenderedFigure]:
    metrics, screening, point = analysis.metrics, analysis.metrics["flag"], analysis.operating_point
    malignancy = {name: name in screening["malignant"] for name in metrics["per_class"]}
    malignancy |= {name: entry["malignant"] for name, entry in metrics.get("unknown_classes", {}).items()}
    outcomes = predictions["label"].map(malignancy).dropna()
    y_true, risks = outcomes.to_numpy(bool), predictions["p_malignant"][outcomes.index].to_numpy(float)
    is_accepted, figures = ~np.isnan(risks), {}
    if point and len(set(y_true[is_accepted])) == 2:
        curve_arguments = (y_true[is_accepted], risks[is_accepted], CURVE_GRID)
        line = Line(
            f"Malignancy, AUC {format_estimate(point['auc'], '.2f')}", compute_roc_curve(*curve_arguments)
        )
        marker = _create_operating_point("At the decision threshold, with 95% CI", point, 0)
        figures["roc"] = plot_roc([line], [marker], title=title)
        label = f"Malignancy, prevalence {y_true[is_accepted].mean():.1%}"
        line = Line(label, compute_precision_curve(*curve_arguments))
        figures["precision-recall"] = plot_precision_recall([line], title=title)
    if is_accepted.any():
        # A rejected case, whose risk is NaN, is referred at every threshold.
        risks_by_strategy = {"Model": np.nan_to_num(risks, nan=1), "Biopsy all": 1, "Biopsy none": 0}
        net_benefits = {
            strategy: compute_net_benefit(
                y_true, np.full(len(y_true), values, float), DECISION_THRESHOLDS, screening["prevalence"]
            )
            for strategy, values in risks_by_strategy.items()
        }
        figures["decision-curve"] = plot_decision_curve(net_benefits, title=title)
    return figures


def _draw_class_curves(
    analysis: Analysis, predictions: pd.DataFrame, stem_suffix: str, title: str
) -> dict[str, RenderedFigure]:
    per_class = analysis.metrics["per_class"]
    curves = compute_class_curves(predictions, list(per_class), analysis.metrics.get("positive"))
    if not curves:
        return {}
    roc_lines, precision_lines = (
        [
            Line(f"{name}, AUC {format_number(per_class[name][key]['value'], '.2f')}", values[index])
            for name, values in curves.items()
        ]
        for index, key in enumerate(("auc", "auc_pr"))
    )
    return {
        f"roc{stem_suffix}": plot_roc(roc_lines, title=title),
        f"precision-recall{stem_suffix}": plot_precision_recall(precision_lines, title=title),
    }


def _draw_subgroups(
    analysis: Analysis, subgroups: Sequence[tuple[str, str, Mapping[str, Any]]], title: str
) -> RenderedFigure:
    names = dict(list(get_subgroup_metric_names(analysis).items())[:2])

    def create_row(label: str, count: int, metrics: Mapping[str, Any]) -> ForestRow:
        estimates = np.array([_convert_estimate(metrics[key]) for key in names])
        return ForestRow(f"{label} ({count:,})", estimates, metrics.get("too_small", False))

    point = analysis.operating_point
    overall_count = point["cases"] if point else analysis.metrics["images"]
    rows, previous_variable = (
        [create_row(f"All {analysis.unit}s", overall_count, point or analysis.metrics)],
        None,
    )
    for variable, category, metrics in subgroups:
        rows += [ForestRow(variable)] * (variable != previous_variable)
        rows.append(create_row(category, metrics["images"], metrics))
        previous_variable = variable
    return plot_forest(rows, list(names.values()), "Too few cases to judge", has_reference=True, title=title)


def _draw_systems(systems: Mapping[str, Mapping[str, Any]], title: str) -> RenderedFigure:
    lines: list[Line] = []
    points = []
    for name, system in systems.items():
        roc = system.get("roc")
        if "sensitivity" in system:
            points.append(_create_operating_point("" if roc else name, system, len(lines) if roc else None))
        if roc:
            label = f"{name}, AUC {format_estimate(system['auc'], '.2f')}"
            lines.append(
                Line(label, np.array(roc["sensitivity"]), x_values=np.array(roc["false_positive_rate"]))
            )
    return plot_roc(lines, points, title=title)


def _create_operating_point(label: str, metrics: Mapping[str, Any], line_index: int | None) -> OperatingPoint:
    sensitivity, specificity = (_convert_estimate(metrics[key]) for key in ("sensitivity", "specificity"))
    return OperatingPoint(label, sensitivity, specificity, line_index)


def _convert_estimate(estimate: Mapping[str, float | None]) -> np.ndarray:
    return np.array([estimate[key] for key in ("value", "low", "high")], dtype=float)
