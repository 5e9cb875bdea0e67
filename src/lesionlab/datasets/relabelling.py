"""The options that redefine the classes: `--merge`, `--positive` and `--task`."""

from collections.abc import Collection
from dataclasses import replace

import pandas as pd

from lesionlab.datasets.dataset import Dataset
from lesionlab.datasets.partial_labels import find_partial_labels
from lesionlab.datasets.selection import parse_assignments
from lesionlab.datasets.vocabulary.diagnoses import (
    are_boolean_labels,
    get_synonym_key,
    is_indeterminate,
    is_malignant,
    resolve_class_names,
)
from lesionlab.errors import InputError
from lesionlab.options import Names, ReadOptions, split_names
from lesionlab.tables.normalization import (
    casefold_text,
    format_values,
    map_distinct,
    parse_boolean,
    unify_spelling,
)

TASKS = ("diagnosis", "malignancy")

type _MalignancyByClass = dict[str, bool | None]
"""Whether each class is malignant; None where that is unknown."""


def apply_class_options(dataset: Dataset, options: ReadOptions) -> Dataset:
    """Merge synonyms and classes, determine which are malignant, and binarize under `--task malignancy`.

    Args:
        dataset: The data set, which still has the reader's `malignancy` column, and `source_label` if it
            is a concatenation.
        options: `merge`, `positive`, `task` and `label_column` are used.

    Returns:
        The data set with updated labels, `label_mapping`, `malignant`, `partial_labels` and notes.

    Raises:
        InputError: An option is malformed or names an unknown class, sources disagree on the malignancy of
            a class, or a class of unknown malignancy must be binarized.
    """
    dataset = _unify_synonyms(dataset)
    malignancy, positive = _infer_class_malignancy(dataset), options.get("positive")
    # In a column that the user chose, 0 and 1 may encode anything, such as ulceration.
    if (
        None in malignancy.values()
        and are_boolean_labels(dataset.classes)
        and not options.get("label_column")
    ):
        malignancy = {name: parse_boolean(name) for name in dataset.classes}
    conflicts = _find_malignancy_conflicts(dataset)
    if conflicts and not split_names(positive):
        name, cause = next(iter(conflicts.items()))
        raise InputError(
            f"The sources disagree on class '{name}': {cause}. List all the malignant classes with "
            f"--positive, from {format_values(dataset.classes)}, or exclude one label with --where."
        )
    malignancy |= dict.fromkeys(conflicts)
    mixed_classes = set(conflicts)
    for target, names in parse_assignments(options.get("merge"), "--merge", "NEW=A,B"):
        sources = resolve_class_names(names, dataset.classes, "--merge")
        target = next(
            (name for name in dataset.classes if casefold_text(name) == casefold_text(target)), target
        )
        labels = dataset.table["label"]
        dataset = _replace_labels(
            dataset,
            labels.mask(labels.isin(sources), target),
            dict.fromkeys(sources, target),
            f"Merged {format_values(sources)} into '{target}'.",
        )
        merged_values = {malignancy.pop(name) for name in {*sources, target} if name in malignancy}
        if merged_values > {True} or mixed_classes.intersection(sources):
            mixed_classes.add(target)
        malignancy[target] = merged_values.pop() if len(merged_values) == 1 else is_malignant(target)
    if not dataset.classes:
        return dataset
    positive_classes = _resolve_positive_classes(dataset, positive) if split_names(positive) else []
    dataset = _attach_partial_labels(dataset, malignancy, mixed_classes, positive_classes)
    if positive_classes:
        malignancy = {
            name: set(dataset.partial_labels.get(name, [name])) <= set(positive_classes)
            for name in dataset.classes
        }
        dataset = replace(dataset, malignant=tuple(name for name in malignancy if malignancy[name]))
    if options.get("task") == "malignancy":
        return _binarize_labels(dataset, malignancy, by_class=bool(split_names(positive)))
    if unknown := [name for name in dataset.classes if malignancy[name] is None]:
        note = (
            f"The malignancy of {format_values(unknown, 4)} is unknown; "
            "list the malignant classes with --positive."
        )
        return replace(dataset, notes=(*dataset.notes, note))
    malignant = tuple(name for name in dataset.classes if malignancy[name])
    note = f"Malignant: {format_values(malignant) or 'no class'}."
    overridden = [name for name in dataset.classes if is_malignant(name) not in (None, malignancy[name])]
    if overridden and not split_names(positive):
        note += f" The table's malignancy column overrides the default for {format_values(overridden)}."
    if ambiguous := dataset.ambiguous_labels:
        note += f" Unknown, and not screened: {format_values(ambiguous)}."
    return replace(dataset, malignant=malignant, notes=(*dataset.notes, note))


def _unify_synonyms(dataset: Dataset) -> Dataset:
    """Return `dataset` with synonymous labels replaced by the most frequent of them."""
    labels = dataset.table["label"]
    unified = unify_spelling(labels, get_synonym_key)
    is_changed = unified != labels
    if not is_changed.any():
        return dataset
    synonyms = dict(zip(labels[is_changed], unified[is_changed], strict=True))
    note = f"Synonyms: {', '.join(f'{old!r} is read as {new!r}' for old, new in sorted(synonyms.items()))}."
    return replace(dataset, table=dataset.table.assign(label=unified), notes=(*dataset.notes, note))


