"""The ids and duplicates of the images to be predicted, which may be files or in memory."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from lesionlab.datasets.dataset import Dataset
from lesionlab.datasets.identifiers import ID_COLUMNS
from lesionlab.datasets.readers.reader import read_dataset
from lesionlab.errors import InputError
from lesionlab.images.decoding import ImageSource, open_image
from lesionlab.images.resizing import resize_to_square
from lesionlab.images.scan import LARGE_THUMBNAIL_SIZE, THUMBNAIL_SIZE, Scan
from lesionlab.runtime.parallel import map_in_threads
from lesionlab.runtime.progress import log

IDENTITY_COLUMNS = [*ID_COLUMNS, "other_ids", "link"]


def read_directories(directories: Sequence[Path]) -> list[Dataset]:
    """Read each of `directories` as a data set. One whose tables are unclear is skipped with a warning."""
    datasets = []
    for directory in directories:
        try:
            datasets.append(read_dataset(directory, need_labels=False))
        except InputError as error:
            log.warning("No patient or lesion ids were read; pass them with --metadata. Cause: %s", error)
    return datasets


def find_image_ids(datasets: Sequence[Dataset], paths: Sequence[Path | None]) -> pd.DataFrame:
    """Return the `IDENTITY_COLUMNS` of `paths` in `datasets`; empty for an image that is in none."""
    tables = [pd.DataFrame(columns=["path", *IDENTITY_COLUMNS], dtype=object)]
    for number, table in enumerate(dataset.table for dataset in datasets):
        # Each data set numbers its links from 0.
        tables.append(table.assign(link=(f"{number}:" + table["link"]).where(table["link"] != "", "")))
    combined = pd.concat(tables)
    ids = combined.set_axis([str(Path(path).resolve()) for path in combined["path"]])[IDENTITY_COLUMNS]
    files = [str(path.resolve()) if path else "" for path in paths]
    return ids[~ids.index.duplicated()].reindex(files, fill_value="").reset_index(drop=True)


def scan_sources(sources: Sequence[ImageSource]) -> Scan:
    """Return what duplicate detection needs of the readable `sources`. Unlike files, they need no path."""

    def measure_image(source: ImageSource) -> tuple[np.ndarray, np.ndarray, tuple[int, int]]:
        grey = open_image(source, 0).convert("L")
        return resize_to_square(grey, THUMBNAIL_SIZE), resize_to_square(grey, LARGE_THUMBNAIL_SIZE), grey.size

    measurements = (map if len(sources) == 1 else map_in_threads)(measure_image, sources)
    thumbnails, large_thumbnails, sizes = map(np.array, zip(*measurements, strict=True))
    digests = b"".join(hashlib.sha256(thumbnail).digest() for thumbnail in large_thumbnails)
    return Scan(
        paths=[str(source) if isinstance(source, Path) else "" for source in sources],
        reasons=np.full(len(sources), "", object),
        images={},
        thumbnails=thumbnails,
        large_thumbnails=large_thumbnails,
        aspect_ratios=(sizes[:, 0] / sizes[:, 1]).astype(np.float32),
        digests=np.frombuffer(digests, np.uint8).reshape(len(sources), -1),
        short_sides=sizes.min(axis=1),
        sharpness=np.full(len(sources), np.nan),
    )
