"""Predefined splits that are given as one list per split, such as `train.txt` or `test_indexes.csv`."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from lesionlab.datasets.dataset import SPLITS
from lesionlab.datasets.identity.columns import find_id_columns
from lesionlab.datasets.identity.keys import clean_id, compute_id_key
from lesionlab.datasets.readers.file_index import FileIndex
from lesionlab.datasets.readers.label_priority import has_labels
from lesionlab.datasets.readers.layout import infer_directory_splits, parse_split_name
from lesionlab.datasets.readers.row_matching import find_image_columns, match_rows
from lesionlab.datasets.readers.table_source import TableSource, open_table
from lesionlab.errors import InputError
from lesionlab.options import ReadOptions
from lesionlab.tables.columns import find_role_columns
from lesionlab.tables.headers import UNNAMED_PREFIX
from lesionlab.tables.normalization import format_values, map_distinct, normalize_cell, normalize_words

_SPLIT_COLUMN = "data split"
_ROW_NUMBER_NAME = re.compile(r"\b(index(es)?|indices|idx|rows?)\b")
_GROUP_NAME = re.compile(r"patient|lesion|case|subject")


class SplitResult(NamedTuple):
    """The result of `apply_split_files`."""

    sources: list[TableSource]
    """The input tables in the same order. The one that the lists refer to has an additional split column."""
    image_lists: list[TableSource]
    """Tables of `image` and its split, if the lists name images."""
    notes: list[str]
    is_used: bool = False
    """Whether the lists define the splits."""


def get_file_split(source: TableSource) -> str:
    """Return the split that the file name of `source` names, or `""`."""
    return parse_split_name(Path(source.short_name).stem) if source.path else ""


def open_split_text_files(paths: Iterable[Path]) -> list[TableSource]:
    """Return the split lists among the text files `paths`. Other text files, such as logs, are skipped."""
    sources = []
    for path in paths:
        if parse_split_name(path.stem):
            with suppress(InputError):
                sources.append(open_table(path))
    return list(filter(is_split_file, sources))


def is_split_file(source: TableSource) -> bool:
    """Return whether `source` is named after a split and has one column, besides pandas' row index."""
    table = source.table
    has_row_index = table.shape[1] == 2 and table.iloc[:, 0].tolist() == list(map(str, range(len(table))))
    has_row_index = has_row_index and table.columns[0].startswith(UNNAMED_PREFIX)
    # Two columns without a header are numbered images and their labels, unless the file name says otherwise.
    is_list = table.shape[1] == 1 or (
        has_row_index
        and (
            not table.columns[1].startswith(UNNAMED_PREFIX)
            or bool(_ROW_NUMBER_NAME.search(normalize_words(source.short_name)))
        )
    )
    # The values of a `y_test.csv` repeat.
    return bool(get_file_split(source)) and is_list and 2 * table.iloc[:, -1].nunique() >= len(table)


def apply_split_files(
    files: Sequence[TableSource], sources: Sequence[TableSource], index: FileIndex, options: ReadOptions
) -> SplitResult:
    """Convert lists of images, ids or row numbers to a split column.

    The lists are not used if a column, the directories or labelled tables already define the splits.

    Args:
        files: The tables for which `is_split_file` is true.
        sources: The other tables, highest priority first.
        index: The available files.
        options: `image_column` and `label_column` are used.

    Returns:
        The tables to read. An item that several lists contain belongs to the last of `SPLITS`.

    Raises:
        InputError: The lists contain row numbers, and the rows that they refer to are ambiguous.
    """
    unchanged = SplitResult(list(sources), [], [])
    if not {get_file_split(file) for file in files} - {SPLITS[0]} or _has_other_splits(
        sources, index, options
    ):
        return unchanged
    files = sorted(files, key=lambda file: SPLITS.index(get_file_split(file)))
    lists, names = _read_lists(files), format_values(file.short_name for file in files)
    entries = pd.DataFrame(
        [(item, get_file_split(file)) for file, items in zip(files, lists, strict=True) for item in items],
        columns=["item", "split"],
    ).drop_duplicates()
    if len(files) > len(set(entries["split"])) and entries["item"].duplicated().any():
        return unchanged._replace(notes=[f"Not used: {names} overlap, so they define several partitions."])
    splits = entries.drop_duplicates("item", keep="last").set_index("item")["split"]
    words = normalize_words(" ".join(f"{file.short_name} {file.table.columns[-1]}" for file in files))
    is_image = pd.Series(map(bool, index.find_candidates(list(splits.index))), splits.index, dtype=bool)
    is_numeric = len(splits) > 0 and all(item.isdecimal() for item in splits.index)
    lists_images = is_image.mean() > (0.5 if is_numeric else 0)
    notes = [f"Splits from {names}."]

    if (
        is_numeric
        and _ROW_NUMBER_NAME.search(words)
        and any(has_labels(source, options) for source in sources)
    ):
        match = _match_row_numbers(splits, sources, options, names)
        if lists_images and is_image.all():
            _reject_differing_image_ids(splits, sources[match[0]], match[1], index, options, names)
    elif (not lists_images or _GROUP_NAME.search(words)) and (id_match := _match_ids(splits, sources)):
        match = id_match
    elif lists_images:
        table = _build_image_table(splits[is_image], index)
        return SplitResult(list(sources), [TableSource(names, table, Path(index.root))], notes, is_used=True)
    else:
        return unchanged._replace(notes=[f"Not used: {names} list no image, id or row number of the data."])
    position, column = match
    source = sources[position]
    unchanged.sources[position] = replace(source, table=source.table.assign(**{_SPLIT_COLUMN: column}))
    return unchanged._replace(notes=notes, is_used=True)


