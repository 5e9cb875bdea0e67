"""Reading the user's misclassification cost matrix."""

import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from lesionlab.datasets.vocabulary.diagnoses import match_classes
from lesionlab.errors import InputError
from lesionlab.tables.reading import read_table


def read_costs(path: str | Path, classes: Sequence[str]) -> list[list[float]]:
    """Read a cost matrix.

    Args:
        path: A table with one row per true class, named in any one column, and one column per predicted
            class. Rows and columns of other classes are ignored.
        classes: The model's classes.

    Returns:
        `costs[true_class][predicted_class]`, in the order of `classes`.

    Raises:
        InputError: A class is missing or repeated, a cost is invalid, or no cost depends on the prediction.
    """
    table = read_table(Path(path))
    if table.empty:
        raise InputError(f"{path} contains no costs. Add a row and a column for each class.")
    table = table.set_index(_find_true_class_column(table, classes))
    rows = _find_class_indices(list(table.index), classes, path, "row")
    columns = _find_class_indices(list(table.columns), classes, path, "column")
    cells = table.iloc[rows, columns].to_numpy()
    costs = np.array([[_parse_cost(cell, path) for cell in row] for row in cells])
    if (costs == costs[:, :1]).all():
        raise InputError(f"{path}: every prediction costs the same. Give misclassifications a higher cost.")
    return costs.tolist()


def _find_true_class_column(table: pd.DataFrame, classes: Sequence[str]) -> str:
    """Return the first column whose cells name all `classes` and whose header names none, else the first."""
    header_classes = match_classes(list(table), classes)
    names = (
        name
        for name in table
        if not header_classes[name]
        and set(classes) <= set(match_classes(list(table[name]), classes).values())
    )
    return next(names, table.columns[0])


def _find_class_indices(
    names: list[str], classes: Sequence[str], path: str | Path, axis_name: str
) -> list[int]:
    label_mapping = match_classes(names, classes)
    indices = []
    for label in classes:
        matches = [index for index, name in enumerate(names) if label_mapping[name] == label]
        if len(matches) != 1:
            raise InputError(
                f"{path} has {len(matches) or 'no'} {axis_name}{'s' * bool(matches)} for class {label}. "
                "Give each true class one row, named in the first column, and each prediction one column."
            )
        indices += matches
    return indices


def _parse_cost(cell: str, path: str | Path) -> float:
    cell = re.sub(r"(?<=\d)[ '](?=\d{3}\b)", "", unicodedata.normalize("NFKC", cell))
    if re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", cell):
        raise InputError(
            f"{path}: the cost {cell} could have a decimal or thousands separator. "
            f"Write {re.sub('[.,]', '', cell)} or {cell}0."
        )
    cost = float(pd.to_numeric(cell.replace(",", "."), errors="coerce"))
    if not 0 <= cost < np.inf:
        raise InputError(f"{path}: each cost must be a finite number of 0 or more; got {cell!r}.")
    return cost
