"""Finding the prediction columns in another tool's table, which often contains the true labels too."""

import re

import numpy as np
import pandas as pd

from lesionlab.datasets.dataset import Dataset
from lesionlab.datasets.vocabulary.diagnoses import get_diagnosis_code, is_malignant, match_classes
from lesionlab.errors import InputError
from lesionlab.tables.columns import normalize_column_name
from lesionlab.tables.normalization import casefold_text, format_values

_PREFIXED_NAME = re.compile(r"(p|prob|proba|probability|pred|score)[_ .:-]+(.+)", re.IGNORECASE)
_PREDICTED_CLASS_NAMES = (
    "prediction",
    "predicted",
    "pred",
    "predictedclass",
    "predictedlabel",
    "predclass",
    "predlabel",
    "ypred",
)
_SCORE_NAMES = ("probability", "prob", "score", "risk", "p", "target", *_PREDICTED_CLASS_NAMES)


def parse_numbers(column: pd.Series) -> pd.Series | None:
    """Parse the text `column` as numbers, accepting a decimal comma and a percent sign.

    Empty cells become NaN. The result is None if any other cell is not a number.
    """
    normalized = column.str.normalize("NFKC").str.replace(",", ".")
    divisors = np.where(normalized.str.endswith("%"), 100, 1)
    values = pd.to_numeric(normalized.str.rstrip("% "), errors="coerce") / divisors
    return None if (values.isna() & (column != "")).any() else values


def find_predicted_class_column(table: pd.DataFrame) -> str | None:
    """Return the name of the column of predicted classes in `table`, or None."""
    names = (name for key in _PREDICTED_CLASS_NAMES for name in table if normalize_column_name(name) == key)
    return next((name for name in names if not _has_fractional_values(table[name])), None)


def find_score_columns(table: pd.DataFrame, dataset: Dataset, source_name: str) -> dict[str, str]:
    """Find the columns that contain class scores.

    Args:
        table: The predictions as text.
        dataset: Provides the classes.
        source_name: The table's name, for the error message.

    Returns:
        The column name for each class; empty if there are no scores. A single score column that names
        no class has the key `""`.

    Raises:
        InputError: Several equally large sets of columns contain scores.
    """
    candidates = _find_class_column_sets(table, dataset)
    candidates += [{"": name} for name in table if normalize_column_name(name) in _SCORE_NAMES]
    # Integer columns are true labels or hard predictions, so they are used only if there is nothing else.
    fractional = [
        columns
        for columns in candidates
        if any(_has_fractional_values(table[name]) for name in columns.values())
    ]
    if not fractional:
        if find_predicted_class_column(table) is not None:
            return {}
        return next((columns for columns in candidates if "" not in columns), {})
    largest = [columns for columns in fractional if len(columns) == max(map(len, fractional))]
    if len(largest) > 1:
        names = [name for columns in largest for name in columns.values()]
        raise InputError(
            f"{source_name} has several sets of scores: {format_values(names)}. Keep one of them."
        )
    return largest[0]


def _has_fractional_values(column: pd.Series) -> bool:
    values = parse_numbers(column)
    return values is not None and bool((values.dropna() % 1 != 0).any())


def _find_class_column_sets(table: pd.DataFrame, dataset: Dataset) -> list[dict[str, str]]:
    """Return a class-to-column mapping for each name prefix, with the unprefixed columns last."""
    by_prefix: dict[str, dict[str, str]] = {}
    for name in table:
        if normalize_column_name(name) not in _SCORE_NAMES:
            match = _PREFIXED_NAME.fullmatch(name)
            prefix, label = (match[1].lower(), match[2]) if match else ("", name)
            by_prefix.setdefault(prefix, {})[label] = name
    has_malignant_class = len(dataset.classes) > 2 and "malignant" in map(casefold_text, dataset.classes)
    column_sets = []
    for prefix, columns in sorted(by_prefix.items(), reverse=True):
        label_mapping = match_classes(list(columns), [*dataset.classes, *dataset.label_mapping])
        known_labels = [
            label
            for label in columns
            if label_mapping[label] or get_diagnosis_code(label) or is_malignant(label) is not None
        ]
        # A prefixed column of a class unknown to the vocabulary and the data still has probability mass,
        # unless the known classes already sum to 1.
        unknown_labels = [
            label
            for label in columns
            if prefix and label not in known_labels and _has_fractional_values(table[columns[label]])
        ]
        known_scores = pd.DataFrame(
            {
                label: parse_numbers(table[columns[label]])
                for label in known_labels
                if get_diagnosis_code(label) != "malignant"
            },
            table.index,
        )
        if np.allclose(known_scores.astype(float).dropna().sum(axis=1), 1, atol=1e-3):
            unknown_labels = []
        labels = known_labels + unknown_labels
        # Next to per-diagnosis columns, "malignant" is the sum of the malignant ones, not a class.
        if len(labels) > 2 and not has_malignant_class:
            labels = [label for label in labels if get_diagnosis_code(label) != "malignant"]
        if known_labels:
            column_sets.append({label: columns[label] for label in labels})
    return column_sets
