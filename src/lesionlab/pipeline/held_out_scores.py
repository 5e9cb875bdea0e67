"""The validation scores of a model, from its predictions for held-out images."""

import numpy as np

from lesionlab.model.manifest import HeldOutRisks, ValidationScores
from lesionlab.model.prediction_rows import get_probability_columns
from lesionlab.model.validation_scores import summarize_risks
from lesionlab.pipeline.scoring import LabelledPredictions


def collect_validation_scores(
    predictions: LabelledPredictions, image_only: LabelledPredictions
) -> ValidationScores:
    """Summarize the held-out `predictions`, and those for the same rows without metadata, `image_only`."""
    lesion_scores = []
    if predictions.lesions and image_only.lesions and len(predictions.lesions.rows) < len(predictions.rows):
        lesion_scores = _summarize_predictions(predictions.lesions, image_only.lesions)
    return ValidationScores(
        images=_summarize_predictions(predictions, image_only),
        lesions=lesion_scores,
        rejection_rate=1 - predictions.is_accepted.sum() / max(predictions.is_readable.sum(), 1),
    )


def _summarize_predictions(*variants: LabelledPredictions) -> list[HeldOutRisks]:
    first = variants[0]
    is_malignant = first.table["label"].map(first.malignancy_by_label)
    mask = first.is_accepted & is_malignant.notna().to_numpy()
    # A fold's model may lack a class, whose probability is then 0.
    columns = get_probability_columns(first.label_space)
    return summarize_risks(
        [np.nan_to_num(variant.table[mask].reindex(columns=columns).to_numpy(float)) for variant in variants],
        first.label_space,
        first.table["label"][mask].to_numpy(object),
        is_malignant[mask].to_numpy(bool),
        first.cohort.sources[first.rows[mask]],
    )
