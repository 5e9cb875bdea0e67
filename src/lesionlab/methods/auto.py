"""The default method: it chooses networks and image sizes by the data, the time limit and the hardware."""

import math
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from lesionlab.errors import InputError
from lesionlab.methods import finetune, transfer
from lesionlab.methods.edited_plan import read_plan
from lesionlab.methods.method import (
    Method,
    PlanningContext,
    plan_backbone_member,
    plan_cropped_member,
    update_architecture,
)
from lesionlab.model.manifest import Architecture
from lesionlab.options import MethodOptions, format_flag
from lesionlab.training.device_profile import NetworkTimings
from lesionlab.training.plan import TEACHER_TIME_FRACTION, HeadPlan, MemberPlan, Recipe, Schedule

LARGE_BACKBONE, FAST_BACKBONE = "convnext_tiny.fb_in22k_ft_in1k", "mobilenetv3_large_100.ra_in1k"
PREFERENCES = ("accuracy", "speed")
PAIRED_LARGE_TIME_FRACTION = 0.7
ONE_CROP, TWO_CROPS = (0.85,), (1.0, 0.7)
FAST_IMAGE_SIZE, FAST_INPUT_SIZE, STUDENT_EPOCHS = 176, 144, 60
MIN_HIGH_RATE_IMAGES = 3000
"""FAST_BACKBONE at HIGH_RATE was the best small network on 6,000 training images, and the worst on 130."""
LOW_RATE = Schedule(augmentation="close", frozen_fraction=0.3, first_block_rate_factor=0.1)
HIGH_RATE = Schedule(
    epochs=8,
    learning_rate=3e-3,
    weight_decay=0.3,
    augmentation="close",
    balance=0.75,
    frozen_fraction=0.3,
    first_block_rate_factor=0.05,
)


class Candidate(NamedTuple):
    """An ensemble of `large_count` LARGE_BACKBONE networks and at most one small network."""

    image_size: int
    """The stored size. It exceeds the input sizes, so that a crop has real detail."""
    small_input_size: int | None
    large_input_size: int
    large_count: int
    min_samples: float
    """Each large network must have time to train on this many samples, or for its full schedule."""
    crops: tuple[float, ...] = TWO_CROPS
    needs_gpu: bool = False

    @property
    def large_time_fraction(self) -> float:
        """The fraction of the time that each large network gets."""
        return (PAIRED_LARGE_TIME_FRACTION if self.small_input_size else 1) / self.large_count


class CostModel(NamedTuple):
    """The time that LARGE_BACKBONE takes on this machine."""

    timings: NetworkTimings
    """Measured at `probe_size`."""
    probe_size: int
    overhead_seconds: float
    """For starting up and for reading the images."""

    def scale_timings(self, input_size: int) -> NetworkTimings:
        """Return the timings at `input_size`, taking the time per image as proportional to its pixels."""
        training_seconds, scoring_seconds, setup_seconds = self.timings
        ratio = (input_size / self.probe_size) ** 2
        return NetworkTimings(ratio * training_seconds, ratio * scoring_seconds, setup_seconds)


# In descending order of accuracy. `min_samples` are estimates from short trials, not break-even points.
# More epochs would overfit, so time beyond a full schedule goes to further networks.
CANDIDATES = (
    Candidate(448, 320, 320, 3, math.inf, needs_gpu=True),
    Candidate(448, 320, 320, 1, 40_000, needs_gpu=True),
    Candidate(320, 256, 224, 3, math.inf),
    Candidate(320, 256, 224, 2, math.inf),
    Candidate(320, 256, 224, 1, 20_000),
    Candidate(272, 224, 192, 1, 16_000),
    UNTIMED_CANDIDATE := Candidate(224, 192, 160, 1, 13_000),
    Candidate(224, None, 160, 1, 13_000),
    Candidate(192, 160, 128, 1, 8400),
    Candidate(192, None, 128, 1, 3000, ONE_CROP),
)
FALLBACK_CANDIDATE = Candidate(192, 160, 0, 0, 0)
"""The small network alone, if no other candidate fits in the time limit."""

