"""The stages that are fitted on held-out probabilities, and the manifest that records them.

They are the fusion of a lesion's images, the coefficients of `--inputs`, and the decision thresholds. The
validation rows may also be training rows, if their probabilities are out-of-fold.
"""

from collections.abc import Sequence

import numpy as np

from lesionlab.datasets.input_values import collect_input_values
from lesionlab.datasets.lesions import get_image_types, name_lesions
from lesionlab.model.calibration import adjust_prior, compute_softmax
from lesionlab.model.input_columns import apply_metadata
from lesionlab.model.lesion_fusion import LesionLogRatios
from lesionlab.model.lesion_rows import encode_lesion_names, group_image_rows, select_label_rows
from lesionlab.model.manifest import HeldOutRisks, Manifest, ValidationScores
from lesionlab.model.metadata import Metadata
from lesionlab.model.metadata_likelihood import LabelledMetadata, apply_metadata_likelihood
from lesionlab.model.validation_scores import set_thresholds, summarize_risks
from lesionlab.pipeline.cohort import Cohort
from lesionlab.pipeline.input_checks import resolve_input_names
from lesionlab.pipeline.input_stage import fit_inputs
from lesionlab.pipeline.partition import Partition
from lesionlab.pipeline.planning import RunPlan
from lesionlab.training.fit import FittedRecipe
from lesionlab.training.fit_inputs import FitData
from lesionlab.training.samples import Samples


def compute_validation_probabilities(
    recipe: FittedRecipe, data: FitData, cohort: Cohort, manifest: Manifest
) -> np.ndarray:
    """Return the probabilities of `recipe` for `data.validation`, with all metadata that `manifest` reads."""
    image_only = adjust_prior(recipe.head.validation_probabilities, data.train.prior, manifest.prior)
    metadata = _attach_inputs(data.validation, cohort, [column.name for column in manifest.inputs]).metadata
    return apply_metadata(image_only, manifest, metadata)


def build_manifest(
    plan: RunPlan, partition: Partition, recipe: FittedRecipe, data: FitData, costs: list[list[float]] | None
) -> Manifest:
    """Fit the final stages on `data.validation`, and return the manifest of `recipe` with them.

    Args:
        plan: The run's settings.
        partition: The splits that `data` was drawn from.
        recipe: The fitted members and head.
        data: The training and validation samples.
        costs: The cost matrix of `--costs`.
    """
    cohort, validation, classes = partition.cohort, data.validation, partition.classes
    manifest = Manifest(
        method=plan.config.method.name,
        classes=classes,
        prior=data.train.prior.tolist(),
        members=[member.architecture for member in recipe.members],
        head=recipe.head.head.layout,
        calibration=recipe.head.calibration,
        metadata_likelihood=recipe.head.metadata_likelihood,
        costs=costs,
        label_mapping={
            label: name for label, name in cohort.dataset.label_mapping.items() if name in classes
        },
        malignant=partition.malignant_classes,
        target_sensitivity=plan.config.decision.target_sensitivity,
        synthetic=cohort.is_synthetic,
        downsamples=True,
        has_ood_detector=True,
    ).adjust_prior(partition.prior.tolist())
    # The stages are fitted at the prior of the samples. Their parameters hold for any other prior.
    image_only, prior = recipe.head.validation_probabilities, data.train.prior
    is_positive = np.array(manifest.label_space.malignant_mask)[validation.labels]
    lesion_names = name_lesions(cohort.dataset.table)[validation.rows]
    image_rows = list(group_image_rows(lesion_names).values())
    label_rows = select_label_rows(image_rows, is_positive)
    image_types = get_image_types(cohort.dataset.table, cohort.dataset.columns)[validation.rows]
    log_ratios = LesionLogRatios(image_only, prior, encode_lesion_names(lesion_names), image_types)
    fusion = log_ratios.fit_fusion(validation.labels[label_rows], validation.groups[label_rows])

    input_names, inputs = resolve_input_names(cohort, plan.config.input_columns), None
    held_out = _attach_inputs(validation, cohort, input_names)
    if input_names:
        baseline = apply_metadata_likelihood(image_only, manifest.metadata_likelihood, held_out.metadata)
        train = _attach_inputs(data.train, cohort, input_names)
        inputs = fit_inputs(input_names, train, held_out, baseline, partition.seed)
    manifest = manifest.model_copy(
        update={"lesion_fusion": fusion, "inputs": inputs.columns if inputs else []}
    )
    if not manifest.malignant:
        return manifest

    def summarize_cases(
        probabilities: np.ndarray, metadata: Metadata, rows: np.ndarray
    ) -> list[HeldOutRisks]:
        without_metadata = adjust_prior(probabilities, prior, manifest.prior)
        with_metadata = apply_metadata_likelihood(without_metadata, manifest.metadata_likelihood, metadata)
        if inputs:
            terms = inputs.compute_held_out_terms(metadata, rows)
            with_metadata = compute_softmax(np.log(with_metadata + 1e-300) + terms)
        labels, sources = (values[validation.rows[rows]] for values in (cohort.labels, cohort.sources))
        return summarize_risks(
            [with_metadata, without_metadata], manifest.label_space, labels, is_positive[rows], sources
        )

    lesion_scores = []
    if len(image_rows) < len(validation):
        lesion_scores = summarize_cases(
            log_ratios.compute_probabilities(fusion), held_out.metadata.combine_rows(image_rows), label_rows
        )
    image_scores = summarize_cases(image_only, held_out.metadata, np.arange(len(validation)))
    scores = ValidationScores(images=image_scores, lesions=lesion_scores)
    return set_thresholds(manifest, scores, plan.config.decision.target_sensitivity)


def _attach_inputs(samples: Samples, cohort: Cohort, input_names: Sequence[str]) -> LabelledMetadata:
    values = collect_input_values(cohort.dataset.columns.iloc[samples.rows], input_names)
    return LabelledMetadata(samples.metadata._replace(inputs=values), samples.labels, samples.groups)
