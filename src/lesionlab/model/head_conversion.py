"""Conversion of a head's fitted estimators to the one ONNX model that is stored, run and exported.

Each of the `learners` scores the inputs, after the optional `reducer`. The `combiner` scores the
learners' scores, or the inputs if there are no learners. Without a combiner the learners are averaged.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from lesionlab.errors import InputError
from lesionlab.model.estimator_nodes import build_class_scores, build_transform, get_input_width
from lesionlab.model.graph import Graph, Value
from lesionlab.model.head import INPUT_NAME, LEARNER_SCORES, SCORES, Estimator

MAX_WEIGHT_BYTES = 2_000_000_000
"""An ONNX file cannot exceed 2 GiB."""
_BATCH_DIMENSION = "images"


class Float64Graph(Graph):
    """A graph that computes in float64.

    In float32, rounding changes which neighbours are nearest, and erases the differences between the
    scores of a strongly regularised SVM.
    """

    def __init__(self) -> None:
        super().__init__()
        self._weight_bytes = 0

    def add_constant(self, values: Any) -> Value:
        """Add `values` and return them. Floats become float64, but are stored as float32 if that is exact.

        Raises:
            InputError: The constants exceed `MAX_WEIGHT_BYTES` in total.
        """
        array = np.asarray(values)
        is_float = array.dtype.kind == "f"
        if is_float and np.array_equal(narrowed := array.astype(np.float32, copy=False), array):
            array = narrowed
        self._weight_bytes += array.nbytes
        if self._weight_bytes > MAX_WEIGHT_BYTES:
            raise InputError(
                f"This method's head would store over {MAX_WEIGHT_BYTES / 1e9:g} GB, the limit of an ONNX "
                "file. Train it on fewer images, or choose another method."
            )
        constant = self.add_initializer(array)
        return self.add_node("Cast", constant, to=TensorProto.DOUBLE) if is_float else constant

    def add_batch_output(self, name: str, value: Value, column_count: int) -> None:
        """Declare `value`, with `column_count` columns and one row per image, as the output `name`."""
        self._graph.node.append(helper.make_node("Identity", [value], [name]))
        shape: list[int | str] = [_BATCH_DIMENSION, column_count]
        self._graph.output.append(helper.make_tensor_value_info(name, TensorProto.DOUBLE, shape))


def convert_estimators(
    class_count: int,
    reducer: Estimator | None = None,
    learners: Sequence[Estimator] = (),
    combiner: Estimator | None = None,
) -> bytes:
    """Convert a head's fitted estimators, which are scikit-learn objects or `StoredObject`s.

    Args:
        class_count: The model's number of classes.
        reducer: The transformer that precedes the learners.
        learners: The first level of classifiers.
        combiner: The second level. Required if there are no learners.

    Returns:
        A serialised ONNX model from `INPUT_NAME` to `SCORES` and, if there are learners, `LEARNER_SCORES`.
        Equal estimators give equal bytes.

    Raises:
        UnsupportedEstimatorError: An estimator has no conversion.
        InputError: The weights exceed `MAX_WEIGHT_BYTES`.
    """
    graph = Float64Graph()
    first_estimator = next(estimator for estimator in (reducer, *learners, combiner) if estimator is not None)
    rows = graph.add_input(
        INPUT_NAME, TensorProto.DOUBLE, [_BATCH_DIMENSION, get_input_width(first_estimator)]
    )
    if reducer is not None:
        rows = build_transform(graph, reducer, rows)
    blocks = [build_class_scores(graph, learner, rows, class_count) for learner in learners]
    if blocks:
        rows = graph.concatenate_columns(blocks)
        graph.add_batch_output(LEARNER_SCORES, rows, len(blocks) * class_count)
    if combiner is not None:
        rows = build_class_scores(graph, combiner, rows, class_count)
    elif len(blocks) > 1:
        total = graph.add_node("Sum", *(graph.add_node("Softmax", block) for block in blocks))
        mean = graph.add_node("Div", total, float(len(blocks)))
        rows = graph.add_node("Log", graph.add_node("Add", mean, 1e-12))
    graph.add_batch_output(SCORES, rows, class_count)
    return graph.build_model({}).SerializeToString()
