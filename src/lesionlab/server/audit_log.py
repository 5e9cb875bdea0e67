"""The file of `--audit-log`: one JSON object per line."""

import json
import os
from datetime import UTC, datetime
from pathlib import Path
from typing import BinaryIO

from lesionlab.errors import InputError
from lesionlab.runtime.progress import log

_RECORD_PREFIX = b'{"time": '


class AuditLog:
    """Appends records to a file. It is opened for each record, so it can be rotated without a signal."""

    def __init__(self, path: Path) -> None:
        """Create `path`, readable only by its owner, unless it exists.

        Raises:
            InputError: `path` cannot be written, or has contents other than an audit log.
        """
        self._path = path
        try:
            if path.is_file():
                with path.open("rb") as file:
                    if file.read(len(_RECORD_PREFIX)) not in (b"", _RECORD_PREFIX):
                        raise InputError(
                            f"--audit-log {path} exists and is not an audit log. Name a new file."
                        )
            self._open_file().close()
        except OSError as error:
            raise InputError(
                f"--audit-log {path} cannot be written: {error.strerror}. Choose another directory."
            ) from error

    def append_record(self, **fields: object) -> None:
        """Append the UTC time and `fields`. A failure is logged with the record, and is not raised."""
        line = json.dumps({"time": datetime.now(UTC).isoformat(timespec="milliseconds"), **fields})
        try:
            with self._open_file() as file:
                file.write(f"{line}\n".encode())
        except OSError as error:
            log.error(
                "--audit-log %s cannot be written: %s. The record is %s", self._path, error.strerror, line
            )

    def _open_file(self) -> BinaryIO:
        return open(self._path, "ab", opener=lambda path, flags: os.open(path, flags, 0o600))
