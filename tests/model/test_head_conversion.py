"""Every method's freshly fitted estimators, converted to ONNX, against the installed scikit-learn."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVC

from lesionlab.errors import InputError
from lesionlab.methods import attention_fusion, baselines, mahbod, multiscale_svm
from lesionlab.model import head_conversion
from lesionlab.model.estimator_nodes import PROBABILITY_FLOOR, UnsupportedEstimatorError
from lesionlab.model.head import MAX_BATCH_SIZE, HeadSession
from lesionlab.model.head_conversion import convert_estimators
from lesionlab.training import kernels

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning", "ignore:Got `batch")

WIDTHS, CLASS_COUNT = [4, 6], 4
CLASSIFIERS = {
    **{
        name: baselines.METHODS[name].build_recipe({}, None).head.learners(WIDTHS)[0]
        for name in baselines.METHODS
    },
    "mahbod": mahbod.build_recipe({}, None).head.learners(WIDTHS)[1],
    "multiscale-svm": multiscale_svm.build_recipe({}, None).head.combiner([1] * 10),
    "published": multiscale_svm.build_recipe({"as_published": True}, None).head.learners(WIDTHS)[0],
    "linear-svm": attention_fusion.build_recipe({}, None).head.learners(WIDTHS)[0],
}


def generate_samples(count, classes, seed=0):
    labels = np.resize(classes, count)
    inputs = np.random.default_rng(seed).normal(size=(count, sum(WIDTHS))) + np.eye(sum(WIDTHS))[labels + 3]
    return inputs.astype(np.float32), labels


def compute_reference_scores(classifier, inputs):
    if not hasattr(classifier, "decision_function"):
        return np.log(classifier.predict_proba(inputs) + PROBABILITY_FLOOR)
    margins = classifier.decision_function(inputs)
    return margins if margins.ndim == 2 else np.outer(margins, [-0.5, 0.5])


@pytest.mark.parametrize("classes", [[0, 2], [0, 1, 3], [0, 1, 2, 3]])
@pytest.mark.parametrize(
    ("name", "is_approximated"),
    [(name, False) for name in CLASSIFIERS] + [(name, True) for name in ("svm", "mahbod", "multiscale-svm")],
)
def test_scores_match_scikit_learn(name, is_approximated, classes, monkeypatch):
    monkeypatch.setattr(kernels, "LANDMARKS", 10)
    classifier = clone(CLASSIFIERS[name])
    if is_approximated:
        classifier = kernels.approximate_svms(classifier)
    classifier.fit(*generate_samples(60, classes))
    inputs, _ = generate_samples(MAX_BATCH_SIZE + 1, classes, seed=1)
    scores = HeadSession(convert_estimators(CLASS_COUNT, learners=[classifier])).compute_output(inputs)
    expected = compute_reference_scores(classifier, inputs)
    np.testing.assert_allclose(scores[:, classes], expected, atol=1e-4)
    assert (np.delete(scores, classes, axis=1) == scores[:, classes].min(axis=1, keepdims=True)).all()


@pytest.mark.parametrize("image_count", [60, kernels.MAX_EXACT_SAMPLES + 1])
def test_kernel_pca_and_its_approximation_match_scikit_learn(image_count, monkeypatch):
    monkeypatch.setattr(attention_fusion, "LANDMARKS", 20)
    monkeypatch.setattr(attention_fusion, "COMPONENTS", 8)
    inputs, labels = generate_samples(60, range(CLASS_COUNT))
    reducer = attention_fusion.create_kernel_pca(WIDTHS, image_count)
    learner = LogisticRegression().fit(reducer.fit_transform(inputs), labels)
    inputs, _ = generate_samples(30, range(CLASS_COUNT), seed=1)
    scores = HeadSession(convert_estimators(CLASS_COUNT, reducer, [learner])).compute_output(inputs)
    np.testing.assert_allclose(scores, learner.decision_function(reducer.transform(inputs)), atol=1e-4)


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_refitting_gives_identical_bytes(name):
    samples = generate_samples(40, range(CLASS_COUNT))
    first, second = (
        convert_estimators(CLASS_COUNT, learners=[clone(CLASSIFIERS[name]).fit(*samples)]) for _ in range(2)
    )
    assert first == second


def test_forest_of_single_leaves_gives_the_class_fractions():
    forest = RandomForestClassifier(2, bootstrap=False).fit(np.zeros((4, 1)), [0, 1, 1, 1])
    scores = HeadSession(convert_estimators(2, learners=[forest])).compute_output(np.ones((2, 1)))
    np.testing.assert_allclose(np.exp(scores) - PROBABILITY_FLOOR, [[0.25, 0.75]] * 2)


@pytest.mark.parametrize(
    "classifier",
    [
        GaussianNB(),
        SVC(kernel="sigmoid"),
        KNeighborsClassifier(weights="distance"),
        KNeighborsClassifier(p=1),
        MLPClassifier(activation="tanh", max_iter=1),
    ],
)
def test_unsupported_estimator_or_setting_is_rejected(classifier):
    with pytest.raises(UnsupportedEstimatorError, match=type(classifier).__name__):
        convert_estimators(2, learners=[classifier.fit(*generate_samples(20, [0, 1]))])


def test_head_above_the_onnx_size_limit_is_rejected(monkeypatch):
    monkeypatch.setattr(head_conversion, "MAX_WEIGHT_BYTES", 1000)
    with pytest.raises(InputError, match="fewer images"):
        convert_estimators(2, learners=[KNeighborsClassifier().fit(*generate_samples(40, [0, 1]))])
