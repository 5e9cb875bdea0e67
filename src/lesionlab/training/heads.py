"""Fitting a head and its calibration, each stage on outputs for images that earlier stages did not fit."""

import math
import time
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import ParameterGrid

from lesionlab.datasets.splits import create_folds
from lesionlab.errors import InputError
from lesionlab.model.calibration import apply_calibration, fit_calibration
from lesionlab.model.head import LEARNER_SCORES, SCORES, Estimator, Head, HeadSession
from lesionlab.model.head_conversion import convert_estimators
from lesionlab.model.manifest import Calibration, HeadLayout, MetadataLikelihood
from lesionlab.model.metadata import fit_coding
from lesionlab.model.metadata_likelihood import fit_tuned_likelihood
from lesionlab.training import kernels
from lesionlab.training.fit_inputs import FitData
from lesionlab.training.members import FittedMember
from lesionlab.training.plan import HeadPlan
from lesionlab.training.samples import PREFIX_SAMPLES_PER_CLASS, Samples
from lesionlab.training.time_limit import TimeAllocator

FOLD_COUNT, INNER_FOLD_COUNT = 5, 3
PROBE_IMAGE_COUNT = 300
KERNEL_COST_EXPONENT, DEFAULT_COST_EXPONENT = 2, 1.25
"""A fit's time grows at most with this power of the image count: with exact kernel methods, and without."""

type Folds = list[tuple[np.ndarray, np.ndarray]]


@dataclass
class EstimatorHead(Head):
    """A head together with the scikit-learn estimators that it is converted from."""

    reducer: Estimator | None = None
    learners: list[Estimator] = field(default_factory=list)
    combiner: Estimator | None = None

    def update_session(self) -> HeadSession:
        """Convert the estimators fitted so far, and return the new `session`."""
        content = convert_estimators(self.class_count, self.reducer, self.learners, self.combiner)
        self.session = HeadSession(content)
        return self.session


@dataclass(frozen=True)
class FittedHead:
    """The result of `fit_head`."""

    head: EstimatorHead
    calibration: Calibration
    metadata_likelihood: MetadataLikelihood | None
    validation_probabilities: np.ndarray
    """Calibrated and out-of-fold, before `metadata_likelihood` is applied."""
    notes: list[str]


def fit_head(
    plan: HeadPlan,
    members: Sequence[FittedMember],
    data: FitData,
    seed: int,
    time_limit_seconds: float = math.inf,
) -> FittedHead:
    """Fit the head `plan` over the outputs of `members`, and calibrate it on `data.validation`.

    `seed` draws the folds. Learners fit on as many training images as `time_limit_seconds` allows.

    Raises:
        InputError: A split has too few images or groups for the head.
    """
    train, validation = data.train, data.validation
    layout = HeadLayout(
        reads=plan.reads,
        metadata=fit_coding(train.metadata, train.groups, plan.metadata) if plan.metadata else None,
        fitted=plan.learners is not None or plan.combiner is not None,
    )
    head = EstimatorHead(layout, data.class_count)
    blocks = head.build_inputs([member.validation for member in members], validation.metadata)
    notes = []
    with warnings.catch_warnings():
        # The papers fix their iteration limits and batch sizes, whatever the data.
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "Got `batch_size`")
        if plan.learners is not None:
            allocator = TimeAllocator(time.monotonic() + time_limit_seconds)
            blocks, count = _fit_learners(head, plan, members, blocks, data, seed, allocator)
            if count < len(train):
                notes.append(
                    f"The time limit let the head fit on {count:,} of {len(train):,} training images."
                )
        if plan.combiner is None:
            scores = np.mean(blocks, axis=0)
        else:
            inputs, combiner = np.hstack(blocks), plan.combiner([block.shape[1] for block in blocks])
            candidates = [clone(combiner).set_params(**choice) for choice in ParameterGrid(dict(plan.grid))]
            if len(inputs) > kernels.MAX_EXACT_COMBINER_SAMPLES:
                candidates = [kernels.approximate_svms(candidate) for candidate in candidates]
            folds = create_validation_folds(data, seed)
            results = [_predict_out_of_fold(candidate, inputs, folds, data) for candidate in candidates]
            best = int(np.argmin([_compute_log_loss(result, data) for result in results]))
            head.combiner, scores = candidates[best].fit(inputs, validation.labels), results[best]
            head.update_session()
    calibration = fit_calibration(scores, validation.labels, train.prior, not layout.fitted)
    probabilities, likelihood = apply_calibration(scores, calibration), None
    if plan.uses_metadata_likelihood:
        likelihood, likelihood_notes = fit_likelihood(train, validation, probabilities)
        notes += likelihood_notes
    return FittedHead(head, calibration, likelihood, probabilities, notes)


def fit_likelihood(
    train: Samples, held_out: Samples, probabilities: np.ndarray
) -> tuple[MetadataLikelihood | None, list[str]]:
    """Return `fit_tuned_likelihood` for the samples and the `probabilities` of `held_out`, and its notes."""
    likelihood = fit_tuned_likelihood(
        (train.metadata, train.labels, train.groups),
        (held_out.metadata, held_out.labels, held_out.groups),
        probabilities,
    )
    note = "Age, sex and site helped on validation data, so the model uses them where given."
    return likelihood, [note] * bool(likelihood)


