"""`load_model`: a model as a Python object. It has no command."""

from lesionlab.inference.classifier import LesionClassifier
from lesionlab.model.ensemble import Ensemble, ModelPath
from lesionlab.runtime.progress import log


def load_model(
    model: ModelPath = None,
    *,
    views: int | None = None,
    prevalence: float | None = None,
    sensitivity: float | None = None,
    threshold: float | None = None,
    refuse: bool = True,
    device: str | None = None,
) -> LesionClassifier:
    """Load a model once, for any number of calls. Its limitations are logged as warnings.

    Args:
        model: A run, a run directory or its `model/`. None uses the starter model.
        views: Number of flips and rotations to average, 1 to 8. None uses the model's.
        prevalence: Malignant fraction to adjust the probabilities to.
        sensitivity: Target sensitivity to reset the decision threshold for, from stored validation scores.
        threshold: The lowest `p_malignant` that is flagged. It excludes `sensitivity`.
        refuse: Whether out-of-distribution images get the status `unfamiliar` and no prediction.
        device: Where the networks run: "cpu", "cuda" or "cuda:INDEX". None is the CPU.

    Returns:
        The classifier.

    Raises:
        InputError: The model is missing or damaged, or an option is invalid.
    """
    ensemble = Ensemble(model, views, prevalence, refuse, sensitivity, threshold, device)
    for warning in ensemble.list_warnings():
        log.warning("%s", warning)
    return LesionClassifier(ensemble)
