import numpy as np
import pytest
from scipy.special import expit
from sklearn.calibration import calibration_curve
from sklearn.metrics import brier_score_loss

from lesionlab.evaluation.reliability import compute_reliability


def test_doubled_logits_halve_the_calibration_slope():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 1.5, 20_000)
    y_true = rng.random(len(logits)) < expit(logits)
    calibrated, overconfident = (compute_reliability(y_true, expit(scale * logits)) for scale in (1, 2))
    assert (calibrated["slope"], overconfident["slope"]) == pytest.approx((1, 0.5), abs=0.03)
    assert calibrated["expected_error"] < 0.015 and overconfident["expected_error"] > 0.08
    assert overconfident["brier"] == pytest.approx(brier_score_loss(y_true, expit(2 * logits)))
    assert np.allclose(
        np.transpose(overconfident["bins"])[1::-1],
        calibration_curve(y_true, expit(2 * logits), n_bins=10, strategy="uniform"),
    )


def test_separated_outcomes_have_no_slope():
    assert compute_reliability(np.array([False, True]), np.array([0.0, 1.0]))["slope"] is None
