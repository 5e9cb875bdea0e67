"""The statement of how a decision threshold was set, and of what it supports."""

import math
from collections.abc import Mapping
from typing import Any

from lesionlab.tables.normalization import format_count


def has_too_few_positives(screening: Mapping[str, Any]) -> bool:
    """Return whether too few malignant cases set the threshold of `screening`, the `flag` metrics."""
    count, min_count = screening.get("threshold_positive_count"), screening.get("min_positive_count")
    return count is not None and min_count is not None and count < min_count


def describe_threshold(screening: Mapping[str, Any]) -> str:
    """Return how many malignant cases set the threshold of `screening`, and the sensitivity they support.

    `screening` is a `flag` of `metrics.json`.
    """
    count, target = screening.get("threshold_positive_count"), screening["target_sensitivity"]
    unit = screening.get("threshold_unit", "image")
    if target is None:
        if screening["threshold"] is None:
            return "It is unknown how the predictions' decision threshold was set."
        return f"The decision threshold was fixed at {screening['threshold']:.3g}, without a target."
    if count is None:
        return (
            f"The decision threshold targets a sensitivity of {100 * target:g}%, but the model does not "
            f"record how many malignant {unit}s set it. Rely on the measured sensitivity only."
        )
    if not count:
        return f"No malignant {unit} was available to set the decision threshold, so every case is flagged."
    text = (
        f"The decision threshold was set on {format_count(count, f'malignant {unit}')}, for a sensitivity "
        f"of {100 * target:g}%. That supports a sensitivity of at least "
        f"{math.floor(100 * screening['sensitivity_lower_bound'])}% with 95% confidence, if those "
        f"{unit}s are independent and new ones come from the same population and camera."
    )
    if has_too_few_positives(screening):
        text += (
            f" The target needs at least {screening['min_positive_count']:,}, so the threshold was "
            "extrapolated below all of them, and the sensitivity on new cases may be far from the target."
        )
    return text
