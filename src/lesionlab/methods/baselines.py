"""The baselines of the multi-scale paper that read 32 x 32 pixels, and a baseline on metadata alone."""

from collections.abc import Callable

from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from lesionlab.methods.method import PIXEL_MEMBER, Method
from lesionlab.model.head import Estimator
from lesionlab.model.manifest import Architecture
from lesionlab.networks.network import AUTOENCODER
from lesionlab.training.balanced_mlp import BalancedMLPClassifier
from lesionlab.training.plan import HeadPlan, MemberPlan, Recipe, Schedule

MLP_EPOCHS = 20
"""On ISIC 2020, the validation AUC stops rising after about ten."""
STORED_IMAGES_NOTE = (
    "This method's model holds training images at 32 x 32 pixels, with their age, sex and site. "
    "Share it as you would the data."
)


def _create_pixel_method(learner: Callable[[], Estimator], *notes: str) -> Method:
    head = HeadPlan(reads="features", metadata="codes", learners=lambda _: [learner()], time_fraction=1)
    return Method(lambda *_: Recipe([PIXEL_MEMBER], head, notes))


def _build_autoencoder_recipe(*_: object) -> Recipe:
    member = MemberPlan(
        architecture=Architecture(name=AUTOENCODER, network=AUTOENCODER, size=32),
        pretrained=False,
        schedule=Schedule(
            epochs=100, batch_size=15, optimiser="adam", learning_rate=1e-4, augmentation="none", balance=0
        ),
        time_fraction=0.85,
    )
    head = HeadPlan(
        reads="features",
        metadata="codes",
        learners=lambda _: [make_pipeline(StandardScaler(), LogisticRegression(alpha=10, max_iter=300))],
        time_fraction=0.15,
    )
    return Recipe([member], head)


def _build_metadata_recipe(*_: object) -> Recipe:
    return Recipe([], HeadPlan(metadata="one-hot", learners=lambda _: [LogisticRegression(max_iter=1000)]))


METHODS = {
    "knn": _create_pixel_method(lambda: KNeighborsClassifier(4, algorithm="brute"), STORED_IMAGES_NOTE),
    "random-forest": _create_pixel_method(
        lambda: RandomForestClassifier(100, max_depth=30, random_state=0, n_jobs=-1)
    ),
    # On pixels that are all positive, one step can deactivate every ReLU unit.
    "mlp": _create_pixel_method(
        lambda: make_pipeline(
            StandardScaler(),
            BalancedMLPClassifier(
                (120,), batch_size=250, learning_rate_init=1e-4, max_iter=MLP_EPOCHS, random_state=0
            ),
        )
    ),
    # At 2% prevalence, the unweighted hinge loss is almost minimal for a constant, and ranks poorly.
    "svm": _create_pixel_method(
        lambda: SVC(kernel="poly", degree=3, C=0.07, gamma=0.0009, class_weight="balanced"),
        STORED_IMAGES_NOTE,
    ),
    "autoencoder": Method(_build_autoencoder_recipe),
    "metadata": Method(_build_metadata_recipe),
}
