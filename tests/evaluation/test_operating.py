import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn.metrics import roc_auc_score

from lesionlab.evaluation.operating import (
    compute_min_positive_count,
    compute_net_benefit,
    compute_operating_point,
    compute_partial_auc,
    compute_sensitivity_bound,
)
from lesionlab.model.decision import compute_threshold

Y_TRUE = np.array([1, 1, 1, 1, 0, 0, 0, 0, 0, 0], bool)
RISKS = np.array([0.9, 0.8, 0.6, 0.1, 0.7, 0.55, 0.3, 0.2, 0.05, 0.05])


def test_metrics_of_a_small_study():
    point = compute_operating_point(Y_TRUE, RISKS > 0.5, RISKS, np.arange(10))
    expected = {
        "sensitivity": 3 / 4,
        "specificity": 4 / 6,
        "ppv": 3 / 5,
        "npv": 4 / 5,
        "biopsies_per_cancer": 5 / 3,
    }
    for key, value in expected.items():
        assert point[key]["low"] < point[key]["value"] == pytest.approx(value) and value < point[key]["high"]
    assert compute_net_benefit(Y_TRUE, RISKS, np.array([0.2, 0.5])) == pytest.approx(
        [(3 - 4 / 4) / 10, (3 - 2) / 10]
    )


def test_metrics_are_undefined_without_malignant_cases():
    point = compute_operating_point(np.zeros(10, bool), RISKS > 0.5, RISKS, np.arange(10))
    assert (
        point["sensitivity"]["value"] is point["biopsies_per_cancer"]["value"] is point["partial_auc"] is None
    )


@pytest.mark.parametrize("decimals", [1, 6])
def test_partial_auc_is_scikit_learns_before_its_rescaling(decimals):
    rng = np.random.default_rng(0)
    y_true = rng.random(203) < 0.3
    risks = (rng.random(203) + 0.4 * y_true).round(decimals)
    rescaled = roc_auc_score(~y_true, -risks, max_fpr=0.2)
    assert compute_partial_auc(y_true, risks) == pytest.approx(0.02 + 0.18 * (2 * rescaled - 1))


def test_npv_interval_is_near_binomial_with_many_benign_images_per_patient():
    y_true = np.arange(100 * 20) % 100 == 0
    is_referred = y_true | (np.arange(len(y_true)) % 2 == 1)
    npv = compute_operating_point(y_true, is_referred, is_referred * 1.0, np.arange(len(y_true)) // 20)["npv"]
    assert npv["low"] == pytest.approx(binomtest(980, 980).proportion_ci().low, abs=0.001)


def test_predictive_values_at_a_prevalence_follow_the_sensitivity_interval():
    y_true = np.arange(1020) < 20
    is_referred = y_true | (np.arange(len(y_true)) % 2 == 1)
    point = compute_operating_point(y_true, is_referred, is_referred * 1.0, np.arange(len(y_true)), 0.02)
    min_sensitivity = binomtest(20, 20).proportion_ci().low
    assert point["npv"]["low"] == pytest.approx(0.49 / (0.49 + 0.02 * (1 - min_sensitivity)), abs=0.001)
    assert point["ppv"]["low"] == pytest.approx(
        0.02 * min_sensitivity / (0.49 + 0.02 * min_sensitivity), abs=0.002
    )


@pytest.mark.parametrize("positive_count", [19, 60, 200])
def test_sensitivity_bound_has_95_percent_confidence(positive_count):
    # With uniform risks, a threshold t has the true sensitivity 1 - t.
    samples = np.random.default_rng(0).random((2000, positive_count))
    sensitivities = np.array([1 - compute_threshold(risks, 0.95) for risks in samples])
    assert np.mean(sensitivities >= compute_sensitivity_bound(positive_count, 0.95)) == pytest.approx(
        0.95, abs=0.015
    )


def test_min_positive_count():
    assert [compute_min_positive_count(target) for target in (0.8, 0.9, 0.95, 0.99)] == [4, 9, 19, 99]
