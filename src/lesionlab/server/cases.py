"""A case, which is one lesion's images and details: parsing it from a form, and its JSON response."""

import io
import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from fastapi import HTTPException

from lesionlab.datasets.vocabulary.attributes import ATTRIBUTES
from lesionlab.errors import InputError
from lesionlab.images.dicom import is_dicom, read_tags
from lesionlab.model.metadata import Metadata
from lesionlab.model.prediction_rows import Status
from lesionlab.server.advice import get_advice
from lesionlab.server.fields import Field, Value
from lesionlab.server.uploads import Form, UploadedFile

IMAGE_TYPE_FIELD = "image_type"

type Row = dict[str, Any]
"""A row of a predictions table, by column name."""


class Case(NamedTuple):
    """One lesion. `image_types` and `metadata` have one entry for each of `files`."""

    files: list[UploadedFile]
    image_types: list[str]
    metadata: Metadata
    values: dict[str, Value]


class CaseResult(NamedTuple):
    """A case's row, the `threshold` that it was flagged by, and the row of each image on its own."""

    row: Row
    threshold: float | None
    image_rows: list[Row]


def parse_case(form: Form, fields: Sequence[Field]) -> Case:
    """Parse the images and the `fields` of `form`. DICOM tags fill an empty age, sex or site.

    Raises:
        HTTPException: 422 if a value is invalid, or the number of image types differs from that of images.
    """
    files = form.files["image"]
    texts = {field.name: form.fields.get(field.name, "").strip() for field in fields}
    try:
        values = {field.name: field.parse_value(texts[field.name]) for field in fields}
    except InputError as error:
        raise HTTPException(422, str(error)) from error
    for tags in (read_tags(io.BytesIO(file.contents)) for file in files if is_dicom(file.contents)):
        for field in fields:
            if field.name in ATTRIBUTES and values[field.name] is None:
                with suppress(InputError):
                    values[field.name] = field.parse_value(tags[field.name])
    # A model input of this name has one value for the whole case.
    image_types = [] if IMAGE_TYPE_FIELD in texts else form.fields.getlist(IMAGE_TYPE_FIELD)
    if image_types and len(image_types) != len(files):
        raise HTTPException(
            422,
            f"Send image_type once per image, or not at all; got {len(image_types)} for {len(files)} images.",
        )
    age, sex, site = (values[name] for name in ATTRIBUTES)
    inputs = {name: text for name, text in texts.items() if name not in ATTRIBUTES}
    cells = (math.nan if age is None else age, sex or "", site or "", inputs)
    metadata = Metadata(*(np.array([cell] * len(files)) for cell in cells))
    return Case(files, image_types or [""] * len(files), metadata, values)


def build_response(case: Case, result: CaseResult, fields: Sequence[Field]) -> dict[str, Any]:
    """Return the row of `result`, with the used `fields`' values and each image's status."""
    used_fields = [field for field in fields if field.is_used]
    return result.row | {
        "threshold": result.threshold,
        "inputs": {field.name: case.values[field.name] for field in used_fields},
        "ignored_inputs": [field.name for field in used_fields if field.is_ignored(case.values[field.name])],
        "image_count": len(case.files),
        "images": [
            {name: row[name] for name in ("image", "status", "reason")}
            | {"advice": get_advice(Status(row["status"], row["reason"]))}
            for row in result.image_rows
        ],
    }
