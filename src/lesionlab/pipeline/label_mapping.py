"""Mapping the labels of a data set to the classes of a model."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from lesionlab.datasets.dataset import Dataset
from lesionlab.datasets.vocabulary.diagnoses import (
    get_diagnosis_code,
    has_binary_label,
    is_indeterminate,
    is_malignant,
    match_classes,
)
from lesionlab.errors import InputError
from lesionlab.model.label_space import BINARY_CLASSES, LabelSpace
from lesionlab.options import Names, split_names
from lesionlab.pipeline.cohort import Cohort
from lesionlab.pipeline.scoring import EvaluationSet
from lesionlab.tables.normalization import format_values

type LabelMapping = dict[str, str | None]


class LabelMatch(NamedTuple):
    """The result of `map_labels_to_model`."""

    label_mapping: LabelMapping
    """Each label's class; None where the model has none."""
    is_binary: bool
    """Whether the model's classes must be summed into benign and malignant."""
    unmatched_malignancy: dict[str, bool]
    """Whether each label without a class is malignant, where that is known."""
    notes: list[str]

    def build_evaluation_set(self, cohort: Cohort, rows: np.ndarray) -> EvaluationSet:
        """Return `rows` of `cohort`, with their labels matched."""
        return EvaluationSet(cohort, rows, self.label_mapping, self.is_binary, self.unmatched_malignancy)

    def map_malignancy(self, label_space: LabelSpace) -> dict[str, bool]:
        """Return whether each label is malignant for a model of `label_space`, where that is known."""
        if not label_space.malignant_classes:
            return {}
        malignant = BINARY_CLASSES[1:] if self.is_binary else label_space.malignant_classes
        matched = {label: name in malignant for label, name in self.label_mapping.items() if name}
        return self.unmatched_malignancy | matched


def align_classes(classes: Sequence[str], reference: Sequence[str]) -> list[int] | None:
    """Return the index in `reference` of each of `classes`; None unless they are the same classes.

    Their spelling and order may differ.
    """
    forward, backward = match_classes(classes, reference), match_classes(reference, classes)
    if len(classes) != len(reference) or any(backward.get(forward[name] or "") != name for name in classes):
        return None
    return [reference.index(forward[name]) for name in classes]


def map_labels_to_model(dataset: Dataset, name: str, label_space: LabelSpace) -> LabelMatch:
    """Match the labels of `dataset`, called `name`, to `label_space`.

    Raises:
        InputError: No label matches a class.
    """
    mapping, notes = _match_labels(dataset.classes, label_space), []
    unmatched = [label for label in mapping if mapping[label] is None]
    if is_binary := bool(label_space.malignant_classes) and has_binary_label(unmatched):
        mapping = match_classes(dataset.classes, BINARY_CLASSES) | {
            label: BINARY_CLASSES[match in label_space.malignant_classes]
            for label, match in mapping.items()
            if match
        }
        notes.append(
            "The model's classes are summed into benign and malignant "
            f"({', '.join(label_space.malignant_classes)}) to match the labels."
        )
    if not any(mapping.values()):
        raise InputError(
            f"{name} has the classes {format_values(dataset.classes)}, and the model "
            f"{format_values(label_space.classes)}. Rename them with --merge NEW=OLD, or choose another "
            "--label-column."
        )
    if renamed := [f"{label} as {match}" for label, match in mapping.items() if match and match != label]:
        notes.append(f"Matched to the model's classes: {', '.join(renamed)}.")
    if unmatched := [label for label, match in mapping.items() if match is None]:
        notes.append(f"The model lacks these classes, which are reported separately: {', '.join(unmatched)}.")
    return LabelMatch(mapping, is_binary, infer_unmatched_malignancy(unmatched, dataset, label_space), notes)


def infer_unmatched_malignancy(
    labels: Sequence[str], dataset: Dataset, label_space: LabelSpace
) -> dict[str, bool]:
    """Return whether each of `labels`, of `dataset` but not in `label_space`, is malignant, if known."""
    # A model that counts a cancer as negative screens for specific diseases, such as melanoma alone.
    # Actinic keratosis is no evidence of that, because clinics disagree on its malignancy.
    is_disease_specific = any(
        is_malignant(label)
        and get_diagnosis_code(label) not in ("ak", "akiec")
        and name not in label_space.malignant_classes
        for label, name in _map_original_labels(label_space.classes, label_space.label_mapping).items()
    )
    malignancy = {
        label: is_malignant(label) if dataset.malignant is None else label in dataset.malignant
        for label in labels
        if not (is_indeterminate(label) or label in dataset.ambiguous_labels)
    }
    covered_labels = {
        label
        for label, names in dataset.partial_labels.items()
        if {*names} <= {*label_space.malignant_classes}
    }
    return {
        label: value
        for label, value in malignancy.items()
        if value is not None and not (value and is_disease_specific and label not in covered_labels)
    }


