"""Fusing the probabilities of a lesion's images into one set for the lesion.

An image's log likelihood ratios are its log probabilities minus the log prior. They are averaged within each
image type, then across types by weight, and scaled. A lesion with one image keeps that image's probabilities.
There is no bias term: how often a lesion was photographed reflects a clinic's suspicion, and must not
shift the risk.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from lesionlab.datasets.vocabulary.image_types import parse_image_type
from lesionlab.model.calibration import compute_softmax
from lesionlab.model.manifest import LesionFusion
from lesionlab.model.metadata import MIN_GROUP_COUNT

LOG_WEIGHT_PRIOR_STD, LOG_SCALE_PRIOR_STD = 0.5, 0.2
"""Gaussian priors that shrink the weights towards equality and the scales towards 1."""
MAX_IMAGE_TYPES = 8
ZERO_PROBABILITY = 1e-6
"""Replaces a probability of 0, with which one image would veto the others."""


class LesionLogRatios:
    """The mean log likelihood ratios of each image type of each lesion."""

    def __init__(
        self,
        probabilities: np.ndarray,
        prior: ArrayLike,
        lesion_codes: np.ndarray,
        image_types: Sequence[str] | np.ndarray,
    ) -> None:
        """Group images by lesion and type. Lesions are in the order of their codes.

        Args:
            probabilities: (n_images, n_classes) probabilities.
            prior: The class frequencies that they are calibrated for.
            lesion_codes: An integer per image, equal within a lesion.
            image_types: Each image's type as typed; "" if unknown.
        """
        spellings, spelling_codes = np.unique(np.asarray(image_types, str), return_inverse=True)
        self._type_names, type_codes = np.unique(
            [*map(parse_image_type, spellings.tolist())], return_inverse=True
        )
        _, first_rows, lesion_codes, self.image_counts = np.unique(
            lesion_codes, return_index=True, return_inverse=True, return_counts=True
        )
        # A cell holds the images of one type of one lesion.
        type_count = max(len(self._type_names), 1)
        cells, cell_codes, cell_sizes = np.unique(
            lesion_codes * type_count + type_codes[spelling_codes], return_inverse=True, return_counts=True
        )
        self._cell_lesions, self._cell_types = np.divmod(cells, type_count)
        self._lesion_starts = np.flatnonzero(np.diff(self._cell_lesions, prepend=-1))
        self._has_several_types = np.bincount(self._cell_lesions) > 1
        self._log_prior, self._first_probabilities = np.log(np.asarray(prior)), probabilities[first_rows]
        log_ratios = np.log(np.where(probabilities > 0, probabilities, ZERO_PROBABILITY)) - self._log_prior
        self._cell_log_ratios = np.zeros((len(cells), probabilities.shape[1]))
        np.add.at(self._cell_log_ratios, cell_codes, log_ratios / cell_sizes[cell_codes, None])

    def compute_probabilities(self, fusion: LesionFusion) -> np.ndarray:
        """Return the (n_lesions, n_classes) probabilities under `fusion`."""
        weights = np.array([fusion.weights.get(name, 1.0) for name in self._type_names])[
            self._cell_types, None
        ]
        log_ratios = np.add.reduceat(weights * self._cell_log_ratios, self._lesion_starts)
        log_ratios /= np.add.reduceat(weights, self._lesion_starts)
        scales = np.where(self._has_several_types, fusion.mixed_type_scale, fusion.same_type_scale)
        fused = compute_softmax(scales[:, None] * log_ratios + self._log_prior)
        return np.where(self.image_counts[:, None] > 1, fused, self._first_probabilities)

    def fit_fusion(self, labels: np.ndarray, groups: np.ndarray) -> LesionFusion:
        """Return the fusion of highest posterior density, given held-out lesions' `labels` and `groups`."""
        from scipy.optimize import minimize

        is_fused = self.image_counts > 1
        if not is_fused.any():
            return LesionFusion()
        is_mixed = self._has_several_types[self._cell_lesions]
        pairs = zip(
            self._type_names[self._cell_types[is_mixed]].tolist(),
            groups[self._cell_lesions[is_mixed]],
            strict=True,
        )
        group_counts = Counter(name for name, _ in sorted(set(pairs)) if name)
        names = [
            name for name, count in group_counts.most_common(MAX_IMAGE_TYPES) if count >= MIN_GROUP_COUNT
        ]
        prior_stds = np.array([LOG_SCALE_PRIOR_STD] * 2 + [LOG_WEIGHT_PRIOR_STD] * len(names))

        def create_fusion(standard_scores: np.ndarray) -> LesionFusion:
            same_type_scale, mixed_type_scale, *weights = np.exp(prior_stds * standard_scores).tolist()
            return LesionFusion(
                weights=dict(zip(names, weights, strict=True)),
                same_type_scale=same_type_scale,
                mixed_type_scale=mixed_type_scale,
            )

        def compute_loss(standard_scores: np.ndarray) -> float:
            likelihoods = self.compute_probabilities(create_fusion(standard_scores))[
                is_fused, labels[is_fused]
            ]
            return float(standard_scores @ standard_scores / 2 - np.log(likelihoods + 1e-12).sum())

        bounds = [(-6, 6)] * len(prior_stds)
        return create_fusion(
            minimize(compute_loss, np.zeros(len(bounds)), method="L-BFGS-B", bounds=bounds).x
        )
