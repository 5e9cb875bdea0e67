"""The recipe of the starter models, for tens of thousands of images from several sources.

On a GPU, large teachers are distilled into the saved network. A CPU has time for under one epoch of that
network alone.
"""

from lesionlab.methods import auto
from lesionlab.methods.method import Method, PlanningContext, get_backbone_names, plan_cropped_member
from lesionlab.options import MethodOptions, split_names
from lesionlab.training.plan import HeadPlan, MemberPlan, Recipe, Schedule

TEACHER_BACKBONES = ("vit_base_patch14_dinov2.lvd142m", "convnext_base.fb_in22k_ft_in1k")
TEACHER_TIME_FRACTION = 0.45
GPU_SIZES, CPU_SIZES, FAST_SIZES = (320, 224), (272, 192), (auto.FAST_IMAGE_SIZE, auto.FAST_INPUT_SIZE)
"""The size of the decoded images, and of the network's input."""

GPU_SCHEDULE = Schedule(
    epochs=60, batch_size=128, learning_rate=5e-4, weight_decay=0.05, first_block_rate_factor=0.2
)
GPU_FAST_SCHEDULE = Schedule(epochs=60, batch_size=256, learning_rate=3e-3, weight_decay=0.05)
TEACHER_SCHEDULE = GPU_SCHEDULE.model_copy(
    update={"epochs": 10, "learning_rate": 3e-4, "first_block_rate_factor": 0.1}
)
TRANSFORMER_SCHEDULE = TEACHER_SCHEDULE.model_copy(
    update={"learning_rate": 1e-4, "first_block_rate_factor": 0.05}
)
"""A transformer loses its pretrained features at a convolutional network's learning rate."""


def build_recipe(options: MethodOptions, context: PlanningContext) -> Recipe:
    """Return the recipe for `options` on the device of `context`.

    A parent model in `context` teaches the fast network, which `prefer` selects too.
    """
    changes: dict[str, object] = {"augmentation": "strong", "balance": 0.5}
    if "source-priors" in split_names(options.get("without")):
        changes["source_prior_weight"] = 0

    def plan_network(backbone: str, sizes: tuple[int, int], schedule: Schedule) -> MemberPlan:
        crops = (sizes[1] / sizes[0],) if sizes == FAST_SIZES else auto.TWO_CROPS
        return plan_cropped_member(backbone, options, *sizes, crops, schedule.model_copy(update=changes))

    parent, uses_gpu, teachers = context.parent_model, context.device.type != "cpu", []
    if parent or auto.parse_preference(options) == "speed":
        schedule = GPU_FAST_SCHEDULE if uses_gpu else auto.HIGH_RATE
        member = plan_network(options.get("backbone") or auto.FAST_BACKBONE, FAST_SIZES, schedule)
    else:
        sizes, schedule = (
            (GPU_SIZES, GPU_SCHEDULE) if uses_gpu else (CPU_SIZES, auto.create_large_schedule(context))
        )
        member = plan_network(options.get("backbone") or auto.LARGE_BACKBONE, sizes, schedule)
    if parent:
        teachers = [MemberPlan(architecture=member, pretrained=True) for member in parent.members]
    elif uses_gpu or options.get("backbones"):
        teachers = [
            plan_network(
                name, GPU_SIZES, TRANSFORMER_SCHEDULE if name.startswith("vit") else TEACHER_SCHEDULE
            )
            for name in get_backbone_names(options, TEACHER_BACKBONES)
        ]
    return Recipe(
        [member],
        HeadPlan(uses_metadata_likelihood=True),
        teachers=teachers,
        teacher_time_fraction=TEACHER_TIME_FRACTION,
        distills_online=True,
    )


METHOD = Method(
    build_recipe,
    option_names=("backbone", "backbones", "size", "prefer", "from_"),
    is_published=False,
    components=("source-priors",),
)
