"""Sample weights that simulate another prevalence."""

import numpy as np


def compute_prevalence_weights(y_true: np.ndarray, prevalence: float | None) -> np.ndarray:
    """Return case weights, with a mean of 1, under which the mask `y_true` has the mean `prevalence`.

    All weights are 1 if `prevalence` is None or `y_true` has only one class.
    """
    if prevalence is None or y_true.all() or not y_true.any():
        return np.ones(len(y_true))
    return np.where(y_true, prevalence / y_true.mean(), (1 - prevalence) / (1 - y_true.mean()))
