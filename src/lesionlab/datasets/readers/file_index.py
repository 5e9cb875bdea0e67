"""Looking up image files by the ids or paths in a table."""

import filecmp
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from lesionlab.errors import InputError
from lesionlab.images.dicom import is_dicom
from lesionlab.images.discovery import IMAGE_SUFFIXES
from lesionlab.tables.normalization import format_values, normalize_cell, strip_zero_padding

_EXTENSIONS = {suffix.lstrip(".") for suffix in IMAGE_SUFFIXES}


def has_image_extension(text: str) -> bool:
    """Return whether `text` ends with the extension of an image file."""
    _, dot, extension = text.rpartition(".")
    return bool(dot) and extension.lower() in _EXTENSIONS


def normalize_image_id(text: str) -> str:
    """Return the id or path `text` in lower case, with forward slashes and without an image extension."""
    key = unicodedata.normalize("NFC", text).lower().replace("\\", "/").removeprefix("./")
    stem, dot, extension = key.rpartition(".")
    return stem.rstrip() if dot and extension in _EXTENSIONS else key


def _normalize_basename(key: str) -> str:
    """Return the last component of `key` without zero padding or `_downsampled`.

    Spreadsheets drop leading zeros, and ISIC 2019 appends `_downsampled` to some of the archive's ids.
    """
    return strip_zero_padding(normalize_cell(key.rpartition("/")[2].removesuffix("_downsampled")))


class FileIndex:
    """An index of image files by their trailing path components.

    Args:
        paths: The files to index.
        root: The directory that contains them, if known.
        exclusive: Whether a table's paths may resolve only to the indexed files.
    """

    def __init__(self, paths: Sequence[str], root: str = "", *, exclusive: bool) -> None:
        self.paths, self.root = paths, root
        self._allowed_paths = set(paths) if exclusive else None
        self._keys = [normalize_image_id(path) for path in paths]
        self._root_depth = normalize_image_id(root).rstrip("/").count("/") + 1 if root else 0
        self._suffix_indexes: dict[int, dict[str, tuple[str, ...]]] = {}

    def is_path_allowed(self, path: str) -> bool:
        """Return whether a table may refer to `path`."""
        return self._allowed_paths is None or path in self._allowed_paths

    def list_relative_paths(self) -> list[str]:
        """Return the indexed files relative to `root`, with forward slashes."""
        return [path.removeprefix(self.root).replace(os.sep, "/").lstrip("/") for path in self.paths]

    def find_candidates(self, ids: Sequence[str]) -> list[tuple[str, ...]]:
        """Return, for each of `ids`, the indexed files that it may refer to."""
        keys = [normalize_image_id(text) for text in ids]
        candidates = [self._get_suffix_index(key.count("/") + 1).get(key, ()) for key in keys]
        unmatched = [row for row, key in enumerate(keys) if key and not candidates[row]]
        if unmatched:
            self._match_moved_files(keys, unmatched, candidates)
        return candidates

    def _get_suffix_index(self, depth: int) -> dict[str, tuple[str, ...]]:
        """Return the files by their last `depth` path components."""
        if depth not in self._suffix_indexes:
            suffixes = ("/".join(key.rsplit("/", depth)[-depth:]) for key in self._keys)
            self._suffix_indexes[depth] = _group_paths(zip(suffixes, self.paths, strict=True))
        return self._suffix_indexes[depth]

    def _match_moved_files(
        self, keys: list[str], unmatched: list[int], candidates: list[tuple[str, ...]]
    ) -> None:
        """Fill the `unmatched` rows of `candidates` in place.

        Paths from another machine are matched by their trailing components, then by a basename that only
        one id has.
        """
        matched_paths = {path for paths in candidates for path in paths}
        available = [
            (key, path) for key, path in zip(self._keys, self.paths, strict=True) if path not in matched_paths
        ]
        if not available:
            return
        by_relative_path = _group_paths(
            (key.split("/", self._root_depth)[-1], path) for key, path in available
        )
        by_basename = _group_paths((_normalize_basename(key), path) for key, path in available)
        basename_counts = Counter(map(_normalize_basename, {keys[row] for row in unmatched}))
        for row in unmatched:
            components = keys[row].split("/")
            suffixes = ("/".join(components[start:]) for start in range(1, len(components) - 1))
            candidates[row] = next(
                (by_relative_path[suffix] for suffix in suffixes if suffix in by_relative_path), ()
            )
        # Once any directory in the table has matched, "p1/a.jpg" must not fall back to "p2/a.jpg".
        directories_match = any(paths and "/" in key for key, paths in zip(keys, candidates, strict=True))
        for row in unmatched:
            if candidates[row] or (directories_match and "/" in keys[row]):
                continue
            basename = _normalize_basename(keys[row])
            if basename and basename_counts[basename] == 1:
                candidates[row] = by_basename.get(basename, ())


def _group_paths(pairs: Iterable[tuple[str, str]]) -> dict[str, tuple[str, ...]]:
    """Group (key, path) `pairs` by key. A list is allocated only for a repeated key."""
    first_paths: dict[str, tuple[str, ...]] = {}
    repeated: dict[str, list[str]] = {}
    for key, path in pairs:
        if key in first_paths:
            repeated.setdefault(key, [*first_paths[key]]).append(path)
        else:
            first_paths[key] = (path,)
    return first_paths | {key: tuple(paths) for key, paths in repeated.items()}


def select_file(
    image_id: str, candidates: Sequence[str], directory_hints: Sequence[str], source_name: str
) -> str:
    """Choose among several files that match one id.

    Args:
        image_id: The id or path as written in the table.
        candidates: The matching files.
        directory_hints: Directories that the row suggests, highest priority first.
        source_name: The table's name, for the error message.

    Returns:
        The best match, or the first of several byte-identical ones.

    Raises:
        InputError: The best matches differ in content, or one cannot be read.
    """
    suffix = "/" + image_id.replace("\\", "/").removeprefix("./").lstrip("/")
    predicates: list[Callable[[str], object]] = [
        lambda path: Path(path).as_posix().endswith(suffix),
        lambda path: Path(path).with_suffix("").as_posix().endswith(suffix),
        lambda path: Path(path).as_posix().lower().endswith(suffix.lower()),
        *(re.compile(re.escape(hint + os.sep), re.IGNORECASE).search for hint in directory_hints if hint),
        lambda path: not is_dicom(path),
    ]
    for predicate in predicates:
        candidates = [path for path in candidates if predicate(path)] or candidates
    try:
        if all(filecmp.cmp(candidates[0], other, shallow=False) for other in candidates[1:]):
            return candidates[0]
    except OSError as error:
        raise InputError(
            f"{error.filename} cannot be read: {error.strerror}. Make the file readable, or remove it."
        ) from error
    raise InputError(
        f"{source_name}: '{image_id}' matches several files: {format_values(candidates, 3)}. "
        "Include the directory and extension in the table, or remove the extra files."
    )
