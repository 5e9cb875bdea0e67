import numpy as np
import pytest
from scipy.stats import binomtest

from lesionlab.evaluation.intervals import BATCH_CELLS, generate_group_weights
from lesionlab.evaluation.metrics import compute_metrics


def score_predictions(y_true, y_pred, groups):
    class_count = y_true.max() + 1
    return compute_metrics(y_true, y_pred, np.eye(class_count)[y_pred], groups, list("abcd")[:class_count])


@pytest.mark.parametrize(("correct_count", "image_count"), [(10, 10), (0, 10), (1, 1), (35, 50)])
def test_recall_has_the_exact_binomial_interval(correct_count, image_count):
    y_true = np.r_[np.zeros(image_count, int), np.ones(20, int)]
    y_pred = (np.arange(len(y_true)) >= correct_count).astype(int)
    recall = score_predictions(y_true, y_pred, np.arange(len(y_true)))["per_class"]["a"]["recall"]
    assert (recall["low"], recall["high"]) == pytest.approx(
        binomtest(correct_count, image_count).proportion_ci(), abs=0.04
    )


def test_repeated_images_of_a_group_do_not_narrow_the_interval():
    rng = np.random.default_rng(0)
    arrays = rng.integers(0, 3, 40), rng.integers(0, 3, 40), np.arange(40)
    once, five_times = (
        score_predictions(*arrays),
        score_predictions(*(np.repeat(array, 5) for array in arrays)),
    )
    for key in ("balanced_accuracy", "macro_auc", "macro_f1"):
        assert five_times[key] == pytest.approx(once[key])


def test_balanced_accuracy_is_covered_with_a_rare_class():
    rng = np.random.default_rng(0)
    y_true = np.repeat([0, 1, 2], [40, 12, 4])
    covered = []
    for _ in range(60):
        y_pred = np.where(rng.random(len(y_true)) < 0.85, y_true, (y_true + 1) % 3)
        estimate = score_predictions(y_true, y_pred, np.arange(len(y_true)))["balanced_accuracy"]
        covered.append(estimate["low"] <= 0.85 <= estimate["high"])
        assert estimate["high"] - estimate["low"] < 0.5
    assert np.mean(covered) >= 0.9


def test_batches_stay_small_on_large_data():
    batches = generate_group_weights(400_000, 400_000, np.random.default_rng(0))
    assert (next(batches) == 1).all()
    assert next(batches).size <= BATCH_CELLS
