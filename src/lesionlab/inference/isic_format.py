"""Predictions in the submission format of the ISIC challenge."""

from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

import numpy as np

from lesionlab.model.decision import DecisionRule, compute_utilities
from lesionlab.model.label_space import LabelSpace
from lesionlab.model.prediction_rows import OK, UNFAMILIAR, Status

ISIC_CLASSES = ("MEL", "NV", "BCC", "AKIEC", "AK", "BKL", "DF", "VASC", "SCC", "UNK")
"""The classes of the 2018 and 2019 challenges, in column order."""
UNKNOWN_CLASS = "UNK"


def _map_columns_to_classes(label_space: LabelSpace) -> dict[str, list[int]]:
    """Map column names to class indices, with ISIC's names and order if every class is an ISIC class.

    A model with a class that only ISIC 2019 has gets all of its columns, some possibly without a class.
    Beside AKIEC, which only ISIC 2018 has, SCC is a part of that column, as it is in that challenge's data.
    """
    indices = {name.upper(): [index] for index, name in enumerate(label_space.classes)}
    if len(indices) < len(label_space.classes) or not indices.keys() <= set(ISIC_CLASSES):
        return {name: [index] for index, name in enumerate(label_space.classes)}
    if "AKIEC" not in indices and indices.keys() & {"AK", "SCC", UNKNOWN_CLASS}:
        return {name: indices.get(name, []) for name in ISIC_CLASSES if name != "AKIEC"}
    if "SCC" in indices:
        indices["AKIEC"] += indices.pop("SCC")
    return {name: indices[name] for name in ISIC_CLASSES if name in indices}


def build_header(label_space: LabelSpace) -> list[str]:
    """Return the column names of a submission file for `label_space`."""
    return ["image", *_map_columns_to_classes(label_space)]


def build_rows(
    label_space: LabelSpace,
    rule: DecisionRule,
    images: Sequence[str],
    statuses: Sequence[Status],
    probabilities: np.ndarray,
) -> Iterator[list[object]]:
    """Yield one submission row per image. The parameters are those of `prediction_rows.build_rows`.

    The challenge takes the largest value as the prediction, so the values are normalised utilities.
    A rejected image is `UNK` where that column exists.
    """
    columns = _map_columns_to_classes(label_space)
    utilities = compute_utilities(probabilities, rule.class_prior, rule.costs)
    # Unlike a sum, the maximum over a column's classes keeps the prediction's column the largest.
    scores = np.column_stack([utilities[:, indices].max(axis=1, initial=0) for indices in columns.values()])
    normalized_rows = iter(scores / scores.sum(axis=1, keepdims=True))
    for image, status in zip(images, statuses, strict=True):
        if status.name == OK:
            values = list(next(normalized_rows))
        elif status.name == UNFAMILIAR and UNKNOWN_CLASS in columns:
            values = [name == UNKNOWN_CLASS for name in columns]
        else:
            values = [None] * len(columns)
        # The challenge's scorer rejects a column of integers. The CSV writer gives "0" for a Python float,
        # and "0.0" for a float32.
        yield [PurePosixPath(image).stem, *(None if value is None else np.float32(value) for value in values)]
