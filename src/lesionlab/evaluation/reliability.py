"""Calibration metrics: how well predicted probabilities match observed frequencies."""

from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit

BIN_COUNT = 10


def compute_reliability(
    y_true: np.ndarray, probabilities: np.ndarray, weights: np.ndarray | None = None
) -> dict[str, Any]:
    """Measure the calibration of probabilities for a binary outcome.

    Args:
        y_true: Boolean mask of the cases with the outcome.
        probabilities: Each case's predicted probability of the outcome.
        weights: Case weights with a mean of 1; uniform by default.

    Returns:
        `brier` (the Brier score), `slope` (the calibration slope, or None), `expected_error` (the expected
        calibration error), and `bins`: the mean probability, observed frequency and count of each
        non-empty bin.
    """
    weights = np.ones(len(probabilities)) if weights is None else weights
    bin_indexes = np.minimum((probabilities * BIN_COUNT).astype(int), BIN_COUNT - 1)
    counts, expected, observed = (
        np.bincount(bin_indexes, weights * values, BIN_COUNT)
        for values in (np.ones(1), probabilities, y_true)
    )
    non_empty = counts > 0
    return {
        "brier": float(np.mean(weights * (probabilities - y_true) ** 2)),
        "slope": _fit_calibration_slope(y_true, probabilities, weights / len(probabilities)),
        "expected_error": float(np.abs(expected - observed).sum() / len(probabilities)),
        "bins": (
            np.column_stack([expected, observed, counts**2])[non_empty] / counts[non_empty, None]
        ).tolist(),
    }


def _fit_calibration_slope(
    y_true: np.ndarray, probabilities: np.ndarray, weights: np.ndarray
) -> float | None:
    """Return the slope of a logistic regression on the log odds; below 1 indicates overconfidence.

    The result is None for perfectly separated outcomes, which have no finite slope.
    """
    positives, negatives = probabilities[y_true], probabilities[~y_true]
    if not len(positives) or not len(negatives):
        return None
    if positives.min() >= negatives.max() or negatives.min() >= positives.max():
        return None
    inputs = np.column_stack([logit(np.clip(probabilities, 1e-9, 1 - 1e-9)), np.ones(len(probabilities))])

    def compute_loss_and_gradient(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        logits = inputs @ coefficients
        loss = weights @ (np.logaddexp(0, logits) - y_true * logits)
        return loss, (weights * (expit(logits) - y_true)) @ inputs

    return float(minimize(compute_loss_and_gradient, np.array([1.0, 0.0]), jac=True).x[0])
