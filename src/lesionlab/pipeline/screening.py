"""Screening for malignancy, where a rejected image counts as a referral."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from lesionlab.evaluation.operating import (
    compute_min_positive_count,
    compute_operating_point,
    compute_sensitivity_bound,
)
from lesionlab.model.decision import DecisionRule
from lesionlab.model.prediction_rows import P_MALIGNANT
from lesionlab.pipeline.scoring import LabelledPredictions


class ScreeningCases(NamedTuple):
    """The array arguments of `compute_operating_point`. A rejected image has a risk of NaN."""

    y_true: np.ndarray
    screen_positive: np.ndarray
    risks: np.ndarray
    groups: np.ndarray


def find_screened_rows(predictions: LabelledPredictions) -> np.ndarray:
    """Return the mask of the readable rows of `predictions` whose malignancy is known."""
    labels = predictions.table["label"]
    return predictions.is_readable & labels.isin(list(predictions.malignancy_by_label)).to_numpy()


def collect_screening_cases(predictions: LabelledPredictions) -> ScreeningCases:
    """Return one case for each of `find_screened_rows`. `predictions` must have malignant classes."""
    screened = predictions.select_rows(find_screened_rows(predictions))
    table = screened.table
    return ScreeningCases(
        table["label"].map(screened.malignancy_by_label).to_numpy(bool),
        table["flagged"].to_numpy(bool) | ~screened.is_accepted,
        table[P_MALIGNANT].to_numpy(float),
        pd.factorize(screened.groups)[0],
    )


def compute_screening_metrics(
    predictions: LabelledPredictions, prevalence: float | None = None
) -> dict[str, Any]:
    """Return the operating points of `predictions`, with predictive values at `prevalence` if given.

    The keys are `per_image`, and `per_accepted_image` if any image was rejected. `predictions` must have
    malignant classes.
    """
    cases_by_unit = {"per_image": (cases := collect_screening_cases(predictions))}
    if (is_rejected := np.isnan(cases.risks)).any():
        cases_by_unit["per_accepted_image"] = ScreeningCases(*(column[~is_rejected] for column in cases))
    return {unit: compute_operating_point(*cases, prevalence) for unit, cases in cases_by_unit.items()}


def describe_decision_rule(rule: DecisionRule) -> dict[str, Any]:
    """Return the threshold of `rule`, the number of malignant images that set it, and what they support."""
    count, target = rule.threshold_positive_count, rule.target_sensitivity
    return {
        "target_sensitivity": target,
        "threshold": rule.threshold,
        "threshold_positive_count": count,
        "min_positive_count": compute_min_positive_count(target) if target else None,
        "sensitivity_lower_bound": compute_sensitivity_bound(count, target) if count and target else None,
    }
