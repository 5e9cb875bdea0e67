"""The held-out risks that a model stores, from which a decision threshold is set for any sensitivity."""

from collections.abc import Sequence

import numpy as np

from lesionlab.model.decision import compute_malignancy_risk, compute_threshold
from lesionlab.model.label_space import LabelSpace
from lesionlab.model.manifest import (
    MAX_STORED_RISKS,
    ClassSample,
    HeldOutRisks,
    Manifest,
    RiskSample,
    ValidationScores,
)

MIN_SOURCE_POSITIVES = 20
"""A source with this many held-out malignant cases is tested against the target sensitivity by itself."""
SOURCE_SIGNIFICANCE = 0.05


def summarize_risks(
    variants: Sequence[np.ndarray],
    label_space: LabelSpace,
    labels: np.ndarray,
    is_positive: np.ndarray,
    sources: np.ndarray,
) -> list[HeldOutRisks]:
    """Summarize held-out risks in a bounded size, without their order or any id.

    Args:
        variants: The (n_cases, n_classes) probabilities with metadata, and then without.
        label_space: Their classes.
        labels: Each case's label, which need not be one of the classes.
        is_positive: Whether each case is malignant.
        sources: Each case's source name.

    Returns:
        One entry per distinct variant.
    """
    names, counts = np.unique(sources[is_positive], return_counts=True)
    large_sources = names[counts >= MIN_SOURCE_POSITIVES] if len(names) > 1 else ()
    classes, malignant = label_space.classes, label_space.malignant_classes
    summaries = []
    for probabilities in variants:
        risks = compute_malignancy_risk(probabilities, classes, malignant)
        malignant_probabilities = probabilities[:, [classes.index(name) for name in malignant]].clip(max=1)
        summary = HeldOutRisks(
            positives=_compress_risks(risks[is_positive]),
            negatives=_compress_risks(risks[~is_positive]),
            source_positives=[
                _compress_risks(risks[is_positive & (sources == name)]) for name in large_sources
            ],
            by_class={
                name: _compress_class(malignant_probabilities[labels == name], index)
                for index, name in enumerate(malignant)
                if len(malignant) > 1 and (labels == name).any()
            },
        )
        if summary not in summaries:
            summaries.append(summary)
    return summaries


def select_malignant_scores(manifest: Manifest, malignant: Sequence[str]) -> ValidationScores | None:
    """Return the validation scores of `manifest` as if only the classes `malignant` were malignant.

    The result has no benign cases. It is None if the model stores no scores for those classes.
    """
    scores, stored_classes = manifest.validation_scores, manifest.malignant or []
    if scores is None or not set(malignant) <= set(stored_classes):
        return None

    def select_classes(variant: HeldOutRisks) -> HeldOutRisks:
        risks = [np.empty(0)]
        for sample in filter(None, map(variant.by_class.get, malignant)):
            stored_risks = compute_malignancy_risk(np.array(sample.probabilities), stored_classes, malignant)
            risks.append(_resample_quantiles(np.sort(stored_risks), sample.count))
        return HeldOutRisks(
            positives=_compress_risks(np.concatenate(risks)), negatives=_compress_risks(risks[0])
        )

    return scores.map_variants(select_classes)


def compute_operating_threshold(variants: Sequence[HeldOutRisks], sensitivity: float) -> float:
    """Return the lowest threshold that any of `variants` needs for `sensitivity`; 0 without positives.

    A source lowers the threshold to its own only if it misses significantly more malignant cases than the
    target allows. The minimum over all sources would overshoot the target by sampling error alone.
    """
    from scipy.special import bdtrc

    thresholds = []
    for variant in variants:
        if not variant.positives.count:
            return 0.0
        negatives = _expand_risks(variant.negatives)
        pooled_threshold = compute_threshold(_expand_risks(variant.positives), sensitivity, negatives)
        thresholds.append(pooled_threshold)
        for risks in map(_expand_risks, variant.source_positives):
            miss_count = np.count_nonzero(risks < pooled_threshold)
            if bdtrc(miss_count - 1, len(risks), 1 - sensitivity) < SOURCE_SIGNIFICANCE:
                # `compute_threshold` would take a small source's lowest risk, which is often an outlier.
                thresholds.append(float(np.quantile(risks, 1 - sensitivity)))
    return min(thresholds)


def set_thresholds(manifest: Manifest, scores: ValidationScores, sensitivity: float) -> Manifest:
    """Return a copy of `manifest` that stores `scores`, with the thresholds they give for `sensitivity`."""
    lesion_threshold = compute_operating_threshold(scores.lesions, sensitivity) if scores.lesions else None
    return manifest.model_copy(
        update={
            "validation_scores": scores,
            "target_sensitivity": sensitivity,
            "flag_threshold": compute_operating_threshold(scores.images, sensitivity),
            "lesion_threshold": lesion_threshold,
            "threshold_positive_count": scores.images[0].positives.count,
        }
    )


def compute_expected_fraction(manifest: Manifest, min_risk: float) -> float | None:
    """Return the fraction of accepted images expected to have a `p_malignant` of at least `min_risk`.

    It holds at the prevalence of `manifest`. At `manifest.flag_threshold` it is the expected flag rate. The
    result is None unless the model stores validation scores of both malignant and benign images.
    """
    if manifest.validation_scores is None:
        return None
    variant = manifest.validation_scores.images[0]
    if not (variant.positives.count and variant.negatives.count):
        return None
    fractions = [
        np.mean(_expand_risks(sample) >= min_risk) for sample in (variant.positives, variant.negatives)
    ]
    return float(np.dot(fractions, [manifest.prevalence, 1 - manifest.prevalence]))


def _compress_risks(risks: np.ndarray) -> RiskSample:
    quantiles = _resample_quantiles(np.sort(risks), min(len(risks), MAX_STORED_RISKS))
    return RiskSample(count=len(risks), risks=quantiles.tolist())


def _compress_class(probabilities: np.ndarray, column: int) -> ClassSample:
    count = len(probabilities)
    ranks = np.linspace(0, count - 1, min(count, MAX_STORED_RISKS)).round().astype(int)
    return ClassSample(
        count=count, probabilities=probabilities[np.argsort(probabilities[:, column])[ranks]].tolist()
    )


def _expand_risks(sample: RiskSample) -> np.ndarray:
    return _resample_quantiles(np.array(sample.risks), sample.count)


def _resample_quantiles(sorted_risks: np.ndarray, count: int) -> np.ndarray:
    if count == len(sorted_risks):
        return sorted_risks
    return np.interp(np.linspace(0, 1, count), np.linspace(0, 1, len(sorted_risks)), sorted_risks)
