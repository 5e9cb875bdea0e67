"""The classification metrics of `metrics.json`, each with a 95% interval."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from lesionlab.evaluation.curves import Ranking
from lesionlab.evaluation.intervals import (
    ResampledRate,
    build_estimate,
    generate_group_weights,
    resample_proportions,
)

MIN_PROBABILITY = 1e-15


def compute_metrics(
    y_true: np.ndarray,
    y_pred: np.ndarray,
    probabilities: np.ndarray,
    groups: np.ndarray,
    classes: Sequence[str],
    positive: int | None = None,
    seed: int = 0,
) -> dict[str, Any]:
    """Compute overall and per-class metrics, with intervals from a bootstrap over groups.

    Rejected images enter only `coverage` and the counts. Means exclude classes without an accepted image.
    A class that is never predicted has an undefined precision, which counts as 0 in the means, as in
    scikit-learn: ignoring a class must not raise them.

    Args:
        y_true: Each image's true class index.
        y_pred: Each image's predicted class index, or -1 for a rejected image.
        probabilities: (n_images, n_classes); NaN for a rejected image.
        groups: Each image's group id.
        classes: The class names, by index.
        positive: The index of the positive class if there are two classes; 1 by default.
        seed: The seed of the bootstrap.

    Returns:
        A JSON-serialisable dictionary with an `Estimate` for each metric, the counts, `per_class` and
        `confusion`. Undefined values are None.

    Raises:
        ValueError: An image that is not rejected has a non-finite probability.
    """
    y_true, y_pred = np.asarray(y_true, dtype=int), np.asarray(y_pred, dtype=int)
    probabilities = np.asarray(probabilities, dtype=float).reshape(len(y_true), len(classes))
    accepted, groups = y_pred >= 0, np.asarray(groups)
    if not np.isfinite(probabilities[accepted]).all():
        raise ValueError("probabilities must be finite for every image that is not rejected.")
    metrics = _compute_accepted_metrics(
        y_true[accepted], y_pred[accepted], probabilities[accepted], groups[accepted], classes, positive, seed
    )
    for index, name in enumerate(classes):
        metrics["per_class"][name] = _count_images(accepted[y_true == index]) | metrics["per_class"][name]
    (coverage,) = resample_proportions(accepted, [np.ones_like(accepted)], groups)
    return {
        "coverage": build_estimate(*coverage),
        **_count_images(accepted),
        "groups": len(set(groups)),
        **metrics,
    }


def _count_images(accepted: np.ndarray) -> dict[str, int]:
    return {"images": len(accepted), "accepted": int(accepted.sum()), "unfamiliar": int((~accepted).sum())}


def _compute_accepted_metrics(
    y_true: np.ndarray,
    y_pred: np.ndarray,
    probabilities: np.ndarray,
    groups: np.ndarray,
    classes: Sequence[str],
    positive: int | None,
    seed: int,
) -> dict[str, Any]:
    class_count = len(classes)
    group_ids, groups = np.unique(groups, return_inverse=True)
    positive = 1 if positive is None else positive
    scores = compute_ranking_scores(probabilities, positive, y_true)
    rankings = [Ranking(y_true == index, scores[:, index], groups) for index in range(class_count)]
    true_probabilities = probabilities[np.arange(len(y_true)), y_true]
    losses = -np.log(true_probabilities.clip(MIN_PROBABILITY))

    rng = np.random.default_rng(seed)
    # One row per class for each of the true, predicted and correct counts, then one for the loss.
    rows = np.r_[
        y_true, class_count + y_pred, 2 * class_count + y_true, np.full(len(y_true), 3 * class_count)
    ]
    values = np.r_[np.ones(2 * len(y_true)), y_true == y_pred, losses]
    group_sums = csr_array((values, (rows, np.tile(groups, 4))), (3 * class_count + 1, len(group_ids)))
    sum_batches, area_batches = [], []
    for weights in generate_group_weights(len(group_ids), len(y_true), rng):
        sum_batches.append((group_sums @ weights.T).T)
        area_batches.append(np.stack([ranking.compute_areas(weights) for ranking in rankings], axis=2))
    sums, (auc, auc_pr) = np.concatenate(sum_batches), np.concatenate(area_batches, axis=1)
    (true_counts, predicted_counts, true_positives), total_loss = np.hsplit(sums[:, :-1], 3), sums[:, -1]

    true_support = true_counts * _compute_groups_per_image(y_true, groups, class_count)
    predicted_support = predicted_counts * _compute_groups_per_image(y_pred, groups, class_count)
    # A false positive belongs to another class. Among many naevi per patient, a missed melanoma is one image.
    false_positive_support = np.maximum(
        predicted_support,
        predicted_counts * _compute_complement_groups_per_image(y_true, groups, class_count),
    )
    minority_support = np.minimum(true_support, true_support.sum(axis=1, keepdims=True) - true_support)
    present = true_counts[:1] > 0
    with np.errstate(invalid="ignore"):
        log_loss = total_loss / true_counts.sum(axis=1)
        rates = {
            "precision": ResampledRate(
                true_positives / predicted_counts, predicted_support, lower_support=false_positive_support
            ),
            "recall": ResampledRate(true_positives / true_counts, true_support),
            "f1": ResampledRate(
                np.where(present, 2 * true_positives / (true_counts + predicted_counts), np.nan),
                (true_support + predicted_support) / 2,
            ),
            # An uninformative model still ranks a group above half of the others.
            "auc": ResampledRate(auc, minority_support, max_shift=0.5),
            "auc_pr": ResampledRate(auc_pr, true_support),
        }
    per_class: dict[str, dict[str, Any]] = {
        name: {key: rate.estimate_class(index, rng) for key, rate in rates.items()}
        for index, name in enumerate(classes)
    }

    unpredicted_support = true_support * (predicted_counts == 0)
    rates["precision"] = ResampledRate(
        np.nan_to_num(rates["precision"].values),
        predicted_support + unpredicted_support,
        lower_support=false_positive_support + unpredicted_support,
    )
    macro = {f"macro_{key}": rate.estimate_mean(present, rng) for key, rate in rates.items()}
    weighted = {
        f"weighted_{key}": rates[key].estimate_mean(true_counts, rng) for key in ("precision", "recall", "f1")
    }
    metrics: dict[str, Any] = {
        "balanced_accuracy": dict(macro["macro_recall"]),
        "accuracy": dict(weighted["weighted_recall"]),
        **macro,
        **weighted,
        "log_loss": build_estimate(log_loss[0], log_loss[1:], log_loss[1:]),
    }
    if class_count == 2:
        positive_metrics, negative_metrics = per_class[classes[positive]], per_class[classes[1 - positive]]
        metrics |= {
            "macro_auc": dict(positive_metrics["auc"]),
            "f1": dict(positive_metrics["f1"]),
            "auc_pr": dict(positive_metrics["auc_pr"]),
            "sensitivity": dict(positive_metrics["recall"]),
            "specificity": dict(negative_metrics["recall"]),
            "positive": classes[positive],
        }
    confusion = np.bincount(y_true * class_count + y_pred, minlength=class_count**2)
    return metrics | {
        "per_class": per_class,
        "confusion": confusion.reshape(class_count, class_count).tolist(),
    }


def compute_ranking_scores(probabilities: np.ndarray, positive: int, y_true: np.ndarray) -> np.ndarray:
    """Compute the scores that rank the images for each class.

    Args:
        probabilities: (n_images, n_classes); NaN for a rejected image.
        positive: The index of the positive class if there are two classes.
        y_true: Each image's true class index.

    Returns:
        (n_images, n_classes) scores. A rejected image ranks last for its true class and first for the others.
    """
    columns = np.arange(probabilities.shape[1])
    if len(columns) == 2:
        # Both classes use the positive class's probability, because rounding 1 - p creates ties.
        probabilities = probabilities[:, [positive]] * np.where(columns == positive, 1, -1)
    is_true_class = y_true[:, None] == columns
    worst_scores = np.where(is_true_class, -2, 2)
    return np.where(np.isnan(probabilities), worst_scores, probabilities)


def _compute_groups_per_image(class_indexes: np.ndarray, groups: np.ndarray, class_count: int) -> np.ndarray:
    """Return each class's number of groups divided by its number of images."""
    pairs = np.unique(groups * class_count + class_indexes)
    group_counts = np.bincount(pairs % class_count, minlength=class_count)
    return group_counts / np.maximum(np.bincount(class_indexes, minlength=class_count), 1)


def _compute_complement_groups_per_image(
    y_true: np.ndarray, groups: np.ndarray, class_count: int
) -> np.ndarray:
    """Return, for each class, the groups per image among the images of all other classes."""
    return np.array(
        [_compute_groups_per_image(y_true != index, groups, 2)[1] for index in range(class_count)]
    )
