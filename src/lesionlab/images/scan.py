"""A single parallel decoding pass that computes everything a command needs from the pixels."""

import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from lesionlab.errors import InputError
from lesionlab.images.decoding import UnreadableImage, hash_image_file, open_image
from lesionlab.images.resizing import downsample_image, resize_to_square
from lesionlab.images.store import EMPTY_RECORD_INDEX, ImageArray, ImageStore, StoredImages
from lesionlab.runtime.caching import compute_cache_key
from lesionlab.runtime.parallel import get_thread_count, map_in_threads
from lesionlab.runtime.progress import log, report_progress

THUMBNAIL_SIZE, LARGE_THUMBNAIL_SIZE = 32, 64
SHARPNESS_SIZE = 128
_CHUNK_SIZE = 16
# The field names are part of the cache key: renaming one invalidates existing entries.
_MEASUREMENT_FIELDS: list[Any] = [
    ("thumbnail", np.uint8, (THUMBNAIL_SIZE, THUMBNAIL_SIZE)),
    ("side", np.int32),
    ("aspect_ratio", np.float32),
    ("sharpness", np.float32),
    ("seconds", np.float32),
]
_LARGE_THUMBNAIL_FIELD = ("large_thumbnail", np.uint8, (LARGE_THUMBNAIL_SIZE, LARGE_THUMBNAIL_SIZE))
_DECODER_PACKAGES = ("pillow", "pillow-heif", "pydicom")


@dataclass(frozen=True, eq=False)
class Scan:
    """The result of `scan_images`, with one row per path. The rows of unreadable images are zero."""

    paths: Sequence[str]
    reasons: np.ndarray
    """Why the image cannot be read; `""` where it can."""
    images: dict[int, ImageArray]
    """By size, the output of `resize_to_square`, as N x size x size x 3."""
    thumbnails: np.ndarray
    """Square greyscale thumbnails, for duplicate detection."""
    large_thumbnails: ImageArray
    """The same at `LARGE_THUMBNAIL_SIZE`, for aligning cropped and rotated copies."""
    aspect_ratios: np.ndarray
    """The width divided by the height."""
    digests: np.ndarray
    """SHA-256 of the file, N x 32."""
    short_sides: np.ndarray
    """The smaller of the decoded width and height. Below `MIN_DECODE_SIZE` it equals that of the file."""
    sharpness: np.ndarray
    """Root mean square of the Laplacian, in grey levels; NaN unless requested."""
    decode_seconds: float = 0.0
    """Estimated wall-clock time to decode all images, including those read from the cache."""

    def __len__(self) -> int:
        return len(self.reasons)

    @property
    def readable(self) -> np.ndarray:
        """A boolean mask of the rows that were decoded."""
        return self.reasons == ""


def scan_images(
    paths: Sequence[str], sizes: Sequence[int] = (), *, sharpness: bool = False, cache: bool = False
) -> Scan:
    """Decode each image once, in parallel. An unreadable image is recorded in `Scan.reasons`, not raised.

    Args:
        paths: The image files.
        sizes: The square sizes, in pixels, at which to keep each image.
        sharpness: Whether to measure sharpness.
        cache: Whether to reuse and keep decoded images in the cache. Otherwise they are held in unnamed
            temporary files, which the operating system frees even if the process is killed.

    Returns:
        A scan with one row per path, in the same order.

    Raises:
        InputError: The temporary directory cannot hold the images, or `LESIONLAB_CACHE_GIB` is invalid.
    """
    image_fields = [(str(size), np.uint8, (size, size, 3)) for size in sorted(set(sizes))]
    record_dtype, files = (
        np.dtype([*_MEASUREMENT_FIELDS, _LARGE_THUMBNAIL_FIELD, *image_fields]),
        [Path(path) for path in paths],
    )
    if cache:
        key = compute_cache_key(record_dtype.names, sharpness, [version(name) for name in _DECODER_PACKAGES])
        # A full or read-only cache must not fail the run, so fall back to a temporary store.
        try:
            with ImageStore.open_cached(key, record_dtype, len(files)) as store:
                return _scan_into_store(store, files, sizes, sharpness)
        except OSError as error:
            log.info("Decoded images will not be cached: %s.", error.strerror or error)
    try:
        with ImageStore.open_temporary(record_dtype) as store:
            return _scan_into_store(store, files, sizes, sharpness)
    except OSError as error:
        raise InputError(
            f"The decoded images need {len(files) * record_dtype.itemsize / 1e9:.1f} GB in "
            f"{tempfile.gettempdir()} ({error.strerror}). Free some space, or set TMPDIR to a larger disk."
        ) from error


