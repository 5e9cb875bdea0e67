"""McNemar's test for two paired proportions, with Obuchowski's (1998) form for clustered cases."""

import numpy as np
from scipy.special import chdtrc, ndtri

from lesionlab.evaluation.intervals import TAIL_PROBABILITY
from lesionlab.evaluation.paired import PairedTest

MIN_ASYMPTOTIC_GROUPS = 25
"""With fewer discordant groups, the p-value is exact."""


def compare_proportions(
    first: np.ndarray, second: np.ndarray, groups: np.ndarray, strata: np.ndarray | None = None
) -> PairedTest:
    """Test the difference between two systems' proportions of correct decisions.

    Args:
        first: Boolean mask of the cases that the first system decides correctly.
        second: The same for the second system.
        groups: Each case's group id.
        strata: Each case's class, to compare the means of the per-class proportions: balanced accuracies.

    Returns:
        The test. Its interval and p-value are undefined with fewer than two groups.
    """
    group_ids, groups = np.unique(groups, return_inverse=True)
    strata = np.unique(np.zeros(len(groups)) if strata is None else strata, return_inverse=True)[1]
    sizes, is_clustered = np.bincount(strata), len(group_ids) < len(groups)
    name = "clustered " * is_clustered + "weighted " * (len(sizes) > 1) + "McNemar"
    if not len(groups):
        return PairedTest(name)
    values = (float(np.mean(np.bincount(strata, correct) / sizes)) for correct in (first, second))
    test = PairedTest(name, *values)
    if len(group_ids) < 2:
        return test
    differences = first.astype(int) - second
    group_sums = np.bincount(groups, differences * (sizes.max() / sizes)[strata])
    is_exact = len(sizes) == 1 and np.count_nonzero(group_sums) < MIN_ASYMPTOTIC_GROUPS
    if not group_sums.any():
        p_value = 1.0
    elif len(sizes) == 1 and not is_clustered:
        # Imported here so that commands without a comparison do not load statsmodels.
        from statsmodels.stats.contingency_tables import mcnemar

        table = np.bincount(2 * first + second, minlength=4).reshape(2, 2)
        p_value = mcnemar(table, exact=is_exact, correction=False).pvalue
    elif is_exact:
        p_value = _compute_sign_flip_p_value(group_sums.astype(int))
    else:
        p_value = chdtrc(1, compute_clustered_statistic(group_sums))
    test = test._replace(name=f"exact {name}" if is_exact else name)
    return test.add_inference(*_compute_interval(differences, groups, strata), p_value)


def compute_clustered_statistic(group_sums: np.ndarray) -> float:
    """Return Obuchowski's chi-squared statistic, from each group's sum of first minus second."""
    return float((1 - 1 / len(group_sums)) * group_sums.sum() ** 2 / (group_sums**2).sum())


def _compute_sign_flip_p_value(group_sums: np.ndarray) -> float:
    """Return the exact permutation p-value of swapping the two systems within groups.

    With one case per group, this is the binomial p-value of the exact McNemar test.
    """
    probabilities = np.ones(1)
    for magnitude in np.abs(group_sums[group_sums != 0]):
        probabilities = (np.pad(probabilities, (0, magnitude)) + np.pad(probabilities, (magnitude, 0))) / 2
    smaller_total = min(group_sums[group_sums > 0].sum(), -group_sums[group_sums < 0].sum())
    return min(2 * probabilities[: smaller_total + 1].sum(), 1)


def _compute_interval(differences: np.ndarray, groups: np.ndarray, strata: np.ndarray) -> tuple[float, float]:
    """Return Bonett and Price's adjusted Wald interval, with a cluster-robust variance.

    It adds one discordant pair in each direction, divided among the strata, so its width is never 0.
    """
    sizes = np.bincount(strata)
    pseudo_count = 1 / len(sizes)
    adjusted_sizes = sizes + 2 * pseudo_count
    means, weights = np.bincount(strata, differences) / adjusted_sizes, 1 / (len(sizes) * adjusted_sizes)
    deviations = np.bincount(groups, (differences - means[strata]) * weights[strata])
    variance = (deviations**2).sum() + (2 * pseudo_count * (1 + means**2) * weights**2).sum()
    margin = ndtri(1 - TAIL_PROBABILITY) * np.sqrt(variance)
    return means.mean() - margin, means.mean() + margin
