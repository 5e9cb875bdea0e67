"""A multilayer perceptron with balanced class weights, which scikit-learn's has no parameter for."""

from typing import Self

import numpy as np
from sklearn.neural_network import MLPClassifier
from sklearn.utils.class_weight import compute_sample_weight


class BalancedMLPClassifier(MLPClassifier):
    """Gives every class the same total weight in the loss."""

    def fit(self, inputs: np.ndarray, labels: np.ndarray) -> Self:
        """Fit to the (samples, features) `inputs` and their class indexes `labels`."""
        return super().fit(inputs, labels, compute_sample_weight("balanced", labels).astype(inputs.dtype))
