"""Conversion of fitted scikit-learn estimators to ONNX nodes. Every tensor has one row per image.

An estimator is identified by its class name, and only its data attributes are read. The same code
therefore converts a live estimator and a `StoredObject` from a model of format 1 to 3.
"""

from typing import Any

import numpy as np
from onnx import TensorProto

from lesionlab.model.graph import Graph, Value
from lesionlab.model.head import Estimator

PROBABILITY_FLOOR = 0.005
"""Added before taking logarithms: forests and nearest neighbours give 0 to classes that are possible."""
_COLUMN_AXIS = np.array([1])


class UnsupportedEstimatorError(TypeError):
    """An estimator, or one of its settings, has no ONNX conversion."""

    def __init__(self, estimator: Estimator) -> None:
        super().__init__(f"{_get_class_name(estimator)} has no ONNX conversion with these settings")


def get_input_width(estimator: Estimator) -> int:
    """Return the number of columns that `estimator` was fitted on."""
    if _get_class_name(estimator) == "Pipeline":
        return get_input_width(estimator.steps[0][1])
    return int(estimator.n_features_in_)


def build_transform(graph: Graph, step: Estimator, rows: Value) -> Value:
    """Add nodes that compute a transformer's `transform`.

    Args:
        graph: The graph to extend.
        step: A fitted transformer.
        rows: (n_images, n_features) tensor.

    Returns:
        The transformed rows.

    Raises:
        UnsupportedEstimatorError: `step` has no conversion.
    """
    match _get_class_name(step):
        case "Pipeline":
            rows, last_step = _build_preprocessing(graph, step, rows)
            return build_transform(graph, last_step, rows)
        case "ColumnTransformer" if not step.transformer_weights:
            indices = np.arange(step.n_features_in_)
            blocks = [
                build_transform(graph, transformer, graph.select_columns(rows, indices[columns]))
                for _, transformer, columns in step.transformers_
                if transformer != "drop"
            ]
            return graph.concatenate_columns(blocks)
        case "FunctionTransformer" if step.func is None:
            return rows
        case "StandardScaler" if step.with_mean and step.with_std:
            return graph.add_node("Div", graph.add_node("Sub", rows, step.mean_), step.scale_)
        case "PCA" if not step.whiten:
            return graph.add_affine(graph.add_node("Sub", rows, step.mean_), step.components_.T, 0)
        case "Nystroem" if not step.kernel_params:
            kernel = _build_kernel(graph, step, rows, step.components_, step.gamma or 1 / step.n_features_in_)
            return graph.add_affine(kernel, step.normalization_.T, 0)
        case "KernelPCA":
            roots = np.sqrt(step.eigenvalues_.astype(float))
            weights = np.divide(
                step.eigenvectors_, roots, np.zeros(step.eigenvectors_.shape), where=roots > 0
            )
            # Centring the kernel is linear, so it is merged into the projection.
            offset = step._centerer.K_fit_all_ - step._centerer.K_fit_rows_.astype(float)
            kernel = _build_kernel(graph, step, rows, step.X_fit_, step.gamma_)
            return graph.add_affine(kernel, weights - weights.mean(axis=0), offset @ weights)
    raise UnsupportedEstimatorError(step)


def build_class_scores(graph: Graph, estimator: Estimator, rows: Value, class_count: int) -> Value:
    """Add nodes that compute a classifier's margins or, if it has none, its log probabilities.

    A class that was absent from the estimator's training data gets the row's lowest score.

    Args:
        graph: The graph to extend.
        estimator: A fitted classifier whose labels are class indices.
        rows: (n_images, n_features) tensor.
        class_count: The model's number of classes.

    Returns:
        An (n_images, `class_count`) tensor.

    Raises:
        UnsupportedEstimatorError: `estimator` has no conversion.
    """
    rows, classifier = _build_preprocessing(graph, estimator, rows)
    fitted_count = len(classifier.classes_)
    if build_probabilities := _PROBABILITY_BUILDERS.get(_get_class_name(classifier)):
        probabilities = build_probabilities(graph, classifier, rows)
        scores = graph.add_node("Log", graph.add_node("Add", probabilities, PROBABILITY_FLOOR))
    else:
        scores = _build_margins(graph, classifier, rows)
        if fitted_count == 2:
            scores = graph.add_node("Mul", scores, [-0.5, 0.5])
    indices = np.full(class_count, fitted_count)
    indices[classifier.classes_] = np.arange(fitted_count)
    lowest = graph.add_node("ReduceMin", scores, _COLUMN_AXIS)
    return graph.select_columns(graph.concatenate_columns([scores, lowest]), indices)


