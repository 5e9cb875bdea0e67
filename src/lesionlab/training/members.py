"""Fitting one member within a time limit, and computing the outputs that the head fits on."""

import json
import shutil
import tempfile
import time
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import torch
from safetensors.numpy import load_file, save

from lesionlab.errors import InputError
from lesionlab.model.manifest import PIXELS, Architecture
from lesionlab.model.member import CHUNK_SIZE, Member, MemberOutputs, concatenate_outputs
from lesionlab.networks.network import Network
from lesionlab.runtime.caching import compute_cache_key
from lesionlab.runtime.files import hash_file, write_json
from lesionlab.runtime.parallel import get_cpu_count
from lesionlab.runtime.progress import log, report_progress
from lesionlab.training import cache
from lesionlab.training.checkpoint import Checkpoint
from lesionlab.training.fit_inputs import FitContext, FitData
from lesionlab.training.hardware import is_out_of_memory
from lesionlab.training.loop import VALIDATION_COUNT, Curves, fit_network
from lesionlab.training.plan import MIN_BATCH_SIZE, MemberPlan, Schedule
from lesionlab.training.samples import PREFIX_SAMPLES_PER_CLASS, Samples
from lesionlab.training.scoring_timer import ScoringTimer

MAX_SCORING_FRACTION = 0.3
"""The view count is halved until scoring takes at most this fraction of a member's time."""
MAX_CROP_SCORING_FRACTION = 0.6
"""If one view still takes more, the machine is slower than planned, and one crop replaces several."""
CURVE_TIME_FRACTION = 0.05
TRAIN_OUTPUT_TIME_FRACTION = 0.25
MIN_CURVE_IMAGES, MAX_CURVE_IMAGES = 16, 1000
MIN_EARLY_STOPPING_IMAGES = 64


class TrainedNetwork(NamedTuple):
    """A network's settings after adjustment to the time limit and the memory, and its timings."""

    architecture: Architecture
    schedule: Schedule | None = None
    curves: Curves | None = None
    seconds_per_image: float = 0.0
    cached_seconds: float = 0.0
    """Training time that the cache or a checkpoint saved."""


@dataclass(frozen=True)
class FittedMember:
    """The result of `fit_member`."""

    architecture: Architecture
    schedule: Schedule | None
    curves: Curves | None
    validation: MemberOutputs
    train: MemberOutputs | None
    """For the prefix of the training samples that the time limit allowed."""
    test_seconds: float
    """The estimated time to score the test images."""
    cached_seconds: float


def fit_member(
    data: FitData,
    context: FitContext,
    plan: MemberPlan,
    directory: Path,
    time_limit_seconds: float,
    needs_train_outputs: bool,
) -> FittedMember:
    """Fit the member `plan` to `data`, and write its files into `directory`.

    `time_limit_seconds` also covers scoring the test images and, if `needs_train_outputs`, the training ones.

    Raises:
        InputError: As `train_network`.
    """
    deadline, network = time.monotonic() + time_limit_seconds, TrainedNetwork(plan.architecture)
    if plan.architecture.network != PIXELS:
        network = train_network(plan, data, context, directory, time_limit_seconds, needs_train_outputs)
    architecture, test_seconds = network.architecture, network.seconds_per_image * data.test_count
    member = Member(architecture, directory)

    def compute_outputs(samples: Samples) -> tuple[MemberOutputs, float]:
        images = samples.images[architecture.size]
        if plan.schedule or architecture.network == PIXELS or not needs_train_outputs:
            return member.compute_row_outputs(images, samples.rows), 0.0
        feature_cache = context.feature_caches[architecture.name, architecture.views]
        return feature_cache.compute_outputs(member, images, samples.rows)

    validation, saved_seconds = compute_outputs(data.validation)
    train, cached_seconds = None, network.cached_seconds + saved_seconds
    if needs_train_outputs:
        deadline -= test_seconds + cached_seconds
        train, saved_seconds = _compute_train_outputs(
            architecture, compute_outputs, data.train, context, directory, deadline
        )
        cached_seconds += saved_seconds
    return FittedMember(
        architecture, network.schedule, network.curves, validation, train, test_seconds, cached_seconds
    )


