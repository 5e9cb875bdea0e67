"""Reading the worksheets of a workbook as grids of text, in memory proportional to the filled cells."""

import warnings
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import IO, Any
from xml.etree.ElementTree import fromstring, iterparse

import pandas as pd
from openpyxl.reader.excel import ExcelReader
from openpyxl.utils import coordinate_to_tuple
from openpyxl.worksheet.cell_range import CellRange
from openpyxl.xml.constants import SHEET_MAIN_NS

from lesionlab.errors import InputError
from lesionlab.tables.columns import get_column_role
from lesionlab.tables.headers import PREVIEW_ROW_COUNT, find_table_start
from lesionlab.tables.limits import check_table_size
from lesionlab.tables.normalization import UNCALCULATED_FORMULA, format_cell

_ROW, _CELL_VALUE, _FORMULA, _MERGED_RANGE, _CALCULATION = (
    f"{{{SHEET_MAIN_NS}}}{name}" for name in ("row", "v", "f", "mergeCell", "calcPr")
)


@dataclass
class _SparseSheet:
    """The filled cells of a worksheet. Rows and columns are numbered from 1."""

    columns: defaultdict[int, dict[int, str]] = field(default_factory=lambda: defaultdict(dict))
    """`columns[column][row]` is a cell's text."""
    merged_ranges: list[CellRange] = field(default_factory=list)

    def get_text(self, row: int, column: int) -> str:
        return self.columns.get(column, {}).get(row, "")


def read_worksheets(file: IO[bytes], path: Path) -> dict[str, pd.DataFrame]:
    """Read the visible worksheets of the workbook in `file`. `path` is its name, for error messages.

    Returns:
        A grid of text for each worksheet title, without empty rows and columns. Merged cells repeat their
        value, and a formula without a cached value is `UNCALCULATED_FORMULA`.

    Raises:
        InputError: The file is not a valid workbook, or exceeds a size limit.
    """
    with warnings.catch_warnings():
        # openpyxl warns about styles and drop-down lists, which contain no data.
        warnings.filterwarnings("ignore", module="openpyxl")
        try:
            sheets = _parse_workbook(file, path)
        except InputError, MemoryError:
            raise
        except Exception as error:  # A corrupt archive can raise any exception inside openpyxl.
            raise InputError(
                f"{path} is not a valid Excel workbook, or is password-protected. Save it again as .xlsx."
            ) from error
    return {title: _build_grid(sheet, path) for title, sheet in sheets.items() if sheet.columns}


def _parse_workbook(file: IO[bytes], path: Path) -> dict[str, _SparseSheet]:
    # Outside read-only mode, openpyxl creates an object for every cell of a used or merged range.
    reader = ExcelReader(file, read_only=True, data_only=True, keep_links=False)
    xml_members = [member for member in reader.archive.infolist() if "/media/" not in member.filename]
    check_table_size(path, sum(member.file_size for member in xml_members), "bytes")
    reader.read()
    calculation = fromstring(reader.archive.read(reader.parser.workbook_part_name)).find(_CALCULATION)
    needs_calculation = calculation is not None and calculation.get("fullCalcOnLoad") in ("1", "true")
    members = {sheet.name: relation.target for sheet, relation in reader.parser.find_sheets()}
    sheets = {}
    for worksheet in reader.wb.worksheets:
        if worksheet.sheet_state == "visible":
            sheet = sheets[worksheet.title] = _read_cell_values(worksheet, path)
            with reader.archive.open(members[worksheet.title]) as xml:
                _read_formulas_and_merges(xml, sheet, needs_calculation=needs_calculation)
    return sheets


def _read_cell_values(worksheet: Any, path: Path) -> _SparseSheet:
    # The declared range includes formatted empty cells, and every row would be padded to its width.
    worksheet.reset_dimensions()
    sheet, cell_count = _SparseSheet(), 0
    for row, values in enumerate(worksheet.values, 1):
        cell_count += len(values)
        check_table_size(path, cell_count, "cells")
        check_table_size(path, row, "rows")
        for column, value in enumerate(values, 1):
            if value is not None and (text := format_cell(value).strip()):
                sheet.columns[column][row] = text
    return sheet


