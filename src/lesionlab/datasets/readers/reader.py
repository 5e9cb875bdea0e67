"""Reading a directory, a table file or a DataFrame into a `Dataset`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Unpack

import pandas as pd

from lesionlab.datasets.dataset import COLUMNS, SPLITS, Dataset
from lesionlab.datasets.groups import find_rows_without_ids
from lesionlab.datasets.readers.assembly import assemble_dataset
from lesionlab.datasets.readers.file_index import FileIndex
from lesionlab.datasets.readers.layout import find_lesion_images
from lesionlab.datasets.readers.row_matching import resolve_existing_paths
from lesionlab.datasets.readers.table_discovery import TableCollection, open_explicit_tables, read_tables
from lesionlab.datasets.readers.table_source import TableSource, open_table
from lesionlab.datasets.relabelling import TASKS, apply_class_options
from lesionlab.datasets.selection import filter_rows, select_test_split
from lesionlab.errors import InputError
from lesionlab.images.discovery import IMAGE_SUFFIXES
from lesionlab.options import ReadOptions
from lesionlab.tables.columns import find_role_columns
from lesionlab.tables.normalization import format_values

_MAX_LISTED_CLASSES = 20


def read_dataset(
    data: str | Path | pd.DataFrame,
    *,
    need_labels: bool = True,
    ignore: Sequence[str | Path] = (),
    **options: Unpack[ReadOptions],
) -> Dataset:
    """Read labels, ids and metadata, without decoding any image.

    Args:
        data: An image directory, a label table file or a DataFrame.
        need_labels: Whether to require labels and exclude unlabelled rows.
        ignore: Table files that may be in the data directory but do not describe the data.
        **options: See `ReadOptions`.

    Returns:
        The data set, sorted by image id.

    Raises:
        InputError: An option is invalid, a table is ambiguous or inconsistent, there are no images, or
            required labels are missing.
    """
    rows = read_rows(data, ignore, options)
    return apply_read_options(rows, options, need_labels)


class DatasetRows(NamedTuple):
    """A data set before row selection and class options are applied."""

    dataset: Dataset
    name: str
    missing_labels_message: str
    """The error to raise if labels are required and the data has none."""


def read_rows(
    data: str | Path | pd.DataFrame, ignore: Sequence[str | Path], options: ReadOptions
) -> DatasetRows:
    """Return every row of `data`. The parameters and errors are those of `read_dataset`."""
    _validate_options(options)
    if not isinstance(data, pd.DataFrame):
        data = _validate_data_path(data)
    name = "the DataFrame" if isinstance(data, pd.DataFrame) else str(data)
    directory = data.resolve() if isinstance(data, Path) and data.is_dir() else None
    sources = open_explicit_tables(options.get("labels")) + ([] if directory else [open_table(data)])
    root = directory or sources[-1].directory
    should_search = directory or not _has_self_contained_paths(sources[-1])
    files, mask_count = find_lesion_images(root) if should_search else ([], 0)
    index = FileIndex(files, str(root), exclusive=bool(directory and files))
    tables = read_tables(sources, directory, index, options, name, ignore)
    if not files and not tables.label_tables:
        contents = f"only {mask_count:,} masks" if mask_count else "no images"
        raise InputError(f"{name} contains {contents}. Pass the directory of the unpacked lesion images.")
    if mask_count:
        tables.notes.append(f"Skipped {mask_count:,} masks.")
    if isinstance(data, pd.DataFrame):
        files = []  # The other images in the working directory are unrelated to the DataFrame.

    dataset = assemble_dataset(tables, files, root, name, options, is_directory=directory is not None)
    return DatasetRows(dataset, name, _explain_missing_labels(tables, name))


def apply_read_options(rows: DatasetRows, options: ReadOptions, need_labels: bool) -> Dataset:
    """Select and relabel `rows`. The other parameters and the errors are those of `read_dataset`."""
    dataset, name, missing_labels_message = rows
    dataset = filter_rows(dataset, options.get("where"), name)
    dataset = apply_class_options(dataset, options)
    if dataset.table.empty:
        raise InputError(f"{name}: every image is indeterminate. Remove --task malignancy.")
    if need_labels:
        if not dataset.classes:
            raise InputError(missing_labels_message)
        dataset = dataset.exclude_rows((dataset.table["label"] == "").to_numpy(), "no label")
    return _finalize_dataset(select_test_split(dataset, options.get("test_where"), name))


def _validate_options(options: ReadOptions) -> None:
    if unknown := sorted(set(options) - set(ReadOptions.__annotations__)):
        raise InputError(
            f"Unknown option {format_values(unknown)}. "
            f"The options are {format_values(ReadOptions.__annotations__)}."
        )
    if options.get("task") not in (None, *TASKS):
        raise InputError(f"--task must be one of {format_values(TASKS)}; got '{options['task']}'.")


def _validate_data_path(data: str | Path) -> Path:
    path = Path(data).expanduser()
    if not path.exists():
        raise InputError(f"{path} does not exist. Pass a directory of images or a label table.")
    if path.is_file() and path.suffix.lower() in (*IMAGE_SUFFIXES, ".zip"):
        raise InputError(f"{path} is not a directory or a table. Pass the directory of the unpacked images.")
    return path


def _has_self_contained_paths(source: TableSource) -> bool:
    """Return whether the table's paths locate its images without a search of its directory.

    Such a table may be stored anywhere, even in a home directory, which would be slow to search.
    """
    for name in find_role_columns(source.table, "path") + find_role_columns(source.table, "image"):
        sample = source.table[name].head(100).tolist()
        paths = resolve_existing_paths(sample, source.directory)
        if any(paths) and (not source.path or all(Path(text).is_absolute() for text in sample)):
            return not source.path or not any(Path(path).is_relative_to(source.directory) for path in paths)
    return False


def _explain_missing_labels(tables: TableCollection, source_name: str) -> str:
    if tables.label_tables:
        source = tables.label_tables[0].source
        cause = "has only empty labels" if tables.has_role("label") else "has no recognized label column"
        return f"{source.name} {cause}. Choose one of {format_values(source.table, 30)} with --label-column."
    if tables.unused_reasons:
        return tables.unused_reasons[0]
    return (
        f"{source_name} has no labels. "
        "Put the images in one directory per class, or pass a table with --labels."
    )


def _finalize_dataset(dataset: Dataset) -> Dataset:
    """Finalize the predefined splits, which depend on the remaining rows, and add summary notes."""
    table, notes = dataset.table, list(dataset.notes)
    splits = table["part"].replace("", "train")
    has_splits = splits.nunique() > 1
    if has_splits:
        split_counts = splits.value_counts()
        sizes = ", ".join(f"{split} {split_counts[split]:,}" for split in SPLITS if split in split_counts)
        notes.append(f"Predefined splits: {sizes}.")
    table = table.assign(part=splits if has_splits else "")
    notes.append(f"{len(table):,} images {_summarize_classes(table['label'])}.")
    if find_rows_without_ids(table).all():
        notes.append(
            "No patient or lesion ids were found; provide them with --group-column or --group-pattern."
        )
    table = table[list(COLUMNS)].astype({name: str for name in COLUMNS if name != "age"})
    return replace(dataset, table=table, columns=dataset.columns.astype(str), notes=tuple(notes))


def _summarize_classes(labels: pd.Series) -> str:
    counts = labels[labels != ""].value_counts().sort_index()
    if counts.empty:
        return "without labels"
    sizes = ", ".join(f"{label} {count:,}" for label, count in counts.head(_MAX_LISTED_CLASSES).items())
    return f"in {len(counts)} classes: {sizes}{', ...' * (len(counts) > _MAX_LISTED_CLASSES)}"
