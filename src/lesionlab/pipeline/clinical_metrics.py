"""The contents of `metrics.json`: classification, screening, calibration and subgroup metrics."""

from typing import Any

import numpy as np
import pandas as pd

from lesionlab.datasets.groups import encode_lesions
from lesionlab.errors import InputError
from lesionlab.evaluation.operating import compute_operating_point
from lesionlab.evaluation.prevalence import compute_prevalence_weights
from lesionlab.evaluation.reliability import compute_reliability
from lesionlab.pipeline.scoring import LabelledPredictions
from lesionlab.pipeline.screening import (
    collect_screening_cases,
    compute_screening_metrics,
    describe_decision_rule,
    find_screened_rows,
)
from lesionlab.reports.analysis import IMAGE, LESION

MIN_SUBGROUP_GROUPS, MIN_GROUPS_PER_OUTCOME = 30, 10


def compute_all_metrics(
    predictions: LabelledPredictions, subgroups: pd.DataFrame, prevalence: float | None
) -> dict[str, Any]:
    """Compute the contents of `metrics.json`.

    Args:
        predictions: The test predictions.
        subgroups: A category of each subgroup variable, for each row of the cohort.
        prevalence: The malignant fraction to which predictive values and calibration are reweighted.

    Returns:
        The metrics per image. Where a lesion has several images, `per_lesion` has the same for lesions.

    Raises:
        InputError: No readable image has one of the model's classes.
    """
    if not predictions.is_in_label_space.any():
        raise InputError(
            f"No image of the model's classes in {predictions.cohort.name} can be read. "
            "Run `lesionlab audit`."
        )
    metrics = _compute_unit_metrics(predictions, subgroups, prevalence, IMAGE)
    if not (lesions := predictions.lesions):
        return metrics
    if (lesions.table["image_count"][lesions.is_in_label_space] > 1).any():
        metrics["per_lesion"] = _compute_unit_metrics(lesions, subgroups, prevalence, LESION)
        # A model without validation lesions applies the threshold of its images to lesions.
        if "flag" in metrics and lesions.rule != predictions.rule:
            metrics["per_lesion"]["flag"]["threshold_unit"] = LESION
    if "flag" in metrics:
        screening = metrics.get("per_lesion", {}).get("flag") or _compute_screening(
            lesions, prevalence, LESION
        )
        metrics["flag"]["per_lesion"] = screening["per_lesion"]
    return metrics


def _compute_unit_metrics(
    predictions: LabelledPredictions, subgroups: pd.DataFrame, prevalence: float | None, unit: str
) -> dict[str, Any]:
    """Return all metrics of `predictions`, each of whose rows is one `unit`."""
    metrics = {**predictions.compute_metrics(), "unreadable": int((~predictions.is_readable).sum())}
    if unknown_classes := _describe_unknown_classes(predictions):
        metrics["unknown_classes"] = unknown_classes
    metrics["calibration"] = _compute_calibration_metrics(predictions, prevalence)
    if malignant_classes := predictions.label_space.malignant_classes:
        metrics["flag"] = {
            "malignant": list(malignant_classes),
            **describe_decision_rule(predictions.rule),
            "threshold_unit": IMAGE,
            "prevalence": prevalence,
            **_compute_screening(predictions, prevalence, unit),
        }
    reported = predictions.select_rows(predictions.is_in_label_space | find_screened_rows(predictions))
    sources, image_types = (reported.dataset_rows[name] for name in ("source", "image_type"))
    if (sources != "").any():
        metrics["by_source"] = _compute_stratified_metrics(reported, sources, prevalence, unit)
    if unit == IMAGE and image_types.nunique() > 1:
        metrics["by_image_type"] = _compute_stratified_metrics(
            reported, image_types.replace("", "unknown"), prevalence, unit
        )
    if unit == LESION:
        subgroups = _drop_image_variables(subgroups, predictions.cohort.dataset.table)
    metrics["subgroups"] = {
        name: {
            value: _compute_subgroup_metrics(subset) for value, subset in _split_by(reported, column).items()
        }
        for name, column in subgroups.iloc[reported.rows].items()
        if column.nunique() > 1
    }
    return metrics


