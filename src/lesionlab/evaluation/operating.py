"""Diagnostic accuracy of screening for malignancy at one operating point."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import betaincinv

from lesionlab.evaluation.intervals import Estimate, build_estimate, resample_proportions
from lesionlab.evaluation.metrics import compute_metrics
from lesionlab.evaluation.prevalence import compute_prevalence_weights

PARTIAL_AUC_MIN_SENSITIVITY = 0.8
_OUTCOMES = ("benign", "malignant")


def compute_operating_point(
    y_true: np.ndarray,
    screen_positive: np.ndarray,
    risks: np.ndarray,
    groups: np.ndarray,
    prevalence: float | None = None,
) -> dict[str, Any]:
    """Compute the metrics of a diagnostic accuracy study.

    Args:
        y_true: Boolean mask of the malignant cases.
        screen_positive: Boolean mask of the cases that are referred.
        risks: Each case's probability of malignancy. The AUCs omit cases where it is NaN.
        groups: Each case's group id, for the bootstrap.
        prevalence: The malignant fraction for the predictive values. By default, the fraction in `y_true`.

    Returns:
        The counts `cases` and `malignant`, `partial_auc`, and an `Estimate` for each of `sensitivity`,
        `specificity`, `ppv`, `npv`, `biopsies_per_cancer` and `auc`.
    """
    has_risk, probabilities = ~np.isnan(risks), np.column_stack([1 - risks, risks])
    metrics = ranking_metrics = compute_metrics(
        y_true, screen_positive, np.nan_to_num(probabilities), groups, _OUTCOMES
    )
    if not has_risk.all():
        y_pred = np.where(has_risk, screen_positive, -1)
        ranking_metrics = compute_metrics(y_true, y_pred, probabilities, groups, _OUTCOMES)
    if prevalence:
        npv, ppv = _estimate_predictive_values(y_true, screen_positive, groups, prevalence)
    else:
        npv, ppv = (metrics["per_class"][outcome]["precision"] for outcome in _OUTCOMES)
    return {
        "cases": len(y_true),
        "malignant": int(y_true.sum()),
        "sensitivity": metrics["sensitivity"],
        "specificity": metrics["specificity"],
        "ppv": ppv,
        "npv": npv,
        "biopsies_per_cancer": _compute_biopsies_per_cancer(ppv),
        "auc": ranking_metrics["macro_auc"],
        "partial_auc": compute_partial_auc(y_true[has_risk], risks[has_risk]),
    }


def _estimate_predictive_values(
    y_true: np.ndarray, screen_positive: np.ndarray, groups: np.ndarray, prevalence: float
) -> tuple[Estimate, Estimate]:
    """Return NPV and PPV at `prevalence`, by Bayes' rule on each resample's sensitivity and specificity."""
    sensitivity, specificity = resample_proportions(y_true == screen_positive, [y_true, ~y_true], groups)

    def apply_bayes_rule(recalls: Sequence[Any], other_recalls: Sequence[Any], prior: float) -> Estimate:
        with np.errstate(invalid="ignore"):
            return build_estimate(
                *(
                    prior * recall / (prior * recall + (1 - prior) * (1 - other_recall))
                    for recall, other_recall in zip(recalls, other_recalls, strict=True)
                )
            )

    return (
        apply_bayes_rule(specificity, sensitivity, 1 - prevalence),
        apply_bayes_rule(sensitivity, specificity, prevalence),
    )


def compute_sensitivity_bound(positive_count: int, target_sensitivity: float) -> float:
    """Return the sensitivity that a threshold reaches with 95% confidence, on data of the same distribution.

    The threshold is at most the k-th lowest risk of `positive_count` independent malignant images, where
    `target_sensitivity` determines k. The fraction of new malignant images above that order statistic
    follows a beta distribution, approximately if k is fractional. `positive_count` must be at least 1.
    """
    rank = min(max((1 - target_sensitivity) * (positive_count + 1), 1), positive_count)
    return float(betaincinv(positive_count + 1 - rank, rank, 0.05))


def compute_min_positive_count(target_sensitivity: float) -> int:
    """Return the fewest malignant images whose lowest risk has an expected `target_sensitivity`."""
    return math.ceil(target_sensitivity / (1 - target_sensitivity) - 1e-9)


def _compute_biopsies_per_cancer(ppv: Estimate) -> dict[str, float | None]:
    # Taking the reciprocal swaps the bounds.
    swapped = {"value": ppv["value"], "low": ppv["high"], "high": ppv["low"]}
    return {key: 1 / rate if rate and ppv["value"] else None for key, rate in swapped.items()}


def compute_partial_auc(y_true: np.ndarray, risks: np.ndarray) -> float | None:
    """Return the area under the ROC curve of `risks` above 80% sensitivity, from 0 to 0.2, as in ISIC 2024.

    The result is None if the mask `y_true` has only one class.
    """
    if y_true.all() or not y_true.any():
        return None
    benign_risks = np.sort(risks[~y_true])
    thresholds, counts = np.unique(risks[y_true], return_counts=True)
    # Raising the threshold past a risk makes all cases with that risk negative, both malignant and benign.
    specificity_before = np.searchsorted(benign_risks, thresholds, "left") / len(benign_risks)
    specificity_after = np.searchsorted(benign_risks, thresholds, "right") / len(benign_risks)
    widths = counts / y_true.sum()
    clipped_widths = np.clip(1 - PARTIAL_AUC_MIN_SENSITIVITY - (np.cumsum(widths) - widths), 0, widths)
    heights = specificity_before + (specificity_after - specificity_before) * clipped_widths / widths / 2
    return float(clipped_widths @ heights)


def compute_net_benefit(
    y_true: np.ndarray, risks: np.ndarray, thresholds: np.ndarray, prevalence: float | None = None
) -> np.ndarray:
    """Compute a decision curve.

    Args:
        y_true: Boolean mask of the malignant cases.
        risks: Each case's probability of malignancy.
        thresholds: The risks at or above which a case is biopsied.
        prevalence: The malignant fraction to assume. By default, the fraction in `y_true`.

    Returns:
        For each threshold: true positives minus false positives times the threshold's odds, per case.
    """
    weights = compute_prevalence_weights(y_true, prevalence)
    true_positives, false_positives = (
        (mask.sum() - np.searchsorted(np.sort(risks[mask]), thresholds)) * weights[mask].max(initial=0)
        for mask in (y_true, ~y_true)
    )
    return (true_positives - false_positives * thresholds / (1 - thresholds)) / len(y_true)
