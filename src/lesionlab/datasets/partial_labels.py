"""Partial labels: rows known only to be benign or malignant, among rows that have a diagnosis."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from lesionlab.datasets.dataset import Dataset
from lesionlab.datasets.vocabulary.diagnoses import get_binary_code
from lesionlab.tables.normalization import normalize_words

_PARTIAL_LABEL = re.compile(r"(benign|malignant) (no diagnosis|unspecified)")


def parse_partial_label(label: str) -> str | None:
    """Return `benign` or `malignant` if `label` is spelled as a partial label; else None."""
    match = _PARTIAL_LABEL.fullmatch(normalize_words(label))
    return match[1] if match else None


def find_partial_labels(
    malignancies: Mapping[str, Collection[bool]], includes_binary: bool
) -> dict[str, list[str]]:
    """Return the candidate classes of each partial label, such as "benign, no diagnosis".

    The candidates are the other labels of the same malignancy. A label without candidates is a class.

    Args:
        malignancies: For each label, True if it has malignant rows, and False if it has benign ones.
        includes_binary: Whether plain `benign` and `malignant` are partial labels too.
    """
    codes = {
        label: parse_partial_label(label) or (includes_binary and get_binary_code(label))
        for label in malignancies
    }
    candidates = {
        label: [name for name in codes if not codes[name] and (code == "malignant") in malignancies[name]]
        for label, code in codes.items()
        if code
    }
    return {label: names for label, names in candidates.items() if names}


def select_partial_labels(
    partial_labels: Mapping[str, Sequence[str]], labels: Collection[str]
) -> dict[str, list[str]]:
    """Return `partial_labels` restricted to `labels`. A label whose candidates are all absent is a class."""
    candidates = {
        label: [name for name in names if name in labels] for label, names in partial_labels.items()
    }
    return {label: names for label, names in candidates.items() if names and label in labels}


def rename_partial_labels(dataset: Dataset) -> Dataset:
    """Return `dataset` with its partial labels `benign` and `malignant` spelled as partial labels."""
    renames = {
        label: f"{code}, no diagnosis" for label in dataset.partial_labels if (code := get_binary_code(label))
    }
    partial = {renames.get(label, label): names for label, names in dataset.partial_labels.items()}
    notes = [f"'{name}' is a partial label: one of {', '.join(names)}." for name, names in partial.items()]
    return replace(
        dataset,
        table=dataset.table.assign(label=dataset.table["label"].replace(renames)),
        malignant=dataset.malignant and tuple(renames.get(name, name) for name in dataset.malignant),
        partial_labels=partial,
        notes=(*dataset.notes, *notes),
    )
