"""What the report, the model card and the methods paragraph say about a training run."""

from collections.abc import Sequence

from lesionlab.datasets.splits import TEST, TRAIN, VALIDATION, get_held_out_splits
from lesionlab.model.manifest import PIXELS, describe_members
from lesionlab.pipeline.fitting import FittedModel
from lesionlab.pipeline.partition import Partition
from lesionlab.pipeline.planning import RunPlan
from lesionlab.reports.context import ReportContext
from lesionlab.reports.methods import describe_inputs, join_words
from lesionlab.tables.normalization import format_count
from lesionlab.training.members import FittedMember

INITIAL_WEIGHT_PHRASES = {
    "starter": "the weights of the lesionlab starter model",
    "starter-fast": "the weights of the fast lesionlab starter model",
    "imagenet": "weights pretrained on ImageNet",
    "random": "random weights",
}
OPTIMISER_NAMES = {"adamw": "AdamW", "adam": "Adam", "rmsprop": "RMSprop"}


def build_report_context(
    plan: RunPlan, model: FittedModel, warnings: Sequence[str], seconds: float, is_leaky: bool
) -> ReportContext:
    """Describe the run of `plan` that fitted `model` in `seconds`, on a leaky split if `is_leaky`."""
    config, partition, manifest = plan.config, model.partition, model.manifest
    facts = {"Method": config.method.label, "Members": describe_members(manifest.members)}
    facts["Inputs"] = describe_inputs(manifest)
    has_networks = any(member.network != PIXELS for member in manifest.members)
    initial_weights = plan.initial_weights if has_networks else ""
    if initial_weights:
        facts["Initial weights"] = initial_weights
    if teachers := plan.recipe.teachers:
        facts["Distilled from"] = describe_members([teacher.architecture for teacher in teachers])
    if partition.leaves_source_out:
        facts["Cross-validation"] = "each source was tested by a model trained on the other sources only"
    facts["Training"] = f"{seconds:,.0f} s on {config.resources.device}, seed {partition.seed}"
    facts["Prediction"] = (
        "the class of least expected cost" if manifest.costs else "every class has equal weight"
    )
    return ReportContext(
        f"{config.method.label} on {partition.cohort.name}{' (leaky split)' * is_leaky}",
        facts,
        warnings,
        partition.count_images(),
        system_name=config.method.label,
        methods=[_describe_split(partition, is_leaky), *_describe_model(plan, model, initial_weights)],
        initial_weights=initial_weights,
        is_leaky=is_leaky,
    )


def _describe_split(partition: Partition, is_leaky: bool) -> str:
    final_model = "the whole fitting procedure was repeated in each fold, and once more for the saved model."
    if partition.leaves_source_out:
        return f"Each of the {len(partition.folds)} sources was held out in turn for testing; {final_model}"
    if partition.folds:
        return (
            f"Performance was estimated by {len(partition.folds)}-fold cross-validation over groups (seed "
            f"{partition.seed}); {final_model}"
        )
    train_count, validation_count, test_count = (
        len(partition.get_rows(name)) for name in (TRAIN, VALIDATION, TEST)
    )
    sets = (
        f"training ({train_count:,} images), validation ({validation_count:,}) and test ({test_count:,}) sets"
    )
    if is_leaky:
        return f"Images were assigned at random to {sets}, so that a patient or lesion could be in several."
    if get_held_out_splits(partition.cohort.dataset.predefined_splits[partition.cohort.scan.readable]):
        return f"The test set was predefined, and no group was in more than one of the {sets}."
    return f"Groups were assigned at random (seed {partition.seed}), stratified by diagnosis, to {sets}."


def _describe_model(plan: RunPlan, model: FittedModel, initial_weights: str) -> list[str]:
    sentences = [
        f"The model (method {plan.config.method.label}) took {describe_inputs(model.manifest)} as input."
    ]
    sentences += map(_describe_member, model.recipe.members)
    if initial_weights:
        phrase = INITIAL_WEIGHT_PHRASES.get(
            initial_weights, f"the weights of an earlier model, {initial_weights}"
        )
        sentences.append(f"The network{'s' * (len(model.manifest.members) > 1)} started from {phrase}.")
    if teachers := plan.recipe.teachers:
        names = describe_members([teacher.architecture for teacher in teachers])
        sentences.append(f"Training used knowledge distillation from {names}.")
    if any(member.auxiliary for member in plan.recipe.members):
        sentences.append("Part of the training used an auxiliary data set that did not overlap this one.")
    return sentences + _describe_head(plan, model)


def _describe_head(plan: RunPlan, model: FittedModel) -> list[str]:
    head, sentences = model.recipe.head.head, []
    if plan.recipe.fits_frozen_head and head.layout.fitted:
        penalty = (
            "penalised towards the initial model's classifier"
            if plan.parent_model
            else "with a ridge penalty"
        )
        sentences.append(
            f"A multinomial logistic regression, {penalty}, was fitted "
            "to the features of the training and validation images, with its penalty chosen by grouped "
            "cross-validation."
        )
    if plan.recipe.fits_frozen_head and any(member.schedule for member in plan.recipe.members):
        sentences.append("Validation data decided between fine-tuning and fixed features.")
    estimators = [item for item in (head.reducer, *head.learners, head.combiner) if item is not None]
    if names := list(dict.fromkeys(map(_get_estimator_name, estimators))):
        sentences.append(f"The classifier was built from {join_words(names)}.")
    sentences.append("Probabilities were calibrated on held-out data, with a temperature and class biases.")
    if inputs := [column.name for column in model.manifest.inputs]:
        sentences.append(f"A ridge regression on held-out probabilities added {join_words(inputs)}.")
    if weights := model.manifest.lesion_fusion.weights:
        sentences.append(
            "The log probabilities of a lesion's images were averaged with a fitted weight for each of "
            f"{format_count(len(weights), 'image type')}."
        )
    return sentences


def _describe_member(member: FittedMember) -> str:
    architecture, schedule = member.architecture, member.schedule
    if architecture.network == PIXELS:
        return f"The features were the pixels of the image at {architecture.size} px."
    text = f"The network {describe_members([architecture])} was "
    if schedule and member.curves:
        text += (
            f"trained for {round(member.curves['epochs'], 2):g} epochs "
            f"({OPTIMISER_NAMES[schedule.optimiser]}, batch size {schedule.batch_size}, "
            f"{'without' if schedule.augmentation == 'none' else 'with'} data augmentation)"
        )
    else:
        text += "used as a fixed feature extractor"
    if architecture.views > 1:
        text += (
            f", and its outputs were averaged over {format_count(architecture.views, 'view')} of each image"
        )
    return f"{text}."


def _get_estimator_name(estimator: object) -> str:
    """Return the class name of `estimator`, or of the last step if it is a pipeline."""
    steps = getattr(estimator, "steps", None)
    return type(steps[-1][1] if steps else estimator).__name__
