"""The systems that `evaluate` tests: loading them, naming them, and finding the rows that all cover."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from lesionlab.datasets.concatenation import name_sources
from lesionlab.datasets.dataset import Dataset
from lesionlab.datasets.readers.assessments import Assessment, read_readers, read_scores
from lesionlab.datasets.readers.predictions import read_prediction_table
from lesionlab.errors import InputError
from lesionlab.model.ensemble import Ensemble, get_run_directory
from lesionlab.model.label_space import BINARY_CLASSES, LabelSpace
from lesionlab.model.manifest import read_manifest
from lesionlab.model.validation_scores import select_malignant_scores
from lesionlab.options import Names, ReadOptions, split_names
from lesionlab.pipeline.external_predictions import ExternalPredictions, match_external_predictions
from lesionlab.pipeline.label_mapping import (
    LabelMatch,
    align_classes,
    check_same_malignancy,
    find_malignancy_conflict,
    map_labels_to_model,
    select_positive_classes,
)
from lesionlab.runtime.progress import log


class NamedSource(NamedTuple):
    """A value of `--model` or `--predictions`."""

    name: str
    """The name that the user gave it, or ""."""
    source: Any


class SystemRequest(NamedTuple):
    """The arguments of `evaluate` that specify its systems."""

    models: Sequence[NamedSource]
    """Model directories."""
    tables: Sequence[NamedSource]
    scores: Names | None
    readers: Names | None
    threshold: float | None
    load_model: Callable[..., Ensemble]
    """`Ensemble`, with the command's options applied."""


class MatchedModel(NamedTuple):
    """A loaded model, and the match of a data set's labels to its classes."""

    ensemble: Ensemble
    match: LabelMatch


class MissingRows(NamedTuple):
    """The rows of a data set that a system has no value for."""

    metric_key: str
    reason: str
    """The text for `left_out.csv`."""
    subject: str
    """What the rows lack, for a warning."""
    mask: np.ndarray


@dataclass(frozen=True)
class Systems:
    """Everything that one evaluation tests, by unique name. There is at least one model or table."""

    models: Mapping[str, MatchedModel]
    tables: Mapping[str, ExternalPredictions]
    assessments: Sequence[Assessment]

    @property
    def label_matches(self) -> dict[str, tuple[LabelSpace, LabelMatch]]:
        """The classes of each model and table, and the match of the labels to them."""
        return {
            **{name: (model.manifest.label_space, match) for name, (model, match) in self.models.items()},
            **{name: (table.label_space, table.match) for name, table in self.tables.items()},
        }

    @property
    def notes(self) -> list[str]:
        """How each system was read, and matched to the data."""
        matches = [note for _, match in self.label_matches.values() for note in match.notes]
        return list(dict.fromkeys([*matches, *(entry.note for entry in self.assessments)]))

    def list_missing_rows(self) -> list[MissingRows]:
        """Return the rows that the tables lack, then those that each score or reader lacks."""
        missing = []
        if self.tables:
            mask = ~np.all([table.table.has_row for table in self.tables.values()], axis=0)
            reason = "it has no row in the predictions"
            missing.append(MissingRows("without_prediction", reason, "a row in the predictions", mask))
        for entry in self.assessments:
            noun = "score" if entry.kind == "score" else "decision"
            reason, subject = f"it has no {noun} in {entry.name}", f"a {noun} in {entry.name}"
            missing.append(MissingRows(f"without_{noun}", reason, subject, np.isnan(entry.values)))
        return missing

    def find_unanswered_rows(self) -> np.ndarray:
        """Return the mask of the images whose row in a table is empty. There must be a table."""
        tables = [entry.table for entry in self.tables.values()]
        return np.any([table.has_row & table.probabilities.isna().any(axis=1) for table in tables], axis=0)

    def check_comparable(self) -> None:
        """Raise InputError unless all systems predict one outcome: malignancy, or else the same classes."""
        matches = self.label_matches
        malignancy = {name: match.map_malignancy(space) for name, (space, match) in matches.items()}
        unknown = [name for name, (space, _) in matches.items() if not space.malignant_classes]
        if unknown and self.assessments:
            raise InputError(
                f"--score and --reader predict malignancy, and {unknown[0]} lacks malignant or benign "
                "classes. List the malignant classes with --positive."
            )
        classes = {
            name: BINARY_CLASSES if match.is_binary else space.classes
            for name, (space, match) in matches.items()
        }
        for first, second in combinations(matches, 2):
            if unknown and align_classes(classes[first], classes[second]) is None:
                raise InputError(
                    f"{first} and {second} predict different classes, and {unknown[0]} lacks malignant or "
                    "benign ones. List the malignant classes with --positive, to compare malignancy."
                )
            for label, is_malignant in malignancy[first].items():
                if malignancy[second].get(label, is_malignant) != is_malignant:
                    raise InputError(
                        f"{first} counts {label} as {BINARY_CLASSES[is_malignant]}, unlike {second}. "
                        "List the malignant classes with --positive, or exclude that class with --where."
                    )


