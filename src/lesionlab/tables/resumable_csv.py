"""A CSV file that is written in batches and can be resumed after an interruption."""

import json
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from lesionlab.runtime.files import write_json
from lesionlab.runtime.output_directory import prepare_checkpoint_directory
from lesionlab.runtime.progress import log
from lesionlab.tables.writing import open_csv_writer


class ResumableCsv:
    """A CSV file with the header `columns`, kept in `checkpoint_directory` until it is complete.

    If `resumable`, progress is recorded after each batch, and the rows of an earlier attempt are kept.
    """

    def __init__(self, checkpoint_directory: Path, columns: Sequence[str], resumable: bool) -> None:
        self._rows_path = checkpoint_directory / "rows.csv"
        self._progress_path = checkpoint_directory / "progress.json"
        self._resumable = resumable
        self.counts: Counter[str] = Counter()
        """Row counts by status. The caller updates them before each `append_rows`."""
        has_progress = resumable and self._progress_path.exists()
        progress = json.loads(self._progress_path.read_bytes()) if has_progress else None
        if progress and self._rows_path.exists() and self._rows_path.stat().st_size >= progress["bytes"]:
            os.truncate(self._rows_path, progress["bytes"])
            self.counts.update(progress["counts"])
            log.info("Resuming after %d images.", self.counts.total())
        else:
            self._rows_path.unlink(missing_ok=True)
            self._write_rows([columns])

    @classmethod
    @contextmanager
    def open_staged(cls, path: Path, columns: Sequence[str], job_key: str | None) -> Iterator[Self]:
        """Yield a `ResumableCsv`, and move its file to `path` if the block succeeds.

        Args:
            path: The destination, inside a staging directory.
            columns: The header.
            job_key: Identifies every input that determines the rows. An earlier attempt is resumed
                only if it had the same key. None disables resuming.
        """
        directory = prepare_checkpoint_directory(path.parent, {"job": job_key}, overwrite=True)
        writer = cls(directory, columns, job_key is not None)
        yield writer
        writer._rows_path.rename(path)

    def append_rows(self, rows: Iterable[Sequence[object]]) -> None:
        """Append `rows` and, if resumable, record the file size and `counts`."""
        self._write_rows(rows)
        if self._resumable:
            write_json({"bytes": self._rows_path.stat().st_size, "counts": self.counts}, self._progress_path)

    def _write_rows(self, rows: Iterable[Sequence[object]]) -> None:
        with open_csv_writer(self._rows_path, "a") as write_rows:
            write_rows(rows)
