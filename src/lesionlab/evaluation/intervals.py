"""95% intervals from a Bayesian bootstrap over groups.

A resample gives each group a random positive weight instead of an integer count, so it always contains every
class. A bootstrap cannot produce an unobserved outcome: five correct out of five would get the interval
[1, 1]. The lower bound therefore comes from resamples with an added, entirely incorrect pseudo-group, and the
upper bound from resamples with an entirely correct one. For a binomial proportion, this equals the
Clopper-Pearson interval.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypedDict

import numpy as np

TAIL_PROBABILITY = 0.025
MIN_RESAMPLES, MAX_RESAMPLES = 200, 1000
TOTAL_CELLS = 15_000_000
"""The target for resamples x images, which bounds the running time."""
BATCH_CELLS = 500_000
"""The limit on resamples x images in one batch, which bounds the memory use."""


class Estimate(TypedDict):
    """A point estimate and the bounds of its 95% interval; None where undefined."""

    value: float | None
    low: float | None
    high: float | None


def generate_group_weights(
    group_count: int, image_count: int, rng: np.random.Generator, resample_factor: float = 1
) -> Iterator[np.ndarray]:
    """Generate the bootstrap's resamples.

    Args:
        group_count: The number of groups. Fewer than two are not resampled.
        image_count: The number of images, which determines the number of resamples and the batch size.
        rng: The source of the weights.
        resample_factor: Multiplies the number of resamples.

    Yields:
        Batches of (n_resamples, `group_count`) weights. The first is one row of ones: the observed data.
    """
    yield np.ones((1, group_count))
    if group_count < 2:
        return
    resample_count = int(resample_factor * np.clip(TOTAL_CELLS // image_count, MIN_RESAMPLES, MAX_RESAMPLES))
    batch_size = max(1, BATCH_CELLS // image_count)
    for start in range(0, resample_count, batch_size):
        shape = (min(batch_size, resample_count - start), group_count)
        # In this memory order, the product of a sparse matrix and the transpose needs no copy.
        yield np.asfortranarray(rng.standard_exponential(shape))


def build_estimate(value: float, lower_resamples: np.ndarray, upper_resamples: np.ndarray) -> Estimate:
    """Return `value` with the 2.5% quantile of `lower_resamples` and the 97.5% one of `upper_resamples`.

    The interval is widened to contain `value`. Its bounds are None if there are no resamples.
    """
    if np.isnan(value):
        return {"value": None, "low": None, "high": None}
    if not len(lower_resamples):
        return {"value": float(value), "low": None, "high": None}
    low = np.quantile(lower_resamples, TAIL_PROBABILITY)
    high = np.quantile(upper_resamples, 1 - TAIL_PROBABILITY)
    return {"value": float(value), "low": float(min(low, value)), "high": float(max(high, value))}


@dataclass(frozen=True)
class ResampledRate:
    """A per-class metric in [0, 1], with one row for each row of `generate_group_weights`."""

    values: np.ndarray
    """(n_resamples, n_classes); NaN where undefined."""
    support: np.ndarray
    """The total group weight that each value is computed from."""
    max_shift: float = 1.0
    """The pseudo-group's value, as a fraction of the distance from the metric to 0 or 1."""
    lower_support: np.ndarray | None = None
    """Replaces `support` for the lower bound, where an incorrect group is smaller than the average one."""

    def estimate_class(self, class_index: int, rng: np.random.Generator) -> Estimate:
        """Return the estimate for the class at `class_index`; `rng` samples the pseudo-group's weight."""
        return self.estimate_mean(np.eye(self.values.shape[1])[[class_index]], rng)

    def estimate_mean(self, class_weights: np.ndarray, rng: np.random.Generator) -> Estimate:
        """Return the mean over classes under `class_weights`, (1 or n_resamples, n_classes).

        `rng` samples the weight of one pseudo-group, divided among the classes. One pseudo-group per class
        would make the interval too wide.
        """
        included = class_weights[0] > 0
        if not included.any():
            return build_estimate(np.nan, np.empty(0), np.empty(0))
        values, class_weights = self.values[:, included], class_weights[:, included]
        pseudo_weights = rng.standard_gamma(1 / included.sum(), values.shape) + np.finfo(float).tiny
        lower_shift, upper_shift = (
            self.max_shift * pseudo_weights / (support[:, included] + pseudo_weights)
            for support in (self.support if self.lower_support is None else self.lower_support, self.support)
        )
        means, lower_means, upper_means = (
            (rates * class_weights).sum(axis=1) / class_weights.sum(axis=1)
            for rates in (values, values * (1 - lower_shift), values + (1 - values) * upper_shift)
        )
        return build_estimate(means[0], lower_means[1:], upper_means[1:])


class ResampledProportion(NamedTuple):
    """A proportion, with its resamples under an incorrect and under a correct pseudo-group."""

    value: float
    lower_resamples: np.ndarray
    upper_resamples: np.ndarray


def resample_proportions(
    outcomes: np.ndarray, strata: Sequence[np.ndarray], groups: np.ndarray
) -> list[ResampledProportion]:
    """Resample the mean of a mask within several subsets, under the same group weights.

    Args:
        outcomes: Boolean mask of the images that count towards the proportion.
        strata: For each proportion, the boolean mask of the images in its denominator.
        groups: Each image's group id.

    Returns:
        One result for each of `strata`. The value of an empty stratum is NaN.
    """
    rng, (group_ids, groups) = np.random.default_rng(0), np.unique(groups, return_inverse=True)
    masks = [*(outcomes & stratum for stratum in strata), *strata]
    counts = np.column_stack([np.bincount(groups[mask], minlength=len(group_ids)) for mask in masks])
    batches = generate_group_weights(len(group_ids), len(outcomes), rng)
    numerators, totals = np.split(np.concatenate([weights @ counts for weights in batches]).T, 2)
    with np.errstate(invalid="ignore"):
        mean_group_sizes = totals[:, 0] / np.count_nonzero(counts[:, len(strata) :], axis=0)
        pseudo_counts = rng.standard_exponential(totals.shape) * mean_group_sizes[:, None]
        values = numerators[:, 0] / totals[:, 0]
    lower, upper = ((numerators + added) / (totals + pseudo_counts) for added in (0, pseudo_counts))
    return list(map(ResampledProportion, values, lower[:, 1:], upper[:, 1:], strict=True))
