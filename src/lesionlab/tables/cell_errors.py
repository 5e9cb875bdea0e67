"""Rejection of spreadsheet cells whose value is lost: error values and uncalculated formulas."""

from collections.abc import Iterable

import pandas as pd

from lesionlab.errors import InputError
from lesionlab.tables.normalization import UNCALCULATED_FORMULA, is_error_value


def reject_uncalculated_formulas(table: pd.DataFrame, names: Iterable[str], source_name: str) -> None:
    """Raise InputError if the columns `names` of `table`, from `source_name`, lack a formula's value."""
    for name in names:
        if UNCALCULATED_FORMULA in table[name].unique():
            raise InputError(
                f"{source_name}: column '{name}' contains formulas without a cached value. "
                "Recalculate and save the workbook in a spreadsheet program, or replace them with values."
            )


def reject_error_values(table: pd.DataFrame, names: Iterable[str], source_name: str) -> None:
    """Check that no cell of the given columns is an error value, such as `#REF!`.

    Args:
        table: A table of text.
        names: The columns to check.
        source_name: The table's name, for the error message.

    Raises:
        InputError: A cell is an error value or a formula without a cached value.
    """
    for name in names:
        reject_uncalculated_formulas(table, [name], source_name)
        if errors := [cell for cell in table[name].unique() if is_error_value(cell)]:
            rows = table[table[name].isin(errors)]
            raise InputError(
                f"{source_name}: column '{name}' contains the spreadsheet error {errors[0]} in "
                f"{len(rows):,} of {len(table):,} rows, first in the row of '{rows.iloc[0, 0]}'. "
                "Correct the formula, or enter the value."
            )
