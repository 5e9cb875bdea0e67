"""Decision rules: from probabilities to a predicted class and a screening result."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

NEGATIVE_DEGREES_OF_FREEDOM = 4
"""The weight of the benign cases' variance where few malignant cases estimate their own."""


@dataclass(frozen=True)
class DecisionRule:
    """The parameters that turn class probabilities into a predicted class and a screening result."""

    class_prior: Sequence[float]
    costs: Sequence[Sequence[float]] | None = None
    """`costs[true_class][predicted_class]`. None weights every class equally."""
    threshold: float | None = None
    """An image is screen-positive where `p_malignant` is at least this."""
    target_sensitivity: float | None = None
    """The sensitivity that `threshold` was chosen for; None if it was not chosen for one."""
    threshold_positive_count: int | None = None
    """The number of malignant images that set `threshold`; None if unknown."""


def compute_utilities(
    probabilities: np.ndarray, prior: Sequence[float], costs: Sequence[Sequence[float]] | None = None
) -> np.ndarray:
    """Compute the expected utility of predicting each class.

    Args:
        probabilities: (n_images, n_classes) calibrated probabilities.
        prior: Class frequencies. Without `costs`, dividing by them weights every class equally.
        costs: `costs[true_class][predicted_class]`, or None.

    Returns:
        (n_images, n_classes) utilities. With `costs`, the largest cost minus the expected cost.
    """
    if costs is None:
        return probabilities / np.asarray(prior)
    return probabilities @ (np.max(costs) - np.asarray(costs))


def predict_classes(
    probabilities: np.ndarray, prior: Sequence[float], costs: Sequence[Sequence[float]] | None = None
) -> np.ndarray:
    """Return, per row of `probabilities`, the class index of highest utility under `prior` and `costs`."""
    return compute_utilities(probabilities, prior, costs).argmax(axis=1)


def compute_malignancy_risk(
    probabilities: np.ndarray, classes: Sequence[str], malignant: Sequence[str]
) -> np.ndarray:
    """Sum the `malignant` columns of `probabilities`, which follow `classes`, into one risk per image."""
    return probabilities[:, [name in malignant for name in classes]].sum(axis=1).clip(max=1)


def compute_threshold(
    positive_risks: np.ndarray, sensitivity: float, negative_risks: ArrayLike = ()
) -> float:
    """Compute the `p_malignant` threshold whose expected sensitivity on new cases is `sensitivity`.

    A new malignant case falls below the k-th lowest of n with probability k / (n + 1), so the threshold is
    interpolated at that rank. Under rank 1 it is extrapolated with Student's t distribution. Both use log
    odds, so adjusting the prevalence before or after gives the same threshold.

    Args:
        positive_risks: The risks of at least one held-out malignant case.
        sensitivity: The target, between 0 and 1.
        negative_risks: The risks of held-out benign cases, which stabilise the extrapolation.
    """
    from scipy.special import expit, logit, stdtrit

    def compute_log_odds(risks: ArrayLike) -> np.ndarray:
        return logit(np.clip(risks, 1e-12, 1 - 1e-12))

    risks, count = np.sort(positive_risks), len(positive_risks)
    log_odds, rank = compute_log_odds(risks), round((1 - sensitivity) * (count + 1), 9)
    if rank >= 1:
        threshold = expit(np.interp(rank, np.arange(1, count + 1), log_odds))
        # Rounding must not raise the threshold above tied risks.
        return float(
            np.clip(threshold, risks[int(min(rank, count)) - 1], risks[int(np.ceil(min(rank, count))) - 1])
        )
    squared_deviations, degrees_of_freedom = count * log_odds.var(), count - 1
    if np.size(negative_risks) > 1:
        squared_deviations += NEGATIVE_DEGREES_OF_FREEDOM * compute_log_odds(negative_risks).var()
        degrees_of_freedom += NEGATIVE_DEGREES_OF_FREEDOM
    if not degrees_of_freedom:
        return float(risks[0])
    scale = np.sqrt(squared_deviations / degrees_of_freedom * (1 + 1 / count))
    margin = stdtrit(degrees_of_freedom, sensitivity) - stdtrit(degrees_of_freedom, count / (count + 1))
    return float(min(expit(log_odds[0] - scale * margin), risks[0]))
