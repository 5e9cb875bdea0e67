"""Paired comparison of models, prediction tables, scores and readers on the same rows of a cohort."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from lesionlab.datasets.readers.assessments import Assessment
from lesionlab.evaluation.curves import compute_roc_vertices
from lesionlab.evaluation.delong import compare_aucs
from lesionlab.evaluation.intervals import Estimate
from lesionlab.evaluation.matched_specificity import compare_specificity_at_reader
from lesionlab.evaluation.mcnemar import compare_proportions
from lesionlab.evaluation.metrics import compute_ranking_scores
from lesionlab.evaluation.operating import compute_operating_point
from lesionlab.evaluation.paired import PairedTest, adjust_p_values
from lesionlab.pipeline.label_mapping import align_classes
from lesionlab.pipeline.scoring import LabelledPredictions
from lesionlab.pipeline.screening import collect_screening_cases, find_screened_rows
from lesionlab.tables.normalization import format_count
from lesionlab.tables.writing import write_csv

COMPARISON_FILES = ("comparison.csv", "lesion_comparison.csv")
COMPARISON_COLUMNS = (
    *("first", "second", "metric", "difference", "low", "high", "p_value", "test"),
    *("p_holm", "first_value", "second_value", "cases"),
)
UNKNOWN_MALIGNANCY_REASON = "the malignancy of its class is unknown to a system"
_CLASS_METRICS = ("balanced_accuracy", "macro_auc", "log_loss")


class Classifier(NamedTuple):
    """A model or a table of predictions."""

    name: str
    kind: str
    predictions: LabelledPredictions


class _Outputs(NamedTuple):
    """A system's outputs for the screened cases. A reader has no risks, and a score no decisions."""

    risks: np.ndarray | None
    """In [0, 1], except that a rejected image has infinity: it is referred at every threshold."""
    decisions: np.ndarray | None


class _Screening(NamedTuple):
    """The cases whose malignancy every classifier knows."""

    y_true: np.ndarray
    groups: np.ndarray
    is_accepted: np.ndarray
    """Whether every classifier accepts the case."""
    outputs: Mapping[str, _Outputs]


def compare_systems(classifiers: Sequence[Classifier], assessments: Sequence[Assessment]) -> dict[str, Any]:
    """Measure each system, and test each pair.

    Args:
        classifiers: At least one, all for the same rows. They must agree on each label's malignancy.
        assessments: Scores and readers, with a value for each of those rows.

    Returns:
        The `systems` and the `comparison` of `metrics.json`.
    """
    reference = classifiers[0].predictions
    is_readable = np.all([entry.predictions.is_readable for entry in classifiers], axis=0)
    is_accepted = np.all([entry.predictions.is_accepted for entry in classifiers], axis=0)
    systems = {entry.name: _describe_classifier(entry, is_accepted) for entry in classifiers}
    systems |= {entry.name: {"kind": entry.kind, "rejected": 0, "threshold": None} for entry in assessments}
    is_compared, screening = is_readable, None
    if all(entry.predictions.label_space.malignant_classes for entry in classifiers):
        is_compared = np.all([find_screened_rows(entry.predictions) for entry in classifiers], axis=0)
        screening = _collect_screening(classifiers, assessments, is_compared, is_accepted)
        for name, outputs in screening.outputs.items():
            systems[name] |= _describe_screening(screening, outputs)

    accepted = {entry.name: entry.predictions.select_rows(is_accepted) for entry in classifiers}
    rows, pair_summary = [], {}
    for pair_index, (first, second) in enumerate(combinations(systems, 2)):
        tests = list(_compare_screening(screening, first, second)) if screening else []
        if second in accepted and (class_tests := _compare_classes(accepted[first], accepted[second])):
            case_count = int((accepted[first].is_scored & accepted[second].is_scored).sum())
            # With two classes, macro_auc would repeat the test of auc.
            is_repeated = screening and len(accepted[first].label_space.classes) == 2
            metrics = ["balanced_accuracy"] if is_repeated else list(class_tests)
            tests += [(metric, class_tests[metric], case_count) for metric in metrics]
            if pair_index == 0:
                pair_summary = {
                    "with": second,
                    "images": case_count,
                    "own": _summarize_system(systems[first]),
                    "other": _summarize_system(systems[second]),
                    "difference": {metric: test.estimate for metric, test in class_tests.items()},
                }
        rows += [_build_row(first, second, *test) for test in tests]
    for row, p_holm in zip(rows, adjust_p_values([row["p_value"] for row in rows]), strict=True):
        row["p_holm"] = p_holm
    unknown_count = int((is_readable & ~is_compared).sum())
    comparison = {
        "cases": int(is_compared.sum()),
        "malignant": int(screening.y_true.sum()) if screening else None,
        "groups": len(set(reference.groups[is_compared])),
        "excluded": {UNKNOWN_MALIGNANCY_REASON: unknown_count} if unknown_count else {},
        "tests": rows,
    }
    return {"systems": systems, "comparison": comparison | pair_summary}


