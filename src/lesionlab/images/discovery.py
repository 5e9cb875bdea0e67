"""Finding the image files under a directory."""

import os
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from lesionlab.errors import InputError
from lesionlab.images.formats import (
    DICOM_SUFFIXES,
    RASTER_SUFFIXES,
    UNSUPPORTED_SUFFIXES,
    get_suffix,
    has_image_signature,
    read_header,
)

IMAGE_SUFFIXES = RASTER_SUFFIXES.union(DICOM_SUFFIXES, UNSUPPORTED_SUFFIXES)
MAX_DIRECTORY_DEPTH = 64
_TEXT_SUFFIXES = frozenset({".csv", ".json", ".txt", ".xml", ".xmp"})
"""Data sets often have one such file per image, so these are not opened."""
_AUXILIARY_ENDINGS = ("dicomdir", ".thm", ".bak", "~", "_original")
"""A PACS index, video thumbnails and editors' backups. They have an image's signature."""


def find_images(directory: Path) -> list[Path]:
    """Return the result of `list_image_paths(directory)` as `Path` objects."""
    return [Path(path) for path in list_image_paths(directory)]


def list_image_paths(directory: Path) -> list[str]:
    """List the image files in the directories of `walk_directories`.

    A file with an unknown suffix, or none, is recognised by its first bytes. A file in an unsupported format
    is listed unless a supported one has the same stem, as when a camera saves both raw and JPEG.

    Returns:
        Sorted paths, as strings because creating a million `Path` objects takes seconds.

    Raises:
        InputError: A directory cannot be listed, or is nested too deeply.
    """
    paths: list[str] = []
    unsupported_paths: list[str] = []
    for _, files in walk_directories(directory):
        for file in files:
            if (suffix := get_suffix(file.name)) in UNSUPPORTED_SUFFIXES:
                unsupported_paths.append(file.path)
            elif suffix in IMAGE_SUFFIXES or (
                suffix not in _TEXT_SUFFIXES
                and not file.name.lower().endswith(_AUXILIARY_ENDINGS)
                and has_image_signature(read_header(file.path))
            ):
                paths.append(file.path)
    if unsupported_paths:
        stems = {Path(path).stem for path in paths}
        paths += [path for path in unsupported_paths if Path(path).stem not in stems]
    return sorted(paths, key=lambda path: path.replace(os.sep, "\0"))


def walk_directories(root: Path) -> Iterator[tuple[Path, list[os.DirEntry[str]]]]:
    """Yield `root` and each directory under it with its files, skipping hidden entries.

    Symbolic links are followed, and a directory that is reachable by several paths is visited once.

    Raises:
        InputError: A directory cannot be listed, or is nested deeper than `MAX_DIRECTORY_DEPTH`.
    """
    visited: set[Path] = set()
    real_directories, linked_directories = [root], deque[Path]()
    while real_directories or linked_directories:
        # Visit real directories first, so that files are listed under their real path instead of a link.
        current = real_directories.pop() if real_directories else linked_directories.popleft()
        if len(current.parts) - len(root.parts) > MAX_DIRECTORY_DEPTH:
            raise InputError(
                f"{root / current.parts[len(root.parts)]} nests directories over {MAX_DIRECTORY_DEPTH} "
                f"levels deep. Remove it, or pass a subdirectory of {root}."
            )
        if (target := current.resolve()) in visited:
            continue
        visited.add(target)
        files = []
        for entry in _list_visible_entries(current):
            is_link = entry.is_symlink()
            if os.path.isdir(entry) if is_link else entry.is_dir():  # noqa: PTH112
                path = current / entry.name
                if not (is_link and target.is_relative_to(path.resolve())):
                    (linked_directories if is_link else real_directories).append(path)
            else:
                files.append(entry)
        yield current, files


def _list_visible_entries(directory: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(directory) as entries:
            visible = [
                entry for entry in entries if not entry.name.startswith(".") and entry.name != "__MACOSX"
            ]
    except OSError as error:
        raise InputError(
            f"Cannot list {directory}: {error.strerror}. Make it readable, or move it."
        ) from error
    return sorted(visible, key=lambda entry: entry.name)
