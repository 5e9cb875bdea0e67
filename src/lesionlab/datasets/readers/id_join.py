"""Joining a table that names no image, such as a ground truth per lesion, to the images through its ids."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import pandas as pd

from lesionlab.datasets.identity.columns import find_id_columns
from lesionlab.datasets.identity.fill_down import fill_down
from lesionlab.datasets.identity.keys import clean_id, compute_id_key
from lesionlab.datasets.identity.patterns import extract_patient_ids
from lesionlab.datasets.readers.file_index import FileIndex
from lesionlab.datasets.readers.image_rows import read_image_rows
from lesionlab.datasets.readers.row_matching import find_image_columns
from lesionlab.datasets.readers.table_source import TableSource
from lesionlab.options import ReadOptions
from lesionlab.tables.columns import find_role_columns, normalize_column_name
from lesionlab.tables.normalization import map_distinct

_MIN_UNIQUE_FRACTION = 0.9
"""A table that repeats its ids more often lists events, such as treatments, and describes no image."""
_MAX_DIRECTORY_DEPTH = 4


class _Lookup(NamedTuple):
    """Images with their ids. All fields have the same RangeIndex."""

    table: pd.DataFrame
    ids: pd.Series
    paths: pd.Series


def join_id_keyed_tables(
    sources: Sequence[TableSource], siblings: Sequence[TableSource], index: FileIndex, options: ReadOptions
) -> list[TableSource]:
    """Give the tables that have a row per patient, case or lesion a row per image instead.

    An id is looked up in the tables that name images, else in the tables joined so far, else in the
    results of `--group-pattern` or the names of the images' directories.

    Args:
        sources: The tables to read.
        siblings: Other tables, used only to look up ids.
        index: The available files.
        options: `image_column` and `group_pattern` are used.

    Returns:
        `sources` in the same order. A joined table has the additional columns `image` and `path`.

    Raises:
        InputError: A table's image column or a row's file is ambiguous.
    """
    image_column, results = options.get("image_column"), list(sources)
    pending = {
        number: fill_down(source.table, ()).table
        for number, source in enumerate(sources)
        if _lacks_image_column(source, index, image_column)
    }
    if not pending:
        return results
    lookups = [
        _Lookup(rows.source.table, rows.ids, rows.paths)
        for number, source in enumerate([*sources, *siblings])
        if number not in pending and (rows := read_image_rows(source, index, image_column))
    ]
    for use_paths in (False, True):
        # A table of patients may be reachable only through a table of lesions.
        for number in [*pending] * len(pending):
            if (table := pending.get(number)) is None:
                continue
            if use_paths and find_image_columns(sources[number], index, image_column):
                continue
            joined = _join_table(table, [_read_path_ids(table, index, options)] if use_paths else lookups)
            if joined is not None:
                del pending[number]
                is_patient_level = set(_find_key_columns(table).values()) == {"patient"}
                results[number] = replace(sources[number], table=joined, is_patient_level=is_patient_level)
                lookups.append(_Lookup(joined, joined["image"], joined["path"]))
    return results


def _lacks_image_column(source: TableSource, index: FileIndex, image_column: str | None) -> bool:
    """Return whether `source` has ids but no image column. Numeric ids may match file names by chance."""
    table = source.table
    if table.empty or find_role_columns(table, "image") or find_role_columns(table, "path"):
        return False
    key_names = _find_key_columns(table)
    return bool(key_names) and all(
        name in key_names and not image_column for name in find_image_columns(source, index, image_column)
    )


def _find_key_columns(table: pd.DataFrame) -> dict[str, str]:
    """Return the kind of each column of `table` that a join can use."""
    kinds: dict[str, str] = {name: "id" for name in table if normalize_column_name(name) == "id"}
    return kinds | {column.name: column.kind for column in find_id_columns(table)}


def _compute_keys(column: pd.Series) -> pd.Series:
    return map_distinct(column, lambda cell: compute_id_key(clean_id(cell)))


def _join_table(table: pd.DataFrame, lookups: list[_Lookup]) -> pd.DataFrame | None:
    """Return `table` with each row repeated for each of its images, or None if no row has one."""
    frames = [matches for lookup in lookups if len(matches := _match_keys(table, lookup))]
    if not frames:
        return None
    images = pd.concat(frames).drop_duplicates(["row", "path"]).set_index("row")
    return table.join(images).fillna("").astype(object).reset_index(drop=True)


def _match_keys(table: pd.DataFrame, lookup: _Lookup) -> pd.DataFrame:
    """Return `row`, `image` and `path` for each image of `lookup` that has the ids of a row of `table`."""
    pairs = _pair_key_columns(table, lookup.table)
    if not pairs:
        return pd.DataFrame()
    keys = pd.DataFrame({name: _compute_keys(table[name]) for name in pairs})
    image_keys = pd.DataFrame({name: _compute_keys(lookup.table[other]) for name, other in pairs.items()})
    keys, image_keys = keys[(keys != "").any(axis=1)], image_keys[lookup.paths != ""]
    if (~keys.duplicated()).sum() < _MIN_UNIQUE_FRACTION * (~table.loc[keys.index].duplicated()).sum():
        return pd.DataFrame()
    # A lesion number that restarts for each patient is a key only together with the patient's id.
    unique_names = [name for name in reversed(pairs) if keys[name].is_unique and "" not in set(keys[name])]
    matches = []
    for names in [list(pairs), *([name] for name in unique_names)]:
        is_usable = (image_keys.drop(columns=names) == "").all(axis=1)
        left, right = (
            keys[names].rename_axis("row"),
            image_keys.loc[is_usable, names].rename_axis("image row"),
        )
        matches.append(left.reset_index().merge(right.reset_index(), on=names))
    rows, image_rows = pd.concat(matches)[["row", "image row"]].to_numpy(int).T
    ids, paths = lookup.ids.to_numpy()[image_rows], lookup.paths.to_numpy()[image_rows]
    return pd.DataFrame({"image": ids, "path": paths}, dtype=object).assign(row=rows)


def _pair_key_columns(table: pd.DataFrame, other: pd.DataFrame) -> dict[str, str]:
    """Pair the key columns of `table` with those of `other`: by header, else by kind."""
    kinds, other_kinds = _find_key_columns(table), _find_key_columns(other)
    other_names = {normalize_column_name(name): name for name in other_kinds}
    pairs = {name: other_names[key] for name in kinds if (key := normalize_column_name(name)) in other_names}
    for name, kind in kinds.items():
        matches = [match for match in other_kinds if other_kinds[match] == kind]
        if matches and kind in ("patient", "lesion") and kind not in map(kinds.get, pairs):
            pairs[name] = matches[0]
    # Two id columns of one kind may be different numbering schemes, which share no value.
    return {
        name: match
        for name, match in pairs.items()
        if (set(_compute_keys(table[name])) - {""}) & set(_compute_keys(other[match]))
    }


def _read_path_ids(table: pd.DataFrame, index: FileIndex, options: ReadOptions) -> _Lookup:
    """Return the files with those parts of their paths that match the key columns of `table`."""
    paths, relative_paths = pd.Series(index.paths, dtype=object), index.list_relative_paths()
    directories = [path.split("/")[:-1] for path in relative_paths]
    candidates = [
        pd.Series([names[-depth] if len(names) >= depth else "" for names in directories], dtype=object)
        for depth in range(_MAX_DIRECTORY_DEPTH, 0, -1)
    ]
    if (pattern := options.get("group_pattern")) and relative_paths:
        candidates.insert(0, extract_patient_ids(relative_paths, pattern, index.root))
    columns = {}
    for name in _find_key_columns(table):
        keys = set(_compute_keys(table[name])) - {""}
        counts = [_compute_keys(candidate).isin(keys).sum() for candidate in candidates]
        if 2 * max(counts, default=0) > len(paths):
            columns[name] = candidates.pop(counts.index(max(counts)))
    return _Lookup(pd.DataFrame(columns), pd.Series(relative_paths, dtype=object), paths)
