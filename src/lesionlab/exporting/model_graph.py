"""The prediction that `model.ensemble` computes for one decoded image, as one ONNX graph."""

import io
import json

import numpy as np
import onnx
from onnx import TensorProto

from lesionlab.exporting.inputs import build_input_term, build_lookup, mask_missing_number, name_graph_inputs
from lesionlab.exporting.quality import build_quality_checks
from lesionlab.exporting.resizing import build_downsample, build_resize_to_square
from lesionlab.images.resizing import MIN_DECODE_SIZE
from lesionlab.model import ood
from lesionlab.model.decision import compute_malignancy_risk, compute_utilities
from lesionlab.model.ensemble import Ensemble
from lesionlab.model.graph import Graph, Value, get_optional_input
from lesionlab.model.head import SCORES
from lesionlab.model.manifest import (
    AGE_KNOTS,
    CARD_FILE,
    PIXELS,
    Architecture,
    MetadataCoding,
    MetadataLikelihood,
)
from lesionlab.model.member import apply_view
from lesionlab.model.metadata import SEXES, Metadata, encode_metadata
from lesionlab.model.prediction_rows import OK


def build_model_graph(model: Ensemble) -> onnx.ModelProto:
    """Convert `model` to one ONNX model, from the decoded image to the decision.

    Returns:
        A model with the inputs, outputs and metadata that `docs/export.md` describes.
    """
    graph, manifest = Graph(), model.manifest
    class_count = len(manifest.classes)
    image = graph.add_input("image", TensorProto.UINT8, ["height", "width", 3])
    if manifest.downsamples:
        image = build_downsample(graph, image, _get_decode_size(model))
    if manifest.reads_attributes:
        graph.add_optional_input("age", TensorProto.FLOAT, np.nan)
        for name in ("sex", "site"):
            graph.add_optional_input(name, TensorProto.STRING, "")
    images_by_size = {size: build_resize_to_square(graph, image, size) for size in model.sizes}
    outputs = [
        _build_member(graph, model, member, images_by_size[member.size]) for member in manifest.members
    ]
    logits = graph.add_node("Mul", _build_head(graph, model, outputs), manifest.calibration.scale)
    logits = graph.add_node("Add", logits, manifest.calibration.bias)
    if manifest.metadata_likelihood:
        logits = graph.add_node(
            "Add", logits, _build_log_likelihood_ratios(graph, manifest.metadata_likelihood)
        )
    inputs = name_graph_inputs(manifest)
    for name, column in inputs.items():
        logits = graph.add_node("Add", logits, build_input_term(graph, name, column, class_count))
    probabilities = graph.add_node("Softmax", logits)
    graph.add_output("probabilities", probabilities, TensorProto.FLOAT, [class_count])

    is_rejected, reason = _build_status(graph, model, image)
    utilities = graph.add_affine(
        probabilities, compute_utilities(np.eye(class_count), manifest.prior, manifest.costs), 0
    )
    class_index = graph.add_node(
        "Where", is_rejected, class_count, graph.add_node("ArgMax", utilities, axis=1)
    )
    graph.add_output(
        "prediction", graph.add_node("Gather", [*manifest.classes, ""], class_index), TensorProto.STRING, [1]
    )
    top_index = graph.add_node(
        "Where", is_rejected, class_count, graph.add_node("ArgMax", probabilities, axis=1)
    )
    graph.add_output("unfamiliar", is_rejected, TensorProto.BOOL, [1])
    graph.add_output("reason", reason, TensorProto.STRING, [1])
    if manifest.malignant:
        weights = compute_malignancy_risk(np.eye(class_count), manifest.classes, manifest.malignant)
        risk = graph.add_affine(probabilities, weights[:, None], 0)
        graph.add_output("p_malignant", risk, TensorProto.FLOAT, [1])
        flagged = graph.add_node("GreaterOrEqual", risk, float(manifest.flag_threshold or 0))
        graph.add_output(
            "flagged",
            graph.add_node("And", flagged, graph.add_node("Not", is_rejected)),
            TensorProto.BOOL,
            [1],
        )
    graph.add_output(
        "most_probable", graph.add_node("Gather", [*manifest.classes, ""], top_index), TensorProto.STRING, [1]
    )
    stored = manifest.model_dump()
    properties = {"model_id": json.dumps(model.model_id)} | {
        name: json.dumps(stored[name])
        for name in (
            "classes",
            "prior",
            "malignant",
            "flag_threshold",
            "sensitivity",
            "costs",
            "lesion_fusion",
        )
    }
    properties["lesion_threshold"] = json.dumps(manifest.lesion_rule.threshold)
    properties["decode_size"] = json.dumps(_get_decode_size(model))
    properties["inputs"] = json.dumps(
        {name: column.model_dump(include={"kind", "categories", "unit"}) for name, column in inputs.items()}
    )
    if manifest.reads_attributes:
        properties |= {"sexes": json.dumps(SEXES), "sites": json.dumps(manifest.sites)}
    if (model.directory / CARD_FILE).is_file():
        properties["card"] = (model.directory / CARD_FILE).read_text("utf-8", "replace")
    return graph.build_model(properties)


