"""Matching the rows of a table to image files."""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

import pandas as pd

from lesionlab.datasets.readers.file_index import FileIndex, has_image_extension, select_file
from lesionlab.datasets.readers.table_source import TableSource
from lesionlab.errors import InputError
from lesionlab.options import Names, split_names
from lesionlab.tables.columns import find_column, find_role_columns, get_column_role, split_column_name
from lesionlab.tables.normalization import format_values, normalize_cell
from lesionlab.tables.writing import unescape_surrogates

_SAMPLE_SIZE = 2000
_MIN_UNIQUE_FRACTION = 0.9
_LIST_SEPARATOR = re.compile(r"\s*[;,|\n]\s*")
_IMAGE_HEADER = re.compile(r"ima?g|photo|foto|pic|bild|file|path|derm|clinic|macro|close ?up|overview")
_DERIVED_IMAGE_HEADER = re.compile(r"mask|seg|thumb|overlay|annot|duplicate|preview|superpixel")


def resolve_existing_paths(
    ids: Sequence[str], directory: Path, is_path_allowed: Callable[[str], bool] = bool
) -> list[str]:
    """Resolve each of `ids` as a path relative to `directory`. Return `""` for one that is not a file.

    A path that `is_path_allowed` rejects is not accessed, since it could name a network share.
    """
    # Strings are used because a million Path objects take several seconds to create.
    texts = (unescape_surrogates(text).replace("\\", "/") for text in ids)
    paths = (os.path.normpath(os.path.join(directory, text)) for text in texts)  # noqa: PTH118
    return [path if is_path_allowed(path) and os.path.isfile(path) else "" for path in paths]  # noqa: PTH113


def _find_candidate_files(ids: Sequence[str], directory: Path, index: FileIndex) -> list[tuple[str, ...]]:
    ids = [*map(unescape_surrogates, ids)]
    candidates = index.find_candidates(ids)
    # An existing path takes priority over a file of the same name in another directory.
    rows = [
        row
        for row, text in enumerate(ids)
        if ("/" in text or "\\" in text)
        and not (len(candidates[row]) == 1 and candidates[row][0].endswith(text))
    ]
    rows += [row for row, files in enumerate(candidates) if len(files) != 1 and "." in ids[row]]
    paths = resolve_existing_paths([ids[row] for row in rows], directory, index.is_path_allowed)
    for row, path in zip(rows, paths, strict=True):
        if path:
            candidates[row] = (path,)
    return candidates


def split_file_list(cell: str) -> list[str]:
    """Return the file names that `cell` lists, as `a.jpg; b.jpg` does, or else `[cell]`."""
    names = [name for name in _LIST_SEPARATOR.split(cell) if name]
    return names if len(names) > 1 and all(map(has_image_extension, names)) else [cell]


def list_image_column_names(tables: Sequence[pd.DataFrame], image_column: Names | None) -> list[str]:
    """Return the names in the value of `--image-column`: `A,B` is two, unless a table has that header."""
    if isinstance(image_column, str) and any(image_column in table for table in tables):
        return [image_column]
    return list(split_names(image_column)) if image_column else []


def find_named_columns(table: pd.DataFrame, image_column: Names | None) -> list[str]:
    """Return the columns of `table` that `image_column`, the value of `--image-column`, names."""
    matches = (find_column(table, name) for name in list_image_column_names([table], image_column))
    return list(dict.fromkeys(filter(None, matches)))


def _find_row_files(source: TableSource, name: str, index: FileIndex, row_limit: int | None) -> set[str]:
    """Return the files that the first `row_limit` distinct cells of the column `name` may refer to."""
    cells = filter(normalize_cell, source.table[name].unique()[:row_limit])
    ids = [text for cell in cells for text in split_file_list(cell)]
    return {path for paths in _find_candidate_files(ids, source.directory, index) for path in paths}


def _contains_file_names(column: pd.Series) -> bool:
    return any(map(has_image_extension, column.head(_SAMPLE_SIZE).unique()))


