"""The columns of `--inputs` as optional inputs of an exported graph."""

import numpy as np
from onnx import TensorProto

from lesionlab.model.graph import Graph, Value, get_optional_input
from lesionlab.model.input_columns import MAX_STANDARD_SCORE
from lesionlab.model.manifest import InputColumn, Manifest

RESERVED_NAMES = frozenset(
    {"image", "age", "sex", "site", "probabilities", "prediction", "most_probable"}
    | {"unfamiliar", "reason", "p_malignant", "flagged"}
)
"""The graph's other inputs and its outputs."""


def name_graph_inputs(manifest: Manifest) -> dict[str, InputColumn]:
    """Return the inputs of `manifest` by their name in the graph: their own, unless that is reserved."""
    return {"input_" * (column.name in RESERVED_NAMES) + column.name: column for column in manifest.inputs}


def build_lookup(graph: Graph, name: str, values: list[str], rows: np.ndarray) -> Value:
    """Select the row of `rows` whose entry in `values` equals the input `name`, or zeros if none does."""
    return graph.add_affine(
        graph.cast_to_float(graph.add_node("Equal", get_optional_input(name), values)), rows, 0
    )


def mask_missing_number(graph: Graph, name: str, value: Value) -> Value:
    """Return `value`, or zeros if the input `name` is NaN."""
    return graph.add_node("Where", graph.add_node("IsNaN", get_optional_input(name)), 0.0, value)


def build_input_term(graph: Graph, name: str, column: InputColumn, class_count: int) -> Value:
    """Declare the input `name`, and return the term that `apply_metadata` adds for `column`."""
    if column.kind == "categorical":
        graph.add_optional_input(name, TensorProto.STRING, "")
        return build_lookup(
            graph, name, ["", *column.categories], np.array([[0] * class_count, *column.coefficients])
        )
    graph.add_optional_input(name, TensorProto.FLOAT, np.nan)
    number, (intercepts, slopes) = get_optional_input(name), column.coefficients
    score = graph.add_node("Div", graph.add_node("Sub", number, float(column.mean)), float(column.spread))
    score = graph.add_node("Clip", score, -MAX_STANDARD_SCORE, MAX_STANDARD_SCORE)
    term = mask_missing_number(graph, name, graph.add_affine(score, np.array([slopes]), intercepts))
    if column.missing_code is None:
        return term
    return graph.add_node("Where", graph.add_node("Equal", number, float(column.missing_code)), 0.0, term)
