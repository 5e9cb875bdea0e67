"""A linear head on a parent model's features, shrunk towards the parent's own classifier.

The score of a class is `anchor_weight * anchor + features @ weights + bias`. Its anchor is the log of the
parent's total probability for the parent classes that it covers. The penalty pulls `anchor_weight` to 1 and
`weights` to 0, so few images leave the parent's ranking intact, and many images override it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from onnx import TensorProto
from scipy.optimize import minimize
from scipy.special import log_softmax, logsumexp

from lesionlab.datasets.vocabulary.diagnoses import is_malignant, match_classes
from lesionlab.model.calibration import compute_softmax
from lesionlab.model.head import INPUT_NAME, SCORES
from lesionlab.model.head_conversion import Float64Graph

PENALTIES = (1000.0, 30.0, 10.0, 3.0, 1.0, 0.3, 0.1, 0.03)
"""Precisions of the Gaussian prior on the weights, for features of unit total variance."""
ANCHOR_PENALTY, BIAS_PENALTY = 4.0, 0.1
MAX_COMPONENT_COUNT = 256
MAX_ITERATION_COUNT = 100


@dataclass(frozen=True)
class Anchor:
    """The parent's classifier, and the parent classes that each new class covers."""

    weights: np.ndarray
    """(features, parent classes)."""
    bias: np.ndarray
    coverage: np.ndarray
    """(classes, parent classes) mask. Every row has a true value."""

    def compute_scores(self, features: np.ndarray) -> np.ndarray:
        """Return the (images, classes) log probability that the parent gives to each class's coverage."""
        log_probabilities = log_softmax(features @ self.weights + self.bias, axis=1)
        return np.column_stack([logsumexp(log_probabilities[:, mask], axis=1) for mask in self.coverage])


