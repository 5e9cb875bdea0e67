"""Compensation for class imbalance: resampling, loss weights and logit adjustment."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from lesionlab.training.plan import Schedule
from lesionlab.training.samples import Samples

INITIAL_DRIFT_DEVIATION = 0.1
DRIFT_SMOOTHING = 0.5
MAX_DRIFT = np.log(3)
DISTILLATION_TEMPERATURE, DISTILLATION_WEIGHT = 2, 0.7
SOURCE_PRIOR_SMOOTHING = 0.1
"""The weight of the pooled class prior in a source's. Without it, nothing would penalize predicting a
class for images of a source that lacks the class."""


class ClassBalancer:
    """Samples epochs and computes the loss under a schedule's balancing.

    A stratum is one label within one source. The imbalance that sampling and weights leave is added to the
    logits in the loss, so the network's logits correspond to a uniform class prior under every schedule.
    """

    def __init__(self, samples: Samples, schedule: Schedule, rng: np.random.Generator) -> None:
        self._rng, self._label_sets = rng, samples.get_label_sets()
        sources = np.zeros(len(samples), int) if samples.sources is None else samples.sources
        strata, self._strata, counts = np.unique(
            np.column_stack([sources, samples.labels]), axis=0, return_inverse=True, return_counts=True
        )
        frequencies = counts ** (1.0 - schedule.balance)
        self._stratum_frequencies = frequencies / frequencies.sum()
        # A partial label counts towards its candidate classes in proportion to their prior.
        self._class_fractions = self._label_sets * samples.prior
        self._class_fractions /= self._class_fractions.sum(axis=1, keepdims=True)
        by_source = np.zeros((sources.max() + 1, len(samples.prior)))
        np.add.at(
            by_source, strata[:, 0], self._stratum_frequencies[:, None] * self._class_fractions[strata[:, 1]]
        )
        self._frequencies, class_count = by_source.sum(axis=0), by_source.shape[1]
        # With `balance` 0 these are the paper's N / (K n_k).
        self._initial_weights = (
            np.ones(class_count) if schedule.cost_weights == "none" else 1 / (class_count * self._frequencies)
        )
        self._offsets = np.log(self._frequencies * self._initial_weights)[None].repeat(len(by_source), axis=0)
        if len(by_source) > 1:
            # With each source's class prior in the loss, recognizing the source no longer lowers it.
            ratios = by_source / by_source.sum(axis=1, keepdims=True).clip(1e-12) / self._frequencies
            smoothed = (1 - SOURCE_PRIOR_SMOOTHING) * ratios + SOURCE_PRIOR_SMOOTHING
            self._offsets += schedule.source_prior_weight * np.log(smoothed)
        self._is_adaptive = schedule.cost_weights == "adaptive"
        self._drift = (
            rng.normal(0, INITIAL_DRIFT_DEVIATION, class_count)
            if self._is_adaptive
            else np.zeros(class_count)
        )

    @property
    def weights(self) -> np.ndarray:
        """The loss weight of each class, with a mean of 1 over an epoch."""
        weights = self._initial_weights * np.exp(self._drift)
        return weights / (weights @ self._frequencies)

    def sample_epoch(self) -> np.ndarray:
        """Return one epoch of sample indexes. No sample repeats before its stratum is exhausted."""
        quotas = np.maximum(np.round(self._stratum_frequencies * len(self._strata)).astype(int), 1)
        indexes = [
            np.resize(self._rng.permutation(np.flatnonzero(self._strata == stratum)), quota)
            for stratum, quota in enumerate(quotas)
        ]
        return np.resize(self._rng.permutation(np.concatenate(indexes)), len(self._strata))

    def compute_loss(self, logits: Tensor, batch: Samples, teacher_logits: Tensor | None = None) -> Tensor:
        """Return the weighted cross-entropy of `logits` for `batch`, mixed with a distillation loss.

        `logits` and `teacher_logits` are (N, classes) under a uniform class prior. The likelihood of a
        partial label is the sum of the probabilities of its candidate classes.
        """

        def copy_array(values: np.ndarray) -> Tensor:
            return torch.from_numpy(values.astype(np.float32)).to(logits.device, non_blocking=True)

        offset = copy_array(self._offsets[0 if batch.sources is None else batch.sources])
        label_mask = copy_array(np.where(self._label_sets[batch.labels], 0, -np.inf))
        losses = -((logits + offset).log_softmax(1) + label_mask).logsumexp(1)
        if teacher_logits is not None:
            student, teacher = (
                (value + offset) / DISTILLATION_TEMPERATURE for value in (logits, teacher_logits)
            )
            divergence = F.kl_div(student.log_softmax(1), teacher.softmax(1), reduction="none").sum(1)
            losses = torch.lerp(losses, DISTILLATION_TEMPERATURE**2 * divergence, DISTILLATION_WEIGHT)
        return torch.mean(losses * copy_array((self._class_fractions @ self.weights)[batch.labels]))

    def state_dict(self) -> dict[str, Any]:
        """Return the state for a checkpoint, under the method name that torch's objects use."""
        return {"random": self._rng.bit_generator.state, "drift": self._drift.tolist()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore a `state` from `state_dict`."""
        self._rng.bit_generator.state, self._drift = state["random"], np.array(state["drift"])

    def adapt_weights(self, recall: np.ndarray) -> None:
        """Under adaptive weights, raise those of classes with a low `recall` (NaN for an absent class)."""
        if self._is_adaptive:
            target = np.nan_to_num(np.log((np.nanmean(recall) + 0.1) / (recall + 0.1)))
            drift = DRIFT_SMOOTHING * self._drift + (1 - DRIFT_SMOOTHING) * target
            self._drift = np.clip(drift, -MAX_DRIFT, MAX_DRIFT)
