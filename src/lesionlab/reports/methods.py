"""The methods paragraph: what a run did, in sentences for a manuscript."""

from collections.abc import Mapping, Sequence
from importlib.metadata import version
from typing import Any

from lesionlab.model.manifest import Manifest, describe_members
from lesionlab.reports.analysis import LESION, Analysis
from lesionlab.reports.cohort import StudyCohort
from lesionlab.reports.context import ReportContext
from lesionlab.tables.normalization import format_count

METHODS_FILE = "methods.md"


def join_words(words: Sequence[str], conjunction: str = "and") -> str:
    """Return `words` as an English list, with `conjunction` before the last."""
    return f" {conjunction} ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def describe_target_condition(malignant_classes: Sequence[str]) -> str:
    """Return a noun phrase for `malignant_classes`."""
    return "malignancy" if list(malignant_classes) == ["malignant"] else join_words(malignant_classes, "or")


def describe_inputs(manifest: Manifest) -> str:
    """Return a phrase that lists the inputs of the model with `manifest`."""
    columns = ["age", "sex", "anatomical site"] * manifest.reads_attributes
    columns += [column.name for column in manifest.inputs]
    return join_words([*["the image"] * bool(manifest.members), *columns]) or "none"


def describe_saved_model(name: str, manifest: Manifest, is_recalibrated: bool = False) -> list[str]:
    """Return the sentences on the evaluation of the model called `name`, which has `manifest`.

    `is_recalibrated` says that half of the data was used to recalibrate it.
    """
    networks = f"; {describe_members(manifest.members)}" if manifest.members else ""
    return [
        f"The model {name} (method {manifest.method}{networks}) takes {describe_inputs(manifest)} as input.",
        "Groups that overlapped its training or validation data were not eligible for testing.",
        "Its calibration and any decision threshold were refitted on half of the remaining groups, and "
        "it was tested on the other half."
        if is_recalibrated
        else "It was applied without retraining.",
    ]


def describe_prediction_table(name: str) -> list[str]:
    """Return the sentences on the evaluation of the table of predictions, or the column, called `name`."""
    return [
        f"The predictions were read from {name}.",
        "Overlap with the data used to develop them could not be checked.",
    ]


def build_methods_paragraph(context: ReportContext, cohort: StudyCohort, metrics: Mapping[str, Any]) -> str:
    """Return the methods of the run with `context`, `cohort` and `metrics` (`metrics.json`)."""
    analysis = Analysis.list_analyses(metrics)[0]
    return " ".join(
        [
            *_describe_data(cohort, context),
            *context.methods,
            *_describe_screening(analysis, metrics.get("folds", 1)),
            *_describe_statistics(analysis, cohort, context.is_leaky),
            *_describe_comparison(metrics),
            f"The analysis used lesionlab {version('lesionlab')}.",
        ]
    )


def _describe_data(cohort: StudyCohort, context: ReportContext) -> list[str]:
    size, excluded_count = cohort.count_sample(), sum(cohort.exclusions.values())
    exclusions = f", after excluding {format_count(excluded_count, 'image')}" * bool(excluded_count)
    sentences = [f"The data, {cohort.name}, comprised {size.describe_counts()}{exclusions}."]
    if not size.patients:
        sentences.append("Patient identifiers were not available.")
    if not context.is_leaky:
        sentences.append(
            f"Images that shared an identifier{' or were near duplicates' * context.has_duplicate_search} "
            f"were treated as one group, giving {format_count(cohort.rows['group'].nunique(), 'group')}."
        )
    return sentences


def _describe_screening(analysis: Analysis, fold_count: int) -> list[str]:
    sentences = []
    if analysis.unit == LESION:
        sentences.append(
            "The unit of analysis was the lesion, whose images were combined into one prediction."
        )
    if not (screening := analysis.metrics.get("flag")):
        return sentences
    target, count = screening["target_sensitivity"], screening["threshold_positive_count"]
    sentences.append(f"The target condition was {describe_target_condition(screening['malignant'])}.")
    if screening["threshold"] is None:
        sentences.append("Test-positive cases were those marked in the predictions.")
    elif target is None:
        sentences.append(
            f"The decision threshold was fixed at a probability of {screening['threshold']:.3g}."
        )
    else:
        cases = (
            format_count(count, f"held-out malignant {screening['threshold_unit']}")
            if count is not None
            else "held-out data"
        )
        sentences.append(
            f"The decision threshold, a probability of {screening['threshold']:.3g}, was set for a "
            f"sensitivity of {100 * target:g}% on {cases}."
        )
        sentences.append(
            "Each fold was classified at the threshold derived from the other folds."
            if fold_count > 1
            else "The test data had no part in that choice."
        )
    if prevalence := screening["prevalence"]:
        sentences.append(
            f"Predictive values, calibration and net benefit assume a prevalence of {100 * prevalence:g}%."
        )
    return sentences


def _describe_statistics(analysis: Analysis, cohort: StudyCohort, is_leaky: bool) -> list[str]:
    metrics = analysis.metrics
    sentences = [f"Performance was measured on {cohort.count_sample(cohort.is_tested).describe_counts()}."]
    if rejected_count := metrics["unfamiliar"]:
        suffix = " and counted as test-positive for sensitivity and specificity" * ("flag" in metrics)
        sentences.append(
            f"Rejected or unscored {analysis.unit}s ({rejected_count:,}) were omitted from the "
            f"classification metrics{suffix}."
        )
    if unknown_count := sum(entry["images"] for entry in metrics.get("unknown_classes", {}).values()):
        sentences.append(
            f"{analysis.unit.capitalize()}s with a diagnosis outside the predicted classes "
            f"({unknown_count:,}) were omitted from the classification metrics."
        )
    resampled_unit = "images" if is_leaky else "groups"
    sentences.append(f"The 95% confidence intervals came from a Bayesian bootstrap over {resampled_unit}.")
    if metrics.get("calibration"):
        sentences.append(
            "Calibration was assessed by the calibration slope, the Brier score and the expected calibration "
            f"error{', and clinical utility by decision curve analysis' * ('flag' in metrics)}."
        )
    return sentences


def _describe_comparison(metrics: Mapping[str, Any]) -> list[str]:
    compared = Analysis.find_comparison(metrics)
    if not compared or not (rows := compared.metrics["comparison"]["tests"]):
        return []
    systems, tests = compared.metrics["systems"], list(dict.fromkeys(row["test"] for row in rows))
    sentences = [
        f"The systems ({join_words(list(systems))}) were compared on the same {compared.unit}s with "
        f"{join_words(tests)} tests, with Holm's adjustment for {format_count(len(rows), 'comparison')}."
    ]
    if compared.unit == LESION and any(system["kind"] in ("score", "reader") for system in systems.values()):
        sentences.append("A lesion had the most suspicious score or reader's decision among its images.")
    return sentences