def _build_status(graph: Graph, model: Ensemble, image: Value) -> tuple[Value, Value]:
    """Add the quality checks and the OOD detector; return whether `image` is rejected, and its `reason`."""
    resized_image = build_resize_to_square(graph, image, ood.OOD_IMAGE_SIZE)
    code = graph.add_constant([ood.ACCEPTED_CODE])
    if model.manifest.has_ood_detector:
        code = graph.embed_network(model.directory / ood.OOD_FILE, resized_image)[ood.OOD_CODE_OUTPUT]
    is_rejected = graph.add_node("Gather", [status.name != OK for status in ood.OOD_STATUSES], code)
    reason = graph.add_node("Gather", [status.reason for status in ood.OOD_STATUSES], code)
    checks = build_quality_checks(graph, image, resized_image, model.quality_limits)
    for quality_reason, is_below_limit in reversed(checks.items()):
        is_rejected = graph.add_node("Or", is_below_limit, is_rejected)
        reason = graph.add_node("Where", is_below_limit, [quality_reason], reason)
    return is_rejected, reason


def _build_member(
    graph: Graph, model: Ensemble, architecture: Architecture, image: Value
) -> dict[str, Value]:
    size = architecture.size
    if architecture.network == PIXELS:
        return {
            "features": graph.add_node("Div", graph.cast_to_float(graph.add_node("Flatten", image)), 255.0)
        }
    pixel_indices = np.arange(size * size, dtype=np.int32).reshape(1, size, size)
    view_indices = np.concatenate([apply_view(pixel_indices, index) for index in range(architecture.views)])
    views = graph.add_node("Gather", graph.add_node("Reshape", image, np.array([-1, 3])), view_indices)
    outputs = graph.embed_network(model.directory / f"{architecture.name}.onnx", views)
    return {
        name: graph.add_node("ReduceMean", outputs[name], np.array([0])) for name in ("features", "logits")
    }


def _build_head(graph: Graph, model: Ensemble, outputs: list[dict[str, Value]]) -> Value:
    """Add nodes that compute `Head.compute_scores`."""
    head, layout = model.head, model.head.layout
    blocks = [output["features" if layout.reads == "features" else "logits"] for output in outputs]
    if layout.reads == "probabilities":
        blocks = [graph.add_node("Softmax", block) for block in blocks]
    if layout.fitted and layout.reads != "features":
        blocks = [
            graph.select_columns(block, [1]) if member.logit_count == 2 else block
            for block, member in zip(blocks, model.members, strict=True)
        ]
    if layout.metadata:
        blocks.append(_build_metadata_encoding(graph, layout.metadata))
    if head.session is None:
        return graph.add_node("Mean", *blocks)
    inputs = graph.add_node("Cast", graph.concatenate_columns(blocks), to=TensorProto.DOUBLE)
    return graph.cast_to_float(graph.embed_network(io.BytesIO(head.session.content), inputs)[SCORES])


def _build_metadata_encoding(graph: Graph, coding: MetadataCoding) -> Value:
    """Add nodes that compute `encode_metadata`.

    Age, sex and site have disjoint columns, so the encoding is that of unknown values plus one delta each.
    """
    unknown = encode_metadata(Metadata.create_unknown(1), coding)

    def compute_deltas(name: str, values: list) -> np.ndarray:
        metadata = Metadata.create_unknown(len(values))._replace(**{name: np.array(values)})
        return encode_metadata(metadata, coding) - unknown

    delta_at_0, delta_at_100 = compute_deltas("age", [0.0, 100.0])
    age_slope = (delta_at_100 - delta_at_0)[None] / 100
    terms = [
        mask_missing_number(graph, "age", graph.add_affine(get_optional_input("age"), age_slope, delta_at_0))
    ]
    for name, values in (("sex", list(SEXES)), ("site", ["", *coding.sites])):
        terms.append(build_lookup(graph, name, values, compute_deltas(name, values)))
    return graph.add_node("Sum", unknown, *terms)


def _build_log_likelihood_ratios(graph: Graph, likelihood: MetadataLikelihood) -> Value:
    """Add nodes that compute the term that `apply_metadata_likelihood` adds to the log probabilities."""
    age = graph.add_node("Clip", get_optional_input("age"), float(AGE_KNOTS[0]), float(AGE_KNOTS[-1]))
    distances = graph.add_node(
        "Div",
        graph.add_node("Abs", graph.add_node("Sub", age, np.array(AGE_KNOTS, float))),
        float(AGE_KNOTS[1]),
    )
    interpolation_weights = graph.add_node("Relu", graph.add_node("Sub", 1.0, distances))
    terms = [
        mask_missing_number(
            graph, "age", graph.add_affine(interpolation_weights, np.array(likelihood.age), 0)
        )
    ]
    for name, table in (("sex", likelihood.sex), ("site", likelihood.site)):
        # Always include one row: ONNX Runtime rejects an input that no node reads.
        rows = {"": [0.0] * len(likelihood.age[0]), **table}
        terms.append(build_lookup(graph, name, list(rows), np.array(list(rows.values()))))
    return graph.add_node("Mul", graph.add_node("Sum", *terms), likelihood.weight)


def _get_decode_size(model: Ensemble) -> int:
    return max([MIN_DECODE_SIZE, *model.sizes])
