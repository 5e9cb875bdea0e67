"""Combining tables, directory names and DICOM tags into a `Dataset`."""

from pathlib import Path

import numpy as np
import pandas as pd

from lesionlab.datasets.dataset import SPLITS, Dataset
from lesionlab.datasets.identity.columns import IdColumn
from lesionlab.datasets.identity.keys import clean_id
from lesionlab.datasets.identity.merging import TableIds, compute_row_order, merge_id_columns
from lesionlab.datasets.identity.patterns import extract_patient_ids
from lesionlab.datasets.identity.resolution import resolve_identities
from lesionlab.datasets.readers.image_rows import is_audit_table
from lesionlab.datasets.readers.label_table import LabelTable
from lesionlab.datasets.readers.layout import (
    infer_directory_labels,
    infer_directory_splits,
    make_relative_paths,
    parse_split_name,
)
from lesionlab.datasets.readers.table_discovery import TableCollection
from lesionlab.datasets.readers.table_merge import collect_table_ids, merge_tables
from lesionlab.datasets.vocabulary.attributes import (
    ATTRIBUTES,
    fill_from_dicom,
    find_attributes,
    parse_attributes,
)
from lesionlab.options import ReadOptions
from lesionlab.tables.normalization import format_values, map_distinct, unify_spelling

UNDETERMINED_REASON = "no patient id, and a lesion number that several patients have"


def assemble_dataset(
    tables: TableCollection,
    files: list[str],
    root: Path,
    source_name: str,
    options: ReadOptions,
    *,
    is_directory: bool,
) -> Dataset:
    """Build a data set with one row per image file.

    Args:
        tables: The tables that were read.
        files: The image files under `root`.
        root: The directory to which generated image ids are relative.
        source_name: The name of the data, for error messages.
        options: `group_pattern` and the options that name columns are used.
        is_directory: Whether the data was given as a directory. If so, and no table has labels, files
            without a row are included.

    Returns:
        The data set, sorted by image id. Its table has an additional `malignancy` column.

    Raises:
        InputError: The tables conflict, or `group_pattern` is invalid or matches no path.
    """
    has_table_labels = tables.has_role("label")
    primary_tables = [entry for entry in tables.label_tables if "label" in entry.rows or not has_table_labels]
    listed = {path for entry in primary_tables for path in entry.rows["path"].tolist()} - {""}
    unlisted = [path for path in files if path not in listed]
    paths = sorted(listed if has_table_labels or not is_directory else listed.union(unlisted))
    relative_paths = make_relative_paths(paths, root)
    labelled_first = sorted(tables.label_tables, key=lambda entry: "label" not in entry.rows)
    table, user_columns = merge_tables(labelled_first, paths)
    id_tables = collect_table_ids(labelled_first, tables.duplicate_lists, paths)
    notes = list(tables.notes)
    row_order = compute_row_order(id_tables, np.arange(len(paths)))

    # Ids must be unique, although two directories may each contain a `1.jpg`.
    needs_id = (table["image"] == "") | table["image"].duplicated(keep=False)
    table["image"] = table["image"].mask(needs_id, pd.Series(relative_paths, dtype=object))
    if pattern := options.get("group_pattern"):
        patients = extract_patient_ids(relative_paths, pattern, source_name)
        id_tables.insert(0, _create_patient_ids("pattern", patients))
        notes.append(f"Patient from --group-pattern for {(patients != '').sum():,} of {len(paths):,} images.")
    table["patient"] = pd.Series("", table.index, dtype=object)
    notes += fill_from_dicom(table, ["patient", *ATTRIBUTES])
    if (table["patient"] != "").any():
        id_tables.append(_create_patient_ids("dicom", map_distinct(table["patient"], clean_id)))
    table[list(ATTRIBUTES)], attribute_notes = parse_attributes(table)
    # --group-column and an audit's dataset.csv state the groups, so no other column is inferred to be an id.
    has_stated_groups = options.get("group_column") or is_audit_table(user_columns)
    candidates = user_columns[[]] if has_stated_groups else _drop_used_columns(user_columns, table, options)
    identities = resolve_identities(
        merge_id_columns(id_tables, len(paths)),
        candidates,
        table["sex"],
        table["source"],
        row_order,
    )
    table = table.assign(**identities.table)
    if not has_table_labels:
        ids = {
            value
            for entry in id_tables
            for column in entry.columns
            if column.kind != "link"
            for value in column.values
        }
        table["label"] = infer_directory_labels(relative_paths, ids | {""})
        if (table["label"] != "").any():
            notes.append("Labels from the directory names.")
    if not tables.has_role("part"):
        table["part"] = _infer_splits(relative_paths, table["path"], tables)

    table["label"] = unify_spelling(table["label"])
    table["image_type"] = map_distinct(table["image_type"], str.lower)
    excluded, exclusion_notes = _list_exclusions(
        primary_tables, make_relative_paths(unlisted, root) if len(paths) == len(listed) else []
    )
    notes += identities.notes + attribute_notes + exclusion_notes

    order = sorted(range(len(table)), key=table["image"].tolist().__getitem__)
    table, user_columns = (frame.take(order).reset_index(drop=True) for frame in (table, user_columns))
    dataset = Dataset(
        table, user_columns, notes=tuple(notes), excluded=excluded, table_paths=tuple(tables.paths)
    )
    return dataset.exclude_rows(identities.is_undetermined[order], UNDETERMINED_REASON)


def _create_patient_ids(name: str, patients: pd.Series) -> TableIds:
    return TableIds([IdColumn(name, "patient", patients)], np.arange(len(patients)))


def _drop_used_columns(user_columns: pd.DataFrame, table: pd.DataFrame, options: ReadOptions) -> pd.DataFrame:
    """Return `user_columns` without the labels of `table` and the columns of the attributes."""
    names = [name for _, name in find_attributes(user_columns, options).values()]
    names += [name for name in user_columns if (user_columns[name] == table["label"]).mean() > 0.9]
    return user_columns.drop(columns=names)


def _infer_splits(relative_paths: list[str], paths: pd.Series, tables: TableCollection) -> pd.Series:
    """Infer splits from directory names, else from label table names such as `train.csv` and `test.csv`."""
    splits = infer_directory_splits(relative_paths)
    label_tables = [entry for entry in tables.label_tables if "label" in entry.rows and entry.source.path]
    if splits.nunique() == 1 and len(label_tables) > 1:
        # Another table may list all the images, so the test split is assigned last.
        for split in SPLITS:
            for label_table in label_tables:
                if parse_split_name(Path(label_table.source.name).stem) == split:
                    splits = splits.mask(paths.isin(label_table.rows["path"]), split)
    return splits


def _list_exclusions(
    label_tables: list[LabelTable], unlisted_images: list[str]
) -> tuple[pd.DataFrame, list[str]]:
    """Return the rows without a file and the files without a row, and notes that count them."""
    missing = [
        image for entry in label_tables for image in entry.rows["image"][entry.rows["path"] == ""].tolist()
    ]
    ids_by_reason = {
        "row without an image file": sorted(set(missing) - {""}) + [""] * missing.count(""),
        "image without a row": unlisted_images,
    }
    rows = [(image, reason) for reason, ids in ids_by_reason.items() for image in ids]
    notes = [
        f"Excluded {len(ids):,}: {reason} ({format_values(ids, 3)})."
        for reason, ids in ids_by_reason.items()
        if ids
    ]
    return pd.DataFrame(rows, columns=["image", "reason"]), notes
