"""`evaluate --recalibrate`: a new calibration and decision threshold from half of a clinic's groups."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from lesionlab.datasets.splits import TEST, VALIDATION, create_folds
from lesionlab.errors import InputError
from lesionlab.model.calibration import apply_calibration, fit_soft_targets
from lesionlab.model.ensemble import Ensemble
from lesionlab.model.label_space import BINARY_CLASSES
from lesionlab.model.manifest import DEFAULT_SENSITIVITY, Calibration, Manifest, write_manifest
from lesionlab.model.prediction_rows import OK
from lesionlab.model.training_index import add_fingerprint_set
from lesionlab.model.validation_scores import set_thresholds
from lesionlab.pipeline.held_out_scores import collect_validation_scores
from lesionlab.pipeline.scoring import EvaluationSet

MIN_GROUP_COUNT, MIN_IMAGES_PER_CLASS = 20, 5
PSEUDO_COUNT = 5
"""The model's current probabilities count as this many images, which regularizes a small sample."""


def recalibrate_model(
    model: Ensemble, evaluation_set: EvaluationSet, directory: Path, sensitivity: float | None = None
) -> tuple[pd.DataFrame, EvaluationSet]:
    """Recalibrate `model` on half of `evaluation_set`, and write it, without a card, into `directory`.

    The thresholds are set for `sensitivity`, by default the model's own target.

    Returns:
        The contents of `split.csv`, and the other half.

    Raises:
        InputError: The data has too few groups or classes.
    """
    cohort, manifest, rows = evaluation_set.cohort, model.manifest, evaluation_set.rows
    groups = cohort.groups[rows]
    if len(set(groups)) < MIN_GROUP_COUNT:
        raise InputError(
            f"--recalibrate needs {MIN_GROUP_COUNT} patients or lesions that the model has not seen, and "
            f"{cohort.name} has {len(set(groups))}. Pass a larger sample."
        )
    halves = create_folds(np.array(evaluation_set.labels), groups, 2, 0)[0]
    calibration_set, test_set = (replace(evaluation_set, rows=rows[half]) for half in halves)
    batch, _ = calibration_set.predict_images(model)
    labels = np.array(calibration_set.labels)[[status.name == OK for status in batch.statuses]]
    malignant = np.array(manifest.label_space.malignant_mask)
    names = (
        np.array(BINARY_CLASSES)[malignant.astype(int)]
        if evaluation_set.is_binary
        else np.array(manifest.classes)
    )
    candidates = labels[:, None] == names
    usable = candidates.any(axis=1)
    is_positive = candidates[usable][:, malignant].any(axis=1)
    if len(set(labels[usable])) < 2 or (malignant.any() and len(set(is_positive)) < 2):
        raise InputError(
            f"--recalibrate needs several of the model's classes, both benign and malignant, in each half of "
            f"{cohort.name}. Pass a larger sample."
        )
    variants = [np.log(values + 1e-300) for values in (batch.probabilities, batch.image_only_probabilities)]
    correction, prior = _fit_correction(manifest, variants[0][usable], candidates[usable], malignant)
    calibration, likelihood = manifest.calibration, manifest.metadata_likelihood
    changes = {
        "prior": prior.tolist(),
        "calibration": Calibration(
            scale=correction.scale * calibration.scale,
            bias=(correction.scale * np.array(calibration.bias) + correction.bias).tolist(),
        ),
        "metadata_likelihood": likelihood
        and likelihood.model_copy(update={"weight": correction.scale * likelihood.weight}),
        "inputs": [
            column.model_copy(
                update={"coefficients": np.multiply(correction.scale, column.coefficients).tolist()}
            )
            for column in manifest.inputs
        ],
    }
    manifest = manifest.model_copy(update=changes)
    if manifest.malignant:
        batch = batch._replace(
            probabilities=apply_calibration(variants[0], correction),
            image_only_probabilities=apply_calibration(variants[1], correction),
        )
        predictions = calibration_set.attach_batch(manifest, batch)
        image_only = calibration_set.attach_batch(manifest, batch, uses_metadata=False)
        sensitivity = sensitivity or manifest.target_sensitivity or DEFAULT_SENSITIVITY
        manifest = set_thresholds(manifest, collect_validation_scores(predictions, image_only), sensitivity)
    # `copyfile` drops permissions: the starter model's files may be read-only, and these copies are changed.
    directory.mkdir()
    for path in filter(Path.is_file, model.directory.iterdir()):
        shutil.copyfile(path, directory / path.name)
    model.head.save_estimators(directory)
    used_rows = calibration_set.rows[cohort.scan.readable[calibration_set.rows]]
    is_trained = np.zeros(len(used_rows), bool)
    add_fingerprint_set(directory, cohort.build_fingerprint_set(used_rows, is_trained))
    write_manifest(manifest, directory)
    splits = np.where(np.isin(rows, test_set.rows), TEST, VALIDATION)
    return pd.DataFrame(
        {"image": cohort.dataset.table["image"].iloc[rows], "group": groups, "part": splits}
    ), test_set


def _fit_correction(
    manifest: Manifest, log_probabilities: np.ndarray, candidates: np.ndarray, malignant: np.ndarray
) -> tuple[Calibration, np.ndarray]:
    """Return a calibration and the new prior. `candidates` masks the classes that each label allows."""
    probabilities, count = np.exp(log_probabilities), len(log_probabilities)
    targets = probabilities * candidates + 1e-300 * candidates
    targets = count * targets / targets.sum(axis=1, keepdims=True)
    targets = (targets + PSEUDO_COUNT * probabilities) / (count + PSEUDO_COUNT)
    proportions = targets.mean(axis=0)
    correction = fit_soft_targets(log_probabilities, targets, np.full(count, 1 / count), proportions)
    # `prediction` divides by the prior, so a class that is scarce in the sample must not get a tiny one.
    is_represented = candidates[candidates.sum(axis=1) == 1].sum(axis=0) >= MIN_IMAGES_PER_CLASS
    prior = np.where(is_represented, proportions, manifest.prior * proportions / probabilities.mean(axis=0))
    for mask in (malignant, ~malignant):
        if mask.any():
            prior[mask] *= proportions[mask].sum() / prior[mask].sum()
    return correction, prior
