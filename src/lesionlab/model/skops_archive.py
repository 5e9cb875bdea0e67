"""Reading `head.skops`, in which formats 1 to 3 store scikit-learn estimators, as plain data.

The file is a ZIP archive of `schema.json` and `.npy` arrays. No class that it names is imported.
"""

import io
import json
import zipfile
from types import SimpleNamespace
from typing import Any

import numpy as np


class StoredObject(SimpleNamespace):
    """The attributes of an archived object, and the name of its class as `stored_class_name`."""


def read_skops_archive(content: bytes) -> Any:
    """Parse a skops archive.

    Args:
        content: The file's bytes.

    Returns:
        Nested lists, dicts, slices, scalars and arrays, with a `StoredObject` for every other object.

    Raises:
        Exception: `content` is corrupt. The type depends on the parser that fails: ZIP, JSON or NumPy.
    """
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return _decode_node(json.loads(archive.read("schema.json")), archive)


def _decode_node(node: dict[str, Any], archive: zipfile.ZipFile) -> Any:
    content = node.get("content", {})
    attributes: dict[str, Any] = {}
    match node["__loader__"]:
        case "JsonNode":
            return json.loads(content)
        case "NdArrayNode" if node["type"] == "numpy":
            # Indexing with () turns a 0-dimensional array into a scalar, and leaves others unchanged.
            return np.load(io.BytesIO(archive.read(node["file"])), allow_pickle=False)[()]
        case "ListNode" | "TupleNode":
            return [_decode_node(item, archive) for item in content]
        case "DictNode":
            return {key: _decode_node(value, archive) for key, value in content.items()}
        case "SliceNode":
            return slice(content["start"], content["stop"], content["step"])
        case "ObjectNode" if content:
            attributes = _decode_node(content, archive) or {}
        case "TreeNode":
            state = _decode_node(content, archive)
            # These are the names under which a `Tree` exposes its state.
            attributes = {
                "children_left": state["nodes"]["left_child"],
                "children_right": state["nodes"]["right_child"],
                "feature": state["nodes"]["feature"],
                "threshold": state["nodes"]["threshold"],
                "value": state["values"],
                "max_depth": state["max_depth"],
            }
    return StoredObject(attributes, stored_class_name=node["__class__"])
