"""The training loop of every network."""

import copy
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from sklearn.metrics import average_precision_score, roc_auc_score

from lesionlab.errors import InputError
from lesionlab.model.calibration import compute_softmax
from lesionlab.model.decision import predict_classes
from lesionlab.networks.autoencoder import Autoencoder
from lesionlab.networks.backbone import Backbone
from lesionlab.networks.network import Network, convert_to_pixels
from lesionlab.runtime.progress import log, report_progress
from lesionlab.training.augmentation import augment_batch, resize_pixels
from lesionlab.training.checkpoint import Checkpoint
from lesionlab.training.device_images import DeviceImages
from lesionlab.training.hardware import enable_mixed_precision, prepare_for_device
from lesionlab.training.imbalance import ClassBalancer
from lesionlab.training.optimiser import create_optimiser, set_learning_rate
from lesionlab.training.plan import MemberPlan, Schedule
from lesionlab.training.samples import Samples
from lesionlab.training.teachers import TeacherEnsemble

VALIDATION_COUNT = 6
"""Passes over the validation images in a run, for the learning curves."""
LOSS_POINT_COUNT = 50
BATCH_NORM_WINDOW_STEPS = 10
EARLY_STOPPING_EPOCHS = 12
"""Training stops after this many epochs without a higher average precision."""
INFERENCE_BATCH_SIZES = (16, 64)
"""On a CPU, and on an accelerator."""

type Curves = dict[str, Any]


@dataclass
class LoopState:
    """The state of the loop that no other object holds, in types that a checkpoint loads without code."""

    step: int = 0
    progress: float = 0.0
    """The completed fraction of the run, by steps or by time."""
    batches: list[list[int]] = field(default_factory=list)
    """The remaining batches of this epoch, the next one last."""
    losses: list[torch.Tensor] = field(default_factory=list)
    curves: Curves = field(default_factory=lambda: {"train": [], "validation": []})
    best_precision: float = -1.0
    best_epoch: float = 0.0
    best_weights: dict[str, torch.Tensor] | None = None


def fit_network(
    network: Network,
    plan: MemberPlan,
    schedule: Schedule,
    train: Samples,
    validation: Samples,
    time_limit_seconds: float,
    device: torch.device,
    seed: int,
    checkpoint: Checkpoint,
    teachers: TeacherEnsemble | None = None,
    update_reserve: Callable[[float], float] | None = None,
) -> Curves:
    """Train `network` in place on `train`, resuming from `checkpoint`, and return its learning curves.

    If the epochs of `schedule` exceed `time_limit_seconds`, the learning-rate schedule is shortened to end
    at the deadline. `validation` gives the curves, early stopping and adaptive weights. `seed` orders the
    samples. The network also learns to match `teachers` on each augmented batch. `plan` is the member that
    `network` was built from, and `device` is where it trains.

    After each step, `update_reserve` gets the seconds left of `time_limit_seconds`, and returns how many of
    them later work needs. The rest of the schedule is spread over the difference.

    Raises:
        InputError: The loss is not finite.
    """
    name = plan.architecture.name
    balancer = ClassBalancer(train, schedule, np.random.default_rng(seed))
    steps_per_epoch = math.ceil(len(train) / schedule.batch_size)
    validates_each_epoch = schedule.early_stop or schedule.cost_weights == "adaptive"
    if schedule.frozen_fraction and isinstance(network.extractor, Backbone):
        network.extractor.freeze_blocks(schedule.frozen_fraction)
    batch_norms = [
        layer for layer in network.modules() if isinstance(layer, torch.nn.BatchNorm1d | torch.nn.BatchNorm2d)
    ]
    with prepare_for_device(network, device), report_progress(f"Training {name}") as update_progress:
        for teacher in teachers.networks if teachers else ():
            teacher.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        images = DeviceImages(
            train.images[teachers.image_size if teachers else network.size], train.rows, device
        )
        optimiser = create_optimiser(network, schedule, plan.pretrained)
        components: dict[str, Any] = {"network": network, "optimiser": optimiser, "imbalance": balancer}
        state = _restore_state(checkpoint, components, steps_per_epoch, device)
        if state.step:
            log.info("%s resumes from %.0f%%.", name, 100 * state.progress)
        step_end_time = time.monotonic()
        start_time = step_end_time - checkpoint.reused_seconds
        while state.progress < 1 and not (
            state.best_weights and state.step / steps_per_epoch - state.best_epoch > EARLY_STOPPING_EPOCHS
        ):
            if checkpoint.is_due:
                states = {key: component.state_dict() for key, component in components.items()}
                checkpoint.save_state(
                    time.monotonic() - start_time, loop=vars(state), steps_per_epoch=steps_per_epoch, **states
                )
            set_learning_rate(optimiser, schedule, state.progress, state.step / steps_per_epoch)
            state.step += 1
            # Running statistics start as a cumulative mean, or a short run would end with the initial ones.
            for layer in batch_norms:
                layer.momentum = 1 / min(state.step, BATCH_NORM_WINDOW_STEPS)
            if not state.batches:
                batches = np.array_split(balancer.sample_epoch(), steps_per_epoch)
                state.batches = [indexes.tolist() for indexes in reversed(batches)]
            batch = train.select_rows(np.array(state.batches.pop()))
            state.losses.append(_run_step(network, optimiser, balancer, batch, images, schedule, teachers))

            previous_end_time, step_end_time = step_end_time, time.monotonic()
            remaining_seconds = time_limit_seconds - (step_end_time - start_time)
            remaining_seconds -= update_reserve(remaining_seconds) if update_reserve else 0
            epoch, previous = state.step / steps_per_epoch, state.progress
            time_progress = _advance_progress(previous, step_end_time - previous_end_time, remaining_seconds)
            step_progress = state.step / (schedule.epochs * steps_per_epoch)
            state.progress = progress = min(max(step_progress, time_progress), 1.0)
            update_progress(progress)
            if int(progress * LOSS_POINT_COUNT) > int(previous * LOSS_POINT_COUNT):
                state.curves["train"].append({"epoch": epoch, "loss": _average_losses(state.losses, name)})
                state.losses.clear()
            ends_epoch = validates_each_epoch and not state.batches
            is_due = ends_epoch or int(progress * VALIDATION_COUNT) > int(previous * VALIDATION_COUNT)
            if is_due and not isinstance(network.extractor, Autoencoder):
                point, recall, precision = _validate_network(network, validation, device)
                state.curves["validation"].append({"epoch": epoch, **point})
                if ends_epoch:
                    balancer.adapt_weights(recall)
                if schedule.early_stop and precision >= state.best_precision:
                    state.best_precision, state.best_epoch = precision, epoch
                    state.best_weights = copy.deepcopy(network.state_dict())
    if state.best_weights:
        network.load_state_dict(state.best_weights)
    return {"member": name, **state.curves, "epochs": state.step / steps_per_epoch}


