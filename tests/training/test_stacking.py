import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from lesionlab.model.calibration import compute_softmax
from lesionlab.model.head import HeadSession
from lesionlab.model.head_conversion import convert_estimators
from lesionlab.training.stacking import SharedWeightRegression


def generate_scores(count, prior, seed):
    """Return a learner's calibrated logits on another scale, then a learner's noise; and the labels."""
    rng, class_count = np.random.default_rng(seed), len(prior)
    labels = rng.choice(class_count, count, p=prior)
    logits = 2 * (2 * np.eye(class_count)[labels] + rng.normal(size=(count, class_count))) + np.log(prior)
    return np.hstack([logits / 50 + 3, rng.normal(size=logits.shape)]), labels


def predict_probabilities(combiner, inputs):
    session = HeadSession(convert_estimators(inputs.shape[1] // 2, combiner=combiner))
    return compute_softmax(session.compute_output(inputs))


@pytest.mark.parametrize("prior", [[0.8, 0.2], [0.7, 0.2, 0.1]])
def test_recovers_the_informative_learner_whatever_its_scale(prior):
    inputs, labels = generate_scores(5000, prior, 0)
    combiner = SharedWeightRegression(len(prior)).fit(inputs, labels)
    expected = compute_softmax(50 * inputs[:, : len(prior)])
    assert np.abs(predict_probabilities(combiner, inputs) - expected).mean() < 0.01


def test_overfits_rare_classes_less_than_an_ordinary_regression():
    prior = [0.7] + [0.05] * 6
    train, (inputs, labels) = generate_scores(200, prior, 0), generate_scores(2000, prior, 1)
    shared, ordinary = (
        log_loss(labels, predict_probabilities(combiner.fit(*train), inputs))
        for combiner in (SharedWeightRegression(len(prior)), LogisticRegression(alpha=1e-3, max_iter=2000))
    )
    assert shared < ordinary


def test_class_without_images_keeps_a_finite_score():
    inputs, labels = generate_scores(100, [0.5, 0.3, 0.2], 0)
    combiner = SharedWeightRegression(3).fit(inputs[labels != 1], labels[labels != 1])
    assert (predict_probabilities(combiner, inputs) > 0).all()
