"""Tracking the speed of scoring while a network trains, so that its reserved time follows the load."""

import math
from collections.abc import Callable
from statistics import fmean

from lesionlab.training.time_limit import time_calls

MIN_REMAINING_CALLS = 5
"""No measurement starts when less time remains than this many calls take."""
AVERAGED_MEASUREMENT_COUNT = 2


class ScoringTimer:
    """Times a scoring function at once, and again whenever the remaining training time has halved.

    Only the speed at the end of training matters, so most measurements are near it.
    """

    def __init__(self, score_images: Callable[[], object], image_count: int) -> None:
        """`score_images` scores one view of each of `image_count` images."""
        self._score_images, self._image_count = score_images, image_count
        self._initial_seconds = time_calls(score_images)
        self._durations = [self._initial_seconds]
        self._due_seconds: float | None = None

    @property
    def view_seconds(self) -> float:
        """The current time to score one view of one image."""
        return self._call_seconds / self._image_count

    @property
    def slowdown(self) -> float:
        """The ratio of the current scoring time to the first one measured."""
        return self._call_seconds / self._initial_seconds

    @property
    def _call_seconds(self) -> float:
        return fmean(self._durations[-AVERAGED_MEASUREMENT_COUNT:])

    def update_estimate(self, remaining_seconds: float) -> None:
        """Measure again if that is due with `remaining_seconds` of training left; never if it is infinite."""
        if self._due_seconds is None:
            self._due_seconds = remaining_seconds / 2
        elif MIN_REMAINING_CALLS * self._call_seconds < remaining_seconds <= self._due_seconds < math.inf:
            self._durations.append(time_calls(self._score_images))
            self._due_seconds = remaining_seconds / 2
