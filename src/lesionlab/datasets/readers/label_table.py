"""Interpreting one table, either as per-image columns with roles or as a list of duplicates."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import pandas as pd

from lesionlab.datasets.identifiers import ID_COLUMNS, parse_other_ids
from lesionlab.datasets.identity.columns import IdColumn, contains_categories, find_id_columns, sample_values
from lesionlab.datasets.identity.headers import IdKind
from lesionlab.datasets.identity.keys import clean_id
from lesionlab.datasets.readers.file_index import FileIndex, normalize_image_id
from lesionlab.datasets.readers.image_rows import is_audit_table, read_image_rows
from lesionlab.datasets.readers.labels import find_labels, find_malignancy
from lesionlab.datasets.readers.layout import parse_split_name
from lesionlab.datasets.readers.row_matching import list_image_column_names, match_rows
from lesionlab.datasets.readers.table_source import TableSource
from lesionlab.datasets.vocabulary.attributes import ATTRIBUTES, find_attributes
from lesionlab.errors import InputError
from lesionlab.options import ReadOptions
from lesionlab.tables.columns import (
    find_column,
    find_role_columns,
    get_column_role,
    normalize_column_name,
    require_column,
)
from lesionlab.tables.normalization import format_values, map_distinct, normalize_cell

_PAIR_COLUMN_NAME = re.compile(r"(image|img|isic|file)[a-z]*[12ab]|duplicate(of|id|image)?")
_GENERATED_GROUP_PATTERN = r"g\d{5,}"


@dataclass(frozen=True)
class LabelTable:
    """A table whose rows are matched to files and whose columns are matched to roles."""

    source: TableSource
    rows: pd.DataFrame
    """`image`, `path` (`""` without a file) and a text column for each of the table's roles but ids."""
    origins: dict[str, str]
    """A description of the source columns of each role, for notes."""
    notes: Sequence[str] = ()
    """Phrases that describe how the layout was interpreted."""
    id_columns: Sequence[IdColumn] = ()


def require_named_columns(tables: list[pd.DataFrame], options: ReadOptions, source_name: str) -> None:
    """Check that every column that `options` names is in one of `tables`, called `source_name`.

    Raises:
        InputError: No table has one of the columns.
    """
    for name in list_image_column_names(tables, options.get("image_column")):
        require_column(tables, name, "--image-column", source_name)
    for role in ("label", "group", *ATTRIBUTES):
        require_column(
            tables, cast("str | None", options.get(f"{role}_column")), f"--{role}-column", source_name
        )


def find_duplicate_list_columns(table: pd.DataFrame) -> list[str]:
    """Return the two id columns of `table` if it is a list of duplicate pairs, else an empty list."""
    names = [
        name
        for name in table
        if _PAIR_COLUMN_NAME.fullmatch(normalize_column_name(name)) or get_column_role(name) == "image"
    ]
    is_pair_list = len(names) == 2 and get_column_role(names[1]) is None and table.shape[1] <= 3
    has_labels = find_role_columns(table, "label") or find_role_columns(table, "malignancy")
    if not is_pair_list or has_labels:
        return []
    # With an id or a diagnosis, a row is two photographs of one lesion.
    rest = table.drop(columns=names)
    has_diagnoses = any(contains_categories(sample_values(rest[name])) for name in rest)
    return [] if has_diagnoses or find_id_columns(rest) else names


def read_duplicate_pairs(source: TableSource, index: FileIndex) -> pd.DataFrame:
    """Return the duplicates list `source` as rows of `path` and `key`, where a pair has one key.

    An image that is not in `index` keeps its id as its path, so that transitive links through it remain.
    """
    path_columns = [
        match_rows(source, [name], index)
        .replace("", None)
        .fillna(map_distinct(source.table[name], normalize_image_id))
        for name in find_duplicate_list_columns(source.table)
    ]
    pairs = pd.concat(path_columns).rename("path").rename_axis("key").reset_index()
    return pairs[pairs["path"] != ""]