def _drop_image_variables(subgroups: pd.DataFrame, table: pd.DataFrame) -> pd.DataFrame:
    """Drop the `subgroups` variables, such as the camera, that vary within most lesions of `table`."""
    lesions = pd.Series(encode_lesions(table), subgroups.index)
    is_repeated = (lesions >= 0) & lesions.duplicated(keep=False)
    return subgroups.loc[:, (subgroups[is_repeated].groupby(lesions[is_repeated]).nunique() > 1).mean() < 0.5]


def _compute_screening(
    predictions: LabelledPredictions, prevalence: float | None, unit: str
) -> dict[str, Any]:
    if unit == IMAGE:
        return compute_screening_metrics(predictions, prevalence)
    return {"per_lesion": compute_operating_point(*collect_screening_cases(predictions), prevalence)}


def _split_by(predictions: LabelledPredictions, column: pd.Series) -> dict[str, LabelledPredictions]:
    return {value: predictions.select_rows((column == value).to_numpy()) for value in sorted(set(column))}


def _describe_unknown_classes(predictions: LabelledPredictions) -> dict[str, Any]:
    unknown = predictions.table[predictions.is_readable & ~predictions.is_in_label_space]
    return {
        label: {
            "images": len(y_pred),
            "malignant": predictions.malignancy_by_label.get(label),
            "predicted": y_pred.fillna("refused").value_counts().to_dict(),
        }
        for label, y_pred in unknown.groupby("label")["prediction"]
    }


def _compute_stratified_metrics(
    predictions: LabelledPredictions, strata: pd.Series, prevalence: float | None, unit: str
) -> dict[str, Any]:
    metrics = {}
    for name, subset in _split_by(predictions, strata).items():
        metrics[name] = subset.compute_metrics() | {"too_small": _is_too_small(subset)}
        if subset.label_space.malignant_classes:
            metrics[name]["flag"] = _compute_screening(subset, prevalence, unit)
    return metrics


def _compute_calibration_metrics(
    predictions: LabelledPredictions, prevalence: float | None
) -> dict[str, Any]:
    if not predictions.is_scored.any():
        return {}
    label_space, probabilities = predictions.label_space, predictions.arrays.probabilities
    weights = compute_prevalence_weights(np.array(label_space.malignant_mask)[predictions.labels], prevalence)
    is_correct = probabilities.argmax(axis=1) == predictions.labels
    metrics = {"likeliest_class": compute_reliability(is_correct, probabilities.max(axis=1), weights)}
    if label_space.malignant_classes:
        cases = collect_screening_cases(predictions.select_rows(predictions.is_accepted))
        weights = compute_prevalence_weights(cases.y_true, prevalence)
        metrics["malignancy"] = compute_reliability(cases.y_true, cases.risks, weights)
    return metrics


def _is_too_small(subgroup: LabelledPredictions) -> bool:
    if len(set(subgroup.groups)) < MIN_SUBGROUP_GROUPS:
        return True
    if not subgroup.label_space.malignant_classes:
        return False
    cases = collect_screening_cases(subgroup)
    return (
        min(len(set(cases.groups[mask])) for mask in (cases.y_true, ~cases.y_true)) < MIN_GROUPS_PER_OUTCOME
    )


def _compute_subgroup_metrics(subgroup: LabelledPredictions) -> dict[str, Any]:
    """Screening metrics where possible: means over classes would compare subgroups with different classes."""
    metrics: dict[str, Any] = {
        "images": len(subgroup.rows),
        "unfamiliar": int((~subgroup.is_accepted).sum()),
        "too_small": _is_too_small(subgroup),
    }
    if not subgroup.label_space.malignant_classes:
        class_metrics = subgroup.compute_metrics()
        return metrics | {key: class_metrics[key] for key in ("balanced_accuracy", "macro_auc")}
    point = compute_operating_point(*collect_screening_cases(subgroup))
    return metrics | {key: point[key] for key in ("malignant", "sensitivity", "specificity", "auc")}
