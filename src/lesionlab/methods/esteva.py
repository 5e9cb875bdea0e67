"""Inception v3, all layers tuned (Esteva and others, 2017)."""

from lesionlab.methods.method import Method, PlanningContext, plan_backbone_member
from lesionlab.options import MethodOptions
from lesionlab.training.plan import Recipe, Schedule

SCHEDULE = Schedule(
    epochs=90, optimiser="rmsprop", learning_rate=1e-3, decay="steps", augmentation="turns", balance=0
)


def build_recipe(options: MethodOptions, _: PlanningContext) -> Recipe:
    """Return the recipe for `options`."""
    return Recipe(
        [plan_backbone_member("inception_v3.tv_in1k", options, size=299, views=1, schedule=SCHEDULE)]
    )


METHOD = Method(build_recipe, option_names=("size", "views"))
