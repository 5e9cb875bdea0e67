"""The ONNX version of the checks in `model.quality`."""

import numpy as np

from lesionlab.model import quality
from lesionlab.model.graph import Graph, Value


def build_quality_checks(
    graph: Graph, image: Value, resized_image: Value, limits: quality.QualityLimits
) -> dict[str, Value]:
    """Add nodes that compare the results of `measure_quality` with `limits`.

    Args:
        graph: The graph to extend.
        image: (height, width, 3) uint8 tensor.
        resized_image: `image` as a (1, 64, 64, 3) uint8 tensor.
        limits: The minimum of each measurement.

    Returns:
        By rejection reason, in order of precedence, a one-element bool tensor that is true if it applies.
    """

    def compute_mean(values: Value) -> Value:
        return graph.add_node("ReduceMean", values, keepdims=0)

    def compute_root_mean_square(values: Value) -> Value:
        return graph.add_node("Sqrt", compute_mean(graph.add_node("Mul", values, values)))

    short_side = graph.cast_to_float(graph.add_node("ReduceMin", graph.add_node("Shape", image, end=2)))
    grey = graph.add_node(
        "Div", graph.add_node("ReduceSum", graph.cast_to_float(resized_image), [3], keepdims=0), 3.0
    )
    brightest_levels, _ = graph.add_node_with_outputs(
        "TopK", 2, graph.add_node("Reshape", grey, [-1]), [quality.BRIGHTNESS_RANK]
    )
    brightness = graph.add_node("ReduceMin", brightest_levels)
    orientations = graph.add_node("Concat", grey, graph.add_node("Transpose", grey, perm=[0, 2, 1]), axis=0)
    downsampled_rows = graph.add_node("MatMul", quality.PAIR_MEAN, orientations)
    detail = graph.add_node(
        "Min",
        compute_root_mean_square(graph.add_node("MatMul", orientations, quality.FOURTH_DIFFERENCE)),
        compute_root_mean_square(graph.add_node("MatMul", downsampled_rows, quality.COARSE_DIFFERENCE)),
    )
    sharpness = graph.add_node("Div", detail, graph.add_node("Max", brightness, 1.0))
    is_enlarged = graph.add_node("Less", short_side, float(quality.QUALITY_IMAGE_SIZE))
    is_unclipped = graph.add_node("Less", grey, float(quality.WHITE_LEVEL))
    measurements = {
        "short_side": short_side,
        "brightness": brightness,
        "unclipped_fraction": compute_mean(graph.cast_to_float(is_unclipped)),
        "contrast": compute_root_mean_square(graph.add_node("Sub", grey, compute_mean(grey))),
        "sharpness": graph.add_node("Where", is_enlarged, np.inf, sharpness),
    }
    return {
        reason: graph.add_node("Less", measurements[name], [float(getattr(limits, name))])
        for name, reason in quality.QUALITY_REASONS.items()
    }
