"""Periodic snapshots of a network in training, so that an interruption loses under a minute."""

import pickle
import time
from pathlib import Path
from typing import Any

import torch

from lesionlab.runtime.files import open_atomic

INTERVAL_SECONDS = 45


class Checkpoint:
    """The checkpoint file at one path."""

    def __init__(self, path: Path) -> None:
        self._path, self._save_time = path, time.monotonic()
        self.reused_seconds = 0.0
        """The training time behind the state that `load_state` returned."""

    @property
    def is_due(self) -> bool:
        """Whether `INTERVAL_SECONDS` have passed since the last save."""
        return time.monotonic() - self._save_time >= INTERVAL_SECONDS

    def save_state(self, seconds: float, **state: Any) -> None:
        """Atomically write `state`, the `seconds` trained so far, and torch's random state.

        Raises:
            OSError: The file cannot be written.
        """
        with open_atomic(self._path) as file:
            try:
                torch.save({"seconds": seconds, "random": torch.get_rng_state(), **state}, file)
            except RuntimeError as error:  # torch reports a full disk this way.
                raise OSError(f"Cannot write {self._path}. Free some space, and run it again.") from error
        self._save_time = time.monotonic()

    def load_state(self) -> dict[str, Any] | None:
        """Return the saved state and restore torch's random state; None if the file is missing or damaged."""
        try:
            state = torch.load(self._path, map_location="cpu", weights_only=True)
        except OSError, RuntimeError, EOFError, pickle.UnpicklingError:
            return None
        torch.set_rng_state(state["random"])
        self.reused_seconds = state["seconds"]
        return state