def find_malignancy_conflict(dataset: Dataset, label_space: LabelSpace) -> str | None:
    """Return a label of `dataset` that is malignant there and not in `label_space`, or the reverse."""
    malignant = label_space.malignant_classes
    if not (malignant and dataset.malignant is not None):
        return None
    dataset_classes = _map_original_labels(dataset.classes, dataset.label_mapping)
    conflicts = (
        label
        for label, match in _match_labels(list(dataset_classes), label_space).items()
        if match and (match in malignant) != (dataset_classes[label] in dataset.malignant)
    )
    return next(conflicts, None)


def check_same_malignancy(dataset: Dataset, label_space: LabelSpace) -> None:
    """Raise InputError if `--task malignancy` relabelled `dataset` unlike the model of `label_space`."""
    if label := find_malignancy_conflict(dataset, label_space):
        labels = list(_map_original_labels(dataset.classes, dataset.label_mapping))
        mapping = _match_labels(labels, label_space)
        positives = [name for name in labels if mapping[name] in label_space.malignant_classes]
        raise InputError(
            f"The model counts {label} as {BINARY_CLASSES[label in positives]}, unlike --task malignancy. "
            f"Omit --task, or pass --positive {','.join(positives)}."
        )


def select_positive_classes(
    dataset: Dataset, label_space: LabelSpace, positive: Names, system_name: str
) -> list[str]:
    """Translate `--positive` into the classes of a model or a table.

    Args:
        dataset: The data set, read with that option.
        label_space: The system's classes.
        positive: The option's value, which also decides the classes that `dataset` lacks.
        system_name: The system's name, for the error message.

    Returns:
        The classes of `label_space` whose probabilities sum to the risk.

    Raises:
        InputError: A class covers both positive and negative labels, or all classes or none are positive.
    """
    dataset_classes = _map_original_labels(dataset.classes, dataset.label_mapping)
    mapping = _match_labels(list(dataset_classes), label_space)
    unmatched_positives = [
        label
        for label in mapping
        if not (mapping[label] or label in dataset.partial_labels)
        and dataset_classes[label] in (dataset.malignant or ())
    ]
    if label_space.malignant_classes and has_binary_label(unmatched_positives):
        return list(label_space.malignant_classes)
    named = set(_match_labels(split_names(positive), label_space).values())
    selected = []
    for name in label_space.classes:
        labels = [label for label in mapping if mapping[label] == name]
        positives = [label for label in labels if dataset_classes[label] in (dataset.malignant or ())]
        if negatives := positives and [label for label in labels if label not in positives]:
            raise InputError(
                f"{system_name} has one class, {name}, for both {positives[0]} and {negatives[0]}, so "
                f"--positive cannot separate them. List both or neither, or exclude one with --where."
            )
        if positives or (not labels and name in named):
            selected.append(name)
    if not 0 < len(selected) < len(label_space.classes):
        raise InputError(
            f"--positive selects {'every' if selected else 'no'} class of {system_name}. "
            f"List some of {format_values(label_space.classes)}."
        )
    return selected


def _map_original_labels(classes: Sequence[str], label_mapping: Mapping[str, str]) -> dict[str, str]:
    """Return the class of each label of the original table, merged or not."""
    return {name: name for name in classes if name not in label_mapping.values()} | dict(label_mapping)


def _match_labels(labels: Sequence[str], label_space: LabelSpace) -> LabelMapping:
    """Match by the training table's labels first, since training may have merged them unconventionally."""
    classes, merged = label_space.classes, label_space.label_mapping
    training_classes = _map_original_labels(classes, merged)
    training_matches, class_matches = (
        match_classes(labels, list(training_classes)),
        match_classes(labels, classes),
    )
    conventional = match_classes(list(merged), classes)
    is_custom = any(conventional[label] not in (None, name) for label, name in merged.items())

    def match_label(label: str) -> str | None:
        if training_label := training_matches[label]:
            return training_classes[training_label]
        # A class "malignant" that was made of melanoma alone does not cover a carcinoma.
        match = class_matches[label]
        is_wider = match and has_binary_label([match]) and not has_binary_label([label])
        return None if is_wider and is_custom else match

    return {label: match_label(label) for label in labels}
