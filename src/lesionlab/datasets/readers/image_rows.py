"""Rewriting a table as it was typed into one that has one complete row per image."""

from dataclasses import replace
from typing import NamedTuple

import pandas as pd

from lesionlab.datasets.identity.columns import IdColumn
from lesionlab.datasets.identity.fill_down import fill_down
from lesionlab.datasets.readers.file_index import FileIndex, has_image_extension
from lesionlab.datasets.readers.row_matching import (
    find_additional_image_columns,
    find_image_columns,
    find_named_columns,
    match_rows,
    split_file_list,
)
from lesionlab.datasets.readers.table_source import TableSource
from lesionlab.tables.columns import find_role_columns, get_column_role
from lesionlab.tables.normalization import format_values, map_distinct, normalize_cell
from lesionlab.tables.writing import unescape_surrogates

ORIGIN_COLUMN = "image_column"
"""Added to a table with several image columns: the column that names each row's image."""
_AUDIT_COLUMNS = {"image", "path", "label", "patient", "lesion", "group"}


class ImageRows(NamedTuple):
    """A table with one row per image. All fields have the same RangeIndex."""

    source: TableSource
    image_columns: list[str]
    """The columns that name the image, best first."""
    ids: pd.Series
    paths: pd.Series
    """`""` where no file matches."""
    links: list[IdColumn]
    """Relations that the layout implies, such as that between the images of one row."""
    notes: list[str]


def is_audit_table(table: pd.DataFrame) -> bool:
    """Return whether `table` is the `dataset.csv` of an audit, in which every row is complete."""
    return set(table) >= _AUDIT_COLUMNS


def read_image_rows(source: TableSource, index: FileIndex, image_column: str | None) -> ImageRows | None:
    """Fill down the values that `source` states once, give each image a row, and match the rows to files.

    Args:
        source: The table.
        index: The available files.
        image_column: The value of `--image-column`.

    Returns:
        The rows, or None if no row matches a file.

    Raises:
        InputError: The image column or a row's file is ambiguous.
    """
    if not (image_columns := find_image_columns(source, index, image_column)):
        return None
    named_columns = find_named_columns(source.table, image_column)
    if named_columns:
        image_columns, additional_columns = named_columns[:1], named_columns[1:]
    else:
        additional_columns = find_additional_image_columns(source, index, image_columns[0])
        image_columns = [name for name in image_columns if name not in additional_columns]
    name = image_columns[0]
    id_columns = [] if named_columns else find_role_columns(source.table, "image")
    id_column = next((column for column in id_columns if column not in additional_columns), name)

    names = list(dict.fromkeys([*image_columns, id_column, *additional_columns]))
    table, headings = _extract_headings(source, index, names)
    table, links, is_parent, notes = fill_down(table, list(table) if is_audit_table(table) else names)
    links += headings
    table = table[~is_parent | (table[names].to_numpy() != "").any(axis=1)]
    if additional_columns or any(len(split_file_list(cell)) > 1 for cell in table[name].head(1000)):
        row_numbers = pd.Series(source.table.index.astype(str), dtype=object)
        links.append(IdColumn("row", "link", row_numbers))
        notes.append(f"images from {format_values([name, *additional_columns])}")
        table, image_columns, id_column = _stack_images(table, [name, *additional_columns]), [name], name
    links = [link._replace(values=link.values[table.index].reset_index(drop=True)) for link in links]
    source = replace(source, table=table.reset_index(drop=True))

    paths = match_rows(source, image_columns, index)
    if not (paths != "").any():
        return None
    ids = source.table[id_column].where(source.table[id_column] != "", source.table[name])
    ids = pd.Series([*map(unescape_surrogates, ids.tolist())], dtype=object)
    return ImageRows(source, list(dict.fromkeys([id_column, *image_columns])), ids, paths, links, notes)


def _extract_headings(
    source: TableSource, index: FileIndex, image_columns: list[str]
) -> tuple[pd.DataFrame, list[IdColumn]]:
    """Remove the rows that only have a heading, such as `Patient 12`, in the image column.

    Returns:
        The remaining rows, and the headings as an id column if the table starts with one.
    """
    table, name = source.table, image_columns[0]
    if table.shape[1] < 2 or (table.iloc[0] != "").sum() > 1 or get_column_role(name) == "patient":
        return table, []
    is_heading = (table.drop(columns=name).to_numpy() == "").all(axis=1)
    is_heading &= (match_rows(source, [name], index) == "") & ~table[name].map(has_image_extension)
    if not is_heading.iloc[0] or is_heading.sum() < 2:
        return table, []
    headings = table[name].where(is_heading).ffill()
    return table[~is_heading], [IdColumn("heading", "case", headings, is_certain=False)]


def _stack_images(table: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """Return one row per image in the columns `names`, under the first name and with the original index."""
    frames = []
    for name in names:
        rows = table[map_distinct(table[name], normalize_cell) != ""]
        files = rows[name].map(split_file_list)
        frames.append(rows.drop(columns=names[1:]).assign(**{names[0]: files, ORIGIN_COLUMN: name}))
    return pd.concat(frames).explode(names[0]).sort_index(kind="stable").astype(object)