def _scan_into_store(store: ImageStore, files: list[Path], sizes: Sequence[int], sharpness: bool) -> Scan:
    file_count = len(files)
    reasons, digests = np.full(file_count, "", dtype=object), np.zeros((file_count, 32), np.uint8)
    measurements, record_indices = (
        np.zeros(file_count, _MEASUREMENT_FIELDS),
        np.full(file_count, EMPTY_RECORD_INDEX),
    )

    def read_chunk(start: int) -> tuple[list[int], np.ndarray]:
        """Scan one chunk, and return the rows that are not yet in the store and their records."""
        new_rows: list[int] = []
        records = np.zeros(_CHUNK_SIZE, store.record_dtype)
        for row in range(start, min(start + _CHUNK_SIZE, file_count)):
            record = records[len(new_rows) : len(new_rows) + 1]
            start_time = time.monotonic()
            try:
                digests[row] = np.frombuffer(hash_image_file(files[row]), np.uint8)
                if match := store.find_record(digests[row]):
                    record_indices[row], record = match
                else:
                    _decode_into_record(files[row], sizes, sharpness, record)
                    record["seconds"] = time.monotonic() - start_time
                    new_rows.append(row)
            except UnreadableImage as error:
                reasons[row], digests[row] = str(error), 0
                continue
            measurements[row] = record[[name for name, *_ in _MEASUREMENT_FIELDS]][0]
        return new_rows, records[: len(new_rows)]

    with report_progress(f"Reading {file_count:,} images") as update_progress:
        for chunk_count, (new_rows, records) in enumerate(
            map_in_threads(read_chunk, range(0, file_count, _CHUNK_SIZE)), start=1
        ):
            if new_rows:
                record_indices[new_rows] = store.append_records(digests[new_rows], records)
            update_progress(min(chunk_count * _CHUNK_SIZE / file_count, 1))
    all_records = store.map_records()
    return Scan(
        paths=[str(file) for file in files],
        reasons=reasons,
        images={size: StoredImages(all_records[str(size)], record_indices) for size in sizes},
        thumbnails=measurements["thumbnail"],
        large_thumbnails=StoredImages(all_records["large_thumbnail"], record_indices),
        aspect_ratios=measurements["aspect_ratio"],
        digests=digests,
        short_sides=measurements["side"],
        sharpness=np.where(sharpness & (reasons == ""), measurements["sharpness"], np.nan),
        decode_seconds=float(measurements["seconds"].sum()) / get_thread_count(),
    )


def _decode_into_record(path: Path, sizes: Sequence[int], sharpness: bool, record: np.ndarray) -> None:
    max_size = max(sizes, default=0)
    image = open_image(path, max_size)
    downsampled = downsample_image(image, max_size) if sizes else image
    for size in sizes:
        record[str(size)] = resize_to_square(downsampled, size)
    grey = image.convert("L")
    record["thumbnail"], record["side"] = resize_to_square(grey, THUMBNAIL_SIZE), min(image.size)
    record["large_thumbnail"] = resize_to_square(grey, LARGE_THUMBNAIL_SIZE)
    record["aspect_ratio"] = image.width / image.height
    if sharpness:
        record["sharpness"] = _measure_sharpness(grey)


def _measure_sharpness(grey: Image.Image) -> float:
    """Return the root mean square of the Laplacian.

    A fixed size makes cameras comparable and averages out sensor noise.
    """
    pixels = resize_to_square(grey, SHARPNESS_SIZE).astype(np.float32)
    laplacian = (
        pixels[:-2, 1:-1] + pixels[2:, 1:-1] + pixels[1:-1, :-2] + pixels[1:-1, 2:] - 4 * pixels[1:-1, 1:-1]
    )
    return float(np.sqrt(np.mean(laplacian**2)))
