"""One pretrained network, fine-tuned."""

from lesionlab.errors import InputError
from lesionlab.methods.method import Method, PlanningContext, plan_backbone_member
from lesionlab.options import MethodOptions
from lesionlab.training.parent import ParentModel
from lesionlab.training.plan import MemberPlan, Recipe, Schedule

BACKBONE = "tf_efficientnetv2_b0.in1k"
IMAGE_SIZE = 160


def plan_member(options: MethodOptions) -> MemberPlan:
    """Return the plan of the backbone in `options`, or of `BACKBONE`, with the default schedule."""
    backbone = options.get("backbone") or BACKBONE
    return plan_backbone_member(backbone, options, size=IMAGE_SIZE, views=4, schedule=Schedule())


def plan_parent_members(parent: ParentModel, options: MethodOptions) -> list[MemberPlan]:
    """Return plans that fine-tune the networks of `parent` at a reduced learning rate.

    Raises:
        InputError: `options` choose other networks.
    """
    if options.get("backbone") or options.get("prefer") or options.get("pretrained") is False:
        raise InputError("--from defines the networks. Omit --backbone, --prefer and --no-pretrained.")
    changes = {name: options.get(name) for name in ("size", "views") if options.get(name)}
    if "size" in changes:
        changes["input_size"] = None
    return [
        MemberPlan(
            architecture=member.model_copy(update=changes),
            pretrained=True,
            schedule=Schedule(
                epochs=15,
                batch_size=16,
                reduce_learning_rate=True,
                augmentation="close" if member.input_size else "full",
            ),
        )
        for member in parent.members
    ]


def build_recipe(options: MethodOptions, context: PlanningContext) -> Recipe:
    """Return the recipe for `options`: one backbone, or the networks of the parent model in `context`."""
    parent = context.parent_model
    return Recipe(plan_parent_members(parent, options) if parent else [plan_member(options)])


METHOD = Method(build_recipe, option_names=("backbone", "size", "views", "from_"), is_published=False)
