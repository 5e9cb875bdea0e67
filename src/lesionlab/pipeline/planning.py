"""From a run's settings to its recipe, before any image is decoded."""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from lesionlab.datasets.splits import estimate_train_fraction
from lesionlab.errors import InputError
from lesionlab.methods import transfer
from lesionlab.methods.auto import parse_preference
from lesionlab.methods.edited_plan import read_initial_weights
from lesionlab.methods.method import PlanningContext
from lesionlab.methods.registry import build_recipe, get_accepted_options
from lesionlab.model.ensemble import (
    BUNDLED_DIRECTORIES,
    FAST_STARTER_DIRECTORY,
    STARTER_DIRECTORY,
    get_run_directory,
)
from lesionlab.model.manifest import DEFAULT_SENSITIVITY, MANIFEST_FILE
from lesionlab.model.ood import OOD_IMAGE_SIZE
from lesionlab.options import MethodOptions, split_names
from lesionlab.pipeline.config import RunConfig
from lesionlab.pipeline.partition import FOLD_FRACTIONS
from lesionlab.runtime.files import hash_file
from lesionlab.training.embedding import BackboneEmbedder, Embedder, ParentEmbedder
from lesionlab.training.feature_cache import FeatureCache
from lesionlab.training.parent import ParentModel
from lesionlab.training.plan import Recipe

SHORT_HASH_LENGTH = 16
IMAGENET, RANDOM = "imagenet", "random"
STARTER_NOTE = (
    "Training starts from {}, so the new model inherits its non-commercial licence (CC BY-NC 4.0). "
    "--from imagenet avoids that."
)


@dataclass(frozen=True)
class RunPlan:
    """The result of `plan_run`."""

    config: RunConfig
    recipe: Recipe
    parent_model: ParentModel | None
    defaults_to_starter: bool = False
    """Whether `parent_model` is a starter model that no option asked for."""

    @property
    def initial_weights(self) -> str:
        """`starter`, `starter-fast`, `imagenet`, `random`, or the name of the run that `--from` gave."""
        if self.parent_model:
            return get_run_directory(self.parent_model.directory).name
        return IMAGENET if any(member.pretrained for member in self.recipe.members) else RANDOM

    @cached_property
    def embedder(self) -> Embedder:
        """The frozen members, with the features that all folds share."""
        if self.parent_model is None:
            return BackboneEmbedder(self.recipe.members)
        return ParentEmbedder(self.parent_model, [member.architecture for member in self.recipe.members])

    @cached_property
    def feature_caches(self) -> defaultdict[tuple[str, int], FeatureCache]:
        """`FitContext.feature_caches`, which all folds and repeats share."""
        return defaultdict(FeatureCache)

    @property
    def image_sizes(self) -> list[int]:
        """The sizes at which the images must be decoded."""
        members = [*self.recipe.members, *self.recipe.teachers]
        return sorted({OOD_IMAGE_SIZE, *(member.architecture.size for member in members)})

    @property
    def auxiliary_image_sizes(self) -> list[int]:
        """The sizes at which the images of `--auxiliary` must be decoded."""
        return sorted({member.architecture.size for member in self.recipe.members if member.auxiliary})

    @property
    def parent_directories(self) -> list[Path]:
        """The directory of the model of `--from`, if there is one."""
        return [self.parent_model.directory] if self.parent_model else []

    def list_input_paths(self) -> list[str | Path]:
        """Return the files that the options name, which no output may replace."""
        paths = [self.config.decision.costs_path, self.config.method.options.get("plan")]
        weights = [member.weights for member in self.recipe.members]
        return [path for path in (*paths, *self.parent_directories, *weights) if path]

    def describe_settings(self) -> dict[str, Any]:
        """Return, as JSON values, all that determines the result besides the data and the seed."""
        method, limit, decision = self.config.method, self.config.limit, self.config.decision
        options: dict[str, Any] = {"pretrained": True, **method.options}
        options |= {name: split_names(options[name]) for name in ("backbones", "without") if name in options}
        if isinstance(auxiliary := options.get("auxiliary"), str | Path):
            options["auxiliary"] = Path(auxiliary).resolve().name
        elif auxiliary is not None:
            options["auxiliary"] = "a DataFrame"
        if self.parent_model:
            options["from_"] = hash_file(self.parent_model.directory / MANIFEST_FILE)[:SHORT_HASH_LENGTH]
        if "plan" in options:
            options["plan"] = hash_file(Path(options["plan"]))[:SHORT_HASH_LENGTH]
        sensitivity = decision.target_sensitivity
        return {
            "method": method.name,
            "label": method.label,
            **{name: value for name, value in options.items() if value or name == "pretrained"},
            **({"inputs": self.config.input_columns} if self.config.input_columns else {}),
            "minutes": limit.minutes,
            "epochs": limit.epochs,
            "sensitivity": None if sensitivity == DEFAULT_SENSITIVITY else sensitivity,
            "prevalence": decision.prevalence,
            "costs": decision.costs_path and hash_file(decision.costs_path)[:SHORT_HASH_LENGTH],
        }


