"""Fitting the coefficients of `--inputs`: a ridge regression on what the held-out probabilities leave out."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from lesionlab.datasets.splits import create_folds
from lesionlab.model.input_columns import create_input_column, encode_input
from lesionlab.model.manifest import InputColumn
from lesionlab.model.metadata import Metadata
from lesionlab.model.metadata_likelihood import CANDIDATE_WEIGHTS, LabelledMetadata

FOLD_COUNT = 5
CANDIDATE_PENALTIES = (256.0, 64.0, 16.0, 4.0, 1.0)
TRAINING_PENALTY, MISSINGNESS_PENALTY = 4.0, 0.25


@dataclass(frozen=True)
class FittedInputs:
    """The result of `fit_inputs`."""

    columns: list[InputColumn]
    fold_coefficients: np.ndarray
    """(folds, features, classes) coefficients, each fitted without that fold."""
    folds: np.ndarray
    """The fold of each held-out row."""

    def compute_held_out_terms(self, metadata: Metadata, rows: np.ndarray) -> np.ndarray:
        """Return the terms for `metadata`, each fitted without the group of its held-out row in `rows`."""
        features = np.hstack([encode_input(column, metadata) for column in self.columns])
        return np.einsum(
            "fnc,nf->nc",
            features @ self.fold_coefficients,
            np.eye(len(self.fold_coefficients))[self.folds[rows]],
        )


def fit_inputs(
    names: Sequence[str],
    train: LabelledMetadata,
    held_out: LabelledMetadata,
    probabilities: np.ndarray,
    seed: int,
) -> FittedInputs:
    """Fit the inputs' effect on top of a model's probabilities. Grouped cross-validation picks the penalty.

    Args:
        names: The inputs, at least one.
        train: Rows without held-out probabilities. Those in other groups than `held_out` give the
            coefficients that the penalty shrinks towards, so that a small `held_out` suffices.
        held_out: The rows of `probabilities`.
        probabilities: (n_rows, n_classes) probabilities of a model that was not fitted on these rows.
        seed: The seed of the folds.
    """
    train = train.select_rows(np.flatnonzero(~np.isin(train.groups, held_out.groups)))
    groups = np.concatenate([train.groups, held_out.groups])
    columns = [
        create_input_column(
            name, train.metadata.get_input_texts(name) + held_out.metadata.get_input_texts(name), groups
        )
        for name in names
    ]
    class_count, labels = probabilities.shape[1], held_out.labels
    train_features, train_offsets = _build_design(columns, train, np.zeros((len(train.labels), class_count)))
    features, offsets = _build_design(columns, held_out, np.log(probabilities + 1e-12))
    marginal = _fit_ridge(train_features, train_offsets, train.labels, TRAINING_PENALTY)
    # The inputs are correlated with the image, so only a part of their marginal effect is new.
    centre = min(
        (weight * marginal for weight in CANDIDATE_WEIGHTS),
        key=lambda candidate: _compute_loss(offsets + features @ candidate, labels),
    )
    offsets = offsets + features @ centre
    splits = create_folds(labels, held_out.groups, FOLD_COUNT, seed)
    folds = np.zeros(len(labels), int)
    for index, (_, rows) in enumerate(splits):
        folds[rows] = index
    deviations = {
        penalty: np.array(
            [_fit_ridge(features[rows], offsets[rows], labels[rows], penalty) for rows, _ in splits]
        )
        for penalty in CANDIDATE_PENALTIES
    }

    def compute_held_out_loss(penalty: float) -> float:
        return sum(
            _compute_loss(offsets[rows] + features[rows] @ deviation, labels[rows])
            for deviation, (_, rows) in zip(deviations[penalty], splits, strict=True)
        )

    penalty = min(CANDIDATE_PENALTIES, key=compute_held_out_loss)
    coefficients = centre + _fit_ridge(features, offsets, labels, penalty)
    blocks = np.split(coefficients, np.cumsum([column.feature_count for column in columns])[:-1])
    columns = [
        column.model_copy(update={"coefficients": block.tolist()})
        for column, block in zip(columns, blocks, strict=True)
    ]
    return FittedInputs(columns, centre + deviations[penalty], folds)


def _build_design(
    columns: Sequence[InputColumn], rows: LabelledMetadata, offsets: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the encoded inputs of `rows`, and `offsets` plus what the missing-value pattern explains.

    Which values a clinic records depends on its suspicion. That effect is absorbed here and never stored.
    An input with a single category is a tick box, whose blank is a value.
    """
    blocks = [encode_input(column, rows.metadata) for column in columns]
    is_recorded = [block.any(axis=1) for block in blocks if block.shape[1] > 1]
    indicators = np.column_stack([np.ones(len(offsets)), *is_recorded])
    return np.hstack(blocks), offsets + indicators @ _fit_ridge(
        indicators, offsets, rows.labels, MISSINGNESS_PENALTY
    )


def _fit_ridge(features: np.ndarray, offsets: np.ndarray, labels: np.ndarray, penalty: float) -> np.ndarray:
    """Fit a multinomial regression with fixed `offsets`, which scikit-learn does not support."""
    shape, targets = (features.shape[1], offsets.shape[1]), np.eye(offsets.shape[1])[labels]
    if not features.size:
        return np.zeros(shape)

    def compute_loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        log_probabilities = log_softmax(offsets + features @ parameters.reshape(shape), axis=1)
        loss = penalty * parameters @ parameters / 2 - (targets * log_probabilities).sum()
        return loss, (features.T @ (np.exp(log_probabilities) - targets)).ravel() + penalty * parameters

    return minimize(
        compute_loss_and_gradient, np.zeros(np.prod(shape)), jac=True, method="L-BFGS-B"
    ).x.reshape(shape)


def _compute_loss(scores: np.ndarray, labels: np.ndarray) -> float:
    return float(-log_softmax(scores, axis=1)[np.arange(len(labels)), labels].sum())