def _advance_progress(progress: float, step_seconds: float, remaining_seconds: float) -> float:
    """Return `progress` after a step, at the constant rate that reaches 1 in `remaining_seconds`."""
    if remaining_seconds <= step_seconds / 2:  # This step ends nearer to the deadline than the next would.
        return 1.0
    return progress + (1 - progress) * step_seconds / (step_seconds + remaining_seconds)


def _restore_state(
    checkpoint: Checkpoint, components: dict[str, Any], steps_per_epoch: int, device: torch.device
) -> LoopState:
    if not (saved := checkpoint.load_state()):
        return LoopState()
    for key, component in components.items():
        component.load_state_dict(saved[key])
    state = LoopState(**saved["loop"])
    state.losses = [loss.to(device) for loss in state.losses]
    if saved["steps_per_epoch"] != steps_per_epoch:  # The batch size was halved.
        state.step, state.batches = state.step * steps_per_epoch // saved["steps_per_epoch"], []
    return state


def _run_step(
    network: Network,
    optimiser: torch.optim.Optimizer,
    balancer: ClassBalancer,
    batch: Samples,
    images: DeviceImages,
    schedule: Schedule,
    teachers: TeacherEnsemble | None,
) -> torch.Tensor:
    if not network.extractor.training:
        network.train()
    pixels = convert_to_pixels(images.load_rows(batch.rows))
    pixels = augment_batch(pixels, schedule.augmentation, (teachers or network).input_size)
    with enable_mixed_precision(pixels.device):
        if isinstance(network.extractor, Autoencoder):
            loss = network.extractor.compute_reconstruction_error(pixels)
        else:
            teacher_logits = teachers.compute_logits(pixels) if teachers else None
            if batch.teacher_logits is not None:
                teacher_logits = torch.from_numpy(batch.teacher_logits).to(pixels.device)
            logits = network.classify_pixels(resize_pixels(pixels, network.input_size))
            loss = balancer.compute_loss(logits, batch, teacher_logits)
    loss.backward()
    optimiser.step()
    optimiser.zero_grad()
    return loss.detach()


def _average_losses(losses: list[torch.Tensor], member_name: str) -> float:
    loss = float(torch.stack(losses).mean())
    if not math.isfinite(loss):
        raise InputError(
            f"The loss of {member_name} is no longer finite: the learning rate is too high for this data. "
            "Lower schedule.rate in a --plan, or try another --backbone."
        )
    return loss


@torch.no_grad()
def compute_logits(network: Network, samples: Samples, device: torch.device) -> np.ndarray:
    """Return the (samples, classes) logits of `network`, which must be on `device`, at its training prior."""
    network.eval()
    images, batch_size = samples.images[network.size], INFERENCE_BATCH_SIZES[device.type != "cpu"]
    batches = (
        images[samples.rows[start : start + batch_size]] for start in range(0, len(samples), batch_size)
    )
    with enable_mixed_precision(device):
        logits = torch.cat([network(torch.from_numpy(batch).to(device))[1] for batch in batches])
    return logits.cpu().double().numpy()


def _validate_network(
    network: Network, validation: Samples, device: torch.device
) -> tuple[dict[str, float | None], np.ndarray, float]:
    """Return a point of the learning curves, each class's recall, and the mean average precision."""
    probabilities = compute_softmax(np.nan_to_num(compute_logits(network, validation, device)))
    prior = network.log_prior.exp().tolist()
    y_true = np.eye(len(prior), dtype=bool)[validation.labels]
    is_correct = predict_classes(probabilities, prior) == validation.labels
    recall = np.array([is_correct[column].mean() if column.any() else np.nan for column in y_true.T])
    is_present = y_true.any(axis=0)
    ranking = y_true[:, is_present], probabilities[:, is_present]
    # `validation` can over-represent rare classes, so the loss is weighted back to the prior.
    weights = (prior / y_true.sum(axis=0).clip(1))[validation.labels]
    point = {
        "loss": float(np.average(-np.log(probabilities[y_true] + 1e-12), weights=weights)),
        "macro_auc": float(roc_auc_score(*ranking)) if is_present.sum() > 1 else None,
        "balanced_accuracy": float(np.nanmean(recall)),
    }
    return point, recall, float(average_precision_score(*ranking))
