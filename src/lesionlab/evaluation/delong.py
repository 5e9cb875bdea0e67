"""DeLong's test for two correlated AUCs, with Obuchowski's (1997) variance for clustered cases."""

import numpy as np

from lesionlab.evaluation.comparison import run_t_test
from lesionlab.evaluation.paired import PairedTest


def compare_aucs(y_true: np.ndarray, first: np.ndarray, second: np.ndarray, groups: np.ndarray) -> PairedTest:
    """Test the difference between two AUCs, or between two means of one-vs-rest AUCs.

    Args:
        y_true: Boolean mask of the positive cases: (n_cases,), or (n_cases, n_classes) for a mean.
        first: The first system's scores, in the shape of `y_true`. Higher is more likely positive.
        second: The second system's scores.
        groups: Each case's group id. With one case per group and one class, this is DeLong's original test.
            Otherwise the statistic is referred to a t distribution, since the normal one rejects too often.

    Returns:
        The test. The mean omits a class without positives or without negatives. The interval and the p-value
        are undefined unless a class has two positive and two negative groups.
    """
    group_ids, groups = np.unique(groups, return_inverse=True)
    is_clustered = len(group_ids) < len(groups)
    name = "clustered DeLong" if is_clustered else "DeLong"
    columns = zip(*(np.atleast_2d(array.T) for array in (y_true, first, second)), strict=True)
    classes = [(mask, scores) for mask, *scores in columns if mask.any() and not mask.all()]
    if not classes:
        return PairedTest(name)
    aucs, deviations, group_counts = [], [], []
    for mask, scores in classes:
        placements = np.stack([_compute_placements(mask, values) for values in scores])
        aucs.append(placements[:, mask].mean(axis=1))
        for stratum in (mask, ~mask):
            differences = placements[0, stratum] - placements[1, stratum]
            group_counts.append(len(np.unique(groups[stratum])))
            # A single group has no spread around its own mean, so its distance from 0 is used.
            centred = differences - differences.mean() * (group_counts[-1] > 1)
            deviations.append(np.bincount(groups[stratum], centred, len(group_ids)) / stratum.sum())
    test = PairedTest(name, *np.mean(aucs, axis=0).tolist())
    if np.reshape(group_counts, (-1, 2)).min(axis=1).max() < 2:
        return test
    variance, degrees_of_freedom = _estimate_variance(np.array(deviations) / len(classes), group_counts)
    if not is_clustered and len(classes) == 1:
        degrees_of_freedom = np.inf
    difference, low, high, p_value = run_t_test(test.difference or 0, variance, degrees_of_freedom)
    if np.isnan(p_value):
        return test.add_inference(0, 0, 1) if np.isclose(difference, 0) else test
    return test.add_inference(low, high, p_value)


def _compute_placements(y_true: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return the fraction of the other class that each case is ranked correctly against. A tie is half."""
    ranks = np.unique(scores, return_inverse=True)[1]
    negatives, positives = (np.bincount(ranks, mask) / mask.sum() for mask in (~y_true, y_true))
    negatives_below = negatives.cumsum() - negatives / 2
    positives_above = 1 - positives.cumsum() + positives / 2
    return np.where(y_true, negatives_below[ranks], positives_above[ranks])


def _estimate_variance(deviations: np.ndarray, group_counts: list[int]) -> tuple[float, float]:
    """Return the variance of the sum of (n_strata, n_groups) `deviations`, and its degrees of freedom.

    Each stratum's variance has Bessel's correction for its entry of `group_counts`, and each covariance
    between strata has that for all groups. The degrees of freedom are Satterthwaite's.
    """
    group_count, stratum_degrees = deviations.shape[1], np.maximum(np.subtract(group_counts, 1), 1)
    corrections = np.full((len(deviations),) * 2, group_count / (group_count - 1))
    np.fill_diagonal(corrections, 1 + 1 / stratum_degrees)
    covariances = deviations @ deviations.T * corrections
    variances = covariances.diagonal()
    with np.errstate(invalid="ignore"):
        return max(covariances.sum(), 0), variances.sum() ** 2 / (variances**2 / stratum_degrees).sum()
