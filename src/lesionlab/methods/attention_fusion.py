"""EfficientNets with attention pooling and cost weights, then kernel PCA and a stack."""

from functools import partial
from statistics import fmean

from sklearn.compose import ColumnTransformer
from sklearn.decomposition import PCA, KernelPCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from lesionlab.errors import InputError
from lesionlab.methods.method import Method, PlanningContext, get_backbone_names, plan_backbone_member
from lesionlab.model.head import Estimator
from lesionlab.options import MethodOptions, split_names
from lesionlab.training.kernels import MAX_EXACT_SAMPLES
from lesionlab.training.plan import HeadPlan, Recipe, Schedule, Widths, get_column_slices
from lesionlab.training.stacking import SharedWeightRegression

BACKBONES = ("tf_efficientnetv2_b0.in1k", "tf_efficientnetv2_b1.in1k", "tf_efficientnetv2_b2.in1k")
COMPONENTS = 128
LANDMARKS = 2000
HEAD_TIME_FRACTION = 0.08
SEED = 50
GAMMA_FACTOR, SVM_C = 0.1, 0.3
"""The default kernel's gamma is GAMMA_FACTOR / d. At 1 / d, the SVM had a lower validation AUC than the
members' mean logits."""


def create_kernel_pca(widths: Widths, image_count: int, gamma_factor: float = 1) -> Estimator:
    """Return a kernel PCA for each block of `widths`, approximated for a large `image_count`.

    A block's gamma is `gamma_factor` over its width.
    """

    def create_pipeline(gamma: float) -> Estimator:
        steps = [
            KernelPCA(COMPONENTS, kernel="rbf", gamma=gamma, eigen_solver="randomized", random_state=SEED)
        ]
        if image_count > MAX_EXACT_SAMPLES:
            nystroem = Nystroem(gamma=gamma, n_components=LANDMARKS, random_state=SEED)
            steps = [nystroem, PCA(COMPONENTS, random_state=SEED)]
        return make_pipeline(StandardScaler(), *steps)

    return ColumnTransformer(
        [
            (f"backbone{index}", create_pipeline(gamma_factor / widths[index]), columns)
            for index, columns in enumerate(get_column_slices(widths))
        ]
    )


def _plan_stack(is_published: bool, has_kernel_pca: bool) -> HeadPlan:
    def create_learners(widths: Widths) -> list[Estimator]:
        svm = LinearSVC(C=1, tol=1e-4, max_iter=5000, random_state=SEED)
        if not is_published:
            # A wide RBF kernel is nearly the linear one times 2 gamma, so both get the same regularisation.
            factor = 1 if has_kernel_pca else 2 * GAMMA_FACTOR / fmean(widths)
            svm.set_params(C=SVM_C * factor, class_weight="balanced")
        return [svm, RandomForestClassifier(100, max_depth=200, random_state=SEED, n_jobs=-1)]

    def create_combiner(widths: Widths) -> Estimator:
        if is_published:
            return LogisticRegression(alpha=1, tol=1e-4, max_iter=100)
        return SharedWeightRegression(class_count=widths[0])

    kernel_pca = partial(create_kernel_pca, gamma_factor=1 if is_published else GAMMA_FACTOR)
    return HeadPlan(
        reads="features",
        reducer=kernel_pca if has_kernel_pca else lambda *_: StandardScaler(),
        learners=create_learners,
        combiner=create_combiner,
        time_fraction=HEAD_TIME_FRACTION,
    )


def build_recipe(options: MethodOptions, _: PlanningContext) -> Recipe:
    """Return the recipe for `options`. Raises InputError for an unknown `cost_weights`."""
    without, published = split_names(options.get("without")), options.get("as_published")
    weights = options.get("cost_weights") or ("adaptive" if published else "fixed")
    if weights not in ("fixed", "adaptive"):
        raise InputError(f"--cost-weights must be fixed or adaptive; got {weights}.")
    schedule = Schedule()
    if published:
        schedule = Schedule(
            epochs=50,
            batch_size=64,
            optimiser="adam",
            learning_rate=1e-3,
            decay="none",
            augmentation="none",
            balance=0,
        )
    schedule = schedule.model_copy(update={"cost_weights": "none" if "costs" in without else weights})
    backbones = get_backbone_names(options, BACKBONES)
    members = [
        plan_backbone_member(
            backbone,
            options,
            size=224 if published else 160,
            views=1 if published else 2,
            schedule=schedule,
            attention="attention" not in without,
            time_fraction=(1 - HEAD_TIME_FRACTION) / len(backbones),
        )
        for backbone in backbones
    ]
    if "stack" in without:
        return Recipe(members, HeadPlan(time_fraction=HEAD_TIME_FRACTION))
    return Recipe(members, _plan_stack(bool(published), "kpca" not in without))


METHOD = Method(
    build_recipe,
    option_names=("backbones", "size", "views", "cost_weights"),
    components=("attention", "costs", "kpca", "stack"),
)
