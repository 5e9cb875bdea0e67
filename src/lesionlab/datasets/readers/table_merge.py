"""Merging the rows of several tables into one row per image file."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from lesionlab.datasets.identity.columns import IdColumn
from lesionlab.datasets.identity.components import build_edges, connect_rows, format_codes
from lesionlab.datasets.identity.merging import TableIds
from lesionlab.datasets.readers.label_table import LabelTable
from lesionlab.datasets.vocabulary.diagnoses import get_display_name
from lesionlab.errors import InputError
from lesionlab.tables.normalization import casefold_text, map_distinct

_ROLES = ("image", "label", "malignancy", "age", "sex", "site", "part", "image_type", "source", "collection")


def merge_tables(
    label_tables: Sequence[LabelTable],
    paths: Sequence[str],
    strict_roles: Sequence[str] = ("label", "part"),
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Merge tables by image file.

    Args:
        label_tables: The tables, highest priority first.
        paths: The files for which to return rows.
        strict_roles: The roles on which all rows of a file must agree. For any other role, the first
            non-empty value is used.

    Returns:
        Two tables of text with one row per path: `path` and every role but ids; and the user's columns.

    Raises:
        InputError: Rows conflict on one of `strict_roles`.
    """
    path_index = pd.Index(paths, dtype=object)
    file_indices = [path_index.get_indexer(label_table.rows["path"]) for label_table in label_tables]
    table = pd.DataFrame({"path": paths}, dtype=object)
    for role in _ROLES:
        entries = _collect_entries(label_tables, file_indices, role)
        if role in strict_roles:
            _reject_conflicts(entries, role, label_tables, table["image"])
        files = entries["file"].to_numpy()
        values = _select_first_values(files, entries["value"].to_numpy(dtype=object), len(paths))
        table[role] = pd.Series(values, dtype=object)

    user_columns: dict[str, np.ndarray] = {}
    for label_table, files in zip(label_tables, file_indices, strict=True):
        for name, column in label_table.source.table.items():
            values = _select_first_values(files, column.to_numpy(dtype=object), len(paths))
            if name in user_columns:
                values = np.where(user_columns[name] != "", user_columns[name], values)
            user_columns[name] = values
    return table, pd.DataFrame(user_columns, index=table.index, dtype=object)


def collect_table_ids(
    label_tables: Sequence[LabelTable], duplicate_lists: Sequence[pd.DataFrame], paths: Sequence[str]
) -> list[TableIds]:
    """Return the id columns of `label_tables` with indexes into `paths`, and the links of `duplicate_lists`.

    `duplicate_lists` are results of `read_duplicate_pairs`.
    """
    path_index = pd.Index(paths, dtype=object)
    tables = [
        TableIds(entry.id_columns, path_index.get_indexer(entry.rows["path"])) for entry in label_tables
    ]
    edges = []
    for pairs in duplicate_lists:
        # An image that is absent may still connect two others.
        path_index = path_index.append(pd.Index(pairs["path"].unique(), dtype=object).difference(path_index))
        edges.append(build_edges(pairs["key"].to_numpy(), path_index.get_indexer(pairs["path"])))
    if edges:
        links = format_codes(connect_rows(len(path_index), edges)[: len(paths)])
        tables.append(TableIds([IdColumn("duplicates", "link", links)], np.arange(len(paths))))
    return tables


def _collect_entries(
    label_tables: Sequence[LabelTable], file_indices: Sequence[np.ndarray], role: str
) -> pd.DataFrame:
    """Return every non-empty `value` of `role` with its `file` and `table_index`, in table order."""
    frames = [pd.DataFrame({"file": np.zeros(0, int), "value": np.zeros(0, object), "table_index": 0})]
    for index, (label_table, files) in enumerate(zip(label_tables, file_indices, strict=True)):
        if role in label_table.rows:
            values = label_table.rows[role]
            mask = (files >= 0) & (values.to_numpy() != "")
            frames.append(pd.DataFrame({"file": files[mask], "value": values[mask], "table_index": index}))
    return pd.concat(frames, ignore_index=True)


def _select_first_values(files: np.ndarray, values: np.ndarray, file_count: int) -> np.ndarray:
    """Return each file's first non-empty value, or `""`. `files` has the file index of each value."""
    column = np.full(file_count, "", dtype=object)
    rows = np.flatnonzero((files >= 0) & (values != ""))
    unique_files, first_indices = np.unique(files[rows], return_index=True)
    first_rows: np.ndarray = rows[first_indices]
    column[unique_files] = values[first_rows]
    return column


def _find_conflicts(entries: pd.DataFrame) -> pd.DataFrame:
    """Return the distinct `entries` of the files that have more than one, ignoring case and spaces."""
    repeated = entries[entries["file"].duplicated(keep=False)]
    distinct = repeated.assign(key=map_distinct(repeated["value"], casefold_text))
    distinct = distinct.drop_duplicates(["file", "key"])
    return distinct[distinct["file"].duplicated(keep=False)]


def _reject_conflicts(
    entries: pd.DataFrame, role: str, label_tables: Sequence[LabelTable], images: pd.Series
) -> None:
    conflicts = _find_conflicts(entries)
    # Synonyms such as `mel` and `Melanoma` do not conflict.
    conflicts = _find_conflicts(conflicts.assign(value=map_distinct(conflicts["value"], get_display_name)))
    if conflicts.empty:
        return
    file = conflicts["file"].iloc[0]
    first, second = entries.loc[conflicts.index[conflicts["file"] == file][:2]].itertuples()
    first_name, second_name = (label_tables[entry.table_index].source.name for entry in (first, second))
    file_count = conflicts["file"].nunique()
    plural = {"sex": "sexes", "part": "splits"}.get(role, f"{role}s")
    raise InputError(
        f"{first_name}: '{images[file]}' has two {plural}, '{first.value}' and '{second.value}'"
        + ("" if first_name == second_name else f" (in {second_name})")
        + (f", and so do {file_count - 1:,} more images. " if file_count > 1 else ". ")
        + ("Correct or remove one row." if first_name == second_name else "Choose one table with --labels.")
    )