def read_label_table(
    source: TableSource, index: FileIndex, options: ReadOptions, *, read_labels: bool
) -> LabelTable | None:
    """Match a table's rows to files and its columns to roles.

    Args:
        source: The table.
        index: The available files.
        options: The options that name columns are used.
        read_labels: Whether to read labels and malignancy as well as ids and metadata.

    Returns:
        The interpreted table, or None if no row matches a file.

    Raises:
        InputError: A column or a file is ambiguous, or a label or split value is invalid.
    """
    if not (image_rows := read_image_rows(source, index, options.get("image_column"))):
        return None
    source, id_column = image_rows.source, image_rows.image_columns[0]
    table, rows = source.table, {"image": image_rows.ids, "path": image_rows.paths}
    origins = {}
    if read_labels and (labels := find_labels(table, id_column, options.get("label_column"), source.name)):
        rows["label"], origins["label"] = labels
    if read_labels and (malignancy := find_malignancy(table)) is not None:
        rows["malignancy"] = malignancy
    id_columns = _select_id_columns(table, image_rows.image_columns, options.get("group_column"))
    for kind in ID_COLUMNS:
        if names := [column.name for column in id_columns if column.kind == kind]:
            origins[kind] = format_values(names)
    for name in find_role_columns(table, "image_type")[:1]:
        rows["image_type"], origins["image_type"] = map_distinct(table[name], normalize_cell), f"'{name}'"
    rows |= read_audit_sources(table)
    for role, (values, name) in find_attributes(table, options).items():
        rows[role], origins[role] = values, f"'{name}'"
    for name in reversed(find_role_columns(table, "part")):
        if (splits := _parse_split_column(table[name], source.name)) is not None:
            rows["part"], origins["part"] = splits, f"'{name}'"
    return LabelTable(
        source, pd.DataFrame(rows, dtype=object), origins, image_rows.notes, [*id_columns, *image_rows.links]
    )


def read_audit_sources(table: pd.DataFrame) -> dict[str, pd.Series]:
    """Return the roles `source` and `collection` if `table` is an audit's `dataset.csv` with sources."""
    if not (is_audit_table(table) and "source" in table):
        return {}
    return {"source": table["source"], "collection": table.get("collection", table["source"])}


def _select_id_columns(
    table: pd.DataFrame, image_columns: list[str], group_column: str | None
) -> list[IdColumn]:
    """Return the id columns of `table`, with `group_column` as the first case."""
    columns = _read_audit_ids(table) if is_audit_table(table) else find_id_columns(table, image_columns)
    if name := group_column and find_column(table, group_column):
        others = [column for column in columns if column.name != name or column.kind != "case"]
        return [IdColumn(name, "case", map_distinct(table[name], clean_id), is_forced=True), *others]
    return columns


def _read_audit_ids(table: pd.DataFrame) -> list[IdColumn]:
    """Return the id columns of an audit's `dataset.csv`, including any that the user added."""
    columns = [
        IdColumn(kind, kind, map_distinct(table[kind], clean_id), is_forced=True)
        for kind in ID_COLUMNS
        if kind in table
    ]
    for name, values in parse_other_ids(table.get("other_ids", pd.Series())).items():
        kind, _, header = name.partition(".")
        columns.append(
            IdColumn(header, cast("IdKind", kind), pd.Series(values, dtype=object), is_forced=True)
        )
    # Generated groups are renumbered on every run, so they identify no case.
    groups = map_distinct(table["group"], clean_id)
    is_generated = groups.str.fullmatch(_GENERATED_GROUP_PATTERN).astype(bool)
    columns.append(IdColumn("group", "link", groups.where(is_generated, "")))
    columns.append(IdColumn("group", "case", groups.mask(is_generated, ""), is_forced=True))
    columns += find_id_columns(table.drop(columns=[*ID_COLUMNS, "group"], errors="ignore"))
    return [column for column in columns if (column.values != "").any()]


def _parse_split_column(column: pd.Series, source_name: str) -> pd.Series | None:
    """Return each row's split, or None if no cell of `column` names a split."""
    splits = map_distinct(column, parse_split_name)
    if not (splits != "").any():
        return None
    if invalid := [cell for cell in column[splits == ""].unique() if normalize_cell(cell)]:
        raise InputError(
            f"{source_name}: column '{column.name}' contains {format_values(invalid, 4)}. "
            "Use train, validation or test."
        )
    return splits
