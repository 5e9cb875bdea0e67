"""Every method by name. A new one needs a recipe file and an entry here."""

from lesionlab.errors import InputError
from lesionlab.methods import (
    attention_fusion,
    auto,
    baselines,
    esteva,
    finetune,
    mahbod,
    multiscale_svm,
    pretraining,
)
from lesionlab.methods.method import Method, PlanningContext
from lesionlab.model.manifest import MAX_VIEWS
from lesionlab.options import MethodOptions, format_flag, split_names, validate_range
from lesionlab.training.plan import Recipe

METHODS = {
    "auto": auto.METHOD,
    "finetune": finetune.METHOD,
    "pretraining": pretraining.METHOD,
    "multiscale-svm": multiscale_svm.METHOD,
    "attention-fusion": attention_fusion.METHOD,
    **baselines.METHODS,
    "esteva": esteva.METHOD,
    "mahbod": mahbod.METHOD,
}


def get_method(name: str) -> Method:
    """Return the method called `name`. Raises InputError if there is none."""
    if name not in METHODS:
        raise InputError(f"There is no method {name!r}. The methods are: {', '.join(METHODS)}.")
    return METHODS[name]


def get_accepted_options(name: str) -> set[str]:
    """Return the `MethodOptions` that the method `name` accepts. Raises InputError for an unknown `name`."""
    method = get_method(name)
    return {
        "pretrained",
        *method.option_names,
        *["as_published"] * method.is_published,
        *["without"] * bool(method.components),
    }


def build_recipe(name: str, options: MethodOptions, context: PlanningContext) -> Recipe:
    """Return the recipe of the method `name` for `options` and `context`.

    Raises:
        InputError: The method is unknown, or an option is invalid for it.
    """
    method = get_method(name)
    for option, value in options.items():
        if value is not False and option not in get_accepted_options(name):
            accepting = ", ".join(other for other in METHODS if option in get_accepted_options(other))
            raise InputError(f"{name} does not take {format_flag(option)}. It is for: {accepting}.")
    validate_range("size", options.get("size"), ge=32, le=1024)
    validate_range("views", options.get("views"), ge=1, le=MAX_VIEWS)
    for component in split_names(options.get("without")):
        if component not in method.components:
            raise InputError(
                f"--without: {name} has no component {component!r}. Use: {', '.join(method.components)}."
            )
    return method.build_recipe(options, context)
