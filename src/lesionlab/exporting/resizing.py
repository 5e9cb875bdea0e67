"""Bit-exact ONNX versions of `downsample_image` and `resize_to_square`.

ONNX's Resize operator rounds one pixel in 500 differently from Pillow, which changes a random forest's
probabilities by 0.1.
"""

import numpy as np
from onnx import TensorProto

from lesionlab.model.graph import Graph, Value

FIXED_POINT_SCALE = 2**22
"""Pillow's resampling weights are fixed-point numbers with this denominator."""


def build_downsample(graph: Graph, image: Value, min_size: int) -> Value:
    """Add nodes that average square blocks of pixels, as `downsample_image` does.

    Args:
        graph: The graph to extend.
        image: (height, width, 3) uint8 tensor.
        min_size: The block size is the largest power of 2 that leaves both edges at least this long.

    Returns:
        The downsampled uint8 tensor.
    """
    dimensions = graph.add_node("Shape", image, end=2)
    powers = 2 ** np.arange(16)
    fits = graph.add_node("LessOrEqual", powers * min_size, graph.add_node("ReduceMin", dimensions))
    factor = graph.add_node("ReduceMax", graph.add_node("Where", fits, powers, 1))
    block_counts = graph.add_node(
        "Div", graph.add_node("Add", dimensions, graph.add_node("Sub", factor, 1)), factor
    )
    padding = graph.add_node(
        "Concat",
        [0, 0, 0],
        graph.add_node("Sub", graph.add_node("Mul", block_counts, factor), dimensions),
        [0],
        axis=0,
    )
    blocked_shape = graph.add_node(
        "Gather", graph.add_node("Concat", block_counts, factor, [-1], axis=0), [0, 2, 1, 2, 3]
    )

    def sum_blocks(values: Value) -> Value:
        blocks = graph.add_node("Reshape", graph.add_node("Pad", values, padding), blocked_shape)
        return graph.add_node(
            "ReduceSum", graph.add_node("Cast", blocks, to=TensorProto.INT32), [1, 3], keepdims=0
        )

    pixel_counts = sum_blocks(
        graph.add_node("Expand", np.uint8(1), graph.add_node("Concat", dimensions, [1], axis=0))
    )
    rounded = graph.add_node("Add", sum_blocks(image), graph.add_node("Div", pixel_counts, np.int32(2)))
    return graph.add_node("Cast", graph.add_node("Div", rounded, pixel_counts), to=TensorProto.UINT8)


def build_resize_to_square(graph: Graph, image: Value, size: int) -> Value:
    """Add nodes to `graph` that resize the HWC uint8 `image`; return a (1, `size`, `size`, 3) tensor."""

    def cast_to_double(value: object) -> Value:
        return graph.add_node("Cast", value, to=TensorProto.DOUBLE)

    def round_half_up(value: Value) -> Value:
        return cast_to_double(
            graph.add_node("Cast", graph.add_node("Add", value, cast_to_double(0.5)), to=TensorProto.INT32)
        )

    planes = cast_to_double(graph.add_node("Transpose", image, perm=[2, 0, 1]))
    for axis in (1, 0):
        length = graph.add_node("Gather", graph.add_node("Shape", image), axis)
        scale = graph.add_node("Div", cast_to_double(length), cast_to_double(size))
        centres = graph.add_node("Mul", cast_to_double(np.arange(size) + 0.5), scale)
        positions = graph.add_node("Unsqueeze", cast_to_double(graph.add_node("Range", 0, length, 1)), [1])
        distances = graph.add_node(
            "Abs", graph.add_node("Add", graph.add_node("Sub", positions, centres), cast_to_double(0.5))
        )
        distances = graph.add_node("Div", distances, graph.add_node("Max", scale, cast_to_double(1)))
        weights = graph.add_node(
            "Max", graph.add_node("Sub", cast_to_double(1), distances), cast_to_double(0)
        )
        weights = graph.add_node("Div", weights, graph.add_node("ReduceSum", weights, [0]))
        sums = graph.add_node(
            "MatMul", planes, round_half_up(graph.add_node("Mul", weights, cast_to_double(FIXED_POINT_SCALE)))
        )
        planes = graph.add_node(
            "Transpose",
            round_half_up(graph.add_node("Div", sums, cast_to_double(FIXED_POINT_SCALE))),
            perm=[0, 2, 1],
        )
    resized = graph.add_node(
        "Cast", graph.add_node("Transpose", planes, perm=[1, 2, 0]), to=TensorProto.UINT8
    )
    return graph.add_node("Unsqueeze", resized, [0])
