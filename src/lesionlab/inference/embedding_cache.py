"""Embeddings and duplicate-search results of image files in the cache, keyed by file content.

An entry holds no id, path or pixel. A full, read-only or damaged cache only costs time.
"""

import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import pandas as pd

from lesionlab.dedup.duplicates import find_duplicates
from lesionlab.dedup.fingerprints import compute_fingerprints
from lesionlab.images.decoding import UnreadableImage, hash_image_file
from lesionlab.images.scan import scan_images
from lesionlab.inference.embeddings import Embedder
from lesionlab.model.manifest import PIXELS
from lesionlab.runtime import caching
from lesionlab.runtime.files import open_atomic
from lesionlab.runtime.parallel import map_in_threads
from lesionlab.runtime.progress import report_progress

SHARD_SIZE = 1024
"""Embeddings per cache file. An interrupted command loses at most one shard."""
_DIGEST_BYTES = 32
_READ_ERRORS = (OSError, ValueError, KeyError, EOFError, BadZipFile)


def hash_image_files(paths: Sequence[str]) -> np.ndarray:
    """Return the SHA-256 of each of `paths` as in `Scan.digests`; zeros for a file that cannot be read."""

    def hash_path(path: str) -> bytes:
        try:
            return hash_image_file(Path(path))
        except UnreadableImage:
            return bytes(_DIGEST_BYTES)

    return np.frombuffer(b"".join(map_in_threads(hash_path, paths)), np.uint8).reshape(-1, _DIGEST_BYTES)


def embed_files(embedder: Embedder, paths: Sequence[str], digests: np.ndarray, cache: bool) -> np.ndarray:
    """Embed image files, running the networks only on those that the cache lacks.

    Args:
        embedder: The model.
        paths: The files.
        digests: The result of `hash_image_files(paths)`.
        cache: Whether to read and write the cache. The features of a pixel member are the image, so such
            a model never uses it.

    Returns:
        The result of `Embedder.embed_images`.

    Raises:
        InputError: The model is damaged, or `LESIONLAB_CACHE_GIB` is invalid.
    """
    cache = cache and all(member.architecture.network != PIXELS for member in embedder.ensemble.members)
    key = caching.compute_cache_key("embeddings", embedder.key)
    embeddings = np.full((len(paths), embedder.count_features()), np.nan, np.float32)
    if cache:
        _restore_embeddings(key, digests, embeddings)
    missing_rows = np.flatnonzero(np.isnan(embeddings[:, 0]))
    with report_progress(f"Embedding {len(missing_rows):,} images") as set_progress:
        completed_count = 0
        for start in range(0, len(missing_rows), SHARD_SIZE):
            rows = missing_rows[start : start + SHARD_SIZE]
            for chunk in embedder.embed_chunks([Path(paths[row]) for row in rows.tolist()]):
                embeddings[missing_rows[completed_count : completed_count + len(chunk)]] = chunk
                completed_count += len(chunk)
                set_progress(completed_count / len(missing_rows))
            rows = rows[digests[rows].any(axis=1) & ~np.isnan(embeddings[rows, 0])]
            if cache and len(rows):
                _store_arrays(
                    key, _hash_array(digests[rows]), digests=digests[rows], embeddings=embeddings[rows]
                )
    return embeddings


def fingerprint_files(
    paths: Sequence[str], digests: np.ndarray, cache: bool
) -> tuple[np.ndarray, pd.DataFrame]:
    """Return the fingerprint of each of `paths`, and the rows `left` and `right` of their duplicate pairs.

    The parameters and errors are those of `embed_files`. Any changed file invalidates the cached result.
    """
    key, name = caching.compute_cache_key("duplicates", _hash_array(digests)), "duplicates"
    if cache:
        with suppress(*_READ_ERRORS), np.load(_open_entry(key) / f"{name}.npz") as arrays:
            return arrays["fingerprints"], pd.DataFrame(arrays["pairs"], columns=["left", "right"])
    scan = scan_images(paths)
    fingerprints = compute_fingerprints(scan, np.arange(len(scan)))
    pairs = find_duplicates(scan)[["left", "right"]]
    if cache:
        _store_arrays(key, name, fingerprints=fingerprints, pairs=pairs.to_numpy(np.int64))
    return fingerprints, pairs


def _restore_embeddings(key: str, digests: np.ndarray, embeddings: np.ndarray) -> None:
    """Fill the rows of `embeddings` whose `digests` are in the entry `key`."""
    rows_by_digest: dict[bytes, list[int]] = {}
    for row, digest in enumerate(digests):
        rows_by_digest.setdefault(digest.tobytes(), []).append(row)
    for path in _open_entry(key).glob("*.npz"):
        with suppress(*_READ_ERRORS), np.load(path) as shard:
            matches = [
                (row, shard_row)
                for shard_row, digest in enumerate(shard["digests"])
                for row in rows_by_digest.get(digest.tobytes(), ())
            ]
            if matches:
                rows, shard_rows = np.transpose(matches)
                embeddings[rows] = shard["embeddings"][shard_rows]


def _hash_array(array: np.ndarray) -> str:
    return hashlib.sha256(array.tobytes()).hexdigest()


def _open_entry(key: str) -> Path:
    """Return the directory of the entry `key`, and mark it as recently used if it exists."""
    entry = caching.get_cache_root() / caching.MEMBERS / key
    with suppress(OSError):
        os.utime(entry)
    return entry


def _store_arrays(key: str, name: str, **arrays: Any) -> None:
    if not caching.get_limit_bytes():
        return
    with suppress(OSError):
        entry = caching.create_private_directory(caching.MEMBERS) / key
        entry.mkdir(exist_ok=True)
        with open_atomic(entry / f"{name}.npz") as file:
            np.savez(file, **arrays)
        caching.evict_entries()
