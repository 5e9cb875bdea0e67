"""Fitting a recipe's members and head."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sklearn.linear_model import LogisticRegression

from lesionlab.training.distillation import prepare_teachers
from lesionlab.training.fit_inputs import FitContext, FitData
from lesionlab.training.hardware import propagate_thread_count
from lesionlab.training.heads import FittedHead, create_validation_folds, fit_head
from lesionlab.training.members import FittedMember, fit_member
from lesionlab.training.plan import HeadPlan, Recipe
from lesionlab.training.teachers import TeacherEnsemble
from lesionlab.training.time_limit import TimeAllocator

MIN_LOGIT_DEVIATION = 1e-3
"""A network whose validation logits have a smaller standard deviation has a constant output."""
MIN_EPOCHS = 0.5
"""Training for fewer epochs gives a warning."""


@dataclass(frozen=True)
class FittedRecipe:
    """The result of `fit_recipe`."""

    members: list[FittedMember]
    head: FittedHead
    member_heads: dict[int, FittedHead]
    """By member index, a calibrated head over each classifying member of an ensemble."""
    warnings: list[str]
    cached_seconds: float
    """Training time that the cache or a checkpoint saved."""


def fit_recipe(
    recipe: Recipe, data: FitData, context: FitContext, directory: Path, time_limit_seconds: float
) -> FittedRecipe:
    """Fit `recipe` to `data`, and write the files of its members and head into `directory`.

    `time_limit_seconds` also covers scoring `data.test_count` images afterwards.

    Raises:
        InputError: The data is too small for the head, or a network cannot be built or trained.
    """
    allocator = TimeAllocator(time.monotonic() + time_limit_seconds)
    if recipe.head.combiner or data.auxiliary:
        create_validation_folds(data, context.seed)  # Raises before the members have used the time.
    if recipe.teachers:
        seconds = recipe.teacher_time_fraction * allocator.remaining_seconds
        calls = [(recipe.teachers, recipe.distills_online, seconds)]
        ((teachers, allocator.cached_seconds),) = _run_calls(
            prepare_teachers, data, context, calls, directory
        )
        if isinstance(teachers, TeacherEnsemble):
            data = replace(data, teachers=teachers)
        else:
            data = replace(data, network_train=replace(data.network_train, teacher_logits=teachers))
    members, member_heads, warnings = [], {}, []
    for index, member in enumerate(_fit_members(recipe, data, context, directory, allocator)):
        plan = recipe.members[index]
        members.append(member)
        allocator.reserved_seconds += member.test_seconds
        allocator.cached_seconds += member.cached_seconds
        if not (member.curves and member.curves["validation"]):
            continue
        if member.curves["epochs"] < MIN_EPOCHS:
            warnings.append(
                f"The time limit allowed {plan.architecture.name} only {member.curves['epochs']:.2f} of an "
                "epoch. More --minutes would give a better model."
            )
        if member.validation.logits.std(axis=0).max() < MIN_LOGIT_DEVIATION:
            warnings.append(
                f"{plan.architecture.name} did not learn: it gives every image the same output. "
                "More --minutes or another --seed may help."
            )
        if len(recipe.members) > 1:
            # An auxiliary network outputs the auxiliary data's classes, which a regression maps to these.
            head_plan = HeadPlan(combiner=(lambda _: LogisticRegression()) if plan.auxiliary else None)
            member_heads[index] = fit_head(head_plan, [member], data, context.seed)
    head = fit_head(recipe.head, members, data, context.seed, allocator.remaining_seconds)
    head.head.save_estimators(directory)
    return FittedRecipe(members, head, member_heads, warnings, allocator.cached_seconds)


def _fit_members(
    recipe: Recipe, data: FitData, context: FitContext, directory: Path, allocator: TimeAllocator
) -> Iterator[FittedMember]:
    fractions = [plan.time_fraction for plan in recipe.members]
    needs_train_outputs, resources = recipe.head.learners is not None, context.resources
    if resources.cluster is None or not recipe.members:
        for index, plan in enumerate(recipe.members):
            # Time that one member leaves unused goes to those after it.
            fraction = plan.time_fraction / (sum(fractions[index:]) + recipe.head.time_fraction)
            seconds = allocator.remaining_seconds * fraction
            yield fit_member(data, context, plan, directory, seconds, needs_train_outputs)
        return
    worker_count = resources.cluster.gpu_count if resources.uses_cuda else resources.cluster.node_count
    unit_seconds = allocator.remaining_seconds / (sum(fractions) + recipe.head.time_fraction)
    if worker_count >= len(fractions):
        fractions = [sum(fractions)] * len(fractions)
    calls = [
        (plan, directory, unit_seconds * fraction, needs_train_outputs)
        for plan, fraction in zip(recipe.members, fractions, strict=True)
    ]
    yield from _run_calls(fit_member, data, context, calls, directory)


def _run_calls[Result](
    function: Callable[..., Result],
    data: FitData,
    context: FitContext,
    calls: Sequence[tuple[Any, ...]],
    directory: Path,
) -> Iterator[Result]:
    """Yield `function(data, context, *arguments)` for each of `calls`, on the cluster if there is one."""
    if not (cluster := context.resources.cluster):
        return (function(data, context, *arguments) for arguments in calls)
    remote = propagate_thread_count(lambda common, arguments: function(*common, *arguments))
    return cluster.map_items(remote, (data, context), calls, [directory], context.resources.uses_cuda)
