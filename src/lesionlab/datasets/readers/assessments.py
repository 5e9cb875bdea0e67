"""`--score` and `--reader`: columns of the data that are evaluated like a model's predictions."""

from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from lesionlab.datasets.dataset import Dataset
from lesionlab.datasets.readers.prediction_columns import parse_numbers
from lesionlab.datasets.selection import parse_assignments
from lesionlab.datasets.vocabulary.diagnoses import get_synonym_key
from lesionlab.errors import InputError
from lesionlab.options import Names, split_names
from lesionlab.tables.cell_errors import reject_uncalculated_formulas
from lesionlab.tables.columns import find_column, require_column
from lesionlab.tables.normalization import (
    ABSENCE_WORDS,
    format_values,
    map_distinct,
    normalize_cell,
    parse_boolean,
)

_MINUS_VALUES = ("-", "\N{EN DASH}", "-1")
"""Missing-value markers, unless a reader's column has no other negative decision."""


class Assessment(NamedTuple):
    """A risk score or a reader's decisions, for each row of a data set."""

    name: str
    kind: Literal["score", "reader"]
    values: np.ndarray
    """Floats, NaN where missing. A higher score is more suspicious; a decision is 0 or 1."""
    note: str
    """How the column was read."""
    warnings: tuple[str, ...] = ()


def read_scores(arguments: Names | None, dataset: Dataset, source_name: str) -> list[Assessment]:
    """Read the columns that `--score` names.

    Args:
        arguments: Column names. A leading `-` marks a column in which lower values are more suspicious.
        dataset: The data set.
        source_name: The name of the data, for error messages.

    Raises:
        InputError: A column does not exist, is empty, or has a value that is not a finite number.
    """
    scores = []
    for argument in [arguments] if isinstance(arguments, str) else arguments or ():
        for name in [argument] if argument.removeprefix("-") in dataset.columns else split_names(argument):
            is_reversed = name.startswith("-") and name not in dataset.columns
            column = _get_column(dataset, name[is_reversed:], "--score", source_name)
            values = _parse_score_column(column, source_name)
            note = (
                f"Score {column.name}: from {values.min():g} to {values.max():g}; "
                f"{'lower' if is_reversed else 'higher'} is more suspicious."
            )
            risks = (-values if is_reversed else values).to_numpy(float)
            scores.append(Assessment(str(column.name), "score", risks, note))
    return scores


def _parse_score_column(column: pd.Series, source_name: str) -> pd.Series:
    cells = map_distinct(column.str.replace("\N{MINUS SIGN}", "-"), _normalize_number)
    values = parse_numbers(cells)
    if values is None or np.isinf(values).any():
        parsed = ((text, parse_numbers(pd.Series([text]))) for text in cells.unique())
        invalid = next(text for text, number in parsed if number is None or np.isinf(number[0]))
        raise InputError(
            f"{source_name}: --score needs numbers, and column '{column.name}' contains '{invalid}'. "
            "Correct or clear that cell. For categories, use --reader COLUMN=VALUE."
        )
    # On a scale that has no other negative value and exceeds 1, -1 is the usual code for a missing value.
    if values[values != -1].min() >= 0 and values.max() > 1:
        values = values.mask(values == -1)
    if values.isna().all():
        raise InputError(f"{source_name}: column '{column.name}' is empty. Choose another --score.")
    return values


def _normalize_number(text: str) -> str:
    return text if text == "-1" else normalize_cell(text)


def read_readers(arguments: Names | None, dataset: Dataset, source_name: str) -> list[Assessment]:
    """Read the decisions that `--reader` describes.

    Args:
        arguments: One `COLUMN=VALUES` per reader, with the positive values, or `COLUMN!=VALUES`, with the
            negative ones. An empty cell is a missing decision unless an empty value is listed.
        dataset: The data set.
        source_name: The name of the data, for error messages.

    Returns:
        The readers, each named by its column, or by its whole condition if several share the column.

    Raises:
        InputError: A condition is malformed, its column does not exist or has none of its values, or empty
            cells could be either missing or negative decisions.
    """
    conditions = parse_assignments(arguments, "--reader", "COLUMN=VALUE")
    readers = [_read_decisions(name, values, dataset, source_name) for name, values in conditions]
    names = [reader.name for reader in readers]
    return [
        reader._replace(name="=".join(condition)) if names.count(reader.name) > 1 else reader
        for reader, condition in zip(readers, conditions, strict=True)
    ]


def _read_decisions(name: str, values: str, dataset: Dataset, source_name: str) -> Assessment:
    is_negated = name.endswith("!")
    column = _get_column(dataset, name.removesuffix("!").strip(), "--reader", source_name)
    keys = map_distinct(column, _normalize_decision)
    # A value may itself contain commas, as "Melanoma, NOS" does.
    is_single = "," not in values or (keys == _normalize_decision(values)).any()
    listed = {_normalize_decision(text): text for text in ([values] if is_single else values.split(","))}
    is_listed = keys.isin(list(listed))
    if not is_listed.any():
        raise InputError(
            f"{source_name}: no image matches --reader {name}={values}. "
            f"The column's values are {format_values(column.value_counts().index)}."
        )
    is_missing = ~is_listed & keys.isin(["", *_MINUS_VALUES])
    if (is_listed | is_missing).all():
        is_missing &= keys == ""
    if is_missing.any() and (is_listed | is_missing).all():
        operator = "=" if is_negated else "!="
        raise InputError(
            f"{source_name}: column '{column.name}' has only '{values}' and empty cells, which may be "
            f"decisions or missing values. For decisions, pass --reader '{column.name}{operator}'. "
            f"To exclude those rows, add --where '{column.name}!='."
        )
    is_positive = (is_listed != is_negated) & ~is_missing
    positives, negatives = (
        format_values(column[mask].unique()) or "no value"
        for mask in (is_positive, ~is_positive & ~is_missing)
    )
    warnings = tuple(
        f"No image has the value '{text.strip()}' that --reader lists for {column.name}. Check its spelling."
        for key, text in listed.items()
        if key and not (keys == key).any()
    )
    note = f"Reader {column.name}: positive for {positives}; negative for {negatives}."
    return Assessment(str(column.name), "reader", np.where(is_missing, np.nan, is_positive), note, warnings)


def _normalize_decision(text: str) -> str:
    """Return a key that is equal for spellings of one decision, and `""` for a missing one."""
    text = text.strip()
    if text.casefold() in (*ABSENCE_WORDS, *_MINUS_VALUES):
        return text.casefold()
    text = normalize_cell(text).rstrip(".")
    boolean = parse_boolean(text)
    return get_synonym_key(text) if boolean is None else str(boolean)


def _get_column(dataset: Dataset, name: str, option: str, source_name: str) -> pd.Series:
    if not name:
        raise InputError(f"{option} has an empty column name. Pass the name of a column of {source_name}.")
    require_column([dataset.columns], name, option, source_name)
    column = dataset.columns[find_column(dataset.columns, name)]
    reject_uncalculated_formulas(column.to_frame(), [str(column.name)], source_name)
    return column
