"""The types of a recipe: its members, their schedules, and its head."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt

from lesionlab.model.head import Estimator
from lesionlab.model.manifest import Architecture, Record

MIN_BATCH_SIZE = 4
TEACHER_TIME_FRACTION = 0.6


class Schedule(Record):
    """How a network is fitted. Aliases are the keys of `plan.json`."""

    epochs: PositiveInt = 30
    """The maximum under `--minutes`."""
    batch_size: Annotated[int, Field(ge=MIN_BATCH_SIZE, alias="batch")] = 32
    optimiser: Literal["adamw", "adam", "rmsprop"] = "adamw"
    learning_rate: Annotated[PositiveFloat | None, Field(alias="rate")] = None
    """None chooses it by the architecture."""
    weight_decay: Annotated[float, Field(ge=0, le=10)] = 0.02
    """AdamW's. Each step shrinks the weights by this times the learning rate."""
    reduce_learning_rate: Annotated[bool, Field(alias="gentle")] = False
    """Lowers the chosen learning rate, for a network that is already trained on skin images."""
    decay: Literal["linear", "none", "steps"] = "linear"
    augmentation: Literal["none", "flips", "turns", "full", "close", "strong"] = "full"
    balance: Annotated[float, Field(ge=0, le=1)] = 0.5
    """Classes are sampled in proportion to their counts to the power of 1 - balance."""
    source_prior_weight: Annotated[float, Field(ge=0, le=1)] = 0.5
    """With several sources, the factor of each source's log class prior, added to the logits in the loss."""
    cost_weights: Literal["none", "fixed", "adaptive"] = "none"
    early_stop: bool = False
    frozen_fraction: Annotated[float, Field(ge=0, lt=1, alias="frozen")] = 0
    """This fraction of a backbone's blocks, starting at its input, is not trained."""
    first_block_rate_factor: Annotated[float, Field(gt=0, le=1, alias="first_rate")] = 1
    """The learning-rate factor of a backbone's first block. It rises geometrically to 1 at the last."""


class MemberPlan(Record):
    """One member of a recipe."""

    architecture: Architecture
    pretrained: bool
    weights: str | None = None
    """A file of pretrained weights to use instead of the published ones."""
    schedule: Schedule | None = None
    """None leaves the network untrained."""
    auxiliary: bool = False
    time_fraction: Annotated[PositiveFloat, Field(alias="share")] = 1.0
    """Its fraction of the training time."""

    def replace_epochs(self, epochs: int | None) -> Self:
        """Return a copy whose schedule has `epochs`; this plan if `epochs` or the schedule is None."""
        if not (epochs and self.schedule):
            return self
        return self.model_copy(update={"schedule": self.schedule.model_copy(update={"epochs": epochs})})


Widths = Sequence[int]
"""The number of columns in each block of a head's inputs."""


@dataclass(frozen=True)
class HeadPlan:
    """The stages of `model.head.Head`, unfitted. Learners fit on `train`, the combiner on `validation`."""

    reads: Literal["logits", "probabilities", "features"] = "logits"
    metadata: Literal["one-hot", "codes"] | None = None
    reducer: Callable[[Widths, int], Estimator] | None = None
    """Given the widths and the number of training images."""
    learners: Callable[[Widths], list[Estimator]] | None = None
    combiner: Callable[[Widths], Estimator] | None = None
    grid: Mapping[str, Sequence[float]] = field(default_factory=dict)
    """The combiner's hyperparameters to search by grouped cross-validation."""
    uses_metadata_likelihood: bool = False
    """Apply `model.metadata_likelihood` after the calibration, if it helps on `validation`."""
    time_fraction: float = 0.0


@dataclass(frozen=True)
class Recipe:
    """The members and the head that a method plans."""

    members: Sequence[MemberPlan]
    head: HeadPlan = field(default_factory=HeadPlan)
    notes: Sequence[str] = ()
    teachers: Sequence[MemberPlan] = ()
    """Networks whose outputs the members learn to match. They are not saved in the model."""
    teacher_time_fraction: float = TEACHER_TIME_FRACTION
    distills_online: bool = False
    """Whether the teachers score each augmented batch, rather than each image once. It costs more time."""
    fits_frozen_head: bool = False
    """Whether a new head is fitted on the frozen members. It competes with those that have a schedule."""


def get_column_slices(widths: Widths) -> list[slice]:
    """Return the columns of each block, where blocks of `widths` are concatenated."""
    return [slice(sum(widths[:index]), sum(widths[: index + 1])) for index in range(len(widths))]
