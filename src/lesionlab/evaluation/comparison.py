"""Means and differences over repeated splits, with 95% t intervals. Undefined values are NaN."""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

from lesionlab.evaluation.intervals import TAIL_PROBABILITY


class Difference(NamedTuple):
    """A difference of means, the bounds of its 95% interval, and its two-sided p-value."""

    difference: float
    low: float = np.nan
    high: float = np.nan
    p_value: float = np.nan


def compute_mean_interval(values: np.ndarray) -> np.ndarray:
    """Return the mean of `values` over the first axis, stacked with its lower and upper 95% bounds.

    The bounds are NaN for fewer than two values.
    """
    repeat_count, undefined = len(values), np.full(values.shape[1:], np.nan)
    mean = values.mean(axis=0) if repeat_count else undefined
    if repeat_count < 2:
        return np.stack([mean, undefined, undefined])
    critical_value = stdtrit(repeat_count - 1, 1 - TAIL_PROBABILITY)
    margin = critical_value * values.std(axis=0, ddof=1) / np.sqrt(repeat_count)
    return np.stack([mean, mean - margin, mean + margin])


def compute_paired_difference(differences: np.ndarray, test_train_ratio: float) -> Difference:
    """Compare two methods on the same splits with the corrected resampled t-test.

    Args:
        differences: One method's metric minus the other's, for each split.
        test_train_ratio: The number of test images divided by the number of training images.

    Returns:
        The mean difference. Its interval and p-value are NaN if `differences` do not vary.
    """
    mean = float(differences.mean()) if len(differences) else np.nan
    return run_t_test(mean, _compute_corrected_variance(differences, test_train_ratio), len(differences) - 1)


def compute_unpaired_difference(first: np.ndarray, second: np.ndarray, test_train_ratio: float) -> Difference:
    """Compare metrics from different splits with Welch's t-test and the resampling correction.

    Args:
        first: A metric's value on each split of the first sample.
        second: Its value on each split of the second sample.
        test_train_ratio: The number of test images divided by the number of training images.

    Returns:
        The mean of `first` minus the mean of `second`; NaN if either is empty.
    """
    if not len(first) or not len(second):
        return Difference(np.nan)
    variances = np.array(
        [_compute_corrected_variance(values, test_train_ratio) for values in (first, second)]
    )
    with np.errstate(invalid="ignore"):
        degrees_of_freedom = variances.sum() ** 2 / (variances**2 / [len(first) - 1, len(second) - 1]).sum()
    return run_t_test(float(first.mean() - second.mean()), variances.sum(), degrees_of_freedom)


def _compute_corrected_variance(values: np.ndarray, test_train_ratio: float) -> float:
    """Estimate the variance of the mean. Repeated splits overlap, so more repeats do not reduce it to 0."""
    return float(values.var(ddof=1) * (1 / len(values) + test_train_ratio)) if len(values) > 1 else np.nan


def run_t_test(mean: float, variance: float, degrees_of_freedom: float) -> Difference:
    """Test `mean`, whose sampling variance is `variance`, against 0. `degrees_of_freedom` may be infinite."""
    standard_error = np.sqrt(variance)
    # Repeats that are equal up to rounding give no estimate of the variance.
    if not standard_error > 1e-12:
        return Difference(mean)
    margin = float(stdtrit(degrees_of_freedom, 1 - TAIL_PROBABILITY) * standard_error)
    p_value = float(2 * stdtr(degrees_of_freedom, -abs(mean) / standard_error))
    return Difference(mean, mean - margin, mean + margin, p_value)
