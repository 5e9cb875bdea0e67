"""Values that a table states once for several rows: above blank cells or repeat marks, or in a parent row."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pandas as pd

from lesionlab.datasets.identity.columns import IdColumn, encode_ids, find_id_columns, sample_values
from lesionlab.datasets.identity.headers import has_id_word, is_specimen_header, parse_id_header
from lesionlab.datasets.identity.inference import can_identify_patients
from lesionlab.datasets.identity.keys import is_archive_id
from lesionlab.datasets.identity.repeat_marks import find_placeholders, is_repeat_mark
from lesionlab.datasets.vocabulary.attributes import parse_age, parse_sex
from lesionlab.tables.columns import find_role_columns, get_column_role
from lesionlab.tables.normalization import casefold_text, format_values, map_distinct

_ROLES_BY_KIND = {"patient": ("age", "sex"), "lesion": ("age", "sex", "site", "label", "malignancy")}
"""The roles that have one value per patient or lesion."""
_MIN_RUN_FRACTION = 0.2
"""Of the ids in a column, the fraction that must be above a blank cell for the column to be filled."""
_MAX_CONFLICT_FRACTION = 0.2
_MAX_LINKED_RUN_LENGTH = 20
_MAX_LINKED_FRACTION = 0.2
_MAX_AGE_DIFFERENCE = 10
_MAX_CATEGORY_COUNT = 4


class FilledTable(NamedTuple):
    """The result of `fill_down`."""

    table: pd.DataFrame
    links: list[IdColumn]
    """For each id column with occasional blank cells, joins those rows to the row above."""
    is_parent: np.ndarray
    """The rows whose id was copied to later rows."""
    notes: list[str]


def fill_down(table: pd.DataFrame, image_columns: Collection[str]) -> FilledTable:
    """Copy each value that the text `table` states once to the other rows that it belongs to.

    A repeat mark takes the value above it. Blank cells take the id above them if the column habitually
    states each id once, and the other columns agree. If only a few cells are blank, the id may really be
    missing: the cell stays blank, and its row is only linked to the row above. `image_columns` are never
    filled.
    """
    table, links, is_parent = table.copy(deep=False), [], np.zeros(len(table), bool)
    value_names = [name for name in table if name not in image_columns]
    filled_names = _replace_repeat_marks(table, value_names)
    id_columns = {column.name: column for column in find_id_columns(table, image_columns)}
    placeholder_notes, placeholder_links = [], []
    for name in id_columns.keys() - image_columns:
        if (is_placeholder := find_placeholders(table[name])).any():
            placeholders = format_values(table[name][is_placeholder].unique(), 3)
            placeholder_notes.append(f"{placeholders} in '{name}' counts as blank")
            if not any(other.kind == "patient" for other in id_columns.values() if other.name != name):
                # A value on few rows could also be the id of one patient with many visits.
                max_count = max(_MAX_LINKED_RUN_LENGTH, _MAX_LINKED_FRACTION * len(table))
                is_rare = table[name].map(table[name].value_counts()) <= max_count
                placeholder_links.append(
                    IdColumn(name, "link", table[name].where(is_placeholder & is_rare, ""))
                )
            table[name] = table[name].mask(is_placeholder, "")
            id_columns[name] = id_columns[name]._replace(
                values=id_columns[name].values.mask(is_placeholder, "")
            )
    if not any(column.kind == "patient" for column in id_columns.values()):
        id_columns = _find_unrecognized_ids(table[value_names]) | id_columns
    typed = table[[name for name in value_names if name not in id_columns]]
    for name, column in id_columns.items():
        if name in image_columns or any(map(is_archive_id, sample_values(table[name]))):
            continue
        anchors = _find_anchors(
            table, column, [other for other in id_columns.values() if other is not column]
        )
        is_child = anchors != np.arange(len(table))
        if not is_child.any():
            continue
        if _is_stated_once(column.values, anchors[is_child]):
            is_parent[anchors[is_child]] = True
            table[name] = table[name].to_numpy()[anchors]
            id_columns[name] = column._replace(values=column.values.iloc[anchors].set_axis(table.index))
            filled_names += [name, *_fill_blocks(table, typed, anchors)]
        else:
            run_lengths = np.bincount(anchors)[anchors]
            is_linked = (run_lengths > 1) & (run_lengths <= _MAX_LINKED_RUN_LENGTH)
            values = pd.Series(np.where(is_linked, anchors.astype(str), ""), table.index, dtype=object)
            links.append(IdColumn(name, "link", values))
    for column in id_columns.values():
        names = [
            name for role in _ROLES_BY_KIND.get(column.kind, ()) for name in find_role_columns(table, role)
        ]
        if names := [name for name in names if name in typed and (table[name].to_numpy() == "").any()]:
            parents = [other.values for other in id_columns.values() if other.kind != "lesion"]
            blocks = _find_blocks([column.values, *parents] if column.kind == "lesion" else [column.values])
            filled_names += _fill_blocks(table, typed[names], blocks)
    notes = sorted(placeholder_notes)
    notes += [f"'{name}' is filled down" for name in dict.fromkeys(filled_names)]
    notes += [
        f"rows with a blank '{link.name}' stay with the row above" for link in links if link.values.any()
    ]
    return FilledTable(table, links + placeholder_links, is_parent, notes)


def _find_unrecognized_ids(table: pd.DataFrame) -> dict[str, IdColumn]:
    """Return the columns of unknown header that may state each id once, starting in the first row."""
    columns = {}
    for index, (name, cells) in enumerate(table.items()):
        is_filled = cells.to_numpy() != ""
        if not is_filled[:1].any() or is_filled.all() or not cells[is_filled].is_unique:
            continue
        values = sample_values(cells)
        is_mostly_blank = 2 * (is_filled[:-1] & ~is_filled[1:]).sum() > is_filled.sum()
        has_digits = all(any(map(str.isdigit, value)) for value in values)
        # A column of remarks has blank cells too, but neither numbered values nor the first position.
        is_plausible = has_id_word(name) or (is_mostly_blank and (has_digits or index == 0))
        if is_plausible and can_identify_patients(name, values):
            columns[name] = IdColumn(name, "case", cells)
    return columns


def _find_last_true(mask: np.ndarray) -> np.ndarray:
    """Return, for each row, the last row up to it in which `mask` is true, or 0."""
    return np.maximum.accumulate(np.where(mask, np.arange(len(mask)), 0))


def _replace_repeat_marks(table: pd.DataFrame, names: list[str]) -> list[str]:
    """Replace the repeat marks in the columns `names` in place, and return the columns that had any."""
    masks = {}
    for name in names:
        marks = list(filter(is_repeat_mark, table[name].unique()))
        if marks and table[name].iloc[0] not in marks:
            masks[name] = table[name].isin(marks).to_numpy()
    # `same` is a value beside `larger` and `smaller`, unless the table uses repeat marks elsewhere.
    if not any(
        get_column_role(name) or parse_id_header(name) or table[name].nunique() > _MAX_CATEGORY_COUNT
        for name in masks
    ):
        masks = {name: mask for name, mask in masks.items() if not table[name][mask].iloc[0].isalpha()}
    for name, is_mark in masks.items():
        table[name] = table[name].to_numpy()[_find_last_true(~is_mark)]
    return list(masks)


def _find_anchors(table: pd.DataFrame, column: IdColumn, others: list[IdColumn]) -> np.ndarray:
    """Return, for each row, the row whose id it may continue, or else its own index."""
    rows, ids = np.arange(len(table)), column.values.to_numpy()
    is_blank = table[column.name].to_numpy() == ""
    anchors = _find_last_true(~is_blank)
    is_child = is_blank & (ids[anchors] != "")
    if not is_child.any():
        return rows
    # An id that was typed on consecutive rows would have been typed on the blank row too.
    if not _is_stated_once(column.values, anchors[is_child]):
        is_child &= (anchors == 0) | (ids[anchors] != ids[anchors - 1])

    is_other_patient, is_comparable = np.zeros((2, len(table)), bool)
    is_conflict = is_other_patient.copy()
    for other in others:
        if other.kind == "patient" or (other.kind, column.kind) == ("case", "lesion"):
            codes = encode_ids(other.values)
            is_other_patient |= (codes >= 0) & (codes != codes[anchors])
    is_lesion_level = column.kind == "lesion" or is_specimen_header(column.name)
    for role in ("sex", "age", *["label", "site"] * is_lesion_level):
        for name in find_role_columns(table, role)[:1]:
            if role == "age":
                ages = map_distinct(table[name], parse_age).to_numpy(float)
                is_known, differs = ~np.isnan(ages), abs(ages - ages[anchors]) > _MAX_AGE_DIFFERENCE
            else:
                values = map_distinct(table[name], parse_sex if role == "sex" else casefold_text).to_numpy()
                is_known, differs = values != "", values != values[anchors]
            is_comparable |= is_known & is_known[anchors]
            is_conflict |= is_known & is_known[anchors] & differs
    is_child &= _find_last_true(is_other_patient) <= anchors
    # A few conflicts are typing errors. Many mean that blank cells are missing values.
    if (is_child & is_conflict).sum() > _MAX_CONFLICT_FRACTION * (is_child & is_comparable).sum():
        return rows
    return np.where(is_child, anchors, rows)


def _is_stated_once(column: pd.Series, anchors: np.ndarray) -> bool:
    """Return whether the ids of `column` are usually followed by blank cells, and rarely by a repetition."""
    ids, run_count = column.to_numpy(), len(np.unique(anchors))
    repetition_count = ((ids[1:] == ids[:-1]) & (ids[1:] != "")).sum()
    return bool(run_count > max(repetition_count, 1, _MIN_RUN_FRACTION * (ids != "").sum()))


def _find_blocks(id_columns: list[pd.Series]) -> np.ndarray:
    """Return, for each row, the first of the consecutive rows with equal ids. The first column has no gap."""
    ids = np.column_stack(id_columns)
    return _find_last_true(np.r_[True, (ids[1:] != ids[:-1]).any(axis=1)] | (ids[:, 0] == ""))


def _fill_blocks(table: pd.DataFrame, typed: pd.DataFrame, anchors: np.ndarray) -> list[str]:
    """Fill, in place, the columns of `table` that have values only in anchor rows of `typed`; return them."""
    is_child, filled_names = anchors != np.arange(len(table)), []
    for name, typed_values in typed.items():
        values = table[name].to_numpy()
        if (typed_values.to_numpy()[is_child] == "").all() and (values != values[anchors]).any():
            table[name] = np.where(values == "", values[anchors], values)
            filled_names.append(name)
    return filled_names