def _build_image_table(splits: pd.Series, index: FileIndex) -> pd.DataFrame:
    """Return each image that indexes `splits` with its split, named by relative path as other images are."""
    relative_paths = dict(zip(index.paths, index.list_relative_paths(), strict=True))
    candidates = zip(splits.index, index.find_candidates(list(splits.index)), strict=True)
    images = [relative_paths[paths[0]] if len(paths) == 1 else item for item, paths in candidates]
    return pd.DataFrame({"image": images, _SPLIT_COLUMN: splits.to_numpy()}, dtype=object)


def _has_other_splits(sources: Sequence[TableSource], index: FileIndex, options: ReadOptions) -> bool:
    columns = [source.table[name] for source in sources for name in find_role_columns(source.table, "part")]
    return (
        any(parse_split_name(cell) for column in columns for cell in column.unique())
        or any(get_file_split(source) in SPLITS[1:] and has_labels(source, options) for source in sources)
        or infer_directory_splits(index.list_relative_paths()).nunique() > 1
    )


def _read_lists(files: Sequence[TableSource]) -> list[list[str]]:
    """Return the items of each of `files`. A first line that was taken for a header may be an item too."""
    lists = []
    for file in files:
        header = file.table.columns[-1]
        items = [item for cell in file.table[header] if (item := normalize_cell(cell))]
        is_numeric = bool(items) and all(item.isdecimal() for item in items)
        is_header = header.startswith(UNNAMED_PREFIX) or (is_numeric and not header.isdecimal())
        lists.append(items if is_header else [header, *items])
    # A first line that all lists share is a header, such as the `0` that pandas writes for an unnamed series.
    has_shared_header = len(lists) > 1 and len({tuple(items[:1]) for items in lists}) == 1
    return [items[1:] for items in lists] if has_shared_header else lists


def _match_row_numbers(
    splits: pd.Series, sources: Sequence[TableSource], options: ReadOptions, names: str
) -> tuple[int, pd.Series]:
    """Return the position in `sources` of the table whose rows index `splits`, and its split column."""
    numbers = [int(item) for item in splits.index]
    start = 0 if min(numbers) == 0 else 1
    positions = [
        position
        for position, source in enumerate(sources)
        if max(numbers) - start < len(source.table) and has_labels(source, options)
    ]
    positions = [
        position for position in positions if len(sources[position].table) == len(numbers)
    ] or positions
    # Without a 0, only the number of the last row shows that counting starts at 1.
    if len(positions) != 1 or (start and max(numbers) != len(sources[positions[0]].table)):
        raise InputError(
            f"{names} list the row numbers {min(numbers):,} to {max(numbers):,}, which do not identify one "
            "label table and whether its rows count from 0 or 1. List image ids instead, or add a column "
            "'split' to the table."
        )
    column = pd.Series(SPLITS[0], sources[positions[0]].table.index, dtype=object)
    column.iloc[[number - start for number in numbers]] = splits.to_numpy()
    return positions[0], column


def _reject_differing_image_ids(
    splits: pd.Series,
    source: TableSource,
    column: pd.Series,
    index: FileIndex,
    options: ReadOptions,
    names: str,
) -> None:
    """Raise InputError if the numbers that index `splits` give another `column` as image ids than as rows."""
    candidates = index.find_candidates(list(splits.index))
    splits_by_path = {path: split for paths, split in zip(candidates, splits, strict=True) for path in paths}
    paths = match_rows(source, find_image_columns(source, index, options.get("image_column")), index)
    if (paths.map(splits_by_path).fillna(SPLITS[0]) != column)[paths != ""].any():
        raise InputError(
            f"{names} list numbers that may be image ids or rows of {source.name}. "
            "List file names with their extension, or add a column 'split' to the table."
        )


def _match_ids(splits: pd.Series, sources: Sequence[TableSource]) -> tuple[int, pd.Series] | None:
    """Return the position of the table whose ids best match the index of `splits`, and its split column."""
    splits_by_key = {compute_id_key(clean_id(str(item))): split for item, split in splits.items()}
    splits_by_key.pop("", None)
    best_score, best_match = 0.0, None
    for position, source in enumerate(sources):
        for column in find_id_columns(source.table):
            keys = map_distinct(column.values, compute_id_key)
            shared_count = len(splits_by_key.keys() & set(keys))
            # Of two columns that contain the listed numbers, the one with fewer other values is meant.
            score = shared_count / len(splits_by_key.keys() | set(keys))
            if 2 * shared_count > len(splits_by_key) and score > best_score:
                best_score, best_match = score, (position, keys.map(splits_by_key).fillna("").astype(object))
    return best_match
