"""How a column's values are distributed over its rows, which distinguishes ids from categories."""

import numpy as np
import pandas as pd

_MAX_ROWS_PER_VALUE = 6
"""In a table with few values. The limit grows with their number."""
_MAX_RUNS_PER_VALUE = 1.1
_MAX_SPLIT_FRACTION = 0.1
"""Allows for typing errors."""


def count_runs(codes: np.ndarray) -> np.ndarray:
    """Return, for each non-negative value in `codes`, the number of runs of consecutive rows that have it."""
    starts = codes[np.flatnonzero(np.diff(codes, prepend=-1))]
    return np.bincount(starts[starts >= 0])


def is_contiguous(codes: np.ndarray) -> bool:
    """Return whether nearly every value of `codes` is on consecutive rows. Negative codes are skipped."""
    run_counts = count_runs(codes[codes >= 0])
    return bool(run_counts.sum() <= _MAX_RUNS_PER_VALUE * np.count_nonzero(run_counts))


def has_few_rows_per_value(codes: np.ndarray) -> bool:
    """Return whether the non-negative `codes` repeat as little as ids do, and less than categories do."""
    counts = np.unique(codes[codes >= 0], return_counts=True)[1]
    return bool(counts.sum() <= len(counts) * max(_MAX_ROWS_PER_VALUE, len(counts) / 2))


def has_split_units(codes: np.ndarray, units: np.ndarray) -> bool:
    """Return whether more than a few of the `units` that have several rows also have several `codes`."""
    is_known = (codes >= 0) & (units >= 0)
    counts = pd.Series(codes[is_known]).groupby(units[is_known]).agg(["size", "nunique"])
    return bool((counts["nunique"] > 1).sum() > _MAX_SPLIT_FRACTION * (counts["size"] > 1).sum())