def _fit_learners(
    head: EstimatorHead,
    plan: HeadPlan,
    members: Sequence[FittedMember],
    blocks: list[np.ndarray],
    data: FitData,
    seed: int,
    allocator: TimeAllocator,
) -> tuple[list[np.ndarray], int]:
    """Fit on growing prefixes of the training samples.

    Returns:
        The validation scores, and the last prefix's length. The scores are one block per learner if a
        combiner follows, and otherwise one block, the head's result.
    """
    assert plan.learners is not None
    outputs = [member.train for member in members if member.train is not None]
    count = available = min((len(output.features) for output in outputs), default=len(data.train))
    widths = [block.shape[1] for block in blocks]
    # Prefixes are approximated too: an exact fit of one can take longer than the approximate fit of all.
    approximates = available > kernels.MAX_EXACT_SAMPLES
    exponent = DEFAULT_COST_EXPONENT if approximates and plan.reducer is None else KERNEL_COST_EXPONENT
    if math.isfinite(allocator.deadline) and available > 2 * PROBE_IMAGE_COUNT:
        probe_count = kernels.LANDMARKS if approximates else PROBE_IMAGE_COUNT
        count = min(max(probe_count, PREFIX_SAMPLES_PER_CLASS * head.class_count), available)
    while True:
        start_time, prefix = time.monotonic(), slice(count)
        samples = data.train.select_rows(prefix)
        inputs = np.hstack(
            head.build_inputs([output.select_rows(prefix) for output in outputs], samples.metadata)
        )
        if plan.reducer is not None:
            head.reducer = plan.reducer(widths, count)
            inputs = head.reducer.fit_transform(inputs)
        head.learners = plan.learners(widths)
        if approximates:
            head.learners = [kernels.approximate_svms(learner) for learner in head.learners]
        for learner in head.learners:
            _fit_learner(learner, inputs, samples, seed)
        session = head.update_session()
        fit_end_time = time.monotonic()
        scores = session.compute_output(np.hstack(blocks), LEARNER_SCORES if plan.combiner else SCORES)
        test_seconds = (time.monotonic() - fit_end_time) * data.test_count / len(data.validation)
        cost_seconds = max(time.monotonic() - start_time + test_seconds, 1e-9)
        max_count = count * (0.8 * allocator.remaining_seconds / cost_seconds) ** (1 / exponent)
        if count == available or max_count < min(1.3 * count, available):
            return np.hsplit(scores, scores.shape[1] // head.class_count), count
        count = int(min(max_count, available))


def _fit_learner(learner: Estimator, inputs: np.ndarray, samples: Samples, seed: int) -> None:
    if getattr(learner, "n_neighbors", 0) > len(samples):
        raise InputError(f"knn needs {learner.n_neighbors} training images; got {len(samples)}. Add images.")
    # scikit-learn's default folds ignore groups.
    cv_parameters = [name for name in learner.get_params() if name.rpartition("__")[2] == "cv"]
    if cv_parameters:
        folds = create_folds(samples.labels, samples.groups, INNER_FOLD_COUNT, seed)
        if any(len(set(samples.labels[rows])) < len(set(samples.labels)) for rows, _ in folds):
            raise InputError(
                "This method cross-validates within the training split, which needs two groups of each class "
                "there. Add images, or merge the rarest class into another with --merge."
            )
        learner.set_params(**dict.fromkeys(cv_parameters, folds))
    learner.fit(inputs, samples.labels)
    learner.set_params(**dict.fromkeys(cv_parameters))


def create_validation_folds(data: FitData, seed: int) -> Folds:
    """Return grouped folds of `data.validation` for a combiner, drawn with `seed`.

    Raises:
        InputError: A fold would have fewer than two classes to fit on.
    """
    labels = data.validation.labels
    folds = create_folds(labels, data.validation.groups, FOLD_COUNT, seed)
    if any(len(set(labels[rows])) < 2 for rows, _ in folds):
        raise InputError(
            "This method's head fits on the validation split, which needs two groups each of two classes. "
            "Enlarge that split, as with --split 60/25/15, or choose another method."
        )
    return folds


def _predict_out_of_fold(estimator: Estimator, inputs: np.ndarray, folds: Folds, data: FitData) -> np.ndarray:
    labels = data.validation.labels
    scores = np.zeros((len(labels), data.class_count))
    for fit_rows, held_out_rows in folds:
        fitted = clone(estimator).fit(inputs[fit_rows], labels[fit_rows])
        session = HeadSession(convert_estimators(data.class_count, combiner=fitted))
        scores[held_out_rows] = session.compute_output(inputs[held_out_rows])
    return scores


def _compute_log_loss(scores: np.ndarray, data: FitData) -> float:
    labels = data.validation.labels
    probabilities = apply_calibration(scores, fit_calibration(scores, labels, data.train.prior))
    return float(-np.log(probabilities[np.arange(len(labels)), labels] + 1e-12).mean())
