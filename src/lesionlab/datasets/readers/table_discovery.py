"""Choosing the tables to read, their priority, and which of them may provide labels."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import pandas as pd

from lesionlab.datasets.identity.columns import find_id_columns
from lesionlab.datasets.readers.file_index import FileIndex
from lesionlab.datasets.readers.id_join import join_id_keyed_tables
from lesionlab.datasets.readers.label_priority import find_supplements, reject_unrecognized_labels
from lesionlab.datasets.readers.label_table import (
    LabelTable,
    find_duplicate_list_columns,
    read_duplicate_pairs,
    read_label_table,
    require_named_columns,
)
from lesionlab.datasets.readers.layout import find_tables
from lesionlab.datasets.readers.split_files import apply_split_files, is_split_file, open_split_text_files
from lesionlab.datasets.readers.table_source import TableSource, open_table
from lesionlab.datasets.vocabulary.attributes import ATTRIBUTES
from lesionlab.errors import InputError
from lesionlab.options import ReadOptions
from lesionlab.tables.cell_errors import reject_error_values, reject_uncalculated_formulas
from lesionlab.tables.columns import find_column, find_role_columns
from lesionlab.tables.normalization import format_values

_OTHER_OUTPUT_COLUMNS = (
    {"image", "rank", "other", "similarity"},
    {"image", "suggested_label", "probable_issue"},
)
"""The files of `--similar` and `--label-issues`."""
_PREDICTION_COLUMNS = {"prediction", "status", "reason"}
_ROLE_DISPLAY_NAMES = {"case": "group", "part": "split", "image_type": "image type"}


@dataclass
class TableCollection:
    """The tables that describe one data set."""

    label_tables: list[LabelTable] = field(default_factory=list)
    """Highest priority first."""
    duplicate_lists: list[pd.DataFrame] = field(default_factory=list)
    paths: list[Path] = field(default_factory=list)
    """The files of the tables in use."""
    notes: list[str] = field(default_factory=list)
    unused_reasons: list[str] = field(default_factory=list)
    """A message for each table that matches no image."""

    def add_table(
        self, source: TableSource, index: FileIndex, options: ReadOptions, *, read_labels: bool
    ) -> bool:
        """Add `source` as a duplicates list or a label table. Return False if it matches no image.

        The parameters and errors are those of `read_label_table`.
        """
        if not options.get("image_column") and find_duplicate_list_columns(source.table):
            self.duplicate_lists.append(read_duplicate_pairs(source, index))
            self.notes.append(
                f"{source.short_name}: {len(source.table):,} pairs of duplicates, kept together."
            )
        elif label_table := read_label_table(source, index, options, read_labels=read_labels):
            _reject_lost_values(label_table.source, options)
            self.label_tables.append(label_table)
            roles = ", ".join(
                f"{_ROLE_DISPLAY_NAMES.get(role, role)} from {origin}"
                for role, origin in label_table.origins.items()
            )
            details = filter(None, [f"{len(label_table.rows):,} rows", roles, *label_table.notes])
            self.notes.append(f"{source.short_name}: {'; '.join(details)}.")
        else:
            return False
        if source.path:
            self.paths.append(source.path)
        return True

    def add_tables(
        self,
        sources: list[TableSource],
        index: FileIndex,
        options: ReadOptions,
        data_name: str,
        *,
        read_labels: bool,
    ) -> None:
        """Add `sources`, which have equal priority, as `add_table` does. `data_name` is used in messages."""
        supplements = find_supplements(sources, index, options) if read_labels else set()
        for source in sources:
            is_supplement = source.name in supplements
            if not self.add_table(source, index, options, read_labels=read_labels and not is_supplement):
                self.unused_reasons.append(_explain_unmatched_table(source, index, data_name))
            elif is_supplement:
                self.notes.append(
                    f"{source.short_name} supplements the ground truth. To use its labels, pass --labels."
                )

    def has_role(self, role: str) -> bool:
        """Return whether any label table provides `role`."""
        return any(
            role in label_table.rows or role in label_table.origins for label_table in self.label_tables
        )


def _reject_lost_values(source: TableSource, options: ReadOptions) -> None:
    """Raise InputError if a spreadsheet error or an uncalculated formula may hide an id or a split."""
    table, id_columns = source.table, find_id_columns(source.table)
    group_column = options.get("group_column")
    group_names = filter(None, [group_column and find_column(table, group_column)])
    has_patient_ids = group_column or any(column.kind == "patient" for column in id_columns)
    # Beside a patient id, a lost value in a column such as `visit` separates no patient's images.
    id_names = [
        column.name
        for column in id_columns
        if column.is_certain or column.kind == "patient" or not has_patient_ids
    ]
    names = [*id_names, *group_names, *find_role_columns(table, "part")]
    reject_error_values(table, names, source.name)
    attribute_names = [
        name
        for role in ATTRIBUTES
        if (name := find_column(table, str(options.get(f"{role}_column") or role)))
    ]
    # Without a patient column, any other column may be one under an unrecognized header.
    reject_uncalculated_formulas(table, attribute_names if has_patient_ids else table, source.name)


def _is_prediction_output(source: TableSource) -> bool:
    return any(set(source.table) >= names for names in (_PREDICTION_COLUMNS, *_OTHER_OUTPUT_COLUMNS))


def open_explicit_tables(labels: Sequence[str | Path] | str | Path | None) -> list[TableSource]:
    """Return the tables that `labels`, the value of `--labels`, names as files or as directories.

    Raises:
        InputError: A table cannot be read, or a directory contains none.
    """
    sources = []
    for path in map(Path, [labels] if isinstance(labels, str | Path) else labels or []):
        path = path.expanduser()
        if not path.is_dir():
            sources.append(open_table(path))
            continue
        discovered = [
            source for source in map(open_table, find_tables(path)) if not _is_prediction_output(source)
        ]
        if not discovered:
            raise InputError(f"{path} contains no CSV, TSV or Excel file. Pass a table to --labels.")
        sources += discovered
    return sources


def read_tables(
    explicit: list[TableSource],
    directory: Path | None,
    index: FileIndex,
    options: ReadOptions,
    source_name: str,
    ignore: Sequence[str | Path],
) -> TableCollection:
    """Read the explicit tables, then those in the data directory, then ids from the explicit ones' siblings.

    Args:
        explicit: The tables of `--labels`, followed by DATA if it is a table.
        directory: DATA if it is a directory, else None.
        index: The available image files.
        options: `image_column`, `label_column` and `group_column` are used.
        source_name: The name of the data, for messages.
        ignore: Table files to skip during discovery.

    Returns:
        The tables in priority order, with notes on how each was used.

    Raises:
        InputError: A required table is invalid, a column named by an option does not exist, or no
            explicit table matches an image.
    """
    tables = TableCollection()
    visited = {source.path.resolve() for source in explicit if source.path}
    visited |= {Path(path).resolve() for path in ignore}

    def open_unvisited_tables(paths: list[Path], *, strict: bool) -> list[TableSource]:
        sources = []
        for path in paths:
            if path.resolve() not in visited:
                visited.add(path.resolve())
                try:
                    sources.append(open_table(path))
                except InputError as error:
                    if strict:
                        raise
                    tables.notes.append(f"Not used: {error}")
        return [source for source in sources if not _is_prediction_output(source)]

    discovered_paths = find_tables(directory) if directory else []
    discovered = open_unvisited_tables(discovered_paths, strict=not explicit)
    # Images behind a symbolic link are indexed under the link, so their table's paths must start there too.
    parents = {path.parent.resolve(): path.parent for path in discovered_paths}
    explicit, discovered = (
        [replace(source, directory=parents.get(source.directory, source.directory)) for source in sources]
        for sources in (explicit, discovered)
    )
    frames = [source.table for source in explicit + discovered]
    table_names = ", ".join(source.name for source in explicit or discovered) or source_name
    require_named_columns(frames, options, table_names)

    directories = dict.fromkeys(source.directory for source in explicit if source.path)
    sibling_paths = [path for parent in directories for path in find_tables(parent, recursive=False)]
    siblings = open_unvisited_tables(sibling_paths, strict=False)
    explicit, discovered = _apply_predefined_splits(
        tables, explicit, discovered, siblings, directory, index, options
    )
    joined = join_id_keyed_tables(explicit + discovered, siblings, index, options)
    explicit, discovered = joined[: len(explicit)], joined[len(explicit) :]

    # If DATA is a table, it comes last, and its labels are ignored when --labels provides some.
    for sources in [explicit] if directory else [explicit[:-1], explicit[-1:]]:
        tables.add_tables(sources, index, options, source_name, read_labels=not tables.has_role("label"))
    if not tables.label_tables and tables.unused_reasons:
        raise InputError(tables.unused_reasons[0])
    if not tables.label_tables and not directory:
        raise InputError(f"{table_names} lists only duplicates. Pass a label table with --labels.")
    read_labels = not tables.has_role("label")
    if read_labels:
        reject_unrecognized_labels(tables.label_tables, discovered, index, options)
    if tables.has_role("part"):
        discovered = [
            replace(source, table=source.table.drop(columns=find_role_columns(source.table, "part")))
            for source in discovered
        ]
    tables.add_tables(discovered, index, options, source_name, read_labels=read_labels)
    tables.notes += [f"Not used: {reason}" for reason in tables.unused_reasons]

    # Publishers put lesion ids in a separate file, and a missed id causes data leakage.
    missing_kinds = [kind for kind in ("patient", "lesion") if not tables.has_role(kind)]
    for source in siblings:
        image_columns = find_role_columns(source.table, "image") + find_role_columns(source.table, "path")
        id_columns = [column.name for column in find_id_columns(source.table) if column.kind in missing_kinds]
        if find_duplicate_list_columns(source.table):
            tables.add_table(source, index, {}, read_labels=False)
        elif id_columns and image_columns:
            id_source = replace(source, table=source.table[image_columns + id_columns])
            tables.add_table(id_source, index, {}, read_labels=False)
    return tables


def _apply_predefined_splits(
    tables: TableCollection,
    explicit: list[TableSource],
    discovered: list[TableSource],
    siblings: list[TableSource],
    directory: Path | None,
    index: FileIndex,
    options: ReadOptions,
) -> tuple[list[TableSource], list[TableSource]]:
    """Return `explicit` and `discovered` with the split lists replaced by a column; note it in `tables`."""
    text_paths = find_tables(directory, suffixes=(".txt",)) if directory else []
    for parent in {source.directory for source in explicit if source.path}:
        text_paths += find_tables(parent, recursive=False, suffixes=(".txt",))
    named_files = list(filter(is_split_file, explicit if directory else explicit[:-1]))
    files = named_files or [
        *filter(is_split_file, discovered + siblings),
        *open_split_text_files(sorted(set(text_paths))),
    ]
    file_names = {file.name for file in files}
    other_explicit, other_discovered = (
        [source for source in sources if source.name not in file_names] for sources in (explicit, discovered)
    )
    result = apply_split_files(files, other_explicit + other_discovered, index, options)
    tables.notes += result.notes
    if not result.is_used:
        return explicit, discovered
    tables.paths += [file.path for file in files if file.path]
    return result.sources[: len(other_explicit)], result.sources[len(other_explicit) :] + result.image_lists


def _explain_unmatched_table(source: TableSource, index: FileIndex, data_name: str) -> str:
    if source.table.empty:
        return f"{source.name} has no rows. Add a row for each image, or pass another table with --labels."
    if not index.paths or not source.path:
        return (
            f"{source.name} matches no image file. Add a column of paths, or pass the image directory "
            "as DATA and the table as --labels."
        )
    return (
        f"{source.name} names none of the images of {data_name}: its first row is "
        f"{format_values(source.table.iloc[0], 3)}, and an example file is '{Path(index.paths[0]).name}'. "
        "Check the directory, or choose the id column with --image-column."
    )
