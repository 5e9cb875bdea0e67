"""Merging the id columns of several tables into columns with one row per image file."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from lesionlab.datasets.identity.columns import IdColumn, encode_ids
from lesionlab.datasets.identity.components import build_edges, connect_rows, format_codes
from lesionlab.tables.columns import normalize_column_name

_MAX_IDS_PER_FILE = 3
"""Per column. Further ids still join rows, but are not stored."""


class TableIds(NamedTuple):
    """The id columns of one table."""

    columns: Sequence[IdColumn]
    files: np.ndarray
    """The index of each row's file, or -1."""


def merge_id_columns(tables: Sequence[TableIds], file_count: int) -> list[IdColumn]:
    """Return the id columns of `tables`, which are in order of priority, with one row per file.

    Columns of equal kind and header are one column, under a normalized name. The first column of each kind
    also takes the ids of the tables that use another header for that kind. If a file has several values in
    a column, the others become further columns, and a `link` column joins the rows that have any of them.
    """
    segments_by_key: dict[tuple[str, str], list[tuple[IdColumn, np.ndarray]]] = {}
    key: tuple[str, str]
    first_keys: dict[str, tuple[str, str]] = {}
    fallbacks: list[tuple[IdColumn, np.ndarray]] = []
    for number, (columns, files) in enumerate(tables):
        keys: Counter[tuple[str, str]] = Counter()
        for column in columns:
            # Links are row numbers, which mean nothing in another table.
            name = f"{number}.{column.name}" if column.kind == "link" else normalize_column_name(column.name)
            keys[column.kind, name] += 1
            key = (column.kind, name if keys[column.kind, name] == 1 else f"{name}{keys[column.kind, name]}")
            first_keys.setdefault(column.kind, key)
            segments_by_key.setdefault(key, []).append((column, files))
        for kind in {column.kind for column in columns} - {"link"}:
            if first_keys[kind] not in keys:
                fallbacks.append((next(column for column in columns if column.kind == kind), files))

    merged = []
    for key, segments in segments_by_key.items():
        template, entries = segments[0][0], _list_entries(segments)
        if key == first_keys[template.kind]:
            others = _list_entries([segment for segment in fallbacks if segment[0].kind == template.kind])
            entries = pd.concat([entries, others[~others["file"].isin(entries["file"])]])
        if entries["file"].duplicated().any():
            entries = entries.assign(code=encode_ids(entries["value"])).drop_duplicates(["file", "code"])
        ranks = entries.groupby("file").cumcount().to_numpy()
        for rank in range(min(ranks.max(initial=0) + 1, _MAX_IDS_PER_FILE)):
            values = np.full(file_count, "", dtype=object)
            values[entries["file"][ranks == rank]] = entries["value"][ranks == rank]
            name = key[1] + (f"_{rank + 1}" if rank else "")
            merged.append(template._replace(name=name, values=pd.Series(values, dtype=object)))
        if ranks.any():
            edges = build_edges(entries["code"].to_numpy(), entries["file"].to_numpy())
            merged.append(IdColumn(key[1], "link", format_codes(connect_rows(file_count, [edges]))))
    return merged


def compute_row_order(tables: Sequence[TableIds], file_indices: np.ndarray) -> np.ndarray:
    """Return each file's index once, in order of first occurrence in `tables` and then in `file_indices`."""
    order = pd.unique(np.concatenate([*(table.files for table in tables), file_indices]))
    return order[order >= 0]


def _list_entries(segments: list[tuple[IdColumn, np.ndarray]]) -> pd.DataFrame:
    """Return every non-empty `value` with its `file`, in table order."""
    files = np.concatenate([np.zeros(0, int), *(files for _, files in segments)])
    values = np.concatenate(
        [np.zeros(0, object), *(column.values.to_numpy(object) for column, _ in segments)]
    )
    is_entry = (files >= 0) & (values != "")
    return pd.DataFrame({"file": files[is_entry], "value": pd.Series(values[is_entry], dtype=object)})