@dataclass(frozen=True)
class TransferHead:
    """A fitted head."""

    anchor: Anchor
    anchor_weight: float
    weights: np.ndarray
    """(features, classes)."""
    bias: np.ndarray

    def convert_to_onnx(self) -> bytes:
        """Return the head as the serialised ONNX model that `HeadSession` runs."""
        graph, anchor = Float64Graph(), self.anchor
        features = graph.add_input(INPUT_NAME, TensorProto.DOUBLE, ["images", len(self.weights)])
        probabilities = graph.add_node("Softmax", graph.add_affine(features, anchor.weights, anchor.bias))
        # The offset keeps the logarithm finite where the softmax underflows.
        anchors = graph.add_node("Log", graph.add_affine(probabilities, anchor.coverage.T, 1e-300))
        scores = graph.add_node(
            "Add",
            graph.add_node("Mul", anchors, self.anchor_weight),
            graph.add_affine(features, self.weights, self.bias),
        )
        graph.add_batch_output(SCORES, scores, len(self.bias))
        return graph.build_model({}).SerializeToString()

    def fit_linear_layer(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the weights and bias of a linear layer that approximates the head around `features`.

        Up to a constant per image, it is exact where every class covers one parent class.
        """
        anchor = self.anchor
        logits = features @ anchor.weights + anchor.bias
        gradients = [
            compute_softmax(np.where(mask, logits, -np.inf)).mean(axis=0) for mask in anchor.coverage
        ]
        weights = anchor.weights @ np.transpose(gradients)
        bias = (anchor.compute_scores(features) - features @ weights).mean(axis=0)
        return self.weights + self.anchor_weight * weights, self.bias + self.anchor_weight * bias


def build_coverage(
    classes: Sequence[str],
    malignant: Sequence[str] | None,
    label_mapping: Mapping[str, str],
    parent_classes: Sequence[str],
    parent_malignant: Sequence[str] | None,
) -> np.ndarray:
    """Return the (classes, parent classes) mask of the parent classes that each of `classes` covers.

    A class covers the parent classes that match it or a label that `label_mapping` merged into it. A class
    without a match covers the parent classes of its malignancy, preferably those that no other class covers.
    `malignant` and `parent_malignant` list the malignant classes, and are None if those are unknown.
    """
    class_by_label = {name: name for name in classes} | {
        label: name for label, name in label_mapping.items() if name in classes
    }
    coverage = np.zeros((len(classes), len(parent_classes)), bool)
    # Only labels as the table has them are matched, since `--positive` can redefine "malignant".
    labels = [
        label for label in class_by_label if label in label_mapping or label not in label_mapping.values()
    ]
    pairs = [
        *match_classes(labels, parent_classes).items(),
        *((label, name) for name, label in match_classes(parent_classes, labels).items()),
    ]
    for label, parent_class in pairs:
        if label is not None and parent_class is not None:
            coverage[classes.index(class_by_label[label]), parent_classes.index(parent_class)] = True
    is_unclaimed = ~coverage.any(axis=0)
    for row, name in zip(coverage, classes, strict=True):
        if row.any():
            continue
        malignancy = name in malignant if malignant else is_malignant(name)
        candidates = np.ones(len(parent_classes), bool)
        if malignancy is not None and parent_malignant:
            candidates = np.isin(parent_classes, parent_malignant) == malignancy
        row[:] = candidates & is_unclaimed if (candidates & is_unclaimed).any() else candidates
    return coverage


def fit_transfer_head(
    anchor: Anchor,
    features: np.ndarray,
    label_sets: np.ndarray,
    folds: Sequence[tuple[np.ndarray, np.ndarray]],
    is_scored: np.ndarray,
) -> tuple[TransferHead, np.ndarray]:
    """Fit a head with the penalty of the lowest cross-validated log loss.

    Args:
        anchor: The parent's classifier.
        features: (images, features).
        label_sets: (images, classes) mask of each image's class, or of a partial label's candidates.
        folds: Grouped training and held-out row indexes.
        is_scored: The images whose loss selects the penalty.

    Returns:
        The head fitted on all images, and the (images, classes) out-of-fold scores.
    """
    features, anchors = features.astype(float), anchor.compute_scores(features.astype(float))
    mean, anchor_mean = features.mean(axis=0), anchors.mean(axis=0)
    centred = features - mean
    # The penalty leaves almost no weight on the minor components, and omitting them is several times faster.
    variances, components = np.linalg.eigh(centred.T @ centred / len(centred))
    basis = components[:, ::-1][:, : min(MAX_COMPONENT_COUNT, len(centred))] / np.sqrt(
        variances.sum() + 1e-12
    )
    inputs, anchors = centred @ basis, anchors - anchor_mean

    solutions: list[np.ndarray | None] = [None] * len(folds)
    best = None
    for penalty in PENALTIES:
        scores = np.zeros(label_sets.shape)
        for index, (rows, held_out) in enumerate(folds):
            solution = solutions[index] = _minimize_loss(
                inputs[rows], anchors[rows], label_sets[rows], penalty, solutions[index]
            )
            scores[held_out] = _compute_scores(solution, inputs[held_out], anchors[held_out])
        loss = -_compute_log_likelihoods(scores, label_sets)[is_scored].mean()
        if best and loss > best[0]:
            break
        best = loss, penalty, scores, solutions[0]
    assert best is not None
    _, penalty, scores, initial = best
    solution = _minimize_loss(inputs, anchors, label_sets, penalty, initial)
    anchor_weight, bias, weights = _split_parameters(solution, label_sets.shape[1])
    weights = basis @ weights
    return TransferHead(
        anchor, anchor_weight, weights, bias - mean @ weights - anchor_weight * anchor_mean
    ), scores


def _split_parameters(parameters: np.ndarray, class_count: int) -> tuple[float, np.ndarray, np.ndarray]:
    matrix = parameters[1:].reshape(-1, class_count)
    return float(parameters[0]), matrix[0], matrix[1:]


def _compute_scores(parameters: np.ndarray, inputs: np.ndarray, anchors: np.ndarray) -> np.ndarray:
    anchor_weight, bias, weights = _split_parameters(parameters, anchors.shape[1])
    return anchor_weight * anchors + inputs @ weights + bias


def _compute_log_likelihoods(scores: np.ndarray, label_sets: np.ndarray) -> np.ndarray:
    return np.log((compute_softmax(scores) * label_sets).sum(axis=1) + 1e-300)


def _minimize_loss(
    inputs: np.ndarray,
    anchors: np.ndarray,
    label_sets: np.ndarray,
    penalty: float,
    initial: np.ndarray | None,
) -> np.ndarray:
    class_count = label_sets.shape[1]
    precisions = np.repeat(
        [ANCHOR_PENALTY, BIAS_PENALTY, penalty], [1, class_count, inputs.shape[1] * class_count]
    )
    centre = np.eye(1, len(precisions))[0]
    # Dividing by the approximate curvature of each parameter makes L-BFGS converge in a few iterations.
    curvatures = [(anchors**2).sum(), *np.repeat([len(inputs), *(inputs**2).sum(axis=0)], class_count)]
    scales = (precisions + np.array(curvatures) / (2 * class_count)) ** -0.5

    def compute_loss_and_gradient(scaled: np.ndarray) -> tuple[float, np.ndarray]:
        deviation = scaled * scales
        scores = _compute_scores(centre + deviation, inputs, anchors)
        residuals = compute_softmax(scores) - compute_softmax(np.where(label_sets, scores, -np.inf))
        gradient = np.hstack(
            [(residuals * anchors).sum(), residuals.sum(axis=0), (inputs.T @ residuals).ravel()]
        )
        loss = precisions @ deviation**2 / 2 - _compute_log_likelihoods(scores, label_sets).sum()
        return loss, (gradient + precisions * deviation) * scales

    start = np.zeros(len(centre)) if initial is None else (initial - centre) / scales
    options = {"maxiter": MAX_ITERATION_COUNT, "ftol": 1e-6}
    return (
        centre
        + scales * minimize(compute_loss_and_gradient, start, jac=True, method="L-BFGS-B", options=options).x
    )
