"""One-vs-rest metrics over all thresholds: ROC and precision-recall curves, their areas, and the best F1."""

import numpy as np
from scipy.sparse import csr_array

from lesionlab.evaluation.prevalence import compute_prevalence_weights

MAX_THRESHOLDS = 512
ROC_RESOLUTION = 0.01


class Ranking:
    """Images binned once by score, so that each bootstrap resample is one sparse matrix product.

    With more than `MAX_THRESHOLDS` distinct positive scores, the bins are quantiles of those. The observed
    areas stay exact; only the deviation of a resample from them is computed on the bins.

    Args:
        y_true: Boolean mask of the positive images.
        scores: Each image's score; higher is more likely positive.
        groups: Each image's group index.
    """

    def __init__(self, y_true: np.ndarray, scores: np.ndarray, groups: np.ndarray) -> None:
        self._is_defined = y_true.any() and not y_true.all()
        if not self._is_defined:
            return
        thresholds = np.unique(scores[y_true])
        self._counts = count_by_score(y_true, scores, groups, thresholds)
        self._offsets = np.zeros((2, 1))
        if len(thresholds) > MAX_THRESHOLDS:
            exact = _compute_areas(self._counts.sum(axis=1)[:, None])
            edges = np.quantile(scores[y_true], np.linspace(0, 1, MAX_THRESHOLDS), method="lower")
            bins = np.searchsorted(edges, scores, "right")
            self._counts = count_by_score(y_true, bins, groups, np.unique(bins[y_true]))
            self._offsets = exact - _compute_areas(self._counts.sum(axis=1)[:, None])

    def compute_areas(self, weights: np.ndarray) -> np.ndarray:
        """Return AUC-ROC and average precision, (2, n_resamples), under (n_resamples, n_groups) `weights`.

        Both are NaN without positives or without negatives.
        """
        if not self._is_defined:
            return np.full((2, len(weights)), np.nan)
        return (_compute_areas(self._counts @ weights.T) + self._offsets).clip(0, 1)


def count_by_score(
    y_true: np.ndarray, scores: np.ndarray, groups: np.ndarray, thresholds: np.ndarray
) -> csr_array:
    """Count each group's images by their rank among `thresholds`, the sorted distinct positive scores.

    `y_true` (1 if positive), `scores` and `groups` (indices from 0) have one entry per image.

    Returns:
        (3 * n_thresholds + 1, n_groups) counts. From the highest threshold down, the rows are the negatives
        above it, the negatives at it and the positives at it. The last row has the remaining negatives.
    """
    higher_counts = len(thresholds) - np.searchsorted(thresholds, scores, "right")
    rows = 3 * higher_counts + np.isin(scores, thresholds) + y_true
    return csr_array((np.ones(len(rows)), (rows, groups)), (3 * len(thresholds) + 1, groups.max() + 1))


def accumulate_counts(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the true and the false positives at each threshold, and the total of the negatives.

    `counts` has the rows of `count_by_score`, and one column per resample.
    """
    false_positives = (counts[:-1:3] + counts[1::3]).cumsum(axis=0)
    return counts[2::3].cumsum(axis=0), false_positives, false_positives[-1] + counts[-1]


def _compute_areas(counts: np.ndarray) -> np.ndarray:
    true_positives, false_positives, negative_totals = accumulate_counts(counts)
    # A tied negative counts half.
    specificities = 1 - (false_positives - counts[1::3] / 2) / negative_totals
    precisions = true_positives / (true_positives + false_positives)
    return (
        np.stack([(counts[2::3] * rates).sum(axis=0) for rates in (specificities, precisions)])
        / true_positives[-1]
    )


def compute_roc_curve(y_true: np.ndarray, scores: np.ndarray, false_positive_rates: np.ndarray) -> np.ndarray:
    """Return the sensitivity of `scores` at each of `false_positive_rates`.

    The mask `y_true` must contain both positives and negatives.
    """
    _, true_positives, false_positives = _count_by_threshold(y_true, scores)
    return np.interp(
        false_positive_rates,
        np.r_[0, false_positives / false_positives[-1]],
        np.r_[0, true_positives / true_positives[-1]],
    )


def compute_roc_vertices(y_true: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return the false positive rates and the sensitivities of the ROC curve's vertices, (2, n_vertices).

    Vertices closer together than `ROC_RESOLUTION` are thinned out. The mask `y_true` must contain both
    positives and negatives.
    """
    _, true_positives, false_positives = _count_by_threshold(y_true, scores)
    vertices = np.stack([np.r_[0, counts / counts[-1]] for counts in (false_positives, true_positives)])
    starts_interval = np.diff(vertices.sum(axis=0) // ROC_RESOLUTION) > 0
    # Keeping both ends of each such step preserves a long diagonal of tied scores.
    is_kept = np.r_[True, starts_interval] | np.r_[starts_interval, True]
    return vertices[:, is_kept]


def compute_precision_curve(y_true: np.ndarray, scores: np.ndarray, recalls: np.ndarray) -> np.ndarray:
    """Return the precision of `scores` at the highest threshold that reaches each of `recalls`.

    This is the step function that average precision integrates. The mask `y_true` must contain a positive.
    """
    _, true_positives, false_positives = _count_by_threshold(y_true, scores)
    positive_count = true_positives[-1]
    indexes = np.searchsorted(true_positives / positive_count, np.maximum(recalls, 1 / positive_count))
    return (true_positives / (true_positives + false_positives))[indexes]


def find_best_f1(
    y_true: np.ndarray, scores: np.ndarray, prevalence: float | None = None
) -> tuple[float, float]:
    """Find the decision threshold that maximises F1.

    Args:
        y_true: Boolean mask of the positive images.
        scores: Each image's score. An image is predicted positive when its score >= the threshold.
        prevalence: The fraction of positives to assume. By default, the fraction in `y_true`.

    Returns:
        The threshold, midway between two adjacent scores, and its F1.
    """
    thresholds, true_positives, false_positives = _count_by_threshold(y_true, scores)
    weights = compute_prevalence_weights(y_true, prevalence or None)
    # F1 depends only on the weight of a negative relative to a positive.
    false_positives = false_positives * (weights[y_true.argmin()] / weights[y_true.argmax()])
    f1 = 2 * true_positives / (true_positives + false_positives + true_positives[-1])
    best_index = int(f1.argmax())
    next_threshold = thresholds[min(best_index + 1, len(thresholds) - 1)]
    midpoint = (thresholds[best_index] + next_threshold) / 2
    # The midpoint of adjacent floats rounds to one of them, and must stay above the lower one.
    is_separating = midpoint.astype(np.result_type(scores, np.float32)) > next_threshold
    return float(midpoint if is_separating else thresholds[best_index]), float(f1[best_index])


def _count_by_threshold(y_true: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the distinct scores in descending order, and the true and false positives at each."""
    negated_scores, ranks = np.unique(-np.asarray(scores, dtype=float), return_inverse=True)
    true_positives = np.bincount(ranks, weights=y_true).cumsum()
    return -negated_scores, true_positives, np.bincount(ranks).cumsum() - true_positives
