"""Reading a CSV, TSV or Excel file as a table of stripped text."""

import csv
import io
import re
from collections import Counter
from itertools import islice, product
from pathlib import Path
from typing import IO

import pandas as pd
from bs4 import UnicodeDammit

from lesionlab.errors import InputError
from lesionlab.tables.cell_errors import reject_uncalculated_formulas
from lesionlab.tables.columns import find_role_columns, get_column_role
from lesionlab.tables.headers import (
    PREVIEW_ROW_COUNT,
    Rows,
    apply_header,
    find_table_start,
    has_image_column,
    name_columns,
)
from lesionlab.tables.limits import check_table_size
from lesionlab.tables.normalization import format_cell, format_values, map_distinct, normalize_id

_EXCEL_SUFFIXES = (".xlsx", ".xlsm")
_UNSUPPORTED_SUFFIXES = (".xls", ".ods")
TABLE_SUFFIXES = (".csv", ".tsv", ".tab", *_EXCEL_SUFFIXES, *_UNSUPPORTED_SUFFIXES)

_CHUNK_SIZE = 2**24
_SEPARATORS = "\t;,|"
_SPACE_SEPARATED_LINE = re.compile(r"[^\s,;|]+\.[A-Za-z]{3,4} +[^\s,;|]+\s*|\s*")
"""A line of a list such as `images/1.jpg 0`, which has no header."""
_WHITESPACE = " \0\t\r\n\xa0\u200b\u202f\u3000\ufeff"
"""Includes NUL, with which fixed-width exports pad their cells."""


def read_table(path: str | Path, contents: bytes | None = None) -> pd.DataFrame:
    """Read a table, detecting its separator or worksheet and its header.

    Args:
        path: An Excel workbook, or delimited text with any suffix, in UTF-8, UTF-16 or Windows-1252.
        contents: The file's bytes. If given, `path` only provides the name and suffix, and is not opened.

    Returns:
        The cells as stripped text, `""` where empty. Titles, empty rows, repeated headers and a final
        total row are dropped.

    Raises:
        InputError: The file is unreadable, malformed, too large or in an unsupported format, several
            of its worksheets list images, or a recognized column has formulas without cached values.
    """
    path = Path(path)
    if path.suffix.lower() in _UNSUPPORTED_SUFFIXES:
        raise InputError(f"{path}: {path.suffix} files are not supported. Save it as .xlsx or as CSV UTF-8.")
    try:
        if path.suffix.lower() in _EXCEL_SUFFIXES:
            with path.open("rb") if contents is None else io.BytesIO(contents) as file:
                return _read_excel(file, path)
        return _read_delimited_text(_read_bytes(path) if contents is None else contents, path)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}. Check the path.") from error


def convert_to_text(frame: pd.DataFrame) -> pd.DataFrame:
    """Return `frame` in the form that `read_table` returns. A named index becomes a column."""
    if any(frame.index.names) and not set(frame.index.names) & set(frame.columns):
        frame = frame.reset_index()
    cells = _strip_cells(frame.astype(object).where(frame.notna(), "").map(format_cell))
    return name_columns(cells, [str(name).strip() for name in frame.columns])


def _read_bytes(path: Path) -> bytes:
    check_table_size(path, path.stat().st_size, "bytes")
    with path.open("rb") as file:
        # A pipe reports no size, so it is read in chunks up to the limit.
        data = bytearray()
        while chunk := file.read(_CHUNK_SIZE):
            data += chunk
            check_table_size(path, len(data), "bytes")
    return bytes(data)


def _decode_text(data: bytes) -> str:
    """Return the text in `data` with `\\n` line endings."""
    # A byte order mark takes priority over these encodings, and identifies Excel's UTF-16.
    text = data and UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"]).unicode_markup
    return (text or "").replace("\r\n", "\n").replace("\r", "\n")


