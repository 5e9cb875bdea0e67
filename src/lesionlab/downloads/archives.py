"""Zip extraction into one layout: tables at the root, `images/`, and other files in `notices/`."""

import shutil
import stat
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath
from zipfile import BadZipFile, ZipFile, ZipInfo

from lesionlab.downloads.download import check_disk_space
from lesionlab.errors import InputError
from lesionlab.runtime.progress import report_progress


def list_archive(archive: Path) -> list[Path]:
    """Return the relative paths that `extract_archive` writes for `archive`.

    Raises:
        InputError: `archive` is damaged or has an unsafe or duplicate entry. It is deleted.
    """
    with _open_archive(archive) as zip_file:
        return list(_map_entries(archive, zip_file))


def extract_archive(archive: Path, directory: Path) -> None:
    """Extract `archive` into `directory`, verifying each file's CRC.

    Raises:
        InputError: The disk is too full, or `archive` is damaged or has an unsafe or duplicate entry, in
            which case it is deleted.
    """
    with _open_archive(archive) as zip_file, report_progress(f"Unpacking {archive.name}") as update_progress:
        entries = _map_entries(archive, zip_file)
        check_disk_space(
            directory, sum(entry.file_size for entry in entries.values()), f"Unpacking {archive.name}"
        )
        for extracted_count, (relative_path, entry) in enumerate(entries.items(), 1):
            (directory / relative_path).parent.mkdir(parents=True, exist_ok=True)
            with zip_file.open(entry) as source, (directory / relative_path).open("xb") as target:
                shutil.copyfileobj(source, target)
            update_progress(extracted_count / len(entries))


@contextmanager
def _open_archive(archive: Path) -> Iterator[ZipFile]:
    """Open `archive`, and delete it if it is damaged so that later runs do not treat it as downloaded."""
    try:
        with ZipFile(archive) as zip_file:
            yield zip_file
    except (BadZipFile, zlib.error, EOFError) as error:
        archive.unlink()
        raise InputError(
            f"{archive.name} is damaged: {error}. Run the same command to download it again."
        ) from error


def _map_entries(archive: Path, zip_file: ZipFile) -> dict[Path, ZipInfo]:
    entries: dict[Path, ZipInfo] = {}
    for entry in zip_file.infolist():
        # Windows path rules are the stricter ones: they recognise both separators and drive letters.
        path = PureWindowsPath(entry.filename)
        if path.anchor or ".." in path.parts or ":" in path.name or stat.S_ISLNK(entry.external_attr >> 16):
            raise BadZipFile(f"{entry.filename!r} points outside the output directory")
        if entry.is_dir() or path.name.startswith(".") or "__MACOSX" in path.parts:
            continue
        # Drop the archive's directories: ISIC 2020 names its only one `train`, but it is not a split.
        directory_by_suffix = {".jpg": "images", ".csv": ""}
        relative_path = Path(
            directory_by_suffix.get(path.suffix.lower(), f"notices/{archive.stem}"), path.name
        )
        if entries.setdefault(relative_path, entry) is not entry:
            raise BadZipFile(f"it contains {path.name!r} twice")
    return entries
