"""Six small CNNs at four scales, and the patient's age, sex and site, under an SVM (Qureshi and Roos)."""

from sklearn.compose import ColumnTransformer
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from lesionlab.errors import InputError
from lesionlab.methods.method import Method, PlanningContext
from lesionlab.model.head import Estimator
from lesionlab.model.manifest import Architecture
from lesionlab.networks.small_cnn import LAYOUTS
from lesionlab.options import MethodOptions, split_names
from lesionlab.training.plan import HeadPlan, MemberPlan, Recipe, Schedule

TIME_FRACTIONS = {
    "auxiliary32": 0.05,
    "auxiliary64": 0.1,
    "cnn32": 0.05,
    "cnn64": 0.15,
    "cnn128": 0.3,
    "cnn256": 0.33,
}
"""Cheapest first, so that the time they leave goes to the large ones."""
HEAD_TIME_FRACTION = 0.02
GRID = {"svm__estimator__C": (1, 3), "svm__estimator__gamma": (0.003, 0.02)}
"""Few and smooth, since a hundred validation images may have to choose among them."""


def _create_svm(logit_count: int) -> Estimator:
    """One-hot columns stay as they are: standardised, a rare site would outweigh the networks."""
    scale = ColumnTransformer([("logits", StandardScaler(), slice(0, logit_count))], remainder="passthrough")
    return Pipeline([("scale", scale), ("svm", OneVsRestClassifier(SVC(class_weight="balanced")))])


def build_recipe(options: MethodOptions, _: PlanningContext) -> Recipe:
    """Return the recipe for `options`. Raises InputError if `without` removes every network."""
    without, published = split_names(options.get("without")), options.get("as_published")
    has_auxiliary = options.get("auxiliary") is not None
    schedule = Schedule(
        epochs=60, optimiser="adam", learning_rate=1e-3, early_stop=True, augmentation="flips", balance=1
    )
    if published:
        schedule = schedule.model_copy(update={"augmentation": "none", "balance": 0, "decay": "none"})
    members = []
    for name, time_fraction in TIME_FRACTIONS.items():
        auxiliary = name.startswith("auxiliary")
        if name not in without and not (auxiliary and ("auxiliary" in without or not has_auxiliary)):
            architecture = Architecture(
                name=name, network=name, size=LAYOUTS[name].size, normalised=not published
            )
            members.append(
                MemberPlan(
                    architecture=architecture,
                    pretrained=False,
                    schedule=schedule,
                    auxiliary=auxiliary,
                    time_fraction=time_fraction,
                )
            )
    if not members:
        raise InputError(
            "--without leaves multiscale-svm no network. For age, sex and site use --method metadata."
        )

    with_metadata = "metadata" not in without
    if published:
        head = HeadPlan(
            reads="probabilities",
            metadata="codes" if with_metadata else None,
            learners=lambda _: [SVC(C=0.02, gamma=0.0009)],
            time_fraction=HEAD_TIME_FRACTION,
        )
    else:
        head = HeadPlan(
            metadata="one-hot" if with_metadata else None,
            combiner=lambda widths: _create_svm(sum(widths[: len(members)])),
            grid=GRID,
            time_fraction=HEAD_TIME_FRACTION,
        )
    notes = []
    if not has_auxiliary and "auxiliary" not in without:
        count = "four" if len(members) == 4 else len(members)
        notes.append(f"Without --auxiliary, multiscale-svm runs with {count} members, not six.")
    return Recipe(members, head, notes)


METHOD = Method(
    build_recipe, option_names=("auxiliary",), components=("auxiliary", "metadata", *TIME_FRACTIONS)
)
