"""Header detection: converting a grid of text cells into a table with named columns."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from lesionlab.tables.columns import get_column_role
from lesionlab.tables.writing import FORMULA_PATTERN, unescape_formulas

UNNAMED_PREFIX = "column "
"""Columns without a header are named `column 1`, `column 2` and so on."""
PREVIEW_ROW_COUNT = 60
"""The number of leading rows from which the separator and the header are detected."""

_TOTAL_LABEL = re.compile(r"((grand )?totals?|sum):?", re.IGNORECASE)
_ESCAPED_FORMULA = re.compile(f"'{FORMULA_PATTERN}")

type Rows = Sequence[Sequence[str]]


def has_image_column(names: Sequence[str]) -> bool:
    """Return whether any of `names` is a known header for image ids or paths."""
    return any(get_column_role(name) in ("image", "path") for name in names)


def find_table_start(rows: Rows) -> int:
    """Return the index in the non-empty `rows` at which the table starts, below any title."""
    filled_counts = [sum(map(bool, row)) for row in rows]
    modal_count = Counter(reversed(filled_counts)).most_common(1)[0][0]
    role_counts = [len({get_column_role(cell) for cell in row} - {None}) for row in rows]
    if max(role_counts) >= min(2, modal_count):
        return role_counts.index(max(role_counts))
    for index, row in enumerate(rows):
        if filled_counts[index] > 1 and not row[0].endswith(":") and has_image_column(row):
            return index
    # The header of a matrix starts with an empty cell, which counts as filled.
    return next(
        index
        for index, (row, count) in enumerate(zip(rows, filled_counts, strict=True))
        if count + (not row[0] and count > 1) >= modal_count
    )


def apply_header(grid: pd.DataFrame) -> pd.DataFrame:
    """Return `grid` with named columns, and without titles, repeated headers, a total or empty columns."""
    if grid.empty:
        return pd.DataFrame()
    grid = grid.iloc[find_table_start(grid.head(PREVIEW_ROW_COUNT).to_numpy().tolist()) :]
    if len(grid) > 1 and _TOTAL_LABEL.fullmatch(next(filter(None, grid.iloc[-1]))):
        grid = grid.iloc[:-1]
    grid = grid.loc[:, (grid.to_numpy() != "").any(axis=0)]
    first_row, *later_rows = grid.head(PREVIEW_ROW_COUNT).to_numpy().tolist()
    if _is_data_row(first_row, [row for row in later_rows if row != first_row]):
        return name_columns(grid, [""] * grid.shape[1])
    return name_columns(grid[(grid.to_numpy() != np.array(first_row, dtype=object)).any(axis=1)], first_row)


def _is_data_row(first_row: Sequence[str], later_rows: Rows) -> bool:
    """Return whether `first_row` resembles `later_rows`, and so is not their header."""
    if any(map(get_column_role, first_row[:1])) or has_image_column(first_row):
        return False
    id_format = re.sub(r"\d+", "0", first_row[0])
    if "0" in id_format and any(re.sub(r"\d+", "0", row[0]) == id_format for row in later_rows):
        return True
    return any(
        cell[:1].isalpha() and cell == row[index]
        for row in later_rows
        for index, cell in enumerate(first_row)
    )


def name_columns(cells: pd.DataFrame, header: Sequence[str]) -> pd.DataFrame:
    """Return `cells` with formulas unescaped and with columns named by `header`.

    An empty or repeated name gets the column's 1-based position, so that names are unique.
    """
    table: dict[str, pd.Series] = {}
    for index, (_, column) in enumerate(cells.items()):
        name = " ".join(header[index].split()) or f"{UNNAMED_PREFIX}{index + 1}"
        if name in table:
            name = f"{name} ({index + 1})"
        is_escaped = any(map(_ESCAPED_FORMULA.match, column.unique()))
        table[name] = unescape_formulas(column) if is_escaped else column
    return pd.DataFrame(table, dtype=object).reset_index(drop=True)
