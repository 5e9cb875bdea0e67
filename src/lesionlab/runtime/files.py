"""Atomic file writing and content hashing."""

import errno
import hashlib
import json
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def open_atomic(path: Path) -> Iterator[BinaryIO]:
    """Yield a temporary binary file that replaces `path` on success and is deleted on failure."""
    temporary_path = path.with_name(f".{path.name}.draft")
    try:
        with temporary_path.open("wb") as file:
            yield file
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


@contextmanager
def explain_full_disk(directory: Path) -> Iterator[None]:
    """Add a directory and a fix to the `OSError` of a full disk, which names no path if `write` raised it.

    The message names `directory`, unless the temporary directory has less free space and is nearly full.
    """
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) or error.filename:
            raise
        temporary_directory = Path(tempfile.gettempdir())
        if shutil.disk_usage(temporary_directory).free < min(shutil.disk_usage(directory).free, 2**20):
            directory = temporary_directory
        message = f"{error.strerror}. Free some space for this directory, or use another disk"
        raise OSError(error.errno, message, str(directory)) from error


def hash_file(path: Path) -> str:
    """Return the hexadecimal SHA-256 digest of the file at `path`. Raises `OSError` if it is unreadable."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_json(content: object, path: Path) -> None:
    """Write `content` to `path` atomically as indented JSON. Raises `ValueError` for NaN or infinity."""
    with open_atomic(path) as file:
        text = json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False)
        file.write(f"{text}\n".encode(errors="backslashreplace"))
