"""Reading a run's `plan.json`, possibly edited, as a recipe."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field, ValidationError

from lesionlab.errors import InputError
from lesionlab.model.manifest import Record, format_validation_error
from lesionlab.model.ood import OOD_FILE
from lesionlab.model.training_index import TRAINING_INDEX_FILE
from lesionlab.networks.backbone import check_backbone
from lesionlab.training.parent import ParentModel
from lesionlab.training.plan import HeadPlan, MemberPlan, Recipe


class _Head(Record):
    reads: Literal["logits", "features"] = "logits"
    metadata: None = None
    uses_metadata_likelihood: Annotated[bool, Field(alias="evidence")] = True
    reducer: tuple[()] = ()
    learners: tuple[()] = ()
    combiner: tuple[()] = ()


class _Plan(BaseModel):
    members: Annotated[list[MemberPlan], Field(min_length=1)]
    teachers: list[MemberPlan] = []
    online_distillation: bool = False
    head: _Head = _Head()
    initial_weights: str | None = None


def read_initial_weights(path: Path) -> str | None:
    """Return `initial_weights` of the plan file `path`, if it has that key. Raises as `read_plan`."""
    return _parse_plan(path).initial_weights


def read_plan(path: Path, parent: ParentModel | None) -> Recipe:
    """Return the recipe in `members`, `teachers` and `head` of the file `path`; other keys are ignored.

    A teacher without a schedule must be a member of `parent`. If the head reads features, it is fitted on
    frozen networks: those of `parent`, or without one, backbones that have no schedule.

    Raises:
        InputError: The file is unreadable or invalid.
    """
    plan = _parse_plan(path)
    fits_frozen_head = plan.head.reads == "features"
    names = [member.architecture.name.casefold() for member in plan.members]
    for member, name in zip(plan.members, names, strict=True):
        if name in (Path(TRAINING_INDEX_FILE).stem, Path(OOD_FILE).stem):
            raise InputError(f"--plan {path}: a model has a file named {name} already. Rename that member.")
        if names.count(name) > 1:
            raise InputError(f"--plan {path} has two members named {name}. Give each a unique name.")
        if member.auxiliary or not (member.schedule or fits_frozen_head):
            raise InputError(
                f"--plan {path}: {name} needs a schedule, and cannot be auxiliary. Copy a member from the "
                "plan.json of an auto run."
            )
        check_backbone(member.architecture.network, member.weights)
    if fits_frozen_head:
        _check_frozen_members(path, plan.members, parent)
    for teacher in plan.teachers:
        if not (teacher.schedule or (parent and teacher.architecture in parent.members)):
            raise InputError(
                f"--plan {path}: the teacher {teacher.architecture.name} needs a schedule, or --from."
            )
    return Recipe(
        plan.members,
        HeadPlan(uses_metadata_likelihood=plan.head.uses_metadata_likelihood),
        teachers=plan.teachers,
        distills_online=plan.online_distillation,
        fits_frozen_head=fits_frozen_head,
    )


def _parse_plan(path: Path) -> _Plan:
    try:
        return _Plan.model_validate_json(path.read_text("utf-8-sig", errors="replace"))
    except OSError as error:
        raise InputError(f"Cannot read --plan {path}: {error.strerror}. Pass a run's plan.json.") from error
    except ValidationError as error:
        raise InputError(
            f"--plan {path}: {format_validation_error(error)}. Start from the plan.json of an auto or "
            "finetune run."
        ) from error


def _check_frozen_members(path: Path, members: list[MemberPlan], parent: ParentModel | None) -> None:
    if parent is None:
        if any(member.schedule for member in members):
            raise InputError(
                f"--plan {path}: head.reads is features, which with a schedule needs a saved model. Pass "
                "that model as --from, set head.reads to logits, or set every schedule to null."
            )
        return
    for architecture in (member.architecture for member in members):
        if architecture not in [
            saved.model_copy(update={"views": architecture.views}) for saved in parent.members
        ]:
            raise InputError(
                f"--plan {path}: head.reads is features, so {architecture.name} must be a member of "
                f"{parent.directory}, unchanged except for views. To train other networks, set head.reads to "
                "logits and give each member a schedule."
            )
    if len({member.schedule is None for member in members}) > 1:
        raise InputError(f"--plan {path}: give a schedule to all members, or to none.")