def train_network(
    plan: MemberPlan,
    data: FitData,
    context: FitContext,
    directory: Path,
    time_limit_seconds: float,
    needs_train_outputs: bool = False,
    is_teacher: bool = False,
) -> TrainedNetwork:
    """Write the network of `plan` into `directory`: from an interrupted run, the cache, or by training it.

    The parameters are those of `fit_member`. If `is_teacher`, no ONNX file is written.

    Returns:
        The architecture and schedule as trained, with the learning curves and timings.

    Raises:
        InputError: The network cannot be built, exported, or trained in the device's memory.
    """
    name, size, parent = plan.architecture.name, plan.architecture.size, context.parent_model
    # Auxiliary networks do not depend on the split, so all repeats of a benchmark reuse them.
    samples = data.auxiliary if plan.auxiliary and data.auxiliary else (data.network_train, data.validation)
    # The name enters the seed, so that two members of one architecture differ.
    # A frozen network is the same for every split, even with random weights, as its `FeatureCache` requires.
    seed = zlib.crc32(name.encode(), context.seed if plan.schedule and not plan.auxiliary else 0)
    key = compute_cache_key(
        plan.model_dump(),
        (parent and parent.hash_weights(plan.architecture))
        or (plan.weights and hash_file(Path(plan.weights))),
        [is_teacher, data.teachers and data.teachers.digest],
        [split.compute_digest(size) for split in samples],
        [seed, context.limit.minutes, context.limit.epochs, context.resources.device.type],
    )
    file_names = [f"{name}.onnx"] * (not is_teacher) + [f"{name}.safetensors"] * bool(plan.schedule)
    work_directory, cached_seconds = context.checkpoint_directory / key, None
    work_directory.mkdir(parents=True, exist_ok=True)
    # The record is written last, and so marks a finished member.
    record_path, checkpoint_path = work_directory / f"{name}.record", work_directory / "checkpoint"
    entry_names = [*file_names, record_path.name]
    if record_path.exists():
        log.info("%s was finished by the interrupted run.", name)
    elif context.resources.use_cache and cache.restore_entry(key, entry_names, work_directory):
        log.info("%s comes from the cache. --no-cache trains it again.", name)
    else:
        start_time, checkpoint = time.monotonic(), Checkpoint(checkpoint_path)
        job = _NetworkJob(plan, data, context, samples, work_directory, checkpoint, seed)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            deadline = start_time + time_limit_seconds
            record = (
                job.create_teacher(deadline)
                if is_teacher
                else job.create_member(deadline, needs_train_outputs)
            )
        cached_seconds = checkpoint.reused_seconds
        write_json({**record, "seconds": time.monotonic() - start_time + cached_seconds}, record_path)
        checkpoint_path.unlink(missing_ok=True)
        if context.resources.use_cache:
            cache.store_entry(key, [work_directory / entry_name for entry_name in entry_names])
    for file_name in file_names:
        shutil.copyfile(work_directory / file_name, directory / file_name)
    record = json.loads(record_path.read_bytes())
    schedule = plan.replace_epochs(context.limit.epochs).schedule
    crops = tuple(record.get("crops", plan.architecture.crops))
    return TrainedNetwork(
        plan.architecture.model_copy(update={"views": record["views"], "crops": crops}),
        schedule and schedule.model_copy(update={"batch_size": record["batch"]}),
        record["curves"],
        record["per_image"],
        record["seconds"] if cached_seconds is None else cached_seconds,
    )


