"""The `Method` type, and the helpers that several recipes use."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import torch

from lesionlab.errors import InputError
from lesionlab.model.manifest import PIXELS, Architecture
from lesionlab.networks.backbone import check_backbone, get_native_size
from lesionlab.options import MethodOptions, split_names
from lesionlab.training.device_profile import DeviceProfile, NetworkTimings
from lesionlab.training.parent import ParentModel
from lesionlab.training.plan import MemberPlan, Recipe, Schedule

PIXEL_MEMBER = MemberPlan(architecture=Architecture(name=PIXELS, network=PIXELS, size=32), pretrained=False)


@dataclass(frozen=True)
class PlanningContext:
    """The data size, time and hardware to which a method may adapt its recipe."""

    image_count: int
    total_minutes: float | None
    """The time limit of all folds and the final model together; None under `--epochs`."""
    device: torch.device
    parent_model: ParentModel | None = None
    train_fraction: float = 0.8
    """The fraction of the images that is trained on. The others are scored."""
    profile: DeviceProfile | None = None
    """Keeps the timings for a resumed run. None measures on every call."""
    fold_count: int = 1

    @property
    def minutes(self) -> float | None:
        """The time limit of one fit. Each fold, and the final model, gets an equal fraction."""
        fit_count = self.fold_count + 1 if self.fold_count > 1 else 1
        return self.total_minutes and self.total_minutes / fit_count

    @property
    def train_count(self) -> float:
        """The approximate number of training images."""
        return self.train_fraction * self.image_count

    def measure_timings(self, architecture: Architecture, schedule: Schedule) -> NetworkTimings:
        """Return the measured cost of `architecture`, trained under `schedule`, on this machine.

        Call it only if `minutes` is set: under `--epochs`, no plan may depend on timing.

        Raises:
            InputError: As `DeviceProfile.measure_timings`.
        """
        assert self.minutes is not None
        weights_path = self.parent_model.find_weights(architecture) if self.parent_model else None
        profile = self.profile or DeviceProfile(self.device)
        return profile.measure_timings(architecture, schedule, weights_path)


@dataclass(frozen=True)
class Method:
    """A value of `--method`."""

    build_recipe: Callable[[MethodOptions, PlanningContext], Recipe]
    option_names: tuple[str, ...] = ()
    """The `MethodOptions` that it accepts besides `pretrained`, which all methods accept."""
    is_published: bool = True
    """Whether it comes from a paper, and so accepts `as_published`."""
    components: tuple[str, ...] = ()
    """The values of `--without`."""


def plan_backbone_member(
    backbone: str,
    options: MethodOptions,
    *,
    size: int,
    views: int,
    schedule: Schedule | None,
    attention: bool = False,
    time_fraction: float = 1.0,
) -> MemberPlan:
    """Return the plan of a member on `backbone`, a timm name or NAME@FILE.

    `options` override `size` and `views`. The other parameters are fields of the plan.

    Raises:
        InputError: `backbone` is unknown.
    """
    backbone, _, weights = backbone.partition("@")
    check_backbone(backbone, weights or None)
    architecture = Architecture(
        name=re.sub(r"[^\w.-]", "_", backbone),
        network=backbone,
        size=options.get("size") or get_native_size(backbone) or size,
        views=options.get("views") or views,
        attention=attention,
    )
    return MemberPlan(
        architecture=architecture,
        pretrained=options.get("pretrained", True),
        weights=weights or None,
        schedule=schedule,
        time_fraction=time_fraction,
    )


def plan_cropped_member(
    backbone: str,
    options: MethodOptions,
    size: int,
    input_size: int,
    crops: tuple[float, ...],
    schedule: Schedule | None,
    time_fraction: float = 1,
) -> MemberPlan:
    """Return `plan_backbone_member` for a network that takes `crops` of the image at `input_size`.

    `--size` overrides both `size` and `input_size`.
    """
    plan = plan_backbone_member(
        backbone, options, size=size, views=1, schedule=schedule, time_fraction=time_fraction
    )
    return update_architecture(plan, input_size=options.get("size") or input_size, crops=crops)


def update_architecture(plan: MemberPlan, **fields: object) -> MemberPlan:
    """Return `plan` with `fields` of its architecture replaced."""
    return plan.model_copy(update={"architecture": plan.architecture.model_copy(update=fields)})


def get_backbone_names(options: MethodOptions, default: tuple[str, ...]) -> list[str]:
    """Return the `backbones` of `options`, or `default`. Raises InputError if a name is repeated."""
    names = split_names(options.get("backbones")) or list(default)
    if len({name.partition("@")[0] for name in names}) < len(names):
        raise InputError(f"--backbones names one network twice: {', '.join(names)}. Remove one.")
    return names
