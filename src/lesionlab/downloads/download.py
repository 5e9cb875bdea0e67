"""Resumable download of one file, which gets its final name only after verification."""

import shutil
import urllib.error
import urllib.request
from http import HTTPStatus
from http.client import HTTPException, IncompleteRead
from pathlib import Path

from lesionlab.downloads.catalogue import RemoteFile
from lesionlab.errors import InputError
from lesionlab.runtime.files import hash_file
from lesionlab.runtime.progress import log, report_progress

TIMEOUT_SECONDS = 60
CHUNK_BYTES = 1 << 20


def download_file(file: RemoteFile, directory: Path) -> Path:
    """Download `file` into `directory` unless it is already there, and return its path.

    Raises:
        InputError: The transfer fails, the disk is too full, or the size or checksum is wrong.
    """
    path, partial_path = directory / file.name, directory / f"{file.name}.partial"
    if path.exists():
        log.info("%s is already downloaded.", file.name)
        return path
    log.info("Downloading %s", file.url)
    # Resume only if a checksum or a zip's CRCs can detect that the remote file changed in between.
    if not (file.sha256 or file.is_archive):
        partial_path.unlink(missing_ok=True)
    try:
        _download_remaining_bytes(file, partial_path)
    except (OSError, HTTPException) as error:
        cause = "the connection was interrupted" if isinstance(error, IncompleteRead) else error
        raise InputError(
            f"Cannot download {file.url} to {directory}: {cause}. Run the same command again to resume."
        ) from error
    if mismatch := _describe_mismatch(file, partial_path):
        partial_path.unlink()
        raise InputError(
            f"{file.url} returned a file with {mismatch}. Run the same command again; "
            "if this repeats, the publisher has changed the file: download it from their page."
        )
    return partial_path.rename(path)


def check_disk_space(directory: Path, required_bytes: int, operation: str) -> None:
    """Raise an `InputError` that names `operation` if `directory` has less than `required_bytes` free."""
    free_bytes = shutil.disk_usage(directory).free
    if required_bytes > free_bytes:
        raise InputError(
            f"{operation} needs {required_bytes / 1e9:,.1f} GB and the disk of {directory} has "
            f"{free_bytes / 1e9:,.1f} GB free. Free some space, or choose another --out."
        )


def _download_remaining_bytes(file: RemoteFile, partial_path: Path) -> None:
    offset = partial_path.stat().st_size if partial_path.exists() else 0
    headers = {"User-Agent": "lesionlab"} | ({"Range": f"bytes={offset}-"} if offset else {})
    try:
        response = urllib.request.urlopen(
            urllib.request.Request(file.url, headers=headers), timeout=TIMEOUT_SECONDS
        )
    except urllib.error.HTTPError as error:
        error.close()
        if offset and error.code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return  # The previous run had already received every byte.
        raise
    resumed = response.status == HTTPStatus.PARTIAL_CONTENT
    with (
        response,
        partial_path.open("ab" if resumed else "wb") as target,
        report_progress(file.name) as update_progress,
    ):
        expected_bytes, received_bytes = int(response.headers.get("Content-Length", 0)), 0
        check_disk_space(partial_path.parent, expected_bytes, file.name)
        while chunk := response.read(CHUNK_BYTES):
            received_bytes += target.write(chunk)
            update_progress(received_bytes / expected_bytes if expected_bytes else 0)
    if received_bytes < expected_bytes:
        raise IncompleteRead(b"")


def _describe_mismatch(file: RemoteFile, path: Path) -> str | None:
    size = path.stat().st_size
    if file.size not in (None, size):
        return f"{size:,} bytes instead of {file.size:,}"
    if file.sha256 and hash_file(path) != file.sha256:
        return "the wrong SHA-256 checksum"
    return None
