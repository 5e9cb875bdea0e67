"""The inputs and the result of a paired test: two systems, measured on the same cases."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lesionlab.evaluation.intervals import Estimate


class PredictionArrays(NamedTuple):
    """The predicted class indexes and the class probabilities of accepted images."""

    predicted: np.ndarray
    probabilities: np.ndarray


class PairedTest(NamedTuple):
    """A metric of two systems, and the 95% interval and two-sided p-value of first minus second.

    An undefined value is None.
    """

    name: str
    first_value: float | None = None
    second_value: float | None = None
    low: float | None = None
    high: float | None = None
    p_value: float | None = None

    @property
    def difference(self) -> float | None:
        """`first_value` minus `second_value`."""
        if self.first_value is None or self.second_value is None:
            return None
        return self.first_value - self.second_value

    @property
    def estimate(self) -> Estimate:
        """The difference with its interval."""
        return {"value": self.difference, "low": self.low, "high": self.high}

    def add_inference(self, low: float, high: float, p_value: float) -> PairedTest:
        """Return a copy with `p_value` and the interval, widened to the difference and clipped to [-1, 1]."""
        low, high = min(low, self.difference or 0), max(high, self.difference or 0)
        return self._replace(low=float(max(low, -1)), high=float(min(high, 1)), p_value=float(p_value))


def adjust_p_values(p_values: Sequence[float | None]) -> list[float | None]:
    """Return `p_values` after Holm's correction. None stays None, and does not count as a test."""
    # Imported here so that commands without a comparison do not load statsmodels.
    from statsmodels.stats.multitest import multipletests

    defined = [value for value in p_values if value is not None]
    adjusted = iter(multipletests(defined, method="holm")[1].tolist() if defined else ())
    return [None if value is None else next(adjusted) for value in p_values]
