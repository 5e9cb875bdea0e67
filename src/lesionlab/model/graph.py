"""A builder that assembles an ONNX graph from nested expressions."""

from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import IO, Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

OPSETS = {"": 20}
IR_VERSION = 9

Value = str
"""A tensor's name in the graph."""


def get_optional_input(name: str) -> Value:
    """Return the tensor that holds the optional input `name`, or its default if the caller omits it."""
    return f"given_{name}"


class Graph:
    """An ONNX graph under construction."""

    def __init__(self) -> None:
        self._graph = onnx.GraphProto(name="lesionlab")
        self._name_counter = count()

    def add_node(self, op_type: str, *inputs: Any, **attributes: Any) -> Value:
        """Add an `op_type` node with `attributes` and return its output.

        Any of `inputs` that is not a `Value` is added with `add_constant`.
        """
        return self.add_node_with_outputs(op_type, 1, *inputs, **attributes)[0]

    def add_node_with_outputs(
        self, op_type: str, output_count: int, *inputs: Any, **attributes: Any
    ) -> list[Value]:
        """Add a node as `add_node` does, and return its `output_count` outputs."""
        names = [value if isinstance(value, str) else self.add_constant(value) for value in inputs]
        outputs = [f"{op_type}_{next(self._name_counter)}" for _ in range(output_count)]
        self._graph.node.append(helper.make_node(op_type, names, outputs, **attributes))
        return outputs

    def add_constant(self, values: Any) -> Value:
        """Add `values` as an initializer and return it. Floats become float32; other types are kept."""
        array = np.asarray(values)
        return self.add_initializer(
            array.astype({"f": np.float32, "U": object}.get(array.dtype.kind, array.dtype))
        )

    def add_initializer(self, array: np.ndarray) -> Value:
        """Add `array` as an initializer of its own type, and return it."""
        name = f"constant_{next(self._name_counter)}"
        self._graph.initializer.append(numpy_helper.from_array(array, name))
        return name

    def cast_to_float(self, value: Value) -> Value:
        """Return `value` as float32."""
        return self.add_node("Cast", value, to=TensorProto.FLOAT)

    def add_affine(self, value: Value, weights: np.ndarray, bias: Any) -> Value:
        """Return `value @ weights + bias`."""
        return self.add_node(
            "Add", self.add_node("MatMul", value, weights.astype(float)), np.asarray(bias, float)
        )

    def concatenate_columns(self, values: Sequence[Value]) -> Value:
        """Return the concatenation of `values` along axis 1."""
        return self.add_node("Concat", *values, axis=1)

    def select_columns(self, value: Value, indices: Any) -> Value:
        """Return the columns of `value` at `indices`."""
        return self.add_node("Gather", value, np.asarray(indices, np.int64), axis=1)

    def add_input(self, name: str, element_type: int, shape: Sequence[int | str]) -> Value:
        """Declare and return the required input `name`, of `element_type` and `shape`."""
        self._graph.input.append(helper.make_tensor_value_info(name, element_type, shape))
        return name

    def add_optional_input(self, name: str, element_type: int, default: object) -> None:
        """Declare a one-element input `name` of `element_type` that is `default` if the caller omits it.

        Read it with `get_optional_input(name)`.
        """
        optional = helper.make_optional_type_proto(helper.make_tensor_type_proto(element_type, [1]))
        self._graph.input.append(helper.make_value_info(name, optional))
        sources = {
            "then_branch": ("OptionalGetElement", name),
            "else_branch": ("Identity", self.add_constant([default])),
        }
        branches: dict[str, Any] = {}
        for branch, (operator, source) in sources.items():
            result = helper.make_tensor_value_info(f"{name}_{branch}", element_type, [1])
            branches[branch] = helper.make_graph(
                [helper.make_node(operator, [source], [result.name])], branch, [], [result]
            )
        self._graph.node.append(
            helper.make_node(
                "If", [self.add_node("OptionalHasElement", name)], [get_optional_input(name)], **branches
            )
        )

    def add_output(self, name: str, value: Value, element_type: int, shape: Sequence[int]) -> None:
        """Declare `value`, reshaped to `shape`, as the output `name` of `element_type`."""
        reshaped = self.add_node("Reshape", value, np.array(shape, np.int64))
        self._graph.node.append(helper.make_node("Identity", [reshaped], [name]))
        self._graph.output.append(helper.make_tensor_value_info(name, element_type, shape))

    def embed_network(self, path: Path | IO[bytes], images: Value) -> dict[str, Value]:
        """Copy in the ONNX network at `path` with `images` as its input; return its outputs by name."""
        model, prefix = onnx.load(path, load_external_data=False), f"network_{next(self._name_counter)}/"
        if model.opset_import[0].version != OPSETS[""]:
            model = onnx.version_converter.convert_version(model, OPSETS[""])
        graph = onnx.compose.add_prefix_graph(model.graph, prefix, inplace=True)
        self._graph.node.append(helper.make_node("Identity", [images], [graph.input[0].name]))
        self._graph.node.extend(graph.node)
        self._graph.initializer.extend(graph.initializer)
        return {output.name.removeprefix(prefix): output.name for output in graph.output}

    def build_model(self, properties: dict[str, str]) -> onnx.ModelProto:
        """Return the graph as an ONNX model whose metadata is `properties`."""
        opsets = [helper.make_opsetid(domain, version) for domain, version in OPSETS.items()]
        model = helper.make_model(
            self._graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="lesionlab"
        )
        helper.set_model_props(model, properties)
        return model
