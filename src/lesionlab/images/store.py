"""An on-disk store of decoded images, keyed by file digest and read through a memory map.

A store is two append-only files: fixed-size records, and one key (file digest and checksum) per record.
A key is written after its record and verified on reading, so a kill or power failure only causes the
affected images to be decoded again.
"""

import hashlib
import os
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import IO, Any, Self

import numpy as np
from filelock import FileLock

from lesionlab.runtime import caching

KEY_DTYPE = np.dtype([("digest", "V32"), ("checksum", "<u4")])
EMPTY_RECORD_INDEX = 0
"""The index of an all-zero record, which unreadable images point to."""
LOCK_TIMEOUT_SECONDS = 30


class ImageStore:
    """Records of type `record_dtype` by file digest. Create one with `open_temporary` or `open_cached`."""

    def __init__(
        self, records: IO[bytes], keys: IO[bytes], record_dtype: np.dtype, lock: AbstractContextManager[Any]
    ) -> None:
        self._records, self._keys, self.record_dtype, self._lock = records, keys, record_dtype, lock
        if not _count_records(keys, KEY_DTYPE):
            self.append_records(np.zeros((1, 32), np.uint8), np.zeros(1, record_dtype))
        self._initial_records = self.map_records()
        keys.seek(0)
        initial_keys = np.frombuffer(
            keys.read(KEY_DTYPE.itemsize * min(len(self._initial_records), _count_records(keys, KEY_DTYPE))),
            KEY_DTYPE,
        )
        self._index_by_digest = {
            key: (index, checksum) for index, (key, checksum) in enumerate(initial_keys.tolist())
        }

    @classmethod
    @contextmanager
    def open_temporary(cls, record_dtype: np.dtype) -> Iterator[Self]:
        """Yield a store of `record_dtype` in unnamed files, which are freed with their last memory map."""
        with tempfile.TemporaryFile() as records, tempfile.TemporaryFile() as keys:
            yield cls(records, keys, record_dtype, nullcontext())

    @classmethod
    @contextmanager
    def open_cached(cls, key: str, record_dtype: np.dtype, record_count: int) -> Iterator[Self]:
        """Yield a store in the cache, which concurrent and later jobs share.

        Args:
            key: The name of the cache entry.
            record_dtype: The structured type of a record.
            record_count: The number of records for which the cache must have space.

        Raises:
            OSError: The cache is too small, not writable, or locked for over `LOCK_TIMEOUT_SECONDS`.
        """
        directory, required_bytes = (
            caching.create_private_directory(caching.DECODED),
            record_count * record_dtype.itemsize,
        )
        entry, lock = directory / key, FileLock(f"{directory}.lock", timeout=LOCK_TIMEOUT_SECONDS)
        available_bytes = caching.list_entries().get(entry, 0) + shutil.disk_usage(directory).free // 2
        if required_bytes > min(caching.get_limit_bytes(), available_bytes):
            raise OSError("the cache limit (LESIONLAB_CACHE_GIB) or the free disk space is too small")
        with ExitStack() as stack:
            stack.callback(caching.evict_entries)
            with lock:
                entry.mkdir(exist_ok=True)
                os.utime(entry)
                files = [entry / "records", entry / "keys"]
                for file in files:
                    file.touch()
                records, keys = (stack.enter_context(file.open("r+b")) for file in files)
                store = cls(records, keys, record_dtype, lock)
            try:
                yield store
            except OSError:
                shutil.rmtree(entry, ignore_errors=True)
                raise

    def find_record(self, digest: np.ndarray) -> tuple[int, np.ndarray] | None:
        """Return the index and record for `digest`, or None if it is absent or corrupt. Thread-safe."""
        index, checksum = self._index_by_digest.get(digest.tobytes(), (EMPTY_RECORD_INDEX, None))
        record = self._initial_records[index : index + 1]
        if index == EMPTY_RECORD_INDEX or _compute_checksum(digest, record) != checksum:
            return None
        return index, record

    def append_records(self, digests: np.ndarray, records: np.ndarray) -> np.ndarray:
        """Append `records` under their `digests` and return their indices.

        A full disk raises `OSError`; writing through the memory map would cause a bus error instead.
        """
        keys = [
            (digest.tobytes(), _compute_checksum(digest, records[index : index + 1]))
            for index, digest in enumerate(digests)
        ]
        with self._lock:
            # Append after the end of both files, since another job may map records whose keys are lost.
            first_index = max(
                _count_records(self._keys, KEY_DTYPE), _count_records(self._records, self.record_dtype)
            )
            for file, values in ((self._records, records), (self._keys, np.array(keys, KEY_DTYPE))):
                file.seek(first_index * values.itemsize)
                file.write(values.data)
                file.flush()
        return first_index + np.arange(len(records))

    def map_records(self) -> np.ndarray:
        """Return a read-only memory map of all records, valid even after the file is closed or deleted."""
        record_count = _count_records(self._records, self.record_dtype)
        if not record_count:  # An empty file cannot be mapped.
            return np.zeros(0, self.record_dtype)
        return np.asarray(np.memmap(self._records, self.record_dtype, "r", shape=record_count))


class StoredImages:
    """A store's images of one size, indexed like an array by data set row."""

    def __init__(self, images: np.ndarray, indices: np.ndarray) -> None:
        self._images, self._indices = images, indices

    def __getitem__(self, rows: int | np.ndarray | slice) -> np.ndarray:
        return self._images[self._indices[rows]]

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle only the selected images, as an ndarray, which Ray shares between tasks."""
        with tempfile.TemporaryFile() as file:
            for row in range(len(self._indices)):
                file.write(self[row].data)
            file.flush()
            selected = np.memmap(file, np.uint8, "r", shape=(len(self._indices), *self._images.shape[1:]))
        return np.asarray, (np.asarray(selected),)


type ImageArray = np.ndarray | StoredImages


def _count_records(file: IO[bytes], record_dtype: np.dtype) -> int:
    return os.fstat(file.fileno()).st_size // record_dtype.itemsize


def _compute_checksum(digest: np.ndarray, record: np.ndarray) -> int:
    return zlib.crc32(record.data, zlib.crc32(digest.data))


def hash_rows(images: ImageArray, rows: np.ndarray) -> list[bytes]:
    """Return the SHA-256 of the pixels of each of `rows` of `images`."""
    return [hashlib.sha256(images[rows[index : index + 1]].data).digest() for index in range(len(rows))]