def _read_delimited_text(data: bytes, path: Path) -> pd.DataFrame:
    check_table_size(path, len(data), "bytes")
    # Excel exports formatted empty rows, up to a million of them, as lines of separators.
    text = _decode_text(data).rstrip(_SEPARATORS + "\n")
    row_count = text.count("\n") + 1
    check_table_size(path, row_count, "rows")
    lines = [match[0] for match in islice(re.finditer(r".*\n?", text), PREVIEW_ROW_COUNT)]
    check_table_size(path, max(map(len, lines)), "characters in one line")
    if "\0" in lines[0]:
        raise InputError(f"{path} is a binary file, not a text table. Save it as CSV UTF-8 or as .xlsx.")
    try:
        separator, raw_preview = _detect_separator(lines)
        preview = [
            [cell.strip(_WHITESPACE) for cell in row] for row in raw_preview if any(map(str.strip, row))
        ]
        if not preview:
            return pd.DataFrame()
        check_table_size(path, row_count * max(map(len, raw_preview)), "cells")
        grid = pd.read_csv(
            io.BytesIO(text.encode()),
            sep=separator,
            names=range(max(map(len, raw_preview))),
            dtype=object,
            na_filter=False,
            skipinitialspace=True,
        )
    except (csv.Error, pd.errors.ParserError) as error:
        cause = str(error).split("C error: ")[-1].strip()
        raise InputError(
            f"{path} cannot be parsed as a table: {cause}. Check its quotes and separators."
        ) from error
    grid = _strip_cells(grid)
    start = find_table_start(preview)
    has_extra_cells = (grid.iloc[start:, len(preview[start]) :] != "").any(axis=1)
    if has_extra_cells.any():
        cells = format_values(filter(None, grid.loc[has_extra_cells.idxmax()]), 3)
        raise InputError(
            f"{path}: the row {cells} has more cells than the header. "
            f"Put quotes around cells that contain '{separator}'."
        )
    return apply_header(grid)


def _detect_separator(lines: list[str]) -> tuple[str, Rows]:
    """Return the most plausible separator, and `lines` split by it."""
    is_space_separated = all("\t" not in line and _SPACE_SEPARATED_LINE.fullmatch(line) for line in lines)
    previews = {
        separator: list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
        for separator in (" " if is_space_separated else _SEPARATORS)
    }
    return max(previews.items(), key=lambda item: _score_rows(item[1]))


def _score_rows(rows: Rows) -> tuple[int, int]:
    """Return the number of known column names, then the number of rows of equal width.

    Names rank first because a decimal comma also splits the data rows evenly, but not the header.
    """
    rows = [row for row in rows if len(row) > 1]
    name_count = max((sum(get_column_role(cell) is not None for cell in row) for row in rows), default=0)
    return name_count, max(Counter(map(len, rows)).values(), default=0)


def _read_excel(file: IO[bytes], path: Path) -> pd.DataFrame:
    from lesionlab.tables.workbooks import read_worksheets  # Importing openpyxl is slow.

    tables = {title: apply_header(_strip_cells(grid)) for title, grid in read_worksheets(file, path).items()}
    tables = {title: table for title, table in tables.items() if len(table)}
    titles = [title for title, table in tables.items() if has_image_column(list(table))]
    if len(titles) > 1:
        raise InputError(
            f"{path} lists images on several worksheets: {format_values(titles)}. "
            "Save each as a separate file."
        )
    largest = max(tables.values(), key=lambda table: table.size, default=pd.DataFrame())
    table = tables[titles[0]] if titles else largest
    for other in tables.values():
        table = _join_patient_sheet(table, other)
    reject_uncalculated_formulas(table, filter(get_column_role, table), str(path))
    return table


def _join_patient_sheet(table: pd.DataFrame, other: pd.DataFrame) -> pd.DataFrame:
    """Add the patient ids that `table` lacks from `other`, a worksheet with a row per lesion or case."""
    if find_role_columns(table, "patient") or not (names := find_role_columns(other, "patient")):
        return table
    for role in ("lesion", "link"):
        for name, other_name in product(find_role_columns(table, role), find_role_columns(other, role)):
            rows = other.loc[other[other_name] != "", [other_name, *names]].drop_duplicates()
            keys = map_distinct(rows[other_name], normalize_id)
            if keys.is_unique:
                patients = rows[names].set_axis(keys).reindex(map_distinct(table[name], normalize_id))
                return table.join(patients.fillna("").set_axis(table.index))
    return table


def _strip_cells(grid: pd.DataFrame) -> pd.DataFrame:
    """Strip whitespace from every cell, and drop the rows that are then empty."""
    columns = [map_distinct(column, lambda cell: cell.strip(_WHITESPACE)) for _, column in grid.items()]
    grid = pd.DataFrame(dict(enumerate(columns)))
    return grid[(grid.to_numpy() != "").any(axis=1)].reset_index(drop=True)
