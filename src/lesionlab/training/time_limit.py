"""The limit that `--minutes` or `--epochs` sets, and the allocation of the time under it."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from lesionlab.errors import InputError
from lesionlab.model.manifest import Record
from lesionlab.options import validate_range

DEFAULT_MINUTES = 10.0
MIN_TIMED_SECONDS, MAX_TIMED_CALLS = 0.3, 10
CONTENTION_PROBE_CPU_SECONDS = 0.05


class TrainingLimit(Record):
    """Exactly one of `minutes` and `epochs`. Under `epochs`, no result depends on timing."""

    minutes: float | None
    epochs: int | None

    @classmethod
    def parse_options(cls, minutes: float | None, epochs: int | None) -> Self:
        """Return the limit for `--minutes` and `--epochs`; `DEFAULT_MINUTES` where both are None.

        Raises:
            InputError: Both are given, or one is not positive.
        """
        if minutes is not None and epochs is not None:
            raise InputError(f"Pass either --minutes or --epochs, not both; got {minutes} and {epochs}.")
        validate_range("minutes", minutes, gt=0)
        validate_range("epochs", epochs, ge=1)
        return cls(minutes=None if epochs else minutes or DEFAULT_MINUTES, epochs=epochs)

    @property
    def seconds(self) -> float:
        """The time limit; infinite under `epochs`."""
        return 60 * self.minutes if self.minutes else math.inf


@dataclass
class TimeAllocator:
    """Tracks the time that remains before a deadline on the `time.monotonic` scale."""

    deadline: float
    reserved_seconds: float = 0.0
    """Time set aside for later work."""
    cached_seconds: float = 0.0
    """Time that cached results once took. It counts as spent, so a cache hit changes no later allocation."""

    @property
    def remaining_seconds(self) -> float:
        """The unreserved time before the deadline, at least 0."""
        return max(self.deadline - time.monotonic() - self.reserved_seconds - self.cached_seconds, 0.0)


def time_calls(function: Callable[[], object]) -> float:
    """Return the wall-clock seconds per call of `function`, over `MIN_TIMED_SECONDS` or `MAX_TIMED_CALLS`.

    It is a mean, because a median would omit the time slices of other processes.
    """
    start_time, elapsed_seconds, call_count = time.perf_counter(), 0.0, 0
    while elapsed_seconds < MIN_TIMED_SECONDS and call_count < MAX_TIMED_CALLS:
        function()
        elapsed_seconds, call_count = time.perf_counter() - start_time, call_count + 1
    return elapsed_seconds / call_count


def measure_cpu_contention() -> float:
    """Return the factor, at least 1, by which other processes now slow down a busy thread."""
    start_time, start_cpu_time = time.perf_counter(), time.thread_time()
    while (cpu_seconds := time.thread_time() - start_cpu_time) < CONTENTION_PROBE_CPU_SECONDS:
        pass
    return max((time.perf_counter() - start_time) / cpu_seconds, 1.0)
