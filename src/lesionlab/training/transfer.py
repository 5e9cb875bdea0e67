"""A new head on frozen networks, or their fine-tuning where validation prefers it."""

import math
import shutil
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from lesionlab.datasets.splits import create_folds
from lesionlab.model.calibration import apply_calibration, fit_calibration, is_significant_gain
from lesionlab.model.head import HeadSession
from lesionlab.model.manifest import HeadLayout
from lesionlab.model.member import MemberOutputs
from lesionlab.training.embedding import Embedder
from lesionlab.training.fit import FittedRecipe, fit_recipe
from lesionlab.training.fit_inputs import FitContext, FitData
from lesionlab.training.heads import FOLD_COUNT, EstimatorHead, FittedHead, fit_likelihood
from lesionlab.training.members import FittedMember
from lesionlab.training.plan import Recipe
from lesionlab.training.samples import Samples
from lesionlab.training.transfer_head import Anchor, fit_transfer_head

EMBEDDING_TIME_FRACTION = 0.3
"""Of the time, where fine-tuning follows."""
HEAD_TIME_FRACTION = 0.08
"""Of the time, for fitting the head after the embedding."""


@dataclass(frozen=True)
class TransferData:
    """What the head on frozen networks is fitted on."""

    embedder: Embedder
    samples: Samples
    """The training and the validation samples together, including those with partial labels."""
    is_parent_trained: np.ndarray
    """For each of `samples`, whether the parent was trained on its group. Those calibrate nothing."""
    coverage: np.ndarray
    """The result of `build_coverage`."""
    embeds_all: bool
    """Whether the time limit is ignored while embedding, because later folds reuse the features."""


def fit_transfer_recipe(
    recipe: Recipe,
    transfer: TransferData,
    data: FitData,
    context: FitContext,
    directory: Path,
    time_limit_seconds: float,
) -> tuple[FittedRecipe, FitData]:
    """Fit a head on the frozen networks. Also fine-tune members that have a schedule, and keep the better.

    The other parameters, and the errors, are those of `fit_recipe`.

    Returns:
        The fitted recipe, and `data` with the samples that have held-out probabilities as its `validation`.
    """
    start_time, fine_tunes = time.monotonic(), any(member.schedule for member in recipe.members)
    fraction = EMBEDDING_TIME_FRACTION if fine_tunes else 1 - HEAD_TIME_FRACTION
    deadline = math.inf if transfer.embeds_all else start_time + fraction * time_limit_seconds
    features = transfer.embedder.compute_features(
        transfer.samples, deadline, data.test_count * (not fine_tunes)
    )
    with tempfile.TemporaryDirectory() as frozen_directory:
        frozen, frozen_data = _fit_frozen(transfer, features, data, context.seed, Path(frozen_directory))
        if fine_tunes:
            existing = set(directory.iterdir())
            tuned = fit_recipe(
                recipe, data, context, directory, start_time + time_limit_seconds - time.monotonic()
            )
            if _is_significantly_better(tuned.head, data.validation, frozen.head, frozen_data.validation):
                tuned.head.notes.append("Fine-tuning beat the frozen networks on validation data.")
                return tuned, data
            frozen.head.notes.append("Fine-tuning did not beat the frozen networks on validation data.")
            frozen = replace(frozen, cached_seconds=tuned.cached_seconds)
            for path in set(directory.iterdir()) - existing:
                path.unlink()
        for path in Path(frozen_directory).iterdir():
            shutil.move(path, directory / path.name)
    return frozen, frozen_data


def _fit_frozen(
    transfer: TransferData, features: np.ndarray, data: FitData, seed: int, directory: Path
) -> tuple[FittedRecipe, FitData]:
    embedder, samples, prior = (
        transfer.embedder,
        transfer.samples.select_rows(slice(len(features))),
        data.train.prior,
    )
    layers, has_class = embedder.output_layers, samples.labels < len(prior)
    anchor = Anchor(
        np.vstack([weights for weights, _ in layers]) / len(layers),
        np.mean([bias for _, bias in layers], axis=0),
        transfer.coverage,
    )
    folds = create_folds(samples.labels, samples.groups, FOLD_COUNT, seed)
    is_scored = has_class & ~transfer.is_parent_trained[: len(features)]
    linear_head, scores = fit_transfer_head(
        anchor, features, samples.get_label_sets()[samples.labels], folds, is_scored
    )
    held_out = samples.select_rows(np.flatnonzero(is_scored))
    calibration = fit_calibration(scores[is_scored], held_out.labels, prior, logits=True)
    probabilities = apply_calibration(scores[is_scored], calibration)
    likelihood, notes = fit_likelihood(
        samples.select_rows(np.flatnonzero(has_class)), held_out, probabilities
    )
    if len(features) < len(transfer.samples):
        notes.append(
            f"The time limit let the head fit on {len(features):,} of {len(transfer.samples):,} images."
        )

    layout = HeadLayout(reads="features", fitted=True)
    head = EstimatorHead(layout, len(prior), HeadSession(linear_head.convert_to_onnx()))
    head.save_estimators(directory)
    weights, bias = linear_head.fit_linear_layer(features)
    boundaries, members = np.cumsum([len(layer) for layer, _ in layers])[:-1], []
    for architecture, member_weights, member_features in zip(
        embedder.members,
        np.split(weights, boundaries),
        np.hsplit(features[is_scored], boundaries),
        strict=True,
    ):
        _copy_member(
            embedder.directory / architecture.name,
            directory,
            len(layers) * member_weights,
            bias - np.log(prior),
        )
        outputs = MemberOutputs(member_features, scores[is_scored])
        members.append(FittedMember(architecture, None, None, outputs, None, 0.0, 0.0))
    fitted_head = FittedHead(head, calibration, likelihood, probabilities, notes)
    return FittedRecipe(members, fitted_head, {}, [], 0.0), replace(data, validation=held_out)


def _copy_member(stem: Path, directory: Path, weights: np.ndarray, bias: np.ndarray) -> None:
    """Copy the member at `stem`, with an output layer for the new classes in its safetensors file.

    That file takes precedence where a later run starts from this model or distils it. The ONNX network keeps
    the parent's logits, which the head does not read.
    """
    shutil.copyfile(f"{stem}.onnx", directory / f"{stem.name}.onnx")
    layer = {"output.weight": weights.T, "output.bias": bias}
    tensors = {name: np.ascontiguousarray(values, np.float32) for name, values in layer.items()}
    with safe_open(f"{stem}.safetensors", "np") as source:
        metadata = source.metadata()
    save_file(load_file(f"{stem}.safetensors") | tensors, directory / f"{stem.name}.safetensors", metadata)


def _is_significantly_better(
    head: FittedHead, samples: Samples, other_head: FittedHead, other_samples: Samples
) -> bool:
    """Whether the log loss of `head` on the common samples is lower by one standard error, over groups."""
    _, indexes, other_indexes = np.intersect1d(samples.rows, other_samples.rows, return_indices=True)
    if not len(indexes):
        return False
    labels = samples.labels[indexes]
    ratios = (
        head.validation_probabilities[indexes, labels]
        / other_head.validation_probabilities[other_indexes, labels]
    )
    return is_significant_gain(np.log(ratios), samples.groups[indexes])
