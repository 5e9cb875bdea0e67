"""The identity columns of `Dataset.table`, and their comparison between data sets."""

from collections.abc import Callable, Mapping
from itertools import product

import numpy as np
import pandas as pd

from lesionlab.datasets.identity.headers import IdKind
from lesionlab.datasets.identity.keys import compute_id_key
from lesionlab.tables.columns import normalize_column_name
from lesionlab.tables.normalization import map_distinct

ID_COLUMNS: tuple[IdKind, ...] = ("patient", "lesion", "case")
SHARED_LINK_PREFIX = "all sources: "
"""Starts a `link` that joins rows of different sources. Any other link holds within its source."""


def format_other_ids(columns: Mapping[str, pd.Series], row_count: int) -> pd.Series:
    """Return `columns`, which are named `KIND.HEADER`, as one column of text such as `patient.mrn=7301`."""
    text = pd.Series("", range(row_count), dtype=object)
    for name, ids in columns.items():
        kind, _, header = name.partition(".")
        entries = f"; {kind}.{normalize_column_name(header)}=" + map_distinct(
            ids, lambda value: value.replace(";", "/")
        )
        text += entries.where(ids != "", "")
    return map_distinct(text, lambda value: value.removeprefix("; "))


def parse_other_ids(column: pd.Series) -> dict[str, np.ndarray]:
    """Return the columns that `format_other_ids` combined into `column`. Other text is ignored."""
    codes, cells = pd.factorize(column.to_numpy(object))
    columns: dict[str, np.ndarray] = {}
    for code, cell in enumerate(cells):
        for entry in cell.split(";"):
            name, _, value = entry.strip().partition("=")
            if value and "." in name and get_id_kind(name) in ID_COLUMNS:
                if name not in columns:
                    columns[name] = np.full(len(cells), "", dtype=object)
                columns[name][code] = value
    return {name: values[codes] for name, values in columns.items()}


def get_id_kind(name: str) -> str:
    """Return which of the `ID_COLUMNS` the column `name` of `get_id_columns` resembles."""
    return name.partition(".")[0]


def get_id_columns(table: pd.DataFrame) -> dict[str, np.ndarray]:
    """Return every id column of `table`: the `ID_COLUMNS`, then those in `other_ids`."""
    return {name: table[name].to_numpy(object) for name in ID_COLUMNS} | parse_other_ids(table["other_ids"])


def normalize_id_columns(
    table: pd.DataFrame, compute_key: Callable[[str], str] = compute_id_key
) -> dict[str, np.ndarray]:
    """Return `get_id_columns` of `table` mapped through `compute_key`, for comparison with other tables."""
    return {
        name: map_distinct(pd.Series(ids, dtype=object), compute_key).to_numpy(object)
        for name, ids in get_id_columns(table).items()
    }


def pair_id_columns(
    query: Mapping[str, np.ndarray], reference: Mapping[str, np.ndarray]
) -> list[tuple[str, str]]:
    """Return the pairs of non-empty id columns to compare, as names in `query` and in `reference`.

    Columns of the same name are paired. A column that only one table has is paired with the other's columns
    of its kind. Two such columns are also paired if one is a case, because a `--group-column` may contain
    the ids that the other table stores as patient or lesion.
    """
    query_names, reference_names = (
        {name for name, ids in columns.items() if ids.astype(bool).any()} for columns in (query, reference)
    )

    def is_comparable(first: str, second: str) -> bool:
        kinds = {get_id_kind(first), get_id_kind(second)}
        unmatched_count = (first not in reference_names) + (second not in query_names)
        return first == second or unmatched_count >= (1 if len(kinds) == 1 else 2 if "case" in kinds else 3)

    return [pair for pair in product(sorted(query_names), sorted(reference_names)) if is_comparable(*pair)]


def is_same_namespace(
    query_ids: np.ndarray, reference_ids: np.ndarray, query_rows: np.ndarray, reference_rows: np.ndarray
) -> bool:
    """Return whether most duplicate images have equal ids, so that two tables number patients alike.

    `query_rows` and `reference_rows` are the duplicate pairs. A missing id is `""` or 0.
    """
    first, second = query_ids[query_rows], reference_ids[reference_rows]
    both_have_id = first.astype(bool) & second.astype(bool)
    return 2 * len(set(query_rows[both_have_id & (first == second)])) > len(set(query_rows[both_have_id]))


def scope_lesion_ids(table: pd.DataFrame) -> pd.Series:
    """Return an id for each row of `table` that is unique to its lesion, as `patient/lesion`.

    A lesion has one patient. Clinics number each patient's lesions from 1, so unscoped ids would chain
    all patients into one group. A row without a patient takes the patient of its lesion id if there is
    exactly one. Otherwise it could belong to any of them and keeps the unscoped id, so that such rows
    stay together. The result is `""` where `lesion` is empty.
    """
    patients, lesions = table["patient"].astype(object), table["lesion"].astype(object)
    pairs = table.loc[(patients != "") & (lesions != ""), ["patient", "lesion"]].drop_duplicates()
    pairs = pairs.drop_duplicates("lesion", keep=False)
    inferred_patients = lesions.map(pairs.set_index("lesion")["patient"].astype(object)).astype(object)
    patients = patients.where(patients != "", inferred_patients.fillna(""))
    return (patients + "/" + lesions).where((patients != "") & (lesions != ""), lesions)
