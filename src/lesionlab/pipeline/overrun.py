"""The warning for a run that exceeds `--minutes`, which names the phase responsible."""

from typing import NamedTuple

MAX_TIME_FACTOR = 1.1
"""A run that takes longer than this times its limit gets a warning."""
CAUSES = {
    "reading": "Loading the libraries and reading the images left too little time to train",
    "duplicate_search": "The duplicate search left too little time to train",
    "training": "Training took longer than the time that remained for it",
    "scoring": "Scoring the test images took longer than planned",
    "reporting": "Computing the metrics and writing the report took longer than planned",
}


class PhaseSeconds(NamedTuple):
    """The wall-clock time of each phase of a run."""

    reading: float
    duplicate_search: float
    """Includes splitting, and the search for overlap with the training data of the initial weights."""
    training: float
    scoring: float
    reporting: float


def list_overrun_warnings(seconds: PhaseSeconds, limit_seconds: float) -> list[str]:
    """Return a warning that names the cause if the sum of `seconds` exceeds `limit_seconds`, else none."""
    if sum(seconds) <= MAX_TIME_FACTOR * limit_seconds:
        return []
    # Training is allocated the remaining time, so it is responsible only for what it takes beyond that.
    remaining_seconds = max(limit_seconds - seconds.reading - seconds.duplicate_search, 0)
    excess_seconds = seconds._asdict() | {"training": max(seconds.training - remaining_seconds, 0)}
    for phase in ("reading", "duplicate_search"):
        # An earlier phase is no cause if training could compensate for it, or took longer itself.
        if not excess_seconds["training"] or excess_seconds[phase] < seconds.training:
            excess_seconds[phase] = 0
    durations = ", ".join(
        f"{phase.replace('_', ' ')} {value:,.0f} s" for phase, value in seconds._asdict().items()
    )
    return [
        f"The run took {sum(seconds):,.0f} s, more than --minutes {limit_seconds / 60:g} ({durations}). "
        f"{CAUSES[max(excess_seconds, key=excess_seconds.__getitem__)]}. Pass more --minutes."
    ]
