"""Curves and worst errors for a table of predictions."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from lesionlab.evaluation.curves import compute_precision_curve, compute_roc_curve
from lesionlab.evaluation.metrics import compute_ranking_scores
from lesionlab.reports.plots import CURVE_GRID


def compute_class_curves(
    predictions: pd.DataFrame, classes: Sequence[str], positive: str | None
) -> dict[str, np.ndarray]:
    """Compute one-vs-rest ROC and precision-recall curves.

    Args:
        predictions: A table with the column `label` and a column `p_<class>` for each class. Rejected
            images and labels outside `classes` are excluded.
        classes: The class names.
        positive: With two classes, the only one that gets curves; None selects the second.

    Returns:
        For each class with both positives and negatives, its sensitivity and its precision over
        `CURVE_GRID`, as two rows.
    """
    positive_index = 1 if positive is None else classes.index(positive)
    predictions = predictions[predictions["prediction"].notna() & predictions["label"].isin(classes)]
    y_true = _encode_labels(predictions, classes)
    scores = compute_ranking_scores(_get_probabilities(predictions, classes), positive_index, y_true)
    curves = {}
    for index in [positive_index] if len(classes) == 2 else range(len(classes)):
        in_class = y_true == index
        if in_class.any() and not in_class.all():
            sensitivity = compute_roc_curve(in_class, scores[:, index], CURVE_GRID)
            precision = compute_precision_curve(in_class, scores[:, index], CURVE_GRID)
            curves[classes[index]] = np.stack([sensitivity, precision])
    return curves


def find_worst_errors(predictions: pd.DataFrame, classes: Sequence[str], count: int) -> pd.DataFrame:
    """Return the `count` errors in `predictions` with the lowest probability for the true class.

    The columns are image, label, prediction and probability. Rejected images and labels outside `classes`
    are excluded.
    """
    y_true = _encode_labels(predictions, classes)
    true_class_probabilities = _get_probabilities(predictions, classes)[np.arange(len(predictions)), y_true]
    table = predictions[["image", "label", "prediction"]].assign(probability=true_class_probabilities)
    errors = table[(y_true >= 0) & (table["label"] != table["prediction"])]
    return errors.dropna().nsmallest(count, "probability")


def _encode_labels(predictions: pd.DataFrame, classes: Sequence[str]) -> np.ndarray:
    return pd.Index(classes).get_indexer(predictions["label"])


def _get_probabilities(predictions: pd.DataFrame, classes: Sequence[str]) -> np.ndarray:
    return predictions[[f"p_{name}" for name in classes]].to_numpy(dtype=float)
