"""The OpenAPI description of the upload routes, which FastAPI cannot infer."""

from collections.abc import Sequence
from typing import Any

from lesionlab.model import prediction_rows
from lesionlab.model.manifest import Manifest
from lesionlab.server.fields import list_fields
from lesionlab.server.overlays import IMAGE_KEYS
from lesionlab.server.uploads import FORM_MEDIA_TYPE, MAX_FILE_COUNT

type Schemas = dict[str, Any]

ERROR_DESCRIPTIONS = {
    401: "The server requires a token, and the header `Authorization: Bearer TOKEN` is missing or wrong.",
    408: "The upload did not finish.",
    413: "The upload exceeds 64 MB, or the image exceeds 150 megapixels.",
    422: "The file cannot be read, or a form field is invalid.",
    503: "The server is busy. `Retry-After` gives the seconds to wait.",
}
_TEXT = {"type": "string"}
_FILE = {"type": "string", "format": "binary"}
_OBJECTS = {"type": "array", "items": {"type": "object"}}


def describe_case_route(manifest: Manifest, include_images: bool) -> Schemas:
    """Describe a route that scores a case.

    Args:
        manifest: The served model's manifest, which determines the form and response fields.
        include_images: Whether the response also has the data URIs of `/v1/explain`.

    Returns:
        Keyword arguments for the route's decorator.
    """
    non_numeric_schemas: Schemas = {
        "image": _TEXT | {"description": "The file names, joined by '; '."},
        "prediction": {"enum": [*manifest.classes, None]},
        "most_probable": {"enum": [*manifest.classes, None]},
        "status": {"enum": [prediction_rows.OK, prediction_rows.UNFAMILIAR]},
        "reason": _TEXT,
        "flagged": {"type": ["boolean", "null"]},
        "inputs": {"type": "object", "description": "The model's inputs as parsed; null if missing."},
        "ignored_inputs": {"type": "array", "items": _TEXT},
        "images": _OBJECTS | {"description": "Each file's image, status, reason and advice."},
    }
    names = [
        *prediction_rows.build_header(manifest.label_space),
        "threshold",
        "inputs",
        "ignored_inputs",
        "image_count",
        "images",
    ]
    response_fields = {name: non_numeric_schemas.get(name, {"type": ["number", "null"]}) for name in names}
    if include_images:
        response_fields |= {name: {"type": ["string", "null"]} for name in IMAGE_KEYS}
    form_fields: Schemas = {
        "image": _FILE | {"description": f"Repeat it for up to {MAX_FILE_COUNT} images of one lesion."},
        "image_type": _TEXT | {"description": "If given, once per image and in the same order."},
    }
    for field in list_fields(manifest):
        form_fields[field.name] = _TEXT | {"description": field.label, "examples": list(field.categories)}
    return _describe_route(form_fields, ["image"], response_fields)


def describe_preview_route() -> Schemas:
    """Return the keyword arguments for the decorator of `/v1/preview`."""
    return _describe_route({"image": _FILE}, ["image"], {"photograph": _TEXT})


def describe_similar_route() -> Schemas:
    """Return the keyword arguments for the decorator of `/v1/similar`."""
    return _describe_route({"image": _FILE}, ["image"], {"similar": _OBJECTS})


def describe_table_route() -> Schemas:
    """Return the keyword arguments for the decorator of `/v1/table`."""
    form_fields = {"table": _FILE, "images": _FILE | {"description": "A JSON array of image names."}}
    rows = {"type": "array", "items": {"type": ["object", "null"]}}
    return _describe_route(form_fields, list(form_fields), {"rows": rows})


def _describe_route(form_fields: Schemas, required: Sequence[str], response_fields: Schemas) -> Schemas:
    response_fields = response_fields | {"model_id": _TEXT, "request_id": _TEXT}
    detail = _describe_content("application/json", {"detail": _TEXT}, ["detail"])
    return {
        "openapi_extra": {
            "requestBody": {"required": True, **_describe_content(FORM_MEDIA_TYPE, form_fields, required)}
        },
        "responses": {
            200: _describe_content("application/json", response_fields, list(response_fields)),
            **{code: {"description": text, **detail} for code, text in ERROR_DESCRIPTIONS.items()},
        },
    }


def _describe_content(media_type: str, fields: Schemas, required: Sequence[str]) -> Schemas:
    return {
        "content": {media_type: {"schema": {"type": "object", "properties": fields, "required": required}}}
    }