MAX_SCORING_FRACTION = 0.5
"""Of a large network's time. Scoring cannot be shortened once it has started, unlike training."""
CPU_PROBE_SIZE, GPU_PROBE_SIZE = 128, 224
"""The input sizes that are timed. A GPU is not fully used at a small one."""
STARTUP_COST_IN_SETUPS = 1.5
"""The imports and the timing take this multiple of LARGE_BACKBONE's `setup_seconds`."""
DECODE_COST_IN_CROPS = 0.15
"""Reading an image costs this fraction of scoring one crop of CPU_PROBE_SIZE with LARGE_BACKBONE."""
MIN_FOLD_SAMPLES = 1000
"""A fold with time for this many samples of LARGE_BACKBONE at CPU_PROBE_SIZE fine-tunes the small network."""
FROZEN_NOTE = (
    "The time limit is too short to fine-tune in every fold, so only a linear head is fitted, on frozen "
    "ImageNet features. More --minutes, or --folds 1, allows fine-tuning."
)


def build_recipe(options: MethodOptions, context: PlanningContext) -> Recipe:
    """Return the recipe that suits `context`, within the choices that `options` fix.

    Raises:
        InputError: An option is invalid, or conflicts with another.
    """
    prefer = parse_preference(options)
    if plan_path := options.get("plan"):
        names = [name for name in METHOD.option_names if name not in ("plan", "from_") and options.get(name)]
        if conflicts := [
            *map(format_flag, names),
            *["--no-pretrained"] * (options.get("pretrained") is False),
        ]:
            raise InputError(
                f"--plan defines the members, so it conflicts with {conflicts[0]}. Edit the plan."
            )
        return read_plan(Path(plan_path), context.parent_model)
    teachers, head = [], HeadPlan(uses_metadata_likelihood=True)
    if options.get("distill"):
        # A student trains for far longer than HIGH_RATE was found to help.
        members = [_plan_fast_member(options, LOW_RATE).replace_epochs(STUDENT_EPOCHS)]
        teachers = _plan_teachers(options, context)
    elif context.parent_model:
        return transfer.build_recipe(options, context)
    elif prefer == "speed":
        schedule = HIGH_RATE if context.train_count >= MIN_HIGH_RATE_IMAGES else LOW_RATE
        members = [_plan_fast_member(options, schedule)]
    elif options.get("backbone") or not options.get("pretrained", True):
        members = [finetune.plan_member(options)]
    else:
        candidate = _choose_candidate(options, context)
        if candidate is FALLBACK_CANDIDATE and (frozen_member := _plan_frozen_member(options, context)):
            return Recipe([frozen_member], head, [FROZEN_NOTE], fits_frozen_head=True)
        members = _plan_members(candidate, options, context)
    return Recipe(members, head, teachers=teachers)


def parse_preference(options: MethodOptions) -> str:
    """Return `prefer` of `options`, or its default. Raises InputError unless it is one of `PREFERENCES`."""
    prefer = options.get("prefer") or PREFERENCES[0]
    if prefer not in PREFERENCES:
        raise InputError(f"--prefer must be accuracy or speed; got {prefer}.")
    return prefer


def _plan_fast_member(options: MethodOptions, schedule: Schedule) -> MemberPlan:
    if backbone := options.get("backbone"):
        return plan_backbone_member(backbone, options, size=160, views=1, schedule=Schedule())
    if options.get("pretrained") is False:
        # Randomly initialized blocks must not be frozen.
        schedule = Schedule(augmentation="close")
    crops = (FAST_INPUT_SIZE / FAST_IMAGE_SIZE,)
    return plan_cropped_member(FAST_BACKBONE, options, FAST_IMAGE_SIZE, FAST_INPUT_SIZE, crops, schedule)


def _plan_teachers(options: MethodOptions, context: PlanningContext) -> list[MemberPlan]:
    if context.parent_model:
        return [MemberPlan(architecture=member, pretrained=True) for member in context.parent_model.members]
    if options.get("pretrained") is False:
        raise InputError("--distill needs pretrained teachers. Omit --no-pretrained, or pass --from.")
    minutes = context.total_minutes and TEACHER_TIME_FRACTION * context.total_minutes
    context = replace(context, total_minutes=minutes)
    return _plan_members(_choose_candidate({}, context), {}, context)


def _plan_members(candidate: Candidate, options: MethodOptions, context: PlanningContext) -> list[MemberPlan]:
    size, crops, members = candidate.image_size, candidate.crops, []
    # The small network trains first, so that the time it leaves goes to the large ones.
    if input_size := candidate.small_input_size:
        is_large_dataset = context.train_count >= MIN_HIGH_RATE_IMAGES
        backbone, schedule = (FAST_BACKBONE, HIGH_RATE) if is_large_dataset else (finetune.BACKBONE, LOW_RATE)
        fraction = 1 - PAIRED_LARGE_TIME_FRACTION if candidate.large_count else 1
        members.append(plan_cropped_member(backbone, options, size, input_size, crops, schedule, fraction))
    input_size, schedule = candidate.large_input_size, create_large_schedule(context)
    for index in range(candidate.large_count):
        large = plan_cropped_member(
            LARGE_BACKBONE, options, size, input_size, crops, schedule, candidate.large_time_fraction
        )
        members.append(update_architecture(large, name=f"{LARGE_BACKBONE}-{index + 1}") if index else large)
    return members