def _get_class_name(estimator: Estimator) -> str:
    return getattr(estimator, "stored_class_name", type(estimator).__name__)


def _build_preprocessing(graph: Graph, estimator: Estimator, rows: Value) -> tuple[Value, Estimator]:
    """Apply every step of a pipeline, nested or not, but the last. Return the rows and that step."""
    while _get_class_name(estimator) == "Pipeline":
        *transformers, estimator = (step for _, step in estimator.steps)
        for transformer in transformers:
            rows = build_transform(graph, transformer, rows)
    return rows, estimator


def _build_margins(graph: Graph, estimator: Estimator, rows: Value) -> Value:
    """Add nodes that compute `decision_function`, which has one column if there are two classes."""
    rows, classifier = _build_preprocessing(graph, estimator, rows)
    match _get_class_name(classifier):
        case "LinearSVC" | "LogisticRegression" | "SharedWeightRegression":
            return graph.add_affine(rows, classifier.coef_.T, classifier.intercept_)
        case "OneVsRestClassifier":
            return graph.concatenate_columns(
                [_build_margins(graph, binary, rows) for binary in classifier.estimators_]
            )
        case "SVC" if classifier.decision_function_shape == "ovr":
            kernel = _build_kernel(graph, classifier, rows, classifier.support_vectors_, classifier._gamma)
            if len(classifier.classes_) == 2:
                return graph.add_affine(kernel, classifier.dual_coef_.T, classifier.intercept_)
            return _build_one_vs_one_scores(graph, classifier, kernel)
    raise UnsupportedEstimatorError(classifier)


def _build_one_vs_one_scores(graph: Graph, svm: Estimator, kernel: Value) -> Value:
    """Score a multiclass SVM: each class's pairwise wins, plus a tie-breaker from its margins."""
    class_count = len(svm.classes_)
    support_classes = np.repeat(np.arange(class_count), svm._n_support)
    first, second = np.triu_indices(class_count, 1)
    weights = svm.dual_coef_[second - 1] * (support_classes == first[:, None]) + svm.dual_coef_[first] * (
        support_classes == second[:, None]
    )
    margins = graph.add_affine(kernel, weights.T, svm.intercept_)
    pair_signs = np.eye(class_count)[first] - np.eye(class_count)[second]
    first_wins = graph.add_node("Cast", graph.add_node("GreaterOrEqual", margins, 0.0), to=TensorProto.DOUBLE)
    wins = graph.add_affine(first_wins, pair_signs, np.arange(class_count))
    margin_sums = graph.add_affine(margins, pair_signs, 0)
    denominators = graph.add_node("Mul", graph.add_node("Add", graph.add_node("Abs", margin_sums), 1.0), 3.0)
    return graph.add_node("Add", wins, graph.add_node("Div", margin_sums, denominators))


def _build_kernel(graph: Graph, estimator: Estimator, rows: Value, centres: np.ndarray, gamma: Any) -> Value:
    """Add nodes that compute `estimator.kernel` between `rows` and `centres`."""
    if estimator.kernel == "rbf":
        distances = _build_squared_distances(graph, rows, centres)
        return graph.add_node("Exp", graph.add_node("Mul", distances, -float(gamma)))
    if estimator.kernel == "poly" and None not in (estimator.coef0, estimator.degree):
        products = graph.add_node("Gemm", rows, centres, transB=1)
        bases = graph.add_node("Add", graph.add_node("Mul", products, float(gamma)), float(estimator.coef0))
        return graph.add_node("Pow", bases, float(estimator.degree))
    raise UnsupportedEstimatorError(estimator)


def _build_squared_distances(graph: Graph, rows: Value, centres: np.ndarray) -> Value:
    squared_norms = np.einsum("ij,ij->i", centres, centres, dtype=float)
    centre_terms = graph.add_node("Gemm", rows, centres, squared_norms, alpha=-2.0, transB=1)
    return graph.add_node("Add", centre_terms, graph.add_node("ReduceSumSquare", rows, _COLUMN_AXIS))