def find_additional_image_columns(source: TableSource, index: FileIndex, first_column: str) -> list[str]:
    """Return the columns of `source` that name other files of `index` than its `first_column` does.

    Such a column contains file names, or has a header such as `photo_2`. Masks and thumbnails do not count.
    """
    table, names, listed = source.table, [], None
    for name in table.columns.drop(first_column):
        header = " ".join(split_column_name(name))
        if _DERIVED_IMAGE_HEADER.search(header):
            continue
        cells = table[name].head(_SAMPLE_SIZE)
        cells = cells[cells != ""]
        # A count or a flag may equal file names, but unlike an id it repeats.
        is_id = _IMAGE_HEADER.search(header) and cells.nunique() > _MIN_UNIQUE_FRACTION * len(cells)
        if (is_id or _contains_file_names(cells)) and (files := _find_row_files(source, name, index, 200)):
            listed = listed or _find_row_files(source, first_column, index, None)
            if 2 * len(files - listed) > len(files):
                names.append(name)
    return names


def find_image_columns(source: TableSource, index: FileIndex, image_column: str | None) -> list[str]:
    """Find the columns whose values identify image files.

    Args:
        source: The table.
        index: The available files.
        image_column: The value of `--image-column`, which is used if the table has those columns.

    Returns:
        Column names, best first. Other columns are tried only if the table has no known image or path
        header.

    Raises:
        InputError: Several columns without a known header match equally many files, and disagree.
    """
    table = source.table
    if names := find_named_columns(table, image_column):
        return names

    def count_matches(name: str, row_limit: int | None = None) -> int:
        ids = [split_file_list(cell)[0] for cell in table[name].iloc[:row_limit].unique()]
        return sum(map(bool, _find_candidate_files(ids, source.directory, index)))

    if known_names := find_role_columns(table, "path") + find_role_columns(table, "image"):
        return [name for name in known_names if count_matches(name, 20) or count_matches(name)]
    # Ages and classes may be numbers that equal file names, but unlike ids they repeat.
    names = [
        name
        for name in table
        if get_column_role(name) in (None, "patient", "lesion", "link")
        and (
            table[name].head(_SAMPLE_SIZE).nunique() > min(len(table), _SAMPLE_SIZE) / 2
            or _contains_file_names(table[name])
        )
        and not _DERIVED_IMAGE_HEADER.search(name.lower())
    ]
    counts = {name: count for name in names if (count := count_matches(name))}
    # A row number or a patient's number may equal a file name by chance.
    counts = {name: counts[name] for name in counts if _contains_file_names(table[name])} or counts
    best_names = [name for name in counts if counts[name] == max(counts.values())]
    if len(best_names) > 1:
        additional_names = find_additional_image_columns(source, index, best_names[0])
        best_names = [name for name in best_names if name not in additional_names]
        files = [_find_candidate_files(table[name].tolist(), source.directory, index) for name in best_names]
        if any(other != files[0] for other in files):
            raise InputError(
                f"{source.name}: the columns {format_values(best_names)} all match file names. "
                "Choose one with --image-column, or several as A,B."
            )
    return best_names[:1]


def match_rows(source: TableSource, image_columns: Sequence[str], index: FileIndex) -> pd.Series:
    """Find the image file of each row.

    Args:
        source: The table.
        image_columns: The columns to try, in order.
        index: The available files.

    Returns:
        Each row's path, `""` where no file matches.

    Raises:
        InputError: A row matches several different files.
    """
    table = source.table
    paths = [""] * len(table)
    hint_columns = [
        table[name].tolist() for role in ("part", "patient") for name in find_role_columns(table, role)[:1]
    ]
    table_hints = [str(source.directory), os.sep + source.path.stem if source.path else ""]
    for name in image_columns:
        unmatched = [row for row, path in enumerate(paths) if not path]
        ids = table[name].iloc[unmatched].tolist()
        candidates = _find_candidate_files(ids, source.directory, index)
        for row, image_id, files in zip(unmatched, ids, candidates, strict=True):
            if len(files) == 1:
                paths[row] = files[0]
            elif files:
                row_hints = [os.sep + column[row] for column in hint_columns if column[row]]
                paths[row] = select_file(image_id, files, table_hints + row_hints, source.name)
        # A later column may supply the file of a row whose path is empty or stale, but never a file that
        # another row already matched.
        if name != image_columns[0] and unmatched:
            matched_paths = {paths[row] for row in set(range(len(paths))) - set(unmatched)}
            for row in unmatched:
                if paths[row] in matched_paths:
                    paths[row] = ""
    return pd.Series(paths, dtype=object)
