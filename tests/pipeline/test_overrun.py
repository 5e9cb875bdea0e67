import pytest

from lesionlab.pipeline.overrun import CAUSES, PhaseSeconds, list_overrun_warnings


@pytest.mark.parametrize(
    ("seconds", "expected_phase"),
    [
        ((55, 3, 20, 2, 3), "reading"),
        ((5, 90, 4, 2, 3), "duplicate_search"),
        ((20, 2, 55, 1, 3), "training"),
        ((35, 2, 100, 1, 3), "training"),
        ((30, 2, 22, 15, 3), "scoring"),
        ((5, 2, 48, 2, 20), "reporting"),
    ],
)
def test_warning_names_the_phase_that_caused_the_overrun(seconds, expected_phase):
    (warning,) = list_overrun_warnings(PhaseSeconds(*seconds), 60)
    assert CAUSES[expected_phase] in warning
    assert f"took {sum(seconds)} s, more than --minutes 1 (reading {seconds[0]} s" in warning


@pytest.mark.parametrize("limit_seconds", [60, float("inf")])
def test_no_warning_near_the_limit_or_without_one(limit_seconds):
    assert list_overrun_warnings(PhaseSeconds(50, 5, 5, 1, 1), limit_seconds) == []
