import math

import pytest

from lesionlab.training import scoring_timer
from lesionlab.training.scoring_timer import ScoringTimer


@pytest.fixture(autouse=True)
def reported_durations(monkeypatch):
    """Take the result of a timed function as its duration."""
    monkeypatch.setattr(scoring_timer, "time_calls", lambda function: function())


def test_speed_is_measured_whenever_the_remaining_time_has_halved():
    timer, slowdowns = ScoringTimer(iter([1, 3, 5]).__next__, image_count=10), []
    for remaining_seconds in (100, 51, 50, 26, 25, 12, -1):
        timer.update_estimate(remaining_seconds)
        slowdowns.append(timer.slowdown)
    assert slowdowns == [1, 1, 2, 2, 4, 4, 4]


def test_speed_is_measured_once_without_a_time_limit():
    timer = ScoringTimer(iter([2, 6]).__next__, image_count=10)
    for _ in range(3):
        timer.update_estimate(math.inf)
    assert timer.view_seconds == 0.2
