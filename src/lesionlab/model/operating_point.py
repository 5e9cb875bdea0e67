"""`--sensitivity` and `--threshold`: choosing a saved model's operating point without retraining."""

from collections.abc import Sequence

from lesionlab.errors import InputError
from lesionlab.model.manifest import DEFAULT_SENSITIVITY, Manifest
from lesionlab.model.validation_scores import select_malignant_scores, set_thresholds
from lesionlab.options import validate_range


def validate_operating_point(sensitivity: float | None, threshold: float | None) -> None:
    """Raise `InputError` if `sensitivity` or `threshold` is out of range, or if both are given."""
    validate_range("sensitivity", sensitivity, gt=0, lt=1, hint="For 95%, pass 0.95.")
    validate_range("threshold", threshold, ge=0, le=1, hint="It is a probability of malignancy.")
    if sensitivity is not None and threshold is not None:
        raise InputError("--sensitivity and --threshold both set the decision threshold. Pass one of them.")


def choose_operating_point(
    manifest: Manifest,
    malignant: Sequence[str] | None,
    prevalence: float | None,
    sensitivity: float | None,
    threshold: float | None,
) -> Manifest:
    """Apply the options that change a model's decision thresholds, in the order of the parameters.

    Args:
        manifest: The stored model.
        malignant: The classes to count as malignant instead of the model's own.
        prevalence: The malignant fraction to adjust the probabilities to.
        sensitivity: The target for which the thresholds are set on the stored validation scores.
        threshold: The lowest `p_malignant` that is flagged, for images and for lesions.

    Returns:
        The changed manifest, or `manifest` if every option is None.

    Raises:
        InputError: An option is invalid, or the model lacks the classes or scores that it needs.
    """
    validate_operating_point(sensitivity, threshold)
    if malignant is not None and set(malignant) != set(manifest.malignant or ()):
        manifest = _replace_malignant_classes(manifest, malignant, needs_scores=threshold is None)
        if threshold is None:
            sensitivity = sensitivity or manifest.target_sensitivity or DEFAULT_SENSITIVITY
    manifest = manifest.adjust_prevalence(prevalence)
    if sensitivity is None and threshold is None:
        return manifest
    if not manifest.malignant:
        raise InputError(
            f"{'--threshold' if sensitivity is None else '--sensitivity'} requires a model with malignant "
            "classes, and this one has none. Train it with --positive."
        )
    if sensitivity is None:
        changes = dict.fromkeys(("lesion_threshold", "target_sensitivity", "threshold_positive_count"))
        return manifest.model_copy(update=changes).replace_threshold(threshold)
    scores = manifest.validation_scores
    if scores is None or not scores.images[0].positives.count:
        cause = "as it predates format 4" if scores is None else "as its validation data had none"
        raise InputError(
            f"--sensitivity needs validation scores of malignant images, and this model stores none, "
            f"{cause}. Pass --threshold, train again, or use the model that `evaluate --recalibrate` writes."
        )
    return set_thresholds(manifest, scores, float(sensitivity))


def _replace_malignant_classes(manifest: Manifest, malignant: Sequence[str], needs_scores: bool) -> Manifest:
    if not set() < set(malignant) < set(manifest.classes):
        raise InputError(
            f"--positive must name some, but not all, of the model's classes: {', '.join(manifest.classes)}."
        )
    classes = [name for name in manifest.classes if name in malignant]
    scores = select_malignant_scores(manifest, classes)
    if needs_scores and not (scores and scores.images[0].positives.count):
        raise InputError(
            f"This model stores no validation scores from which to set a threshold for {', '.join(classes)}. "
            "Add --threshold, or train with the same --positive."
        )
    return manifest.model_copy(update={"malignant": classes, "validation_scores": scores})
