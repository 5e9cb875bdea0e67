"""The rows of a predictions table."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from lesionlab.model.decision import DecisionRule, compute_malignancy_risk, predict_classes
from lesionlab.model.label_space import LabelSpace

OK, UNREADABLE, UNFAMILIAR = "ok", "unreadable", "unfamiliar"
P_MALIGNANT = "p_malignant"


class Status(NamedTuple):
    """An image's `status` (`OK`, `UNREADABLE` or `UNFAMILIAR`) and `reason` columns.

    With `OK`, a non-empty `reason` is a caveat about the prediction.
    """

    name: str
    reason: str = ""


def get_probability_columns(label_space: LabelSpace) -> list[str]:
    """Return the name of the probability column of each class in `label_space`."""
    return [f"p_{name}" for name in label_space.classes]


def build_header(label_space: LabelSpace) -> list[str]:
    """Return the column names of a predictions table for `label_space`."""
    names = ["image", "prediction", *get_probability_columns(label_space), "status", "reason"]
    # A class that is itself named "malignant" already has its column.
    screening_names = [P_MALIGNANT, "flagged"] if label_space.malignant_classes else []
    return list(dict.fromkeys([*names, *screening_names, "most_probable"]))


def build_rows(
    label_space: LabelSpace,
    rule: DecisionRule,
    images: Sequence[str],
    statuses: Sequence[Status],
    probabilities: np.ndarray,
) -> Iterator[list[object]]:
    """Build the rows of a predictions table.

    Args:
        label_space: The model's classes.
        rule: The decision rule.
        images: Image names.
        statuses: One status per image.
        probabilities: One row per image whose status is `OK`.

    Yields:
        One row per image, in the column order of `build_header`. None is an empty cell.
    """
    header, probability_columns = build_header(label_space), get_probability_columns(label_space)
    y_pred = predict_classes(probabilities, rule.class_prior, rule.costs)
    risks = compute_malignancy_risk(probabilities, label_space.classes, label_space.malignant_classes)
    results = zip(y_pred, risks.tolist(), probabilities.tolist(), strict=True)
    for image, status in zip(images, statuses, strict=True):
        row: dict[str, object] = {"image": image, "status": status.name, "reason": status.reason}
        if status.name == OK:
            class_index, risk, values = next(results)
            row |= {
                "prediction": label_space.classes[class_index],
                "most_probable": label_space.classes[values.index(max(values))],
                P_MALIGNANT: risk,
                "flagged": risk >= (rule.threshold or 0),
                **dict(zip(probability_columns, values, strict=True)),
            }
        yield [row.get(name) for name in header]
