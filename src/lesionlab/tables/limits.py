"""The size limits of an input table, which are checked before the memory is allocated."""

from pathlib import Path

from lesionlab.errors import InputError

LIMITS = {
    "bytes": 400_000_000,
    "rows": 5_000_000,
    "cells": 50_000_000,
    "characters in one line": 1_000_000,
}
"""The maximum for each unit. A workbook's bytes are those of its uncompressed XML."""


def check_table_size(path: Path, count: int, unit: str) -> None:
    """Raise InputError if the table at `path` has a `count` of `unit`, a key of `LIMITS`, above the limit."""
    if count > LIMITS[unit]:
        raise InputError(
            f"{path} exceeds the limit of {LIMITS[unit]:,} {unit} for a table. "
            "Save a copy with only the required rows and columns."
        )