def _build_forest_probabilities(graph: Graph, forest: Estimator, rows: Value) -> Value:
    """Descend all trees together, one level at a time. A leaf is its own child, so it is never left."""
    trees = [estimator.tree_ for estimator in forest.estimators_]
    node_counts = [len(tree.feature) for tree in trees]
    roots = np.cumsum([0, *node_counts[:-1]], dtype=np.int32)
    children = np.concatenate([np.column_stack([tree.children_left, tree.children_right]) for tree in trees])
    children = np.where(
        children < 0, np.arange(len(children))[:, None], children + np.repeat(roots, node_counts)[:, None]
    )
    left_children, right_children = (graph.add_constant(column) for column in children.T.astype(np.int32))
    features = graph.add_constant(np.concatenate([tree.feature.clip(0) for tree in trees], dtype=np.int32))
    thresholds = graph.add_constant(np.concatenate([tree.threshold for tree in trees]))
    batch_shape = graph.add_node("Concat", graph.add_node("Shape", rows, end=1), [len(trees)], axis=0)
    nodes = graph.add_node("Expand", roots, batch_shape)
    # The node count bounds the loop if an archive's `max_depth` is corrupt.
    for _ in range(min(max(tree.max_depth for tree in trees), max(node_counts))):
        values = graph.add_node("GatherElements", rows, graph.add_node("Gather", features, nodes), axis=1)
        nodes = graph.add_node(
            "Where",
            graph.add_node("Greater", values, graph.add_node("Gather", thresholds, nodes)),
            graph.add_node("Gather", right_children, nodes),
            graph.add_node("Gather", left_children, nodes),
        )
    class_fractions = np.concatenate([tree.value[:, 0] for tree in trees], dtype=np.float32)
    return _build_row_average(graph, class_fractions, nodes)


def _build_neighbour_probabilities(graph: Graph, knn: Estimator, rows: Value) -> Value:
    if (knn.weights, knn.effective_metric_) != ("uniform", "euclidean"):
        raise UnsupportedEstimatorError(knn)
    distances = _build_squared_distances(graph, rows, knn._fit_X)
    _, neighbours = graph.add_node_with_outputs("TopK", 2, distances, [knn.n_neighbors], largest=0)
    return _build_row_average(graph, np.eye(len(knn.classes_))[knn._y], neighbours)


def _build_row_average(graph: Graph, table: np.ndarray, indices: Value) -> Value:
    """Average, for each image, the rows of `table` that the (n_images, k) `indices` select."""
    return graph.add_node("ReduceMean", graph.add_node("Gather", table, indices), _COLUMN_AXIS, keepdims=0)


def _build_mlp_probabilities(graph: Graph, mlp: Estimator, rows: Value) -> Value:
    if mlp.activation != "relu":
        raise UnsupportedEstimatorError(mlp)
    for index, (weights, bias) in enumerate(zip(mlp.coefs_, mlp.intercepts_, strict=True)):
        rows = graph.add_affine(graph.add_node("Relu", rows) if index else rows, weights, bias)
    return (
        _build_binary_probabilities(graph, rows) if mlp.n_outputs_ == 1 else graph.add_node("Softmax", rows)
    )


def _build_calibrated_probabilities(graph: Graph, calibrated: Estimator, rows: Value) -> Value:
    """Apply Platt scaling to each class's margin, and normalise the results."""
    if calibrated.method != "sigmoid" or len(calibrated.calibrated_classifiers_) != 1:
        raise UnsupportedEstimatorError(calibrated)
    (classifier,) = calibrated.calibrated_classifiers_
    slopes, intercepts = np.array([[sigmoid.a_, sigmoid.b_] for sigmoid in classifier.calibrators]).T
    margins = _build_margins(graph, classifier.estimator, rows)
    logits = graph.add_node("Sub", graph.add_node("Mul", margins, -slopes), intercepts)
    if len(calibrated.classes_) == 2:
        return _build_binary_probabilities(graph, logits)
    # The offset makes the classes equally probable if every sigmoid underflows to 0.
    sigmoids = graph.add_node("Add", graph.add_node("Sigmoid", logits), 1e-300)
    return graph.add_node("Div", sigmoids, graph.add_node("ReduceSum", sigmoids, _COLUMN_AXIS))


def _build_binary_probabilities(graph: Graph, logit: Value) -> Value:
    return graph.add_node("Sigmoid", graph.add_node("Mul", logit, [-1.0, 1.0]))


_PROBABILITY_BUILDERS = {
    "BalancedMLPClassifier": _build_mlp_probabilities,
    "CalibratedClassifierCV": _build_calibrated_probabilities,
    "KNeighborsClassifier": _build_neighbour_probabilities,
    "MLPClassifier": _build_mlp_probabilities,
    "RandomForestClassifier": _build_forest_probabilities,
}
