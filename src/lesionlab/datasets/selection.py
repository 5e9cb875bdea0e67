"""Row selection by `--where` and `--test-where`."""

import re
from dataclasses import replace
from functools import partial

import numpy as np

from lesionlab.datasets.dataset import Dataset
from lesionlab.datasets.vocabulary.diagnoses import get_synonym_key
from lesionlab.errors import InputError
from lesionlab.options import Names, split_names
from lesionlab.tables.cell_errors import reject_uncalculated_formulas
from lesionlab.tables.columns import find_column, get_column_role, require_column
from lesionlab.tables.normalization import casefold_text, format_values, map_distinct, normalize_cell

_INTERNAL_COLUMNS = ["malignancy", "link", "source_label", "collection"]


def parse_assignments(arguments: Names | None, option: str, syntax: str) -> list[tuple[str, str]]:
    """Parse the values of an option of the form `NAME=VALUE`.

    Args:
        arguments: The option's values. One may contain several assignments, as `a=1,2,b=3` does.
        option: The option's flag, for the error message.
        syntax: The expected form, for the error message.

    Returns:
        The (name, value) pairs in order.

    Raises:
        InputError: An assignment has no `=` or no name.
    """
    assignments = []
    for argument in [arguments] if isinstance(arguments, str) else arguments or []:
        for assignment in re.split(r",(?=[^,=]+=)", argument):
            name, separator, value = assignment.partition("=")
            if not separator or not name.strip():
                raise InputError(f"{option} must have the form {syntax}; got '{argument}'.")
            assignments.append((name.strip(), value.strip()))
    return assignments


def filter_rows(dataset: Dataset, where: Names | None, source_name: str) -> Dataset:
    """Exclude the rows that do not satisfy `--where`.

    Args:
        dataset: The data set, which still has the reader's `malignancy` column.
        where: `COLUMN=VALUE` or `COLUMN!=VALUE` conditions. The values for one column are alternatives;
            the conditions on all columns must hold.
        source_name: The name of the data, for error messages.

    Returns:
        The data set with the other rows moved to `excluded`.

    Raises:
        InputError: A condition is malformed or names an unknown column, or no row remains.
    """
    remaining = np.ones(len(dataset.table), bool)
    for condition, mask in _evaluate_conditions(dataset, where, "--where", source_name).items():
        dataset = dataset.exclude_rows(~mask[remaining], f"not selected by --where {condition}")
        remaining &= mask
    if not remaining.any():
        raise InputError(f"{source_name}: no image satisfies all --where conditions. Remove one of them.")
    return dataset


def select_test_split(dataset: Dataset, where: Names | None, source_name: str) -> Dataset:
    """Make the rows that satisfy `--test-where` the test split, replacing any predefined splits.

    Args:
        dataset: The data set, which still has the reader's `malignancy` column.
        where: Conditions, as for `filter_rows`.
        source_name: The name of the data, for error messages.

    Returns:
        The data set with `part` set, or `dataset` itself if there are no conditions.

    Raises:
        InputError: A condition is invalid, or the conditions select all rows or none.
    """
    if not (masks := _evaluate_conditions(dataset, where, "--test-where", source_name)):
        return dataset
    is_test = np.all(list(masks.values()), axis=0)
    if is_test.all() or not is_test.any():
        raise InputError(
            f"{source_name}: --test-where selects {'every' if is_test.any() else 'no'} image. "
            "Choose values that leave some images for training and some for testing."
        )
    table = dataset.table.assign(part=np.where(is_test, "test", "train"))
    note = f"Test split: the {is_test.sum():,} images with {' and '.join(masks)}."
    return replace(dataset, table=table, notes=(*dataset.notes, note))


def _evaluate_conditions(
    dataset: Dataset, where: Names | None, option: str, source_name: str
) -> dict[str, np.ndarray]:
    """Return a boolean row mask for each condition, keyed by the condition's text."""
    values_by_name: dict[str, list[str]] = {}
    for name, value in parse_assignments(where, option, "COLUMN=VALUE"):
        values_by_name.setdefault(name, []).append(value)
    masks = {}
    for name, values in values_by_name.items():
        column_name = name.removesuffix("!").strip()
        # Both the original and the normalized columns are searched, so `sex=male` also matches `M`.
        tables = [dataset.columns, dataset.table.drop(columns=_INTERNAL_COLUMNS, errors="ignore")]
        require_column(tables, column_name, option, source_name)
        columns = [table[match].astype(str) for table in tables if (match := find_column(table, column_name))]
        for column in columns:
            reject_uncalculated_formulas(column.to_frame(), [str(column.name)], source_name)
        is_label = get_column_role(column_name) == "label"
        normalize = partial(_normalize_value, is_label=is_label)
        keys = {normalize(item) for value in values for item in (value, *split_names(value))}
        matches = [map_distinct(column, normalize).isin(keys).to_numpy() for column in columns]
        mask = np.any(matches, axis=0) != name.endswith("!")
        condition = f"{name}={','.join(values)}"
        if not mask.any():
            raise InputError(
                f"{source_name}: no image matches {option} {condition}. "
                f"The column's values are {format_values(columns[0].value_counts().index)}."
            )
        masks[condition] = mask
    return masks


def _normalize_value(text: str, *, is_label: bool) -> str:
    return (get_synonym_key if is_label else casefold_text)(normalize_cell(text))
