"""The tables of metrics that `train` and `evaluate` write for a manuscript."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from lesionlab.reports.analysis import Analysis
from lesionlab.reports.manuscript import Table
from lesionlab.reports.metric_names import (
    CALIBRATION_METRIC_NAMES,
    CALIBRATION_OUTCOME_NAMES,
    METRIC_NAMES,
    SCREENING_METRIC_NAMES,
    get_metric_names,
)
from lesionlab.reports.page import format_estimate

INTERVAL_NOTE = (
    "In parentheses: 95% confidence intervals (CI), from a Bayesian bootstrap over groups of images that "
    "share a patient, a lesion or a near duplicate. AUC, area under the curve."
)
STRATUM_HEADINGS = {"by_source": "source", "by_image_type": "image type"}
CLASSIFICATION_METRICS = (
    "balanced_accuracy",
    "macro_auc",
    "macro_auc_pr",
    "macro_f1",
    "accuracy",
    "coverage",
)
CLASS_METRICS = ("recall", "precision", "f1", "auc", "auc_pr")
SYSTEM_METRICS = ("sensitivity", "specificity", "auc", "balanced_accuracy", "macro_auc")
COMPARISON_COLUMNS = ["first", "second", "metric", "difference", "low", "high", "p_value", "p_holm", "test"]


def build_metric_tables(metrics: Mapping[str, Any]) -> dict[str, Table]:
    """Return the tables for `metrics`, the contents of `metrics.json`, by file stem."""
    analyses = Analysis.list_analyses(metrics)
    tables = {"metrics": _build_overall_table(analyses), "per-class": _build_class_table(analyses[0])}
    if subgroups := list_subgroups(analyses[0]):
        tables["subgroups"] = _build_subgroup_table(analyses[0], subgroups)
    if compared := Analysis.find_comparison(metrics):
        tables["systems"] = _build_system_table(compared.metrics["systems"], compared.unit)
        if tests := compared.metrics["comparison"]["tests"]:
            tables["comparison"] = _build_comparison_table(tests, compared.unit)
    return tables


def get_subgroup_metric_names(analysis: Analysis) -> dict[str, str]:
    """Return the display name of each metric that the subgroups of `analysis` have."""
    names = get_metric_names(len(analysis.metrics["per_class"]))
    keys = ("sensitivity", "specificity", "auc") if analysis.operating_point else CLASSIFICATION_METRICS[:2]
    return {key: names[key] for key in keys}


def list_subgroups(analysis: Analysis) -> list[tuple[str, str, Mapping[str, Any]]]:
    """Return the variable, category and metrics of each source, image type and subgroup of `analysis`.

    The metrics include `images`, `too_small` and the keys of `get_subgroup_metric_names`.
    """
    rows = []
    for key, heading in STRATUM_HEADINGS.items():
        for name, stratum in analysis.metrics.get(key, {}).items():
            point = analysis.get_operating_point(stratum)
            rows.append((heading, name, stratum | point | {"images": point["cases"]} if point else stratum))
    for variable, subgroups in analysis.metrics.get("subgroups", {}).items():
        rows += [(variable, name, subgroup) for name, subgroup in subgroups.items()]
    return rows


def _build_overall_table(analyses: Sequence[Analysis]) -> Table:
    rows = [
        {"unit": analysis.unit, "outcome": outcome, "metric": name, **estimate}
        for analysis in analyses
        for outcome, name, estimate in _generate_estimates(analysis)
    ]
    values = pd.DataFrame(rows, columns=["unit", "outcome", "metric", "value", "low", "high"])
    note = INTERVAL_NOTE
    if screening := analyses[0].metrics.get("flag"):
        note += f" Malignant classes: {', '.join(screening['malignant'])}. Rejections count as test-positive."
        if prevalence := screening["prevalence"]:
            note += f" Predictive values and calibration are adjusted to a prevalence of {prevalence:.1%}."
    return Table.from_estimates("Performance on the test data", values, note)


def _generate_estimates(analysis: Analysis) -> Iterator[tuple[str, str, Mapping[str, Any]]]:
    metrics, names = analysis.metrics, get_metric_names(len(analysis.metrics["per_class"]))
    if point := analysis.operating_point:
        yield from (("Malignancy", name, point[key]) for key, name in SCREENING_METRIC_NAMES.items())
    elif "positive" in metrics:
        yield from ((metrics["positive"], names[key], metrics[key]) for key in ("sensitivity", "specificity"))
    yield from (("Diagnosis", names[key], metrics[key]) for key in CLASSIFICATION_METRICS)
    for outcome, heading in CALIBRATION_OUTCOME_NAMES.items():
        if calibration := metrics.get("calibration", {}).get(outcome):
            for key, name in CALIBRATION_METRIC_NAMES.items():
                yield heading, name, {"value": calibration[key]}


def _build_class_table(analysis: Analysis) -> Table:
    rows = [
        ({"class": name, f"{analysis.unit}s": entry["images"], "rejected": entry["unfamiliar"]}, entry)
        for name, entry in analysis.metrics["per_class"].items()
    ]
    names = {key: METRIC_NAMES[key] for key in CLASS_METRICS}
    return _build_wide_table(f"Performance by class, per {analysis.unit}", rows, names, INTERVAL_NOTE)


def _build_subgroup_table(
    analysis: Analysis, subgroups: Sequence[tuple[str, str, Mapping[str, Any]]]
) -> Table:
    rows = [
        (
            {"variable": variable, "category": category, f"{analysis.unit}s": entry["images"]}
            | ({"malignant": entry["malignant"]} if "malignant" in entry else {}),
            entry,
        )
        for variable, category, entry in subgroups
    ]
    caption = f"Performance by subgroup, per {analysis.unit}"
    return _build_wide_table(caption, rows, get_subgroup_metric_names(analysis), INTERVAL_NOTE)


def _build_system_table(systems: Mapping[str, Mapping[str, Any]], unit: str) -> Table:
    rows = [
        ({"system": name, "kind": system["kind"], "rejected": system["rejected"]}, system)
        for name, system in systems.items()
    ]
    names = {key: METRIC_NAMES[key] for key in SYSTEM_METRICS if any(key in entry for _, entry in rows)}
    note = f"{INTERVAL_NOTE} Sensitivity, specificity and AUC-ROC are for malignancy."
    return _build_wide_table(f"The compared systems, per {unit}", rows, names, note)


def _build_comparison_table(tests: Sequence[Mapping[str, Any]], unit: str) -> Table:
    note = (
        "Each difference is the first system minus the second, on the same cases. Holm's adjustment covers "
        "all rows. CI, confidence interval; AUC, area under the curve."
    )
    values = pd.DataFrame(tests, columns=COMPARISON_COLUMNS)
    return Table.from_estimates(f"Paired comparisons, per {unit}", values, note, METRIC_NAMES)


def _build_wide_table(
    caption: str,
    rows: Sequence[tuple[Mapping[str, Any], Mapping[str, Any]]],
    metric_names: Mapping[str, str],
    note: str,
) -> Table:
    """Return a table with a column for each of `metric_names`. `rows` are pairs of labels and metrics."""
    values, cells = [], []
    for labels, metrics in rows:
        values.append(dict(labels))
        cells.append(
            {
                key.capitalize(): f"{label:,}" if isinstance(label, int) else label
                for key, label in labels.items()
            }
        )
        for key, name in metric_names.items():
            estimate = metrics.get(key, dict.fromkeys(("value", "low", "high")))
            values[-1] |= {
                key: estimate["value"],
                f"{key}_low": estimate["low"],
                f"{key}_high": estimate["high"],
            }
            cells[-1][name] = format_estimate(estimate)
    return Table(caption, pd.DataFrame(values), pd.DataFrame(cells), note)