def _plan_frozen_member(options: MethodOptions, context: PlanningContext) -> MemberPlan | None:
    """Return an untrained LARGE_BACKBONE if the folds have time to run it, but none to fine-tune it.

    All folds share its features, whereas fine-tuning divides the time among them.
    """
    if context.fold_count == 1 or options.get("size") or options.get("views"):
        return None
    assert context.minutes and context.total_minutes
    costs = _measure_costs(context)
    training_seconds = costs.scale_timings(CPU_PROBE_SIZE).training_seconds
    if 60 * context.minutes >= MIN_FOLD_SAMPLES * training_seconds:
        return None
    seconds = transfer.MAX_SCORING_FRACTION * (60 * context.total_minutes - costs.overhead_seconds)
    for candidate in CANDIDATES:
        size, input_size, crops = candidate.image_size, candidate.large_input_size, candidate.crops
        crop_count = len(crops) * transfer.count_scored_images(context)
        timings = costs.scale_timings(input_size)
        if (
            not candidate.needs_gpu
            and timings.setup_seconds + timings.scoring_seconds * crop_count <= seconds
        ):
            return plan_cropped_member(LARGE_BACKBONE, options, size, input_size, crops, None)
    return None


def _measure_costs(context: PlanningContext) -> CostModel:
    probe_size = CPU_PROBE_SIZE if context.device.type == "cpu" else GPU_PROBE_SIZE
    probe = Architecture(name=LARGE_BACKBONE, network=LARGE_BACKBONE, size=probe_size)
    timings = context.measure_timings(probe, create_large_schedule(context))
    decode_seconds = DECODE_COST_IN_CROPS * timings.scoring_seconds * (CPU_PROBE_SIZE / probe_size) ** 2
    startup_seconds = STARTUP_COST_IN_SETUPS * timings.setup_seconds
    return CostModel(timings, probe_size, startup_seconds + decode_seconds * context.image_count)


def _choose_candidate(options: MethodOptions, context: PlanningContext) -> Candidate:
    """Return the first of `CANDIDATES` whose large networks fit in their fraction of the time limit."""
    if context.minutes is None:
        return UNTIMED_CANDIDATE
    uses_gpu, schedule = context.device.type != "cpu", create_large_schedule(context)
    costs = _measure_costs(context)
    available_seconds = 60 * context.minutes - costs.overhead_seconds

    def is_affordable(candidate: Candidate) -> bool:
        timings = costs.scale_timings(options.get("size") or candidate.large_input_size)
        sample_count = min(candidate.min_samples, schedule.epochs * context.train_count)
        crop_count = len(candidate.crops) * (context.image_count - context.train_count)
        training_seconds = timings.training_seconds * sample_count
        scoring_seconds = timings.scoring_seconds * crop_count
        seconds = candidate.large_time_fraction * available_seconds
        return (
            scoring_seconds <= MAX_SCORING_FRACTION * seconds
            and timings.setup_seconds + training_seconds + scoring_seconds <= seconds
        )

    # On a CPU, with many images and little time, the small network alone beats a large network alone.
    needs_small = context.train_count >= MIN_HIGH_RATE_IMAGES and not uses_gpu
    applicable = (
        candidate
        for candidate in CANDIDATES
        if (uses_gpu or not candidate.needs_gpu) and (candidate.small_input_size or not needs_small)
    )
    return next(filter(is_affordable, applicable), FALLBACK_CANDIDATE)


def create_large_schedule(context: PlanningContext) -> Schedule:
    """Return the schedule of LARGE_BACKBONE for the data size in `context`.

    It gains nothing after three epochs, but a small data set needs more for 300 steps.
    """
    return Schedule(
        epochs=min(max(round(4800 / context.train_count), 3), 15),
        batch_size=16,
        learning_rate=3e-4,
        weight_decay=0.5,
        augmentation="close",
        balance=0.75,
        frozen_fraction=0.4,
        first_block_rate_factor=0.3,
    )


METHOD = Method(
    build_recipe,
    option_names=("backbone", "size", "views", "prefer", "plan", "from_", "distill"),
    is_published=False,
)
