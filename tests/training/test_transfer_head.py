import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from lesionlab.datasets.splits import create_folds
from lesionlab.model.calibration import compute_softmax
from lesionlab.model.head import HeadSession
from lesionlab.training.transfer_head import Anchor, build_coverage, fit_transfer_head

PARENT_CLASSES, PARENT_MALIGNANT = ["bcc", "bkl", "mel", "nv"], ["bcc", "mel"]


def draw_cases(count, seed, class_count=2):
    """Return features whose column k separates class k, and the labels."""
    rng = np.random.default_rng(seed)
    labels = np.arange(count) % class_count
    return rng.normal(size=(count, 60)) + 2 * np.eye(class_count, 60)[labels], labels


def fit_head(anchor, features, labels, label_sets=None):
    label_sets = np.eye(len(anchor.coverage), dtype=bool)[labels] if label_sets is None else label_sets
    folds = create_folds(labels, np.arange(len(labels)), 5, 0)
    return fit_transfer_head(anchor, features, label_sets, folds, np.ones(len(labels), bool))


def compute_test_auc(head):
    features, labels = draw_cases(2000, 1)
    return roc_auc_score(labels, HeadSession(head.convert_to_onnx()).compute_output(features) @ [-1, 1])


def test_few_cases_keep_the_accuracy_of_a_correct_parent():
    anchor = Anchor(2 * np.eye(60, 2), np.zeros(2), np.eye(2, dtype=bool))
    uninformed = Anchor(np.zeros((60, 2)), np.zeros(2), np.eye(2, dtype=bool))
    cases = draw_cases(20, 0)
    assert compute_test_auc(fit_head(anchor, *cases)[0]) > 0.97
    assert compute_test_auc(fit_head(uninformed, *cases)[0]) < 0.95


def test_many_cases_override_a_wrong_parent():
    anchor = Anchor(-2 * np.eye(60, 2), np.zeros(2), np.eye(2, dtype=bool))
    assert compute_test_auc(fit_head(anchor, *draw_cases(400, 0))[0]) > 0.95


def test_scores_are_out_of_fold():
    features, labels = np.random.default_rng(0).normal(size=(200, 300)), np.arange(200) % 2
    _, scores = fit_head(Anchor(np.zeros((300, 2)), np.zeros(2), np.eye(2, dtype=bool)), features, labels)
    assert roc_auc_score(labels, scores @ [-1, 1]) < 0.6


def test_partial_labels_train_their_candidates():
    features, labels = draw_cases(600, 0, class_count=3)
    label_sets = np.eye(3, dtype=bool)[labels]
    label_sets[30:][labels[30:] > 0] = [False, True, True]
    head, _ = fit_head(
        Anchor(np.zeros((60, 3)), np.zeros(3), np.eye(3, dtype=bool)), features, labels, label_sets
    )
    features, labels = draw_cases(900, 1, class_count=3)
    probabilities = compute_softmax(HeadSession(head.convert_to_onnx()).compute_output(features))
    assert roc_auc_score(labels == 0, probabilities[:, 0]) > 0.93


def test_linear_layer_equals_a_head_whose_classes_match_one_to_one():
    features, labels = draw_cases(90, 0, class_count=3)
    weights = np.random.default_rng(0).normal(size=(60, 4)) / 10
    head, _ = fit_head(Anchor(weights, np.ones(4), np.eye(3, 4, dtype=bool)), features, labels)
    weights, bias = head.fit_linear_layer(features)
    expected = compute_softmax(HeadSession(head.convert_to_onnx()).compute_output(features))
    assert compute_softmax(features @ weights + bias) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("classes", "malignant", "label_mapping", "expected"),
    [
        (["Melanoma", "Naevus"], ["Melanoma"], {}, [["mel"], ["nv"]]),
        (["benign", "malignant"], ["malignant"], {}, [["bkl", "nv"], ["bcc", "mel"]]),
        (["mel", "other"], ["mel"], {}, [["mel"], ["bkl", "nv"]]),
        (["nv", "rash x"], None, {}, [["nv"], ["bcc", "bkl", "mel"]]),
        (["a", "b"], None, {}, [PARENT_CLASSES, PARENT_CLASSES]),
        (
            ["benign", "malignant"],
            ["malignant"],
            {"bcc": "benign", "nv": "benign", "mel": "malignant"},
            [["bcc", "nv"], ["mel"]],
        ),
    ],
)
def test_coverage(classes, malignant, label_mapping, expected):
    coverage = build_coverage(classes, malignant, label_mapping, PARENT_CLASSES, PARENT_MALIGNANT)
    assert [np.compress(row, PARENT_CLASSES).tolist() for row in coverage] == expected
