"""Reading the ids, age, sex, site and model inputs of the images to be predicted."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from lesionlab.datasets.identity.columns import IdColumn, find_id_columns
from lesionlab.datasets.identity.keys import clean_id
from lesionlab.datasets.identity.merging import TableIds, compute_row_order, merge_id_columns
from lesionlab.datasets.identity.resolution import resolve_identities
from lesionlab.datasets.input_values import collect_input_values, find_input_columns
from lesionlab.datasets.lesions import get_image_types
from lesionlab.datasets.readers.file_index import FileIndex
from lesionlab.datasets.readers.image_rows import read_image_rows
from lesionlab.datasets.readers.label_table import LabelTable, read_audit_sources, require_named_columns
from lesionlab.datasets.readers.table_merge import collect_table_ids, merge_tables
from lesionlab.datasets.readers.table_source import TableSource, open_table
from lesionlab.datasets.vocabulary.attributes import (
    ATTRIBUTES,
    fill_from_dicom,
    find_attributes,
    parse_attributes,
    parse_sex,
)
from lesionlab.errors import InputError
from lesionlab.options import ReadOptions
from lesionlab.runtime.progress import log
from lesionlab.tables.columns import find_role_columns
from lesionlab.tables.normalization import (
    casefold_text,
    format_values,
    map_distinct,
    normalize_cell,
    normalize_id,
)


def read_metadata(
    table: str | Path | pd.DataFrame | None,
    images: Sequence[str],
    paths: Sequence[Path | None],
    image_column: str | None = None,
    options: ReadOptions | None = None,
    inputs: Sequence[str] = (),
) -> pd.DataFrame:
    """Read each image's metadata from a table, else from its DICOM tags.

    Args:
        table: A file or DataFrame, or None to use only DICOM tags.
        images: The image names.
        paths: Each image's file, or None for an in-memory image.
        image_column: The table's column of image ids; detected if None.
        options: `age_column`, `sex_column` and `site_column` are used.
        inputs: The names of the model's inputs.

    Returns:
        The columns of `read_metadata_cells`, with `age`, `sex` and `site` parsed. A missing age is NaN.

    Raises:
        InputError: The table is unreadable or empty, has none of these columns, matches no image, or has
            conflicting rows for one.
    """
    files = [
        str(Path(path).parent.resolve() / Path(path).name) if path else name
        for name, path in zip(images, paths, strict=True)
    ]
    tags = pd.DataFrame({"path": files, **dict.fromkeys(["patient", *ATTRIBUTES], "")}, dtype=object)
    dicom_notes = fill_from_dicom(tags, ["patient", *ATTRIBUTES])
    source = None if table is None else open_table(table)
    cells = read_metadata_cells(source, images, files, image_column, options or {}, inputs, tags["patient"])
    if source and not cells["has_row"].all():
        log.warning("%s has no row for %d of %d images.", source.name, (~cells["has_row"]).sum(), len(files))
    attributes = cells[list(ATTRIBUTES)]
    parsed, parsing_notes = parse_attributes(attributes.mask(attributes == "", tags[list(ATTRIBUTES)]))
    for note in dicom_notes + parsing_notes:
        log.warning("%s", note)
    return cells.assign(**parsed)


def read_metadata_cells(
    source: TableSource | None,
    images: Sequence[str],
    files: Sequence[str],
    image_column: str | None,
    options: ReadOptions,
    inputs: Sequence[str] = (),
    dicom_patients: pd.Series | None = None,
) -> pd.DataFrame:
    """Match the rows of a table to images, without opening any of them.

    Args:
        source: The table, if there is one.
        images: The image names.
        files: Each image's path, or its name.
        image_column: As for `read_metadata`.
        options: As for `read_metadata`.
        inputs: As for `read_metadata`.
        dicom_patients: Each image's patient id from its DICOM tags, or "".

    Returns:
        One row per image. `image`, `path`, `age`, `sex`, `site`, `image_type`, `source`, `collection` and the
        identity columns of `Dataset.table` are text, "" if missing. `inputs` has dicts of text by name.
        `has_row` is boolean.

    Raises:
        InputError: As `read_metadata`.
    """
    paths = list(dict.fromkeys(files))
    label_tables = [_match_table(source, images, files, image_column, options, inputs)] if source else []
    table, user_columns = merge_tables(label_tables, paths, strict_roles=ATTRIBUTES)
    indexes = pd.Index(paths).get_indexer(files)
    id_tables = collect_table_ids(label_tables, [], paths)
    if dicom_patients is not None and (dicom_patients != "").any():
        patients = IdColumn("dicom", "patient", map_distinct(dicom_patients, clean_id))
        id_tables.append(TableIds([patients], indexes))
    row_order = compute_row_order(id_tables, indexes)
    identities = resolve_identities(
        merge_id_columns(id_tables, len(paths)),
        user_columns[[]],
        map_distinct(table["sex"], parse_sex),
        table["source"],
        row_order,
    )
    cells = table[["path", "source", "collection", *ATTRIBUTES]].assign(
        **identities.table,
        image_type=get_image_types(table, user_columns),
        inputs=collect_input_values(user_columns, inputs),
        has_row=table["image"] != "",
    )
    # Such a lesion id may belong to any of several patients, whose images must not be fused.
    cells.loc[identities.is_undetermined, "lesion"] = ""
    return cells.iloc[indexes].reset_index(drop=True).assign(image=list(images))


def _match_table(
    source: TableSource,
    images: Sequence[str],
    files: Sequence[str],
    image_column: str | None,
    options: ReadOptions,
    inputs: Sequence[str],
) -> LabelTable:
    if source.table.empty:
        raise InputError(f"{source.name} has no rows. Add a header and a row for each image.")
    require_named_columns([source.table], {**options, "image_column": image_column}, source.name)
    index = FileIndex(list(dict.fromkeys(files)), exclusive=True)
    row_paths, image_columns, links = pd.Series("", source.table.index, dtype=object), [], []
    if image_rows := read_image_rows(source, index, image_column):
        source, row_paths = image_rows.source, image_rows.paths
        image_columns, links = image_rows.image_columns, image_rows.links
    table = source.table
    roles = {role: values for role, (values, _) in find_attributes(table, options).items()}
    input_columns = [column for name in inputs for column in find_input_columns(table, name)]
    # A table for prediction may list a single lesion, which in training would be too few values for an id.
    id_columns = [
        column._replace(is_certain=column.is_certain or column.kind == "lesion")
        for column in find_id_columns(table, image_columns)
    ]
    if not (roles or input_columns or id_columns):
        raise InputError(
            f"{source.name} has no age, sex or site among the columns {format_values(table)}, and no "
            f"lesion id{f' or {format_values(inputs)}' * bool(inputs)}. "
            "Choose them with --age-column, --sex-column and --site-column."
        )
    if not roles:
        log.info(
            "%s has no age, sex or site. --age-column, --sex-column and --site-column name them.", source.name
        )
    if patient_columns := find_role_columns(table, "patient"):
        row_paths = _drop_cross_patient_matches(row_paths, table[patient_columns[0]])
    if not (row_paths != "").any():
        raise InputError(
            f"{source.name} names none of the images, such as {format_values(images, 1)}. "
            "Add a column 'image' with their file names."
        )
    names = row_paths.map(dict(zip(files, images, strict=True))).fillna("")
    for column in input_columns:
        values = map_distinct(table[column], lambda text: casefold_text(normalize_cell(text)))
        value_counts = values[(values != "") & (names != "")].groupby(names).nunique()
        if (value_counts > 1).any():
            raise InputError(
                f"{source.name}: '{value_counts.idxmax()}' has several values of '{column}'. "
                "Correct or remove one row."
            )
    for column in find_role_columns(table, "image_type")[:1]:
        roles["image_type"] = map_distinct(table[column], normalize_cell)
    rows = pd.DataFrame({"path": row_paths, "image": names, **roles, **read_audit_sources(table)})
    return LabelTable(source, rows, {}, id_columns=[*id_columns, *links])


def _drop_cross_patient_matches(row_paths: pd.Series, patients: pd.Series) -> pd.Series:
    """Clear the paths that are in another patient's directory, since every patient may have a `1.jpg`."""
    rows = zip(row_paths, map_distinct(patients, normalize_id), strict=True)
    in_patient_directory = np.array(
        [bool(patient) and patient in map(normalize_id, Path(path).parent.parts) for path, patient in rows]
    )
    return row_paths.mask(~in_patient_directory & row_paths.isin(row_paths[in_patient_directory]), "")
