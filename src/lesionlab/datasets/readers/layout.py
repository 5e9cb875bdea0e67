"""The layout of a data directory: its images and tables, and the classes and splits in its path names."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from lesionlab.datasets.vocabulary.diagnoses import is_malignant
from lesionlab.images.discovery import list_image_paths, walk_directories
from lesionlab.tables.normalization import map_distinct, normalize_words
from lesionlab.tables.reading import TABLE_SUFFIXES

BENCHMARK_STATE = "benchmark.json"

_SPLIT_BY_WORD = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "validation"),
    **dict.fromkeys(("test", "testing", "holdout"), "test"),
}
_MASK_FILE = re.compile(r"[_\-. ](segmentation|superpixels|mask|attribute_\w+)\.\w+$", re.IGNORECASE)
_MASK_DIRECTORY = re.compile(r"\b(masks?|segmentations?|superpixels|(task|part)[12] \w+ groundtruth)\b")
_GENERIC_DIRECTORY = re.compile(
    r"(.* )?(images?|imgs?|photos|input|data|jpe?g|png|dicom)( ?(part ?)?\d+)?|part ?\d+"
)
_OUTPUT_TABLES = {"dataset.csv", "duplicates.csv", "split.csv", "predictions.csv", "left_out.csv"}
_RESULT_TABLES = {"lesions.csv", "comparison.csv"}
"""Users' tables have these names too, so they are outputs only beside `report.html` and `metrics.json`."""


def parse_split_name(text: str) -> str:
    """Return the split that `text` names, or `""` if it names none or several.

    `text` is a cell, a file name or a directory name, such as `ISIC2018_Task3_Validation_Input`.
    """
    splits = {_SPLIT_BY_WORD[word] for word in normalize_words(text).split() if word in _SPLIT_BY_WORD}
    return splits.pop() if len(splits) == 1 else ""


def make_relative_paths(paths: Sequence[str], root: Path) -> list[str]:
    """Return `paths` relative to `root`, with forward slashes. Paths outside `root` stay absolute."""
    prefix = str(root).rstrip(os.sep) + os.sep
    return [path.removeprefix(prefix).replace(os.sep, "/") for path in paths]


def find_lesion_images(root: Path) -> tuple[list[str], int]:
    """Return the image paths under `root` without segmentation masks, and the number of masks skipped."""
    paths = list_image_paths(root)
    in_mask_directory = map_distinct(
        _get_parent_directories(make_relative_paths(paths, root)),
        lambda directory: _MASK_DIRECTORY.search(normalize_words(directory)),
    )
    images = [
        path
        for path, is_mask in zip(paths, in_mask_directory, strict=True)
        if not is_mask and not _MASK_FILE.search(path[-48:])
    ]
    return images, len(paths) - len(images)


def find_tables(
    root: Path, *, recursive: bool = True, suffixes: tuple[str, ...] = TABLE_SUFFIXES
) -> list[Path]:
    """List the table files in a directory.

    Hidden files, Excel lock files, Kaggle sample submissions and lesionlab's outputs are skipped.

    Args:
        root: The directory.
        recursive: Whether to search subdirectories too, following symbolic links as image discovery does.
        suffixes: The lower-case suffixes of the files to list.

    Returns:
        Sorted paths.

    Raises:
        InputError: A directory cannot be listed, or is nested too deeply.
    """
    paths = []
    skipped_directories: list[Path] = []
    for directory, entries in walk_directories(root):
        files = [entry.name for entry in entries]
        if BENCHMARK_STATE in files:
            skipped_directories.append(directory)
        if any(map(directory.is_relative_to, skipped_directories)):
            files = []
        outputs = _OUTPUT_TABLES if "report.html" in files or "plan.json" in files else set()
        if "report.html" in files and "metrics.json" in files:
            outputs = outputs | _RESULT_TABLES
            skipped_directories.append(directory / "tables")
        paths += [
            directory / name
            for name in files
            if name.lower().endswith(suffixes)
            and not (name.startswith("~$") or name in outputs or "submission" in name.lower())
        ]
        if not recursive:
            break
    return sorted(paths)


def _get_parent_directories(relative_paths: Sequence[str]) -> pd.Series:
    return pd.Series([path.rpartition("/")[0] for path in relative_paths], dtype=object)


def infer_directory_splits(relative_paths: Sequence[str]) -> pd.Series:
    """Return the split of each of `relative_paths`, from its innermost directory that names one, or `""`."""

    def infer_split(directory: str) -> str:
        innermost_first = [] if Path(directory).is_absolute() else directory.split("/")[::-1]
        return next(filter(None, map(parse_split_name, innermost_first)), "")

    return map_distinct(_get_parent_directories(relative_paths), infer_split)


def infer_directory_labels(relative_paths: Sequence[str], known_ids: set[str]) -> pd.Series:
    """Infer classes from the directory level that names diagnoses, else from the first level that varies.

    Args:
        relative_paths: Image paths with forward slashes.
        known_ids: Patient and lesion ids. Directories with these names are not classes.

    Returns:
        One label per path, `""` where there is none.
    """

    def can_be_class(name: str) -> bool:
        is_structural = (
            not name
            or name in known_ids
            or parse_split_name(name)
            or _GENERIC_DIRECTORY.fullmatch(normalize_words(name))
        )
        return is_malignant(name) is not None or not is_structural

    directories = _get_parent_directories(relative_paths)
    components = {
        directory: list(filter(can_be_class, directory.split("/"))) for directory in directories.unique()
    }
    max_depth = max(map(len, components.values()), default=0)
    min_depth = min((len(names) for names in components.values() if names), default=0)
    level_names = [
        {names[level] for names in components.values() if level < len(names)} for level in range(max_depth)
    ]
    diagnosis_fractions = [
        sum(is_malignant(name) is not None for name in names) / len(names) for names in level_names
    ]
    preferred_levels = [
        *(level for level in reversed(range(min_depth)) if diagnosis_fractions[level] == 1),
        *(level for level in range(max_depth) if diagnosis_fractions[level] >= 0.5),
        *(level for level in range(max_depth) if len(level_names[level]) > 1),
        max_depth,
    ]
    class_level = preferred_levels[0]
    return map_distinct(
        directories, lambda directory: "".join(components[directory][class_level : class_level + 1]).strip()
    )
