"""Frozen networks, a calibrated SVM on each, and their mean probability (Mahbod and others, 2019)."""

from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from lesionlab.methods.method import Method, PlanningContext, get_backbone_names, plan_backbone_member
from lesionlab.model.head import Estimator
from lesionlab.networks.backbone import ALEXNET
from lesionlab.options import MethodOptions
from lesionlab.training.plan import HeadPlan, Recipe, Widths, get_column_slices

BACKBONES = (ALEXNET, "resnet18.a1_in1k", "vgg16.tv_in1k")


def _create_learners(widths: Widths) -> list[Estimator]:
    return [
        make_pipeline(
            ColumnTransformer([("own", StandardScaler(), columns)]),
            CalibratedClassifierCV(SVC(), ensemble=False),
        )
        for columns in get_column_slices(widths)
    ]


def build_recipe(options: MethodOptions, _: PlanningContext) -> Recipe:
    """Return the recipe for `options`."""
    names = get_backbone_names(options, BACKBONES)
    members = [plan_backbone_member(name, options, size=224, views=1, schedule=None) for name in names]
    return Recipe(
        members, HeadPlan(reads="features", learners=_create_learners, time_fraction=len(names) / 2)
    )


METHOD = Method(build_recipe, option_names=("backbones", "size", "views"))
