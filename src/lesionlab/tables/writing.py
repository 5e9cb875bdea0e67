"""CSV output, escaped so that a spreadsheet never evaluates a cell as a formula."""

import csv
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    import pandas as pd

FORMULA_PATTERN = r"'*[=+\-@\t\r]"
_FORMULA = re.compile(FORMULA_PATTERN)
_ESCAPED_SURROGATE = re.compile(r"\\u(dc[89a-f][0-9a-f])")


class RowWriter(Protocol):
    """A function that appends `rows` to an open CSV file."""

    def __call__(self, rows: Iterable[Sequence[object]]) -> None: ...


def _format_cell(value: object) -> object:
    if isinstance(value, str):
        return f"'{value}" if _FORMULA.match(value) else value
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value:.8g}"
    return value


def unescape_formulas(column: pd.Series) -> pd.Series:
    """Return `column` without the apostrophe that `open_csv_writer` puts before formula-like text."""
    return column.str.replace(f"^'({FORMULA_PATTERN})", r"\1", regex=True)


def unescape_surrogates(text: str) -> str:
    r"""Return the file name `text` with the non-UTF-8 bytes that `open_csv_writer` wrote as `\udce9`."""
    return _ESCAPED_SURROGATE.sub(lambda match: chr(int(match[1], 16)), text) if "\\u" in text else text


@contextmanager
def open_csv_writer(path: Path, mode: str = "w") -> Iterator[RowWriter]:
    """Open `path` as UTF-8 in `mode` ("w" or "a") and yield a function that appends rows.

    Floats are written with 8 significant digits, and NaN as an empty cell.
    """
    with path.open(mode, newline="", encoding="utf-8", errors="backslashreplace") as file:
        writer = csv.writer(file)

        def write_rows(rows: Iterable[Sequence[object]]) -> None:
            writer.writerows([_format_cell(value) for value in row] for row in rows)

        yield write_rows


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Write `table` to `path` with a header and without its index."""
    with open_csv_writer(path) as write_rows:
        write_rows([list(table.columns)])
        write_rows(table.itertuples(index=False))
