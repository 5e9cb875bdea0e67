import numpy as np
import pytest

from lesionlab.model.decision import compute_threshold, predict_classes


def test_rare_class_is_predicted_when_its_probability_exceeds_its_prior():
    assert list(predict_classes(np.array([[0.8, 0.2], [0.95, 0.05]]), [0.9, 0.1])) == [1, 0]


def test_prediction_minimises_expected_cost():
    probabilities, costs = np.array([[0.97, 0.03], [0.99, 0.01]]), [[0, 1], [50, 0]]
    assert list(predict_classes(probabilities, [0.5, 0.5], costs)) == [1, 0]


@pytest.mark.parametrize("positive_count", [5, 19, 200])
def test_threshold_reaches_target_sensitivity_on_new_images(positive_count):
    rng = np.random.default_rng(0)
    sensitivity = 1 - np.mean([compute_threshold(rng.random(positive_count), 0.95) for _ in range(2000)])
    assert sensitivity == pytest.approx(0.95, abs=0.005)
