"""Logging and progress reporting. All output goes to the `lesionlab` logger or to stderr."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

log = logging.getLogger("lesionlab")

LOG_INTERVAL_SECONDS = 15


@contextmanager
def report_progress(title: str) -> Iterator[Callable[[float], None]]:
    """Yield a callback that takes the completed fraction, from 0 to 1, of the operation named `title`.

    On a terminal it updates a progress bar; otherwise it logs at most every `LOG_INTERVAL_SECONDS`.
    """
    from rich.console import Console

    console = Console(stderr=True)
    if console.is_terminal and log.isEnabledFor(logging.INFO):
        from rich.markup import escape
        from rich.progress import Progress

        with Progress(console=console, transient=True, refresh_per_second=2) as bar:
            task = bar.add_task(escape(title), total=1)
            yield lambda fraction: bar.update(task, completed=fraction)
        return

    last_log_time = time.monotonic()
    first_update: tuple[float, float] | None = None

    def log_progress(fraction: float) -> None:
        nonlocal last_log_time, first_update
        now = time.monotonic()
        # A resumed operation does not start at 0.
        start_time, start_fraction = first_update = first_update or (now, fraction)
        if now - last_log_time >= LOG_INTERVAL_SECONDS and start_fraction < fraction < 1:
            last_log_time = now
            minutes, seconds = divmod(
                round((now - start_time) * (1 - fraction) / (fraction - start_fraction)), 60
            )
            log.info("%s: %.0f%%, %d:%02d left", title, 100 * fraction, minutes, seconds)

    yield log_progress


@contextmanager
def suppress_info_logs() -> Iterator[None]:
    """Suppress messages below WARNING within the context, for steps that would repeat earlier output."""
    level = log.level
    log.setLevel(logging.WARNING)
    try:
        yield
    finally:
        log.setLevel(level)
