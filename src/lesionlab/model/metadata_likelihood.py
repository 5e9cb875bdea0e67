"""Updating image-only probabilities with log likelihood ratios for age, sex and site (0 if unknown)."""

from typing import NamedTuple

import numpy as np

from lesionlab.model.calibration import compute_softmax, is_significant_gain
from lesionlab.model.manifest import AGE_KNOTS, MetadataLikelihood
from lesionlab.model.metadata import Metadata, find_common_values

SMOOTHING_GROUP_COUNT = 20
"""Pseudo-count of groups with the overall class distribution, which shrinks a rare value's ratios to 0."""
AGE_BANDWIDTH_YEARS = 15
"""Half-width of the triangular kernel around each age knot."""
CANDIDATE_WEIGHTS = (0.25, 0.5, 0.75)
"""All below 1, because age, sex and site are correlated with the image and with each other."""
FOLD_COUNT = 5


class LabelledMetadata(NamedTuple):
    """Each image's metadata, class index and group."""

    metadata: Metadata
    labels: np.ndarray
    groups: np.ndarray

    def select_rows(self, rows: np.ndarray) -> LabelledMetadata:
        """Return the images at `rows`."""
        return LabelledMetadata(self.metadata.select_rows(rows), self.labels[rows], self.groups[rows])


def apply_metadata_likelihood(
    probabilities: np.ndarray, likelihood: MetadataLikelihood | None, metadata: Metadata
) -> np.ndarray:
    """Update (n_images, n_classes) `probabilities` with `metadata`; return them if `likelihood` is None."""
    if likelihood is None:
        return probabilities
    log_ratios = _compute_log_ratios(likelihood, metadata)
    return compute_softmax(np.log(probabilities + 1e-300) + likelihood.weight * log_ratios)


def _compute_log_ratios(likelihood: MetadataLikelihood, metadata: Metadata) -> np.ndarray:
    age_columns = [np.interp(metadata.age, AGE_KNOTS, at_knots) for at_knots in np.transpose(likelihood.age)]
    log_ratios = np.nan_to_num(np.column_stack(age_columns))
    for values, table in ((metadata.sex, likelihood.sex), (metadata.site, likelihood.site)):
        for value, row in table.items():
            log_ratios[values == value] += row
    return log_ratios


def fit_tuned_likelihood(
    train: tuple[Metadata, np.ndarray, np.ndarray],
    held_out: tuple[Metadata, np.ndarray, np.ndarray],
    probabilities: np.ndarray,
) -> MetadataLikelihood | None:
    """Estimate the ratios on `train`, and choose the weight that minimises the log loss on `held_out`.

    The two may share groups: each held-out image is scored with ratios that were fitted without its group.

    Args:
        train: The fields of `LabelledMetadata`.
        held_out: Likewise.
        probabilities: (n_images, n_classes) image-only probabilities of `held_out`.

    Returns:
        The ratios with that weight, or None unless the log loss falls by more than one standard error.
    """
    fitting, tuning, class_count = (
        LabelledMetadata(*train),
        LabelledMetadata(*held_out),
        probabilities.shape[1],
    )
    likelihood = fit_metadata_likelihood(*fitting, class_count)
    log_ratios = _compute_log_ratios(likelihood, tuning.metadata)
    shared_groups = np.random.default_rng(0).permutation(sorted(set(fitting.groups) & set(tuning.groups)))
    for fold in range(min(FOLD_COUNT, len(shared_groups))):
        fold_groups = set(shared_groups[fold::FOLD_COUNT].tolist())
        is_excluded, is_scored = (
            np.array([group in fold_groups for group in rows.groups.tolist()]) for rows in (fitting, tuning)
        )
        fold_likelihood = fit_metadata_likelihood(*fitting.select_rows(~is_excluded), class_count)
        log_ratios[is_scored] = _compute_log_ratios(fold_likelihood, tuning.metadata.select_rows(is_scored))
    true_class = np.arange(len(tuning.labels)), tuning.labels
    log_probabilities, gains = np.log(probabilities + 1e-300), []
    for weight in CANDIDATE_WEIGHTS:
        updated = compute_softmax(log_probabilities + weight * log_ratios)[true_class]
        gains.append(np.log(updated + 1e-300) - log_probabilities[true_class])
    best = int(np.argmax([gain.sum() for gain in gains]))
    if not is_significant_gain(gains[best], tuning.groups):
        return None
    return likelihood.model_copy(update={"weight": CANDIDATE_WEIGHTS[best]})


def fit_metadata_likelihood(
    metadata: Metadata, labels: np.ndarray, groups: np.ndarray, class_count: int
) -> MetadataLikelihood:
    """Estimate the log likelihood ratios from training images.

    Args:
        metadata: One row per image.
        labels: Each image's class index.
        groups: Each image's group. Every group has the same total weight, whatever its image count.
        class_count: The number of classes.

    Returns:
        The ratios, with a weight of 1.
    """
    _, group_indices, group_sizes = np.unique(groups, return_inverse=True, return_counts=True)
    weighted_labels = np.eye(class_count)[labels] / group_sizes[group_indices, None]

    def compute_log_ratios(membership: np.ndarray, is_recorded: np.ndarray) -> list[float]:
        # The baseline is the rows that have a value, so that missingness itself carries no information.
        baseline_counts = weighted_labels[is_recorded].sum(axis=0)
        baseline = baseline_counts / max(baseline_counts.sum(), 1e-9)
        observed = membership @ weighted_labels
        expected = (observed.sum() + SMOOTHING_GROUP_COUNT) * baseline
        return np.log((observed + SMOOTHING_GROUP_COUNT * baseline + 1e-9) / (expected + 1e-9)).tolist()

    def build_ratio_table(values: np.ndarray) -> dict[str, list[float]]:
        categories = find_common_values(values, groups)
        return {category: compute_log_ratios(values == category, values != "") for category in categories}

    differences = metadata.age - np.array(AGE_KNOTS)[:, None]
    distances = np.nan_to_num(np.abs(differences), nan=AGE_BANDWIDTH_YEARS)
    kernels = np.maximum(1 - distances / AGE_BANDWIDTH_YEARS, 0)
    return MetadataLikelihood(
        weight=1,
        age=[compute_log_ratios(kernel, ~np.isnan(metadata.age)) for kernel in kernels],
        sex=build_ratio_table(metadata.sex),
        site=build_ratio_table(metadata.site),
    )
