"""Reading several data sets as one, with a `source` column and one spelling for each class."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from lesionlab.datasets.dataset import Dataset
from lesionlab.datasets.partial_labels import rename_partial_labels
from lesionlab.datasets.readers.reader import DatasetRows, apply_read_options, read_rows
from lesionlab.datasets.vocabulary.diagnoses import (
    VOCABULARY,
    are_boolean_labels,
    get_binary_code,
    get_diagnosis_code,
    get_display_name,
    get_synonym_key,
    is_qualified,
    match_classes,
)
from lesionlab.errors import InputError
from lesionlab.options import ReadOptions, split_names
from lesionlab.tables.columns import find_role_columns
from lesionlab.tables.normalization import map_distinct, normalize_words

type SingleData = str | Path | pd.DataFrame
type DataSource = SingleData | Sequence[SingleData] | Mapping[str, SingleData]
"""One data set or several. A path may be written `NAME=PATH`."""

_BINARY_CODES = ("benign", "malignant")


def name_sources(data: DataSource) -> dict[str, SingleData]:
    """Return each data set in `data` by its source name. A single one without a name has the name "".

    Raises:
        InputError: There is no data set, or two have the same name.
    """
    if isinstance(data, Mapping):
        pairs = [(str(name), item) for name, item in data.items()]
    else:
        pairs = [_split_name(item) for item in (data if isinstance(data, list | tuple) else [data])]
    if not pairs:
        raise InputError("DATA is empty. Pass a directory of images or a label table.")
    if len(pairs) == 1:
        return dict(pairs)
    sources: dict[str, SingleData] = {}
    for number, (name, item) in enumerate(pairs, start=1):
        name = name or (f"data{number}" if isinstance(item, pd.DataFrame) else _get_default_name(Path(item)))
        if name in sources:
            raise InputError(
                f"Two data sets are named '{name}'. Name them as NAME=DATA, such as ours={item}."
            )
        sources[name] = item
    return sources


def _split_name(data: SingleData) -> tuple[str, SingleData]:
    if isinstance(data, pd.DataFrame) or Path(data).expanduser().exists():
        return "", data
    name, separator, path = str(data).partition("=")
    return (name, path) if separator and name and path and Path(name).name == name else ("", data)


def _get_default_name(path: Path) -> str:
    return path.resolve().name if path.is_dir() else path.stem


def read_sources(
    sources: Mapping[str, SingleData],
    options: ReadOptions,
    need_labels: bool,
    ignore: Sequence[str | Path] = (),
) -> Dataset:
    """Read `sources`, the result of `name_sources`, into one data set.

    Options that name columns apply to each source. Those that select or relabel rows apply after the
    classes are matched. The other parameters and the errors are those of `read_dataset`.
    """
    if len(sources) > 1 and options.get("labels"):
        raise InputError("--labels is ambiguous with several DATA. Pass each label table as a DATA instead.")
    rows = {name: read_rows(data, ignore, options) for name, data in sources.items()}
    if len(rows) == 1:
        ((name, single),) = rows.items()
        if name:
            single = single._replace(
                dataset=replace(single.dataset, table=single.dataset.table.assign(source=name))
            )
        return apply_read_options(single, options, need_labels)
    for source_rows in rows.values():
        if need_labels and not source_rows.dataset.classes:
            raise InputError(source_rows.missing_labels_message)
    datasets = {name: source_rows.dataset for name, source_rows in rows.items()}
    if not options.get("label_column"):
        uses_diagnoses = options.get("task") != "malignancy" or bool(split_names(options.get("positive")))
        datasets = _refine_binary_labels(datasets, uses_diagnoses)
    combined = DatasetRows(concatenate_datasets(datasets), " + ".join(sources), "No DATA has labels.")
    return rename_partial_labels(apply_read_options(combined, options, need_labels))


def _refine_binary_labels(datasets: Mapping[str, Dataset], uses_diagnoses: bool) -> dict[str, Dataset]:
    """Spell 0 and 1 as benign and malignant, and use the diagnoses that such a source has for some rows."""
    binary = {
        name
        for name, dataset in datasets.items()
        if are_boolean_labels(dataset.classes) or all(map(get_binary_code, dataset.classes))
    }
    refined = dict(datasets)
    for name in binary:
        dataset = datasets[name]
        labels = dataset.table["label"].replace(match_classes(dataset.classes, _BINARY_CODES))
        for column in find_role_columns(dataset.columns, "label")[:1]:
            if uses_diagnoses and len(binary) < len(datasets):
                # A diagnosis replaces a label only if it agrees with it.
                diagnoses = dataset.columns[column]
                labels = diagnoses.where(map_distinct(diagnoses, _get_diagnosis_malignancy) == labels, labels)
        refined[name] = replace(dataset, table=dataset.table.assign(label=labels))
    return refined


def _get_diagnosis_malignancy(diagnosis: str) -> str | None:
    code = get_diagnosis_code(diagnosis)
    return _BINARY_CODES[VOCABULARY[code].malignant] if code and not is_qualified(diagnosis) else None


def concatenate_datasets(datasets: Mapping[str, Dataset]) -> Dataset:
    """Return the rows of `datasets`, which are keyed by source name, with their classes matched.

    The table has an additional `source_label` column: each row's label before matching.
    """
    mapping = match_source_classes([dataset.classes for dataset in datasets.values()])
    tables, excluded, notes = [], [], []
    for name, dataset in datasets.items():
        table = dataset.table.assign(source_label=dataset.table["label"])
        table["collection"] = [value and f"{name}/{value}" for value in table["collection"]]
        # A single split, such as a directory named `train`, predefines nothing.
        has_splits = table["part"].replace("", "train").nunique() > 1
        tables.append(
            table.assign(source=name, label=table["label"].replace(mapping), part=table["part"] * has_splits)
        )
        excluded.append(
            dataset.excluded.assign(image=[f"{name}/{image}" for image in dataset.excluded["image"]])
        )
        notes += [f"{name}: {note}" for note in dataset.notes]
    table = pd.concat(tables, ignore_index=True)
    is_repeated = table["image"].duplicated(keep=False)
    table["image"] = table["image"].mask(is_repeated, table["source"] + "/" + table["image"])
    notes.append(
        "Equal ids in different sources count as different patients, unless --same-collection is given."
    )
    if mapping:
        notes.append(
            f"Matched across sources: {', '.join(f'{old} as {new}' for old, new in mapping.items())}."
        )
    return Dataset(
        table,
        pd.concat([dataset.columns for dataset in datasets.values()], ignore_index=True).fillna(""),
        notes=tuple(notes),
        excluded=pd.concat(excluded, ignore_index=True),
        table_paths=tuple(path for dataset in datasets.values() for path in dataset.table_paths),
    )


def match_source_classes(class_lists: Sequence[Sequence[str]]) -> dict[str, str]:
    """Return the class of each label that changes when sources with `class_lists` are concatenated.

    Synonyms take the spelling of the first source. A label joins a broader class of another source, as
    seborrheic keratosis joins `bkl`, unless some source has both and so tells them apart. A qualified label
    such as `melanoma?` matches only itself.
    """

    def compute_key(label: str) -> str:
        return get_synonym_key(label) if is_qualified(label) else normalize_words(get_display_name(label))

    spellings: dict[str, str] = {}
    mapping = {
        label: spellings.setdefault(compute_key(label) or label, label)
        for labels in class_lists
        for label in labels
    }
    class_sets = [{mapping[label] for label in labels} for labels in class_lists]
    diagnoses = [name for name in spellings.values() if not (get_binary_code(name) or is_qualified(name))]
    broader = {}
    for name in diagnoses:
        match = match_classes([name], [other for other in diagnoses if other != name])[name]
        if match and not any({name, match} <= classes for classes in class_sets):
            broader[name] = match
    for _ in range(2):  # A subtype joins its diagnosis, which may join its parent.
        mapping = {label: broader.get(name, name) for label, name in mapping.items()}
    return {label: name for label, name in mapping.items() if label != name}
