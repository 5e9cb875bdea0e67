import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as sk

from lesionlab.evaluation.curves import Ranking, compute_precision_curve, compute_roc_curve, find_best_f1


@st.composite
def generate_tied_scores(draw):
    rng = np.random.default_rng(draw(st.integers(0, 10_000)))
    y_true = np.r_[True, False, rng.random(28) < 0.3]
    return y_true, (rng.integers(0, 6, 30) + y_true) / 7


@given(generate_tied_scores())
def test_weighted_areas_equal_scikit_learn(case):
    groups, weights = np.arange(30) // 3, np.random.default_rng(0).random((1, 10))
    expected = [
        compute_area(*case, sample_weight=weights[0, groups])
        for compute_area in (sk.roc_auc_score, sk.average_precision_score)
    ]
    assert Ranking(*case, groups).compute_areas(weights)[:, 0] == pytest.approx(expected)


@given(generate_tied_scores())
def test_curves_integrate_to_their_areas(case):
    grid = np.linspace(0, 1, 2001)
    assert compute_roc_curve(*case, grid).mean() == pytest.approx(sk.roc_auc_score(*case), abs=0.002)
    assert compute_precision_curve(*case, grid).mean() == pytest.approx(
        sk.average_precision_score(*case), abs=0.002
    )


@given(generate_tied_scores())
def test_best_f1_is_the_maximum_over_all_thresholds(case):
    y_true, scores = case
    threshold, f1 = find_best_f1(y_true, scores)
    assert f1 == pytest.approx(sk.f1_score(y_true, scores >= threshold))
    assert f1 == pytest.approx(
        max(
            2 * (y_true & (scores >= candidate)).sum() / (y_true.sum() + (scores >= candidate).sum())
            for candidate in scores
        )
    )


def test_threshold_is_the_midpoint_of_adjacent_scores():
    assert find_best_f1(np.array([False, True, True]), np.array([0.25, 0.75, 0.9])) == (0.5, 1.0)


@given(generate_tied_scores(), st.floats(0.01, 0.99))
def test_best_f1_at_a_prevalence_equals_weighted_scikit_learn(case, prevalence):
    y_true, scores = case
    weights = np.where(y_true, prevalence / y_true.sum(), (1 - prevalence) / (~y_true).sum())
    threshold, f1 = find_best_f1(y_true, scores, prevalence)
    assert f1 == pytest.approx(sk.f1_score(y_true, scores >= threshold, sample_weight=weights))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_adjacent_floats_are_separated(dtype):
    scores = np.array([1, np.nextafter(dtype(1), dtype(2))], dtype=dtype)
    threshold, _ = find_best_f1(np.array([False, True]), scores)
    assert (scores >= threshold).tolist() == [False, True]


def test_binned_ranking_is_exact_on_the_data_and_close_on_resamples():
    rng = np.random.default_rng(0)
    y_true = rng.random(6000) < 0.3
    scores, weights = y_true + rng.normal(size=6000), rng.standard_exponential((6, 6000))
    weights[0] = 1
    areas = Ranking(y_true, scores, np.arange(6000)).compute_areas(weights)
    expected = np.array(
        [
            [compute_area(y_true, scores, sample_weight=row) for row in weights]
            for compute_area in (sk.roc_auc_score, sk.average_precision_score)
        ]
    )
    assert areas[:, 0] == pytest.approx(expected[:, 0]) and areas == pytest.approx(expected, abs=5e-4)
