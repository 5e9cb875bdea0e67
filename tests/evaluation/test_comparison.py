import numpy as np
import pytest
from scipy import stats

from lesionlab.evaluation.comparison import (
    compute_mean_interval,
    compute_paired_difference,
    compute_unpaired_difference,
)

FIRST, SECOND = np.array([0.81, 0.85, 0.79, 0.88]), np.array([0.80, 0.80, 0.77, 0.81])


def test_mean_interval_equals_scipy():
    expected = stats.ttest_1samp(FIRST, 0).confidence_interval()
    assert compute_mean_interval(FIRST) == pytest.approx([FIRST.mean(), *expected])


def test_without_the_correction_the_tests_equal_scipy():
    for actual, expected in (
        (compute_paired_difference(FIRST - SECOND, 0), stats.ttest_rel(FIRST, SECOND)),
        (
            compute_unpaired_difference(FIRST, SECOND[:3], 0),
            stats.ttest_ind(FIRST, SECOND[:3], equal_var=False),
        ),
    ):
        assert actual[1:] == pytest.approx((*expected.confidence_interval(), expected.pvalue))


def test_correction_widens_the_interval_by_the_test_train_ratio():
    uncorrected, corrected = (compute_paired_difference(FIRST - SECOND, ratio) for ratio in (0, 0.25))
    assert (corrected.high - corrected.low) / (uncorrected.high - uncorrected.low) == pytest.approx(
        np.sqrt(2)
    )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("values", [[], [0.1], [0.1, 0.1, 0.1]])
def test_zero_variance_gives_no_interval(values):
    assert np.isnan(compute_paired_difference(np.array(values), 0.1)[1:]).all()
    assert np.isnan(compute_unpaired_difference(np.array(values), np.array(values), 0.1)[1:]).all()
    assert np.isnan(compute_mean_interval(np.array(values[:1]))[1:]).all()
