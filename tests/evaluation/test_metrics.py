import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as sk

from lesionlab.evaluation.metrics import compute_metrics

UNDEFINED = {"value": None, "low": None, "high": None}


def generate_case(seed, class_count, image_count=60):
    """Return arguments for `compute_metrics` with every class present and many tied probabilities."""
    rng = np.random.default_rng(seed)
    y_true = np.r_[np.arange(class_count), rng.integers(0, class_count, image_count - class_count)]
    votes = rng.integers(1, 4, (image_count, class_count)) + np.eye(class_count)[y_true]
    probabilities = votes / votes.sum(axis=1, keepdims=True)
    return y_true, probabilities.argmax(axis=1), probabilities, rng.integers(0, image_count, image_count)


@given(st.integers(0, 10_000), st.integers(2, 6))
def test_values_equal_scikit_learn(seed, class_count):
    y_true, y_pred, probabilities, groups = generate_case(seed, class_count)
    metrics = compute_metrics(y_true, y_pred, probabilities, groups, list("abcdef")[:class_count])
    one_hot = np.eye(class_count)[y_true]
    expected = {
        "accuracy": sk.accuracy_score(y_true, y_pred),
        "balanced_accuracy": sk.balanced_accuracy_score(y_true, y_pred),
        "macro_auc": sk.roc_auc_score(one_hot, probabilities),
        "macro_auc_pr": sk.average_precision_score(one_hot, probabilities),
        "log_loss": sk.log_loss(y_true, probabilities),
    }
    for average in ("macro", "weighted"):
        values = sk.precision_recall_fscore_support(y_true, y_pred, average=average, zero_division=0)
        expected |= {f"{average}_{key}": values[i] for i, key in enumerate(("precision", "recall", "f1"))}
    assert {key: metrics[key]["value"] for key in expected} == pytest.approx(expected)
    assert all(metrics[key]["low"] <= metrics[key]["value"] <= metrics[key]["high"] for key in expected)
    assert metrics["confusion"] == sk.confusion_matrix(y_true, y_pred).tolist()
    per_class = [class_metrics["f1"]["value"] for class_metrics in metrics["per_class"].values()]
    assert per_class == pytest.approx(sk.f1_score(y_true, y_pred, average=None))
    assert json.loads(json.dumps(metrics, allow_nan=False)) == metrics


@pytest.mark.parametrize("positive", [0, 1])
def test_binary_metrics_use_the_positive_class(positive):
    y_true, y_pred, probabilities, groups = generate_case(3, 2)
    metrics = compute_metrics(y_true, y_pred, probabilities, groups, ["a", "b"], positive)
    expected = {
        "f1": sk.f1_score(y_true, y_pred, pos_label=positive),
        "auc_pr": sk.average_precision_score(y_true == positive, probabilities[:, positive]),
        "sensitivity": sk.recall_score(y_true, y_pred, pos_label=positive),
        "specificity": sk.recall_score(y_true, y_pred, pos_label=1 - positive),
    }
    assert {key: metrics[key]["value"] for key in expected} == pytest.approx(expected)
    assert metrics["positive"] == "ab"[positive]


def test_absent_and_never_predicted_classes():
    y_true, y_pred = np.array([0, 0, 1, 1]), np.array([0, 0, 0, 2])
    metrics = compute_metrics(y_true, y_pred, np.full((4, 3), 1 / 3), np.arange(4), list("abc"))
    assert metrics["per_class"]["b"]["precision"] == UNDEFINED
    assert [metrics["per_class"]["c"][key] for key in ("recall", "f1", "auc", "auc_pr")] == [UNDEFINED] * 4
    assert metrics["balanced_accuracy"]["value"] == 0.5
    assert metrics["macro_precision"]["value"] == pytest.approx(1 / 3)


def test_one_class_one_group_and_empty_input():
    zeros = np.zeros(3, int)
    metrics = compute_metrics(zeros, zeros, np.full((3, 2), 0.5), zeros, ["a", "b"])
    assert metrics["macro_auc"] == metrics["sensitivity"] == UNDEFINED
    assert metrics["accuracy"] == {"value": 1, "low": None, "high": None}
    empty = compute_metrics(zeros[:0], zeros[:0], np.empty((0, 2)), zeros[:0], ["a", "b"])
    assert (empty["images"], empty["accuracy"], empty["log_loss"]) == (0, UNDEFINED, UNDEFINED)
