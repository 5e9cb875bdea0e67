"""A stack's combiner for small validation splits."""

from typing import Self

import numpy as np
from scipy.optimize import minimize
from sklearn.base import BaseEstimator

from lesionlab.model.calibration import compute_softmax

PRIOR_VARIANCE = 25
"""Of the Gaussian prior on each parameter. It keeps them finite on separable data and for absent classes."""


class SharedWeightRegression(BaseEstimator):
    """A logistic regression with one non-negative weight per learner, and one bias per class.

    An ordinary one has a weight for each learner and pair of classes, and overfits the few validation images
    of a rare class. The fitted attributes have the shapes of `LogisticRegression`'s.
    """

    def __init__(self, class_count: int) -> None:
        self.class_count = class_count

    def fit(self, inputs: np.ndarray, labels: np.ndarray) -> Self:
        """Fit to the class indexes `labels`. `inputs` has `class_count` columns of scores per learner."""
        class_count = self.class_count
        scores = inputs.reshape(len(inputs), -1, class_count)
        means = scores.mean(axis=0)
        centred = scores - means
        deviations = centred.std(axis=(0, 2)) + 1e-6
        standardized, targets = centred / deviations[:, None], np.eye(class_count)[labels]

        def compute_loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
            weights, biases = np.split(parameters, [-class_count])
            probabilities = compute_softmax(weights @ standardized + biases)
            residuals, log_probabilities = probabilities - targets, np.log(probabilities + 1e-300)
            weight_gradient = np.einsum("ilc,ic->l", standardized, residuals)
            gradient = np.append(weight_gradient, residuals.sum(axis=0))
            penalty = parameters @ parameters / (2 * PRIOR_VARIANCE)
            return penalty - np.vdot(targets, log_probabilities), gradient + parameters / PRIOR_VARIANCE

        bounds = [(0, None)] * len(means) + [(None, None)] * class_count
        initial = np.zeros(len(bounds))
        optimum = minimize(compute_loss_and_gradient, initial, jac=True, bounds=bounds, method="L-BFGS-B").x
        weights = optimum[:-class_count] / deviations
        coefficients = np.kron(weights, np.eye(class_count))
        intercepts = optimum[-class_count:] - weights @ means
        if class_count == 2:
            coefficients, intercepts = np.diff(coefficients, axis=0), np.diff(intercepts)
        self.coef_, self.intercept_ = coefficients, intercepts
        self.classes_, self.n_features_in_ = np.arange(class_count), inputs.shape[1]
        return self