@dataclass(frozen=True)
class _NetworkJob:
    plan: MemberPlan
    data: FitData
    context: FitContext
    samples: tuple[Samples, Samples]
    """The training and validation samples of this network."""
    directory: Path
    checkpoint: Checkpoint
    seed: int

    def create_teacher(self, deadline: float) -> dict[str, Any]:
        """Build and train the network, and save its weights. Return the record of how it was trained."""
        network, (train, validation) = self._build_network(), self.samples
        schedule = self.plan.replace_epochs(self.context.limit.epochs).schedule
        assert schedule is not None
        validation, seconds = (
            validation.select_balanced(MIN_EARLY_STOPPING_IMAGES),
            max(deadline - time.monotonic(), 0.1),
        )
        curves, schedule = self._fit_within_memory(network, schedule, train, validation, seconds)
        network.save_weights(self.directory / f"{self.plan.architecture.name}.safetensors")
        log.info("%s trained for %.1f epochs.", self.plan.architecture.name, curves["epochs"])
        return {"views": 1, "curves": curves, "per_image": 0.0, "batch": schedule.batch_size}

    def create_member(self, deadline: float, needs_train_outputs: bool) -> dict[str, Any]:
        """Build, train and export the network. Return the record of how it was trained."""
        architecture, data, (train, validation) = self.plan.architecture, self.data, self.samples
        network, path = self._build_network(), self.directory / f"{architecture.name}.onnx"
        export_seconds, timer = self._measure_export(network, path)

        seconds, view_seconds = max(deadline - time.monotonic(), 0.0), timer.view_seconds
        held_out_count = len(data.validation) + data.test_count
        scored_count, views = held_out_count + needs_train_outputs * len(data.train), architecture.views
        while views > 1 and view_seconds * views * scored_count > MAX_SCORING_FRACTION * seconds:
            views //= 2
        record = {"views": views, "curves": None, "per_image": view_seconds * views}
        if not (schedule := self.plan.replace_epochs(self.context.limit.epochs).schedule):
            return record
        if len(network.crops) > 1 and view_seconds * held_out_count > MAX_CROP_SCORING_FRACTION * seconds:
            log.info(
                "%s scores one crop instead of %d, to end in time.", architecture.name, len(network.crops)
            )
            view_seconds /= len(network.crops)
            network.crops = (round(fmean(network.crops), 2),)
        curve_count = min(CURVE_TIME_FRACTION * seconds / (VALIDATION_COUNT * view_seconds), MAX_CURVE_IMAGES)
        if curve_count < min(len(validation), MIN_EARLY_STOPPING_IMAGES):
            schedule = schedule.model_copy(update={"early_stop": False})
        # At 2% prevalence, a random sample has too few positives to choose a checkpoint by.
        validation = validation.select_balanced(max(int(curve_count), MIN_CURVE_IMAGES))
        # The last point of the curves, the export and the scoring all follow the last step.
        later_seconds = 2 * export_seconds + view_seconds * (views * held_out_count + len(validation))
        output_seconds = needs_train_outputs * min(
            view_seconds * views * len(data.train), TRAIN_OUTPUT_TIME_FRACTION * seconds
        )

        def update_reserve(remaining_seconds: float) -> float:
            timer.update_estimate(remaining_seconds - output_seconds - later_seconds * timer.slowdown)
            return output_seconds + later_seconds * timer.slowdown

        curves, schedule = self._fit_within_memory(
            network, schedule, train, validation, deadline - time.monotonic(), update_reserve
        )
        network.export_onnx(path)
        network.save_weights(path.with_suffix(".safetensors"))
        return record | {
            "crops": network.crops,
            "curves": curves,
            "batch": schedule.batch_size,
            "per_image": view_seconds * views * timer.slowdown,
        }

    def _build_network(self) -> Network:
        plan, parent, prior = self.plan, self.context.parent_model, torch.from_numpy(self.samples[0].prior)
        if parent and parent.find_weights(plan.architecture):
            return parent.build_network(plan.architecture, prior)
        return Network(plan.architecture, prior, plan.pretrained, plan.weights)

    def _measure_export(self, network: Network, path: Path) -> tuple[float, ScoringTimer]:
        """Return the seconds to export `network`, and a timer of its ONNX session.

        Exporting before training also finds a network that ONNX cannot represent, before time is spent on it.
        """
        architecture, train, start_time = self.plan.architecture, self.samples[0], time.monotonic()
        try:
            network.export_onnx(path)
            member = Member(architecture.model_copy(update={"views": 1}), self.directory)
        except (RuntimeError, InputError) as error:
            raise InputError(
                f"{architecture.network} cannot be saved as ONNX. Choose another --backbone."
            ) from error
        export_seconds = time.monotonic() - start_time
        rows = np.resize(train.rows, CHUNK_SIZE * get_cpu_count())
        score_images = partial(member.compute_row_outputs, train.images[architecture.size], rows)
        return export_seconds, ScoringTimer(score_images, len(rows))

    def _fit_within_memory(
        self,
        network: Network,
        schedule: Schedule,
        train: Samples,
        validation: Samples,
        seconds: float,
        update_reserve: Callable[[float], float] | None = None,
    ) -> tuple[Curves, Schedule]:
        """Halve the batch size until it fits. A retry resumes from the checkpoint, within `seconds`."""
        device = self.context.resources.device
        while True:
            try:
                return fit_network(
                    network,
                    self.plan,
                    schedule,
                    train,
                    validation,
                    seconds,
                    device,
                    self.seed,
                    self.checkpoint,
                    self.data.teachers,
                    update_reserve,
                ), schedule
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                if schedule.batch_size < 2 * MIN_BATCH_SIZE:
                    raise InputError(
                        f"{device} has too little free memory for {self.plan.architecture.name}, even at "
                        f"batch size {schedule.batch_size}. Pass a smaller --size, or --device cpu."
                    ) from error
                schedule = schedule.model_copy(update={"batch_size": schedule.batch_size // 2})
                log.warning("%s ran out of memory; the batch size is now %d.", device, schedule.batch_size)
                network.zero_grad()


def _compute_train_outputs(
    architecture: Architecture,
    compute_outputs: Callable[[Samples], tuple[MemberOutputs, float]],
    train: Samples,
    context: FitContext,
    directory: Path,
    deadline: float,
) -> tuple[MemberOutputs, float]:
    """Return the outputs for the prefix of `train` that `deadline` allows, and the cached seconds."""
    use_cache = context.resources.use_cache
    if architecture.network == PIXELS:
        return compute_outputs(train)
    key = compute_cache_key(
        hash_file(directory / f"{architecture.name}.onnx"),
        architecture.views,
        train.compute_digest(architecture.size),
        context.limit.minutes,
    )
    with tempfile.TemporaryDirectory() as scratch_directory:
        path = Path(scratch_directory) / "outputs.safetensors"
        if use_cache and cache.restore_entry(key, [path.name], path.parent):
            stored = load_file(path)
            return MemberOutputs(stored["features"], stored["logits"]), float(stored["seconds"][0])
        start_time, chunks, saved_seconds = time.monotonic(), [], 0.0
        step = max(PREFIX_SAMPLES_PER_CLASS * len(train.prior), 8 * CHUNK_SIZE * get_cpu_count())
        with report_progress(f"Embedding {len(train):,} images with {architecture.name}") as update_progress:
            for start in range(0, len(train), step):
                outputs, seconds = compute_outputs(train.select_rows(slice(start, start + step)))
                chunks.append(outputs)
                saved_seconds += seconds
                update_progress(min((start + step) / len(train), 1))
                if time.monotonic() + saved_seconds > deadline:
                    break
        outputs = concatenate_outputs(chunks)
        if use_cache:
            seconds = time.monotonic() - start_time + saved_seconds
            path.write_bytes(save({**outputs._asdict(), "seconds": np.array([seconds])}))
            cache.store_entry(key, [path])
    return outputs, saved_seconds
