"""Parsing a benchmark's `--methods`, such as `svm,attention-fusion:without=kpca+costs:as-published`."""

from typing import Any, cast

from lesionlab.datasets.dataset import Dataset
from lesionlab.errors import InputError
from lesionlab.methods.registry import get_accepted_options
from lesionlab.options import MethodOptions, Names, RunOptions, format_flag, split_names
from lesionlab.pipeline.config import parse_run_config
from lesionlab.pipeline.initial_weights import plan_default_runs
from lesionlab.pipeline.planning import RunPlan, is_imagenet_selected
from lesionlab.runtime.cluster import Cluster
from lesionlab.training.device_profile import StoredTimings

SWITCHES = {
    "distill": ("distill", True),
    "as-published": ("as_published", True),
    "no-pretrained": ("pretrained", False),
}
INTEGER_OPTIONS = ("size", "views")
LIST_OPTIONS = ("without", "backbones")


def plan_method_runs(
    methods: Names,
    common_options: MethodOptions,
    run_options: RunOptions,
    dataset: Dataset,
    stored_timings: StoredTimings | None = None,
    cluster: Cluster | None = None,
) -> list[RunPlan]:
    """Return a plan for each entry of `methods`.

    Each of `common_options` applies to the methods that accept it; an entry's settings override them.
    The other parameters are those of `parse_run_config` and `plan_default_runs`.

    Raises:
        InputError: An entry is invalid, or no method accepts one of `common_options`.
    """
    labels = list(dict.fromkeys(split_names(methods)))
    if not labels:
        raise InputError("--methods names no method. Pass them as A,B.")
    configs, unused = [], set(common_options)
    if is_imagenet_selected(common_options):  # Methods without --from never start from a saved model.
        unused.remove("from_")
    for label in labels:
        method, *settings = label.split(":")
        options = {
            name: value for name, value in common_options.items() if name in get_accepted_options(method)
        }
        unused -= set(options)
        options |= dict(_parse_setting(text, label) for text in settings)
        config = parse_run_config(
            method,
            cast(MethodOptions, options),
            run_options,
            label=label,
            stored_timings=stored_timings,
            cluster=cluster,
        )
        configs.append(config)
        stored_timings = config.stored_timings
    if unused:
        raise InputError(f"None of {', '.join(labels)} takes {format_flag(min(unused))}. Omit it.")
    return plan_default_runs(configs, dataset, checks_all_images=True)


def _parse_setting(text: str, label: str) -> tuple[str, Any]:
    if text in SWITCHES:
        return SWITCHES[text]
    name, _, value = text.partition("=")
    name = name.replace("-", "_") + "_" * (name == "from")
    valued_options = [
        option for option in MethodOptions.__annotations__ if option not in dict(SWITCHES.values())
    ]
    if name not in valued_options or not value or (name in INTEGER_OPTIONS and not value.isdecimal()):
        choices = [*SWITCHES, *(f"{format_flag(option)[2:]}=..." for option in valued_options)]
        raise InputError(f"{text!r} in {label} is not a setting. Use {', '.join(choices)}.")
    return name, int(value) if name in INTEGER_OPTIONS else value.split(
        "+"
    ) if name in LIST_OPTIONS else value
