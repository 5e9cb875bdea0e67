"""The first steps of every command on a data set: read it, decode it, and assign its groups."""

import hashlib
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from lesionlab.datasets.concatenation import DataSource, name_sources, read_sources
from lesionlab.datasets.dataset import Dataset
from lesionlab.datasets.groups import assign_collections, assign_groups, find_rows_without_ids
from lesionlab.datasets.sampling import UNSAMPLED_REASON
from lesionlab.datasets.synthetic import SYNTHETIC_TABLE
from lesionlab.dedup.duplicates import find_duplicates
from lesionlab.dedup.fingerprints import compute_fingerprints
from lesionlab.errors import InputError
from lesionlab.images.scan import Scan, scan_images
from lesionlab.model.training_index import FingerprintSet
from lesionlab.options import ReadOptions
from lesionlab.runtime.progress import log

DIGEST_COLUMNS = ["image", "label", "patient", "lesion", "link", "age", "sex", "site", "part", "image_type"]
SYNTHETIC_WARNING = "The images are synthetic. These metrics say nothing about real skin."
SUBSAMPLE_WARNING = (
    "--minutes allowed reading {:,} of the {:,} images, so training used a sample of the common classes. "
    "The test split and the probabilities keep the original class proportions."
)
MISSING_IDS_WARNING = (
    "{} no patient or lesion id, so images of one patient may be in both training and testing, "
    "and these metrics may be too high."
)


@dataclass(frozen=True)
class Cohort:
    """A decoded data set. `scan` and `groups` have one row for each row of `dataset`."""

    name: str
    dataset: Dataset
    scan: Scan
    groups: np.ndarray
    decode_end_time: float = 0.0
    """The value of `time.monotonic` when decoding ended and the duplicate search began."""

    @property
    def labels(self) -> np.ndarray:
        """The class name of each row."""
        return self.dataset.table["label"].to_numpy(object)

    @property
    def sources(self) -> np.ndarray:
        """The source name of each row; "" for a single data set."""
        return self.dataset.table["source"].to_numpy(object)

    @property
    def source_names(self) -> list[str]:
        """The distinct source names, in the order given."""
        return [name for name in dict.fromkeys(self.sources) if name]

    @property
    def is_synthetic(self) -> bool:
        """Whether the data comes from `demo`."""
        return any(path.name == SYNTHETIC_TABLE for path in self.dataset.table_paths)

    def build_fingerprint_set(self, rows: np.ndarray, trained: np.ndarray) -> FingerprintSet:
        """Return what a model stores to recognise `rows`. `trained` has one flag for each of them."""
        fingerprints = compute_fingerprints(self.scan, rows)
        return FingerprintSet.from_table(self.dataset.table.iloc[rows], fingerprints, trained)

    def expand_to_groups(self, mask: np.ndarray) -> np.ndarray:
        """Return the mask of every row that has the group of a row in `mask`."""
        return pd.Index(self.groups).isin(self.groups[mask])

    def compute_digest(self) -> str:
        """Return a hash of the files and their annotations. It is stable, so later releases can resume."""
        table = self.dataset.table[DIGEST_COLUMNS].assign(group=self.groups)
        if self.source_names:
            table = table.assign(source=self.sources)
        text = table.to_csv() + repr(self.dataset.malignant)
        return hashlib.sha256(text.encode(errors="replace") + self.scan.digests.tobytes()).hexdigest()

    def list_warnings(self) -> list[str]:
        """Return the warnings about this data for the top of a report."""
        lacks_ids, count = find_rows_without_ids(self.dataset.table), len(self.groups)
        unsampled_count = (self.dataset.excluded["reason"] == UNSAMPLED_REASON).sum()
        subject = "The images have" if lacks_ids.all() else f"{lacks_ids.sum():,} of {count:,} images have"
        return [
            *[SYNTHETIC_WARNING] * self.is_synthetic,
            *[MISSING_IDS_WARNING.format(subject)] * bool(lacks_ids.any()),
            *[SUBSAMPLE_WARNING.format(count, count + unsampled_count)] * bool(unsampled_count),
        ]

    def exclude_rows(self, reasons: np.ndarray) -> Dataset:
        """Return the data set without unreadable rows and rows with `reasons`, and log the counts."""
        decode_reasons = [reason and f"unreadable ({reason})" for reason in self.scan.reasons]
        reasons = np.where(self.scan.readable, reasons, np.array(decode_reasons, dtype=object))
        dataset = self.dataset
        for reason in sorted(set(reasons) - {""}):
            dataset, reasons = dataset.exclude_rows(reasons == reason, reason), reasons[reasons != reason]
            log.info("%s", dataset.notes[-1])
        return dataset


def get_data_name(data: DataSource) -> str:
    """Return the name of `data` for messages and reports."""
    return " + ".join(
        name or ("the DataFrame" if isinstance(item, pd.DataFrame) else Path(item).resolve().name)
        for name, item in name_sources(data).items()
    )


def load_dataset(
    data: DataSource,
    options: ReadOptions,
    *,
    need_labels: bool = True,
    prefix: str = "",
    ignore: Sequence[str | Path] = (),
) -> Dataset:
    """Return `read_sources` of the same arguments, and log its notes, each line after `prefix`."""
    dataset = read_sources(name_sources(data), options, need_labels, ignore)
    for note in dataset.notes:
        log.info("%s%s", prefix, note)
    return dataset


def list_input_paths(dataset: Dataset) -> list[str | Path]:
    """Return the tables and images of `dataset`, which no output may replace."""
    return [*dataset.table_paths, *dataset.table["path"]]


def scan_dataset(
    dataset: Dataset, name: str, sizes: Sequence[int] = (), sharpness: bool = False, cache: bool = False
) -> Scan:
    """Decode the images of `dataset`, called `name`. The other parameters are those of `scan_images`.

    Raises:
        InputError: No image is readable.
    """
    paths = list(dataset.table["path"])
    scan = scan_images(paths, sizes, sharpness=sharpness, cache=cache)
    if not scan.readable.any():
        raise InputError(
            f"No image in {name} can be read ({paths[0]}: {scan.reasons[0]}). "
            "Check that the files were copied or downloaded in full."
        )
    return scan


def build_cohort(
    dataset: Dataset,
    name: str,
    sizes: Sequence[int] = (),
    cache: bool = False,
    same_collection: bool | None = None,
) -> Cohort:
    """Decode `dataset` as `scan_dataset` does, and group its rows by identifiers and duplicates.

    With `same_collection`, equal ids in different sources are in one group, and name one lesion.
    """
    scan = scan_dataset(dataset, name, sizes, cache=cache)
    decode_end_time = time.monotonic()
    pairs = find_duplicates(scan)
    groups = assign_groups(dataset.table, pairs, same_collection)
    dataset = replace(dataset, table=assign_collections(dataset.table, pairs, same_collection))
    return Cohort(name, dataset, scan, groups, decode_end_time)
