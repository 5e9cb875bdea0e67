"""Approximate support vector machines for large data, where the exact one takes quadratic time."""

from sklearn.kernel_approximation import Nystroem
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC, LinearSVC

from lesionlab.model.head import Estimator

MAX_EXACT_SAMPLES = 10_000
MAX_EXACT_COMBINER_SAMPLES = 3000
"""For a combiner, which is fitted in every fold for every setting of its grid."""
LANDMARKS = 500


def approximate_svms(estimator: Estimator) -> Estimator:
    """Return `estimator` with each SVC in it replaced by a linear SVM on Nystroem features."""
    if not isinstance(estimator, SVC):
        inner = {name: step for name, step in estimator.get_params().items() if isinstance(step, SVC)}
        return estimator.set_params(**{name: approximate_svms(step) for name, step in inner.items()})
    # On standardised inputs, "scale" is Nystroem's default of 1 / d.
    gamma = None if estimator.gamma == "scale" else estimator.gamma
    shape = {"degree": estimator.degree, "coef0": estimator.coef0} if estimator.kernel == "poly" else {}
    return make_pipeline(
        Nystroem(estimator.kernel, gamma=gamma, n_components=LANDMARKS, random_state=0, **shape),
        LinearSVC(C=estimator.C, class_weight=estimator.class_weight, dual=False, tol=1e-3),
    )