def _replace_labels(dataset: Dataset, labels: pd.Series, mapping: dict[str, str], note: str) -> Dataset:
    """Return `dataset` with `labels`, and with `mapping` composed after its `label_mapping`."""
    composed = mapping | {old: mapping.get(new, new) for old, new in dataset.label_mapping.items()}
    table = dataset.table.assign(label=labels)
    return replace(dataset, table=table, label_mapping=composed, notes=(*dataset.notes, note))


def _infer_class_malignancy(dataset: Dataset) -> _MalignancyByClass:
    """Use the `malignancy` column for a class whose rows agree, else look the class up in the vocabulary."""
    pairs = dataset.table[["label", "malignancy"]].drop_duplicates()
    pairs = pairs[pairs["malignancy"] != ""]
    values_by_class = {name: set(values) for name, values in pairs.groupby("label")["malignancy"]}
    malignancy = {name: is_malignant(name) for name in dataset.classes}
    for name in malignancy:
        values = values_by_class.get(name, set())
        if values in ({"benign"}, {"malignant"}):
            malignancy[name] = "malignant" in values
        elif malignancy[name] is None and (values or is_indeterminate(name)):
            malignancy[name] = None if "malignant" in values and len(values) > 1 else "malignant" in values
    return malignancy


def _find_malignancy_conflicts(dataset: Dataset) -> dict[str, str]:
    """Describe each class that joins a malignant and a benign label, each judged within its own source."""
    if "source_label" not in dataset.table:
        return {}
    keys = ["label", "source", "source_label"]
    rows = dataset.table.loc[dataset.table["label"] != "", [*keys, "malignancy"]].drop_duplicates()
    origins: dict[str, dict[bool, str]] = {}
    for (name, source, label), column in rows.groupby(keys, sort=False)["malignancy"]:
        values = set(column) - {""}
        value = "malignant" in values if values in ({"benign"}, {"malignant"}) else is_malignant(label)
        if value is not None:
            origin = f"'{label}' is {'malignant' if value else 'benign'} in {source}"
            origins.setdefault(name, {}).setdefault(value, origin)
    return {name: f"{pair[True]}, but {pair[False]}" for name, pair in origins.items() if len(pair) > 1}


def _resolve_positive_classes(dataset: Dataset, positive: Names | None) -> list[str]:
    """Return the classes that `positive` names.

    Raises:
        InputError: As `resolve_class_names`, or `positive` names a source's label but not its broader class.
    """
    classes = resolve_class_names(positive, dataset.classes, "--positive")
    if "source_label" in dataset.table:
        keys = {*map(get_synonym_key, split_names(positive))}
        for label, name in dataset.table[["source_label", "label"]].drop_duplicates().to_numpy():
            if name not in classes and get_synonym_key(label) in keys:
                raise InputError(
                    f"--positive: '{label}' is part of class '{name}'. List '{name}' instead, or omit both."
                )
    return classes


def _attach_partial_labels(
    dataset: Dataset,
    malignancy: _MalignancyByClass,
    mixed_classes: Collection[str],
    positive_classes: Collection[str],
) -> Dataset:
    """Return `dataset` with its `partial_labels`.

    Candidates follow `malignancy`, because a carcinoma is malignant even under `--positive mel`.
    `positive_classes` decides only where `malignancy` is None, and restricts a partial label that it lists.
    Otherwise each of `mixed_classes`, which join malignant and other labels, is a candidate of both labels.
    """

    def list_malignancies(name: str) -> list[bool]:
        if (value := malignancy[name]) is not None:
            return [value]
        if name in positive_classes:
            return [True]
        return [True, False] if name in mixed_classes else [False] if positive_classes else []

    partial_labels = find_partial_labels(
        {name: list_malignancies(name) for name in dataset.classes}, "source_label" in dataset.table
    )
    restricted = {
        label: [name for name in names if name in positive_classes or label not in positive_classes]
        for label, names in partial_labels.items()
    }
    return replace(dataset, partial_labels={label: names for label, names in restricted.items() if names})


def _binarize_labels(dataset: Dataset, malignancy: _MalignancyByClass, *, by_class: bool) -> Dataset:
    """Relabel rows as benign or malignant. Unless `by_class`, a row's `malignancy` overrides its class."""
    dataset = replace(dataset.exclude_ambiguous_rows(), partial_labels={})
    table = dataset.table
    indeterminate = (table["malignancy"] == "indeterminate") | map_distinct(table["label"], is_indeterminate)
    dataset = dataset.exclude_rows(
        indeterminate.to_numpy(dtype=bool), "indeterminate, neither benign nor malignant"
    )
    binary_names = {True: "malignant", False: "benign", None: ""}
    labels, row_malignancy = dataset.table["label"], dataset.table["malignancy"]
    binary_labels = map_distinct(labels, lambda name: binary_names[malignancy.get(name)])
    if not by_class:
        binary_labels = row_malignancy.where(row_malignancy != "", binary_labels)
    if len(unknown := labels[(binary_labels == "") & (labels != "")].unique()):
        raise InputError(
            f"--task malignancy: the malignancy of {format_values(unknown)} is unknown. "
            "List all the malignant classes with --positive."
        )
    malignant = sorted(set(labels[binary_labels == "malignant"]) - {""})
    note = (
        f"Binarized into benign and malignant; malignant includes {format_values(malignant) or 'no class'}."
    )
    # A class is in the mapping only if no row-level value could have overridden it.
    is_mapped = (labels != "") & (by_class | (row_malignancy == "").groupby(labels).transform("all"))
    mapping = dict(zip(labels[is_mapped], binary_labels[is_mapped], strict=True))
    return replace(_replace_labels(dataset, binary_labels, mapping, note), malignant=("malignant",))