def is_imagenet_selected(options: MethodOptions) -> bool:
    """Return whether `from_` of `options` is the keyword `imagenet`, and not an existing path."""
    name = str(options.get("from_"))
    return name.casefold() == IMAGENET and not Path(name).exists()


def _find_plan_parent(plan_path: Path) -> Path | None:
    """Return the bundled model that the plan's run started from; raise InputError if it was another model."""
    name = read_initial_weights(plan_path)
    if name is None or name in (IMAGENET, RANDOM):
        return None
    if name not in BUNDLED_DIRECTORIES:
        raise InputError(
            f"--plan {plan_path} has initial_weights {name!r}, a model whose path it does not store. "
            "Pass that model as --from."
        )
    return BUNDLED_DIRECTORIES[name]


def plan_run(config: RunConfig, predefined_splits: np.ndarray, defaults_to_starter: bool = False) -> RunPlan:
    """Return the recipe for `config`. `predefined_splits` has each image's split in the data, or "".

    With `defaults_to_starter`, it starts from the most accurate starter model that the time limit allows.

    Raises:
        InputError: The method's options are invalid, or the model of `--from` cannot be read.
    """
    options, fold_count = config.method.options.copy(), config.split.fold_count
    plan_path = options.get("plan") if "plan" in get_accepted_options(config.method.name) else None
    if plan_path and "from_" not in options and (directory := _find_plan_parent(Path(plan_path))):
        options["from_"] = directory
    if is_imagenet_selected(options):
        if options.get("pretrained") is False:
            raise InputError("--from imagenet conflicts with --no-pretrained. Omit one of them.")
        del options["from_"]
    if defaults_to_starter:
        is_fast = parse_preference(options) == "speed"
        options["from_"] = FAST_STARTER_DIRECTORY if is_fast else STARTER_DIRECTORY
        options.pop("prefer", None)
    parent_model = ParentModel.from_path(options["from_"]) if "from_" in options else None
    if fold_count > 1:
        train_fraction = (1 - 1 / fold_count) * FOLD_FRACTIONS[0]
    else:
        train_fraction = estimate_train_fraction(predefined_splits, config.split.fractions)
    context = PlanningContext(
        len(predefined_splits),
        config.limit.minutes,
        config.resources.device,
        parent_model,
        train_fraction,
        config.profile,
        fold_count,
    )
    if defaults_to_starter and not (is_fast or transfer.can_embed_in_time(context)):
        parent_model = ParentModel.from_path(FAST_STARTER_DIRECTORY)
        context = replace(context, parent_model=parent_model)
    recipe = build_recipe(config.method.name, options, context)
    if parent_model and parent_model.directory in map(Path.resolve, BUNDLED_DIRECTORIES.values()):
        recipe = replace(recipe, notes=[STARTER_NOTE.format(parent_model.directory.name), *recipe.notes])
    return RunPlan(config, recipe, parent_model, defaults_to_starter)
