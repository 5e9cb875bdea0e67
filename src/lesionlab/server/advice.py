"""What a user can do about an image that got no prediction."""

from lesionlab.model.prediction_rows import OK, UNREADABLE, Status
from lesionlab.model.quality import QUALITY_REASONS

_QUALITY_ADVICE = {
    "short_side": "Use the camera's original file, not a thumbnail.",
    "brightness": "Switch on the dermatoscope's light or add light, and take the photograph again.",
    "unclipped_fraction": "Lower the exposure, avoid glare, crop any white border, and try again.",
    "contrast": "Check that the lens is uncovered and the lesion is in view, and take the photograph again.",
    "sharpness": "Clean the lens, focus on the lesion, hold the camera still, and take the photograph again.",
}
_ADVICE_BY_REASON = {reason: _QUALITY_ADVICE[name] for name, reason in QUALITY_REASONS.items()}


def get_advice(status: Status) -> str:
    """Return the next step for an image of `status`, or "" if it has a prediction."""
    if status.name == OK:
        return ""
    if status.name == UNREADABLE:
        return "Export the image again, as JPEG or PNG."
    return _ADVICE_BY_REASON.get(
        status.reason, "Take a close-up of one lesion, with the kind of camera that the model was trained on."
    )
