"""Matching the rows of an uploaded spreadsheet to images that the client only names."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import pydantic
from fastapi import HTTPException

from lesionlab.datasets.lesions import name_lesions
from lesionlab.datasets.readers.metadata import read_metadata_cells
from lesionlab.datasets.readers.table_source import TableSource
from lesionlab.datasets.vocabulary.attributes import ATTRIBUTES
from lesionlab.datasets.vocabulary.image_types import parse_image_type
from lesionlab.errors import InputError
from lesionlab.server.fields import Field
from lesionlab.server.uploads import UploadedFile
from lesionlab.tables.normalization import format_cell
from lesionlab.tables.reading import read_table

MAX_IMAGE_NAMES = 100_000
_IMAGE_NAMES = pydantic.TypeAdapter[list[str]](
    Annotated[
        list[Annotated[str, pydantic.Field(pattern=r"^[^\x00]+$", max_length=1000)]],
        pydantic.Field(min_length=1, max_length=MAX_IMAGE_NAMES),
    ]
)
_VIRTUAL_DIRECTORY = f"{os.devnull}/"
"""No file exists below it, so an image name that a client sends never refers to a file of the server."""


def match_table_rows(
    table: UploadedFile, names_json: bytes, fields: Sequence[Field]
) -> list[dict[str, Any] | None]:
    """Read a spreadsheet as `predict --metadata` does.

    Args:
        table: The spreadsheet.
        names_json: A JSON array of image names.
        fields: The model's inputs.

    Returns:
        For each name, its `lesion`, its `image_type` and the text of its non-empty `inputs`; or None if the
        spreadsheet has no row for it.

    Raises:
        HTTPException: 422 if `names_json` is invalid, or as `read_table` and `read_metadata_cells`.
    """
    try:
        names = _IMAGE_NAMES.validate_json(names_json)
    except pydantic.ValidationError as error:
        raise HTTPException(422, f"images must be a JSON array of 1 to {MAX_IMAGE_NAMES:,} names.") from error
    input_names = [field.name for field in fields if field.name not in ATTRIBUTES]
    try:
        source = TableSource(table.name, read_table(table.name, table.contents), Path(_VIRTUAL_DIRECTORY))
        files = [_VIRTUAL_DIRECTORY + name for name in names]
        cells = read_metadata_cells(source, names, files, None, {}, input_names)
    except InputError as error:
        raise HTTPException(422, _describe_error(error, table.name)) from error
    return [
        {
            "lesion": "" if lesion == row["image"] else lesion,
            "image_type": parse_image_type(row["image_type"]),
            "inputs": _format_inputs({name: row[name] for name in ATTRIBUTES} | row["inputs"], fields),
        }
        if row["has_row"]
        else None
        for row, lesion in zip(cells.to_dict("records"), name_lesions(cells), strict=True)
    ]


def _format_inputs(cells: dict[str, str], fields: Sequence[Field]) -> dict[str, str]:
    """Return each value in its field's spelling. An invalid one stays as typed, for the user to correct."""
    texts = {}
    for field in fields:
        try:
            texts[field.name] = format_cell(field.parse_value(cells.get(field.name, "")))
        except InputError:
            texts[field.name] = cells[field.name]
    return {name: text for name, text in texts.items() if text}


def _describe_error(error: InputError, table_name: str) -> str:
    # The reader compares the contents of files that match one row, which fails for virtual paths.
    if isinstance(error.__cause__, OSError):
        name = str(error.__cause__.filename).removeprefix(_VIRTUAL_DIRECTORY)
        return (
            f"A row of {table_name} matches both '{name}' and another image. Give its folder and extension."
        )
    return str(error).replace(_VIRTUAL_DIRECTORY, "")