def list_comparison_warnings(metrics: Mapping[str, Any]) -> list[str]:
    """Return what a report must state about `metrics`, the result of `compare_systems`."""
    comparison = metrics["comparison"]
    warnings = [
        f"The comparison excludes {format_count(count, 'image')}: {reason}."
        for reason, count in comparison["excluded"].items()
    ]
    if comparison["malignant"] in (0, comparison["cases"]):
        absent = "benign" if comparison["malignant"] else "malignant"
        warnings.append(f"No compared image is {absent}, so the metrics that need one are undefined.")
    for name, system in metrics["systems"].items():
        values = [system[key]["value"] for key in ("auc", "sensitivity", "specificity") if key in system]
        if system["kind"] == "score" and values[0] is not None and values[0] < 0.5:
            warnings.append(
                f"The AUC of {name} is below 0.5 in the direction given. If lower values are more "
                f"suspicious, pass --score=-{name}; if higher ones are, omit the minus sign."
            )
        if system["kind"] == "reader" and values == [1, 1]:
            warnings.append(
                f"{name} agrees with every label. If the labels were read from that column, choose the "
                "reference standard with --label-column."
            )
    return warnings


def compare_lesions(classifiers: Sequence[Classifier], assessments: Sequence[Assessment]) -> dict[str, Any]:
    """Return `compare_systems` for lesions; nothing unless a lesion has several images.

    A lesion has the highest score among its images, and a reader's decision is positive if any is.
    """
    fused = [
        entry._replace(predictions=lesions) for entry in classifiers if (lesions := entry.predictions.lesions)
    ]
    images = classifiers[0].predictions
    if not fused or len(fused[0].predictions.rows) == len(images.rows):
        return {}
    aggregated = []
    for assessment in assessments:
        values = assessment.values.copy()
        values[images.rows] = pd.Series(values[images.rows]).groupby(images.table["lesion"]).transform("max")
        aggregated.append(assessment._replace(values=values))
    return compare_systems(fused, aggregated)


def write_comparison_tables(metrics: Mapping[str, Any], directory: Path) -> None:
    """Write into `directory` those of `COMPARISON_FILES` that `metrics`, the whole result, has tests for."""
    for file_name, results in zip(COMPARISON_FILES, (metrics, metrics.get("per_lesion", {})), strict=True):
        if "comparison" in results:
            table = pd.DataFrame(results["comparison"]["tests"], columns=list(COMPARISON_COLUMNS))
            write_csv(table, directory / file_name)


def compute_differences(
    predictions: LabelledPredictions, baseline: LabelledPredictions
) -> dict[str, Estimate]:
    """Return the classification metrics of `predictions` minus `baseline`, on the images that both score."""
    return {metric: test.estimate for metric, test in _compare_classes(predictions, baseline).items()}


def summarize_predictions(predictions: LabelledPredictions) -> dict[str, Any]:
    """Return the main classification and screening metrics of `predictions`."""
    system = _describe_classifier(Classifier("", "", predictions), predictions.is_accepted)
    if predictions.label_space.malignant_classes:
        system |= compute_operating_point(*collect_screening_cases(predictions))
    return _summarize_system(system)


def _summarize_system(system: Mapping[str, Any]) -> dict[str, Any]:
    return {
        **{key: system[key] for key in _CLASS_METRICS},
        "unfamiliar": system["rejected"],
        **{f"flag_{key}": system[key] for key in ("sensitivity", "specificity") if key in system},
    }


def _describe_classifier(classifier: Classifier, is_accepted: np.ndarray) -> dict[str, Any]:
    predictions = classifier.predictions
    metrics = predictions.select_rows(is_accepted).compute_metrics()
    return {
        "kind": classifier.kind,
        "rejected": int((predictions.is_readable & ~predictions.is_accepted).sum()),
        "threshold": predictions.rule.threshold,
        **{key: metrics[key] for key in _CLASS_METRICS},
    }


