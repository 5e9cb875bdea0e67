"""Calibration of class scores to probabilities, with one temperature and one bias per class."""

import numpy as np
from numpy.typing import ArrayLike

from lesionlab.model.manifest import Calibration

BIAS_PRIOR_STD = 0.7
"""Standard deviation of the Gaussian prior on each class's bias."""


def compute_softmax(scores: np.ndarray) -> np.ndarray:
    """Return the row-wise softmax of (n_images, n_classes) `scores`."""
    exponentials = np.exp(scores - scores.max(axis=1, keepdims=True))
    return exponentials / exponentials.sum(axis=1, keepdims=True)


def apply_calibration(scores: np.ndarray, calibration: Calibration) -> np.ndarray:
    """Return the probabilities that `calibration` gives for (n_images, n_classes) `scores`."""
    return compute_softmax(calibration.scale * scores.astype(float) + calibration.bias)


def adjust_prior(probabilities: np.ndarray, source_prior: ArrayLike, target_prior: ArrayLike) -> np.ndarray:
    """Reweight (n_images, n_classes) `probabilities` by `target_prior / source_prior`; rows sum to 1."""
    reweighted = probabilities * (np.asarray(target_prior) / np.asarray(source_prior))
    return reweighted / reweighted.sum(axis=1, keepdims=True)


def is_significant_gain(gains: np.ndarray, groups: np.ndarray) -> bool:
    """Return whether the images' log-likelihood `gains`, summed within `groups`, exceed a standard error."""
    sums = np.bincount(np.unique(groups, return_inverse=True)[1], gains)
    return bool(sums.mean() > sums.std() / np.sqrt(len(sums)) + 1e-6)


def fit_calibration(
    scores: np.ndarray, labels: np.ndarray, prior: np.ndarray, logits: bool = False
) -> Calibration:
    """Fit a calibration to held-out images by maximum likelihood.

    Args:
        scores: (n_images, n_classes) held-out scores.
        labels: Each image's class index.
        prior: Class frequencies. Images are weighted so that the classes have these frequencies.
        logits: Whether `scores` are a network's logits. Those are nearly calibrated already, so
            the biases are regularised and a few images cannot move them far.

    Returns:
        The fitted scale and biases.
    """
    class_count = len(prior)
    class_sizes = np.bincount(labels, minlength=class_count)
    weights = (prior / np.maximum(class_sizes, 1))[labels]
    weights /= weights.sum()
    # Label smoothing as in Platt scaling, equivalent to one extra image of unknown class. Without
    # it, a few separable images would drive the probabilities to 0 and 1.
    smoothing = 1 / (len(labels) + 1)
    targets = (1 - smoothing) * np.eye(class_count)[labels] + smoothing * prior
    bias_precision = _compute_bias_precision(prior) / len(labels) if logits else None
    return fit_soft_targets(scores, targets, weights, prior, bias_precision)


def _compute_bias_precision(prior: np.ndarray) -> np.ndarray:
    """Return the inverse covariance of the biases.

    The covariance permits a joint shift proportional to the log prior, which overfitting causes.
    """
    centred_log_prior = np.log(prior) - np.log(prior).mean()
    covariance = BIAS_PRIOR_STD**2 * np.eye(len(prior)) + np.outer(centred_log_prior, centred_log_prior)
    return np.linalg.inv(covariance)


def fit_soft_targets(
    scores: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    prior: np.ndarray,
    bias_precision: np.ndarray | None = None,
) -> Calibration:
    """Fit a calibration that minimises the weighted cross-entropy with soft targets.

    Args:
        scores: (n_images, n_classes) scores.
        targets: (n_images, n_classes) target probabilities.
        weights: One weight per image; they sum to 1.
        prior: Class frequencies, from which the biases are initialised.
        bias_precision: Matrix of a quadratic penalty on the biases, centred on those that leave the
            scores' implicit prior unchanged. None applies no penalty.

    Returns:
        The fitted scale and biases.
    """
    from scipy.optimize import minimize

    # Margins have arbitrary scale and offset, so the optimiser works on standardised scores.
    mean = scores.mean(axis=0, dtype=float)
    std = float((scores - mean).std()) + 1e-6
    standardized, offset = (scores - mean) / std, (mean - np.log(prior)) / std

    def compute_loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        scale, bias = parameters[0], parameters[1:]
        probabilities = compute_softmax(scale * standardized + bias)
        residuals = weights[:, None] * (probabilities - targets)
        loss = -weights @ (targets * np.log(probabilities + 1e-300)).sum(axis=1)
        gradient = np.append((residuals * standardized).sum(), residuals.sum(axis=0))
        if bias_precision is None:
            return loss, gradient
        deviation = bias - scale * offset - np.log(prior)
        penalty_gradient = bias_precision @ deviation
        return (
            loss + deviation @ penalty_gradient / 2,
            gradient + np.append(-penalty_gradient @ offset, penalty_gradient),
        )

    # A positive scale preserves the scores' ranking, even if the held-out images contradict it.
    bounds = [(0.01, None)] + [(None, None)] * len(prior)
    initial = np.append(1.0, np.log(prior))
    optimum = minimize(compute_loss_and_gradient, initial, jac=True, bounds=bounds, method="L-BFGS-B").x
    scale = optimum[0] / std
    return Calibration(scale=scale, bias=(optimum[1:] - scale * mean).tolist())