def _read_formulas_and_merges(xml: IO[bytes], sheet: _SparseSheet, *, needs_calculation: bool) -> None:
    """Add to `sheet` what openpyxl's read-only mode omits: uncalculated formulas and merged ranges.

    `needs_calculation` is the workbook's `fullCalcOnLoad` flag, which libraries set and Excel clears.
    """
    row = 0
    for _, element in iterparse(xml):
        if element.tag == _MERGED_RANGE:
            sheet.merged_ranges.append(CellRange(element.get("ref")))
        elif element.tag == _ROW:
            row = int(element.get("r", row + 1))
            for position, cell in enumerate(element, 1):
                if cell.find(_FORMULA) is None:
                    continue
                value = cell.findtext(_CELL_VALUE)
                # XlsxWriter caches 0 for every formula. A calculated empty string has the type "str".
                if (needs_calculation and value == "0") or (not value and cell.get("t") != "str"):
                    column = coordinate_to_tuple(cell.attrib["r"])[1] if cell.get("r") else position
                    sheet.columns[column][row] = UNCALCULATED_FORMULA
            element.clear()


def _build_grid(sheet: _SparseSheet, path: Path) -> pd.DataFrame:
    filled_counts = Counter(row for cells in sheet.columns.values() for row in cells)
    rows, columns = sorted(filled_counts), sorted(sheet.columns)
    check_table_size(path, len(rows) * len(columns), "cells")
    if sheet.merged_ranges:
        rows = _join_header_levels(sheet, rows)
        for merged in sheet.merged_ranges:
            _fill_merged_range(sheet, merged, rows, [merged.min_col])
        preview = [[sheet.get_text(row, column) for column in columns] for row in rows[:PREVIEW_ROW_COUNT]]
        header_row = rows[find_table_start(preview)]
        # A title, a header and a section heading, which is alone in its row, are not repeated sideways.
        for merged in sheet.merged_ranges:
            if merged.min_row > header_row and filled_counts[merged.min_row] > 1:
                _fill_merged_range(sheet, merged, rows, _slice_range(columns, merged.min_col, merged.max_col))
    grid = {column: [sheet.columns[column].get(row, "") for row in rows] for column in columns}
    return pd.DataFrame(grid, dtype=object)


def _slice_range(numbers: list[int], first: int, last: int) -> list[int]:
    """Return the sorted `numbers` from `first` to `last`, inclusive."""
    return numbers[bisect_left(numbers, first) : bisect_right(numbers, last)]


def _fill_merged_range(sheet: _SparseSheet, merged: CellRange, rows: list[int], columns: list[int]) -> None:
    """Copy the top left cell of `merged`, the only one that stores its value, to `columns` of its `rows`."""
    if text := sheet.get_text(merged.min_row, merged.min_col):
        for column in columns:
            sheet.columns[column].update(
                dict.fromkeys(_slice_range(rows, merged.min_row, merged.max_row), text)
            )


def _join_header_levels(sheet: _SparseSheet, rows: list[int]) -> list[int]:
    """Join a two-row header in place, so that `Patient` merged over `ID` and `Age` gives `Patient ID`.

    Returns:
        `rows` without the upper header row.
    """
    for upper, lower in pairwise(rows[:PREVIEW_ROW_COUNT]):
        upper_names = {column: cells[upper] for column, cells in sheet.columns.items() if upper in cells}
        # A title has a single cell.
        if len(upper_names) < 2 or not any(map(get_column_role, upper_names.values())):
            continue
        groups = [merged for merged in sheet.merged_ranges if merged.min_row == merged.max_row == upper]
        lower_columns = [column for column, cells in sheet.columns.items() if lower in cells]
        group_names = {
            column: upper_names.get(merged.min_col, "")
            for merged in groups
            for column in lower_columns
            if merged.min_col <= column <= merged.max_col
        }
        for column, group_name in group_names.items():
            name = sheet.columns[column][lower]
            if name.isalpha() and not get_column_role(name) and get_column_role(f"{group_name} {name}"):
                sheet.columns[column][lower] = f"{group_name} {name}"
        # A data row would have one cell per merged group, or cells outside the groups.
        if len(set(group_names.values())) < len(group_names) == len(lower_columns):
            for column, name in upper_names.items():
                sheet.columns[column].setdefault(lower, name)
            return [row for row in rows if row != upper]
        break
    return rows
