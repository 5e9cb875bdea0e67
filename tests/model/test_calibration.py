import numpy as np

from lesionlab.model.calibration import apply_calibration, compute_softmax, fit_calibration


def test_calibration_corrects_overconfident_and_shifted_scores():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 1.5, (5000, 3)) + np.array([1, 0, -1])
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    scores = 4 * logits + [0, 3, 5]
    fitted = fit_calibration(scores, labels, np.bincount(labels) / len(labels))
    assert np.abs(apply_calibration(scores, fitted) - compute_softmax(logits)).max() < 0.04


def test_uninformative_scores_give_the_prior():
    fitted = fit_calibration(np.zeros((40, 2)), np.array([0, 1] * 20), np.array([0.9, 0.1]))
    assert np.allclose(apply_calibration(np.zeros((1, 2)), fitted), [0.9, 0.1], atol=1e-3)


def test_small_separable_sample_does_not_saturate_probabilities():
    labels = np.array([0, 1] * 5)
    scores = np.eye(2)[labels]
    assert 0.9 < apply_calibration(scores, fit_calibration(scores, labels, np.array([0.5, 0.5]))).max() < 0.97


def test_bias_regularisation_reduces_error_on_small_samples():
    rng, prior = np.random.default_rng(0), np.array([0.6, 0.1, 0.1, 0.1, 0.1])
    errors = []
    for _ in range(20):
        labels = np.repeat(np.arange(5), (30 * prior).astype(int))
        logits = 1.5 * (1.5 * np.eye(5)[labels] + rng.normal(size=(30, 5))) + np.log(prior)
        fits = (fit_calibration(logits, labels, prior, regularize) for regularize in (False, True))
        errors.append(
            [np.abs(apply_calibration(logits, fit) - compute_softmax(logits)).mean() for fit in fits]
        )
    unregularized_error, regularized_error = np.mean(errors, axis=0)
    assert regularized_error < 0.8 * unregularized_error
