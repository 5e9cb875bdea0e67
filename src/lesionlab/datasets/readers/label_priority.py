"""Deciding which of several tables provides the labels."""

import re
from collections.abc import Sequence

import pandas as pd

from lesionlab.datasets.identity.columns import find_id_columns
from lesionlab.datasets.readers.file_index import FileIndex
from lesionlab.datasets.readers.image_rows import read_image_rows
from lesionlab.datasets.readers.label_table import LabelTable
from lesionlab.datasets.readers.labels import find_labels
from lesionlab.datasets.readers.layout import infer_directory_labels
from lesionlab.datasets.readers.table_source import TableSource
from lesionlab.datasets.vocabulary.diagnoses import get_synonym_key, is_malignant
from lesionlab.errors import InputError
from lesionlab.options import ReadOptions
from lesionlab.tables.columns import get_column_role, split_column_name
from lesionlab.tables.normalization import format_values, normalize_words

_GROUND_TRUTH_NAME = re.compile(r"truth|\b(gt|labels?)\b")
_SUPPLEMENT_NAME = re.compile(r"\bsuppl?(ement\w*)?\b")
_LABEL_KEYWORD = re.compile(r"diagnos|\bdx\b|label|class|histo(log|path)|patholog")
_MIN_COVERAGE = 0.9


def has_labels(source: TableSource, options: ReadOptions) -> bool:
    """Return whether `source` has a label column under `options`, even an ambiguous or invalid one."""
    return not source.table.empty and _list_classes(source, options) != set()


def _list_classes(source: TableSource, options: ReadOptions) -> set[str] | None:
    """Return the synonym keys of the labels in `source`, or None if they are ambiguous or invalid."""
    try:
        labels = find_labels(source.table, source.table.columns[0], options.get("label_column"), source.name)
    except InputError:
        return None
    return {get_synonym_key(label) for label in labels.values.unique() if label} if labels else set()


def _rank_by_name(source: TableSource) -> int:
    """Return 0 for a file that is named as the ground truth, 2 for a supplement, and otherwise 1.

    A table of patients is a supplement, because its diagnoses may be their history.
    """
    words = normalize_words(source.short_name)
    if _SUPPLEMENT_NAME.search(words):
        return 2
    return 0 if _GROUND_TRUTH_NAME.search(words) else 2 if source.is_patient_level else 1


def find_supplements(sources: Sequence[TableSource], index: FileIndex, options: ReadOptions) -> set[str]:
    """Find the tables that describe the ground truth's images with another set of classes.

    A table that uses the ground truth's classes is not a supplement, so its conflicts are still reported.

    Args:
        sources: The tables of one priority: all explicit, or all discovered.
        index: The available files.
        options: `image_column` and `label_column` are used.

    Returns:
        The `name` of each table whose labels must not be read.

    Raises:
        InputError: A table's image column or a row's file is ambiguous.
    """
    if len(set(map(_rank_by_name, sources))) < 2:
        return set()
    classes = {source.name: _list_classes(source, options) for source in sources if len(source.table)}
    labelled = [source for source in sources if classes.get(source.name, set()) != set()]
    best_rank = min(map(_rank_by_name, labelled), default=0)
    primary = [source for source in labelled if _rank_by_name(source) == best_rank]
    primary_classes = {key for source in primary for key in classes[source.name] or ()}

    def uses_other_classes(source: TableSource) -> bool:
        if (keys := classes[source.name]) is None or source.is_patient_level:
            return True
        # A table of corrections may add a class, so a few other classes do not make a supplement.
        is_auxiliary = _rank_by_name(source) == 2 or "meta" in source.short_name.lower()
        return len(keys - primary_classes) > (0 if is_auxiliary else len(keys) / 2)

    def list_paths(source: TableSource) -> set[str]:
        rows = read_image_rows(source, index, options.get("image_column"))
        return set(rows.paths) - {""} if rows else set()

    candidates = [
        source for source in labelled if _rank_by_name(source) > best_rank and uses_other_classes(source)
    ]
    primary_paths = {path for source in primary if candidates for path in list_paths(source)}
    return {
        source.name
        for source in candidates
        if (paths := list_paths(source)) and len(paths & primary_paths) >= _MIN_COVERAGE * len(paths)
    }


def reject_unrecognized_labels(
    explicit: Sequence[LabelTable], discovered: Sequence[TableSource], index: FileIndex, options: ReadOptions
) -> None:
    """Check that no other source of labels replaces an unrecognized label column of an explicit table.

    Args:
        explicit: The tables named on the command line, none of which has recognized labels.
        discovered: The tables in the data directory.
        index: The available files, whose directory names are the last source of labels.
        options: The options that name columns are used.

    Raises:
        InputError: An explicit table has a column that may contain labels, and the labels would come from
            a discovered table or from directory names that are not diagnoses.
    """
    if options.get("label_column"):
        return
    for label_table in explicit:
        names = _find_categorical_columns(label_table.source.table)
        keyword_names = [name for name in names if _LABEL_KEYWORD.search(" ".join(split_column_name(name)))]
        # A table that provides ids, attributes or a filter was not necessarily passed for its labels.
        has_other_use = label_table.origins or options.get("where") or options.get("test_where")
        if not (names := keyword_names or ([] if has_other_use else names)):
            continue
        other_sources = [source.name for source in discovered if has_labels(source, options)]
        directory_labels = set(infer_directory_labels(index.list_relative_paths(), set())) - {""}
        if any(is_malignant(label) is None for label in directory_labels):
            other_sources.append("the directory names")
        if other_sources:
            raise InputError(
                f"{label_table.source.name} has no recognized label column, so the labels would come from "
                f"{other_sources[0]}. Name the column with --label-column, such as {format_values(names, 4)}."
            )


def _find_categorical_columns(table: pd.DataFrame) -> list[str]:
    id_names = {column.name for column in find_id_columns(table)}
    return [
        name
        for name in table
        if not get_column_role(name) and name not in id_names and 1 < table[name].nunique() < len(table)
    ]
