"""The recipe of `auto` where it starts from a saved model."""

from lesionlab.methods import finetune
from lesionlab.methods.method import PlanningContext
from lesionlab.options import MethodOptions
from lesionlab.training.device_profile import NetworkTimings
from lesionlab.training.plan import HeadPlan, MemberPlan, Recipe

MIN_FINE_TUNING_IMAGES = 500
"""With fewer training images, the validation split is too small to show that fine-tuning helps."""
MIN_FINE_TUNING_EPOCHS = 2
MIN_EMBEDDED_IMAGES = 1000
MAX_SCORING_FRACTION = 0.8
SLOW_SCORING_SECONDS = 0.25
"""Per image. A time limit that suffices at this speed needs no measurement."""


def build_recipe(options: MethodOptions, context: PlanningContext) -> Recipe:
    """Return a new head on the frozen networks of the parent model, and their fine-tuning if it can pay.

    `--epochs` always includes the fine-tuning. `--size` allows nothing else.

    Raises:
        InputError: `options` choose other networks.
    """
    assert context.parent_model is not None
    members, head = (
        finetune.plan_parent_members(context.parent_model, options),
        HeadPlan(uses_metadata_likelihood=True),
    )
    if options.get("size"):
        return Recipe(members, head)
    if context.minutes and not _can_fine_tune(members, context, 60 * context.minutes):
        members = [member.model_copy(update={"schedule": None}) for member in members]
    return Recipe(members, head, fits_frozen_head=True)


def can_embed_in_time(context: PlanningContext) -> bool:
    """Return whether the parent model can score the images that the run needs, within its time limit."""
    assert context.parent_model is not None
    if not context.total_minutes:
        return True
    seconds_per_image = MAX_SCORING_FRACTION * 60 * context.total_minutes / count_scored_images(context)
    return seconds_per_image >= SLOW_SCORING_SECONDS or seconds_per_image >= sum(
        timings.scoring_seconds
        for timings in _measure_timings(finetune.plan_parent_members(context.parent_model, {}), context)
    )


def count_scored_images(context: PlanningContext) -> float:
    """Return the least number of images that frozen networks must score in a run."""
    if context.fold_count > 1:
        # Cross-validation embeds every image, and tests it from its file.
        return 2 * context.image_count
    return context.image_count - context.train_count + min(context.train_count, MIN_EMBEDDED_IMAGES)


def _can_fine_tune(members: list[MemberPlan], context: PlanningContext, seconds: float) -> bool:
    return context.train_count >= MIN_FINE_TUNING_IMAGES and seconds >= sum(
        timings.setup_seconds
        + timings.scoring_seconds * context.image_count
        + timings.training_seconds * context.train_count * MIN_FINE_TUNING_EPOCHS
        for timings in _measure_timings(members, context)
    )


def _measure_timings(members: list[MemberPlan], context: PlanningContext) -> list[NetworkTimings]:
    return [
        context.measure_timings(member.architecture, member.schedule) for member in members if member.schedule
    ]