def _collect_screening(
    classifiers: Sequence[Classifier],
    assessments: Sequence[Assessment],
    is_compared: np.ndarray,
    is_accepted: np.ndarray,
) -> _Screening:
    outputs = {}
    for name, _, predictions in classifiers:
        cases = collect_screening_cases(predictions.select_rows(is_compared))
        outputs[name] = _Outputs(np.nan_to_num(cases.risks, nan=np.inf), cases.screen_positive)
    for assessment in assessments:
        values = assessment.values[predictions.rows[is_compared]]
        if assessment.kind == "reader":
            outputs[assessment.name] = _Outputs(None, values.astype(bool))
        else:
            outputs[assessment.name] = _Outputs(pd.Series(values).rank(pct=True).to_numpy(), None)
    return _Screening(cases.y_true, cases.groups, is_accepted[is_compared], outputs)


def _describe_screening(screening: _Screening, outputs: _Outputs) -> dict[str, Any]:
    y_true, (risks, decisions) = screening.y_true, outputs
    point = compute_operating_point(
        y_true,
        np.zeros_like(y_true) if decisions is None else decisions,
        np.zeros(len(y_true)) if risks is None else np.where(screening.is_accepted, risks, np.nan),
        screening.groups,
    )
    description = {} if decisions is None else {key: point[key] for key in ("sensitivity", "specificity")}
    if risks is not None:
        description["auc"] = point["auc"]
        if y_true.any() and not y_true.all():
            rates, sensitivities = compute_roc_vertices(y_true, risks).round(5).tolist()
            description["roc"] = {"false_positive_rate": rates, "sensitivity": sensitivities}
    return description


def _compare_screening(
    screening: _Screening, first_name: str, second_name: str
) -> Iterator[tuple[str, PairedTest, int]]:
    """Yield the metric, the test and the case count of each comparison that both systems allow.

    Readers are the last systems, so a pair of a score and a reader has the reader second.
    """
    y_true, groups, is_accepted, outputs = screening
    first, second = outputs[first_name], outputs[second_name]
    if first.risks is not None and second.risks is not None:
        arrays = (array[is_accepted] for array in (y_true, first.risks, second.risks, groups))
        yield "auc", compare_aucs(*arrays), int(is_accepted.sum())
    if first.decisions is not None and second.decisions is not None:
        for metric, mask in (("sensitivity", y_true), ("specificity", ~y_true)):
            arrays = (
                array[mask] for array in (first.decisions == y_true, second.decisions == y_true, groups)
            )
            yield metric, compare_proportions(*arrays), int(mask.sum())
    if first.risks is not None and second.risks is None and second.decisions is not None:
        test = compare_specificity_at_reader(y_true, first.risks, second.decisions, groups)
        yield "specificity_at_reader_sensitivity", test, len(y_true)


def _compare_classes(first: LabelledPredictions, second: LabelledPredictions) -> dict[str, PairedTest]:
    """Test `balanced_accuracy` and `macro_auc` on the images that both score; nothing if classes differ."""
    indexes = align_classes(second.label_space.classes, first.label_space.classes)
    if indexes is None:
        return {}
    is_common = first.is_scored & second.is_scored
    first, second = first.select_rows(is_common), second.select_rows(is_common)
    y_true, groups, positive = first.labels, pd.factorize(first.groups)[0], first.positive_index
    scores = [
        compute_ranking_scores(probabilities, positive or 0, y_true)
        for probabilities in (first.arrays.probabilities, second.arrays.probabilities[:, np.argsort(indexes)])
    ]
    columns = np.arange(len(indexes)) if positive is None else np.array([positive])
    is_correct = (first.arrays.predicted == y_true, np.take(indexes, second.arrays.predicted) == y_true)
    return {
        "balanced_accuracy": compare_proportions(*is_correct, groups, y_true),
        "macro_auc": compare_aucs(
            y_true[:, None] == columns, scores[0][:, columns], scores[1][:, columns], groups
        ),
    }


def _build_row(first: str, second: str, metric: str, test: PairedTest, case_count: int) -> dict[str, Any]:
    values = (first, second, metric, test.difference, test.low, test.high, test.p_value, test.name, None)
    return dict(
        zip(COMPARISON_COLUMNS, (*values, test.first_value, test.second_value, case_count), strict=True)
    )