def load_systems(request: SystemRequest, dataset: Dataset, name: str, options: ReadOptions) -> Systems:
    """Load the systems of `request`, and match them to `dataset`, called `name` and read with `options`.

    Raises:
        InputError: A system is invalid, does not fit the data or the options, or is not comparable.
    """
    assessments = [*read_scores(request.scores, dataset, name), *read_readers(request.readers, dataset, name)]
    for assessment in assessments:
        log.info("%s", assessment.note)
    names = assign_names([*request.models, *request.tables], [entry.name for entry in assessments])
    positive = options.get("positive") if split_names(options.get("positive")) else None
    models, tables = {}, {}
    for model_name, (_, directory) in zip(names, request.models, strict=False):
        malignant = None
        if positive:
            malignant = _choose_malignant_classes(directory, model_name, dataset, positive, request.threshold)
        ensemble = request.load_model(directory, malignant=malignant)
        if not positive and options.get("task") == "malignancy":
            check_same_malignancy(dataset, ensemble.manifest.label_space)
        match = map_labels_to_model(dataset, name, ensemble.manifest.label_space)
        for note in match.notes:
            log.info("%s", note)
        models[model_name] = MatchedModel(ensemble, match)
    for table_name, (_, source) in zip(names[len(models) :], request.tables, strict=True):
        table = replace(read_prediction_table(source, dataset), name=table_name)
        tables[table_name] = match_external_predictions(table, dataset, name, positive, request.threshold)
    systems = Systems(models, tables, assessments)
    systems.check_comparable()
    return systems


def _choose_malignant_classes(
    directory: Path, model_name: str, dataset: Dataset, positive: Names, threshold: float | None
) -> list[str] | None:
    """Return the classes of a model that `positive` selects, or None to keep its own.

    A model that cannot set a new threshold keeps its own if they differ only in classes that `dataset` lacks.
    """
    manifest = read_manifest(directory)
    classes = select_positive_classes(dataset, manifest.label_space, positive, model_name)
    if not manifest.malignant or threshold is not None or select_malignant_scores(manifest, classes):
        return classes
    return classes if find_malignancy_conflict(dataset, manifest.label_space) else None


def parse_sources(sources: object) -> list[NamedSource]:
    """Return the entries of `sources`: None, one source, a sequence, or a mapping from names.

    A path may be written `NAME=PATH`. An entry that is None stays None.
    """
    if isinstance(sources, Mapping):
        return [NamedSource(str(name), source) for name, source in sources.items()]
    if not isinstance(sources, Sequence) or isinstance(sources, str):
        sources = [] if sources is None else [sources]
    return [
        NamedSource(*name_sources([source]).popitem()) if isinstance(source, str) else NamedSource("", source)
        for source in sources
    ]


def assign_names(sources: Sequence[NamedSource], reserved_names: Sequence[str]) -> list[str]:
    """Return a unique name for each of `sources`, whose `source` is a path or a DataFrame.

    The default is the name of the file or the run directory. Equal defaults get their parent directory,
    or else their position.

    Raises:
        InputError: A name that the user gave occurs twice, in `sources` or in `reserved_names`.
    """
    given_names = Counter([*filter(None, (name for name, _ in sources)), *reserved_names])
    if repeated := [name for name, count in given_names.items() if count > 1]:
        raise InputError(f"Two systems are named {repeated[0]}. Pass each once, or rename one as NAME=PATH.")
    candidates = [
        [name] * 3 if name else _list_default_names(source, number)
        for number, (name, source) in enumerate(sources, start=1)
    ]
    names = [options[0] for options in candidates]
    for level in (1, 2):
        counts = Counter([*names, *reserved_names])
        names = [
            options[level] if counts[name] > 1 else name
            for name, options in zip(names, candidates, strict=True)
        ]
    return names


def _list_default_names(source: Path | pd.DataFrame, number: int) -> list[str]:
    """Return three names for the system at position `number`, each more specific than the one before."""
    if isinstance(source, pd.DataFrame):
        return ["the DataFrame", *[f"DataFrame {number}"] * 2]
    path = get_run_directory(Path(source).resolve() if Path(source).is_dir() else Path(source).absolute())
    return [path.name, f"{path.parent.name}/{path.name}", f"{path.name} ({number})"]
