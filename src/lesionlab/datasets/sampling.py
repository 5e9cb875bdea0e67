"""Subsampling a data set that is too large for the time budget. Rare classes are kept in full."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from lesionlab.datasets.dataset import Dataset
from lesionlab.datasets.groups import assign_groups
from lesionlab.datasets.identifiers import SHARED_LINK_PREFIX
from lesionlab.datasets.splits import TEST, assign_splits, get_held_out_splits
from lesionlab.images.decoding import UnreadableImage, hash_image_file
from lesionlab.runtime.parallel import map_in_threads

UNSAMPLED_REASON = "not in the sample that --minutes allowed"
MIN_IMAGES_PER_CLASS = 500
_HASH_CHUNK_SIZE = 1000


def subsample_dataset(
    dataset: Dataset,
    fractions: Sequence[float],
    test_count: int,
    fit_count: int,
    seed: int,
    same_collection: bool | None = False,
) -> Dataset:
    """Set aside a test split, then subsample the remaining rows.

    The test split consists of whole groups, sampled at the same rate from every class. A predefined test
    split is kept unchanged.

    Args:
        dataset: The data set to subsample.
        fractions: The train, validation and test fractions.
        test_count: The approximate maximum size of a new test split.
        fit_count: The approximate number of images to keep for training and calibration.
        seed: The random seed.
        same_collection: As for `assign_groups`.

    Returns:
        The subsample with `population_counts` set, or `dataset` itself if no row is dropped.

    Raises:
        InputError: The classes have too few groups to split, or equal ids in two sources are unclear.
    """
    table, notes, rng = dataset.table, dataset.notes, np.random.default_rng(seed)
    labels, splits = (table[column].to_numpy(object) for column in ("label", "part"))
    # A dropped row may be the only link between two others, so groups are assigned before sampling.
    groups = assign_groups(table, find_identical_files(table["path"]), same_collection)
    if not get_held_out_splits(splits):
        test_fraction = min(fractions[2], test_count / len(table))
        fit_fractions = [fraction * (1 - test_fraction) / sum(fractions[:2]) for fraction in fractions[:2]]
        assignment = assign_splits(labels, groups, splits, [*fit_fractions, test_fraction], seed)
        splits = np.where(assignment.splits == TEST, TEST, "")
        notes += ("The test split was chosen before subsampling, and is treated as predefined.",)
    # The first held-out split serves as the test split, whatever its name.
    is_candidate = ~np.isin(splits, get_held_out_splits(splits)[:1])
    group_codes = pd.factorize(groups)[0]
    # A single-class group is kept or dropped as a whole, so that duplicate detection gets all its images.
    is_mixed = pd.Series(labels).groupby(group_codes).transform("nunique") > 1
    sort_keys = np.where(is_mixed, rng.random(len(table)), rng.random(len(table))[group_codes])
    ranks = pd.Series(sort_keys[is_candidate]).groupby(labels[is_candidate]).rank(method="min").to_numpy()
    max_rank = max(np.sort(ranks)[min(fit_count, len(ranks)) - 1], MIN_IMAGES_PER_CLASS)
    is_dropped = np.zeros(len(table), bool)
    is_dropped[is_candidate] = ranks > max_rank
    if not is_dropped.any():
        return dataset
    counts = table["label"][is_candidate].value_counts().to_dict()
    table = table.assign(part=splits, link=SHARED_LINK_PREFIX + groups)
    dataset = replace(dataset, table=table, notes=notes, population_counts=counts)
    return dataset.exclude_rows(is_dropped, UNSAMPLED_REASON)


def find_identical_files(paths: pd.Series) -> pd.DataFrame:
    """Return the row indices, `left` and `right`, of byte-identical files.

    Only files of equal size are read, and none is decoded.
    """
    sizes = pd.Series([_get_file_size(path) for path in paths.tolist()], paths.index, dtype=int)
    paths = paths[sizes.duplicated(keep=False) & (sizes > 0)]
    chunks = (
        paths.iloc[start : start + _HASH_CHUNK_SIZE].tolist()
        for start in range(0, len(paths), _HASH_CHUNK_SIZE)
    )
    digest_chunks = map_in_threads(lambda chunk: [*map(_hash_if_readable, chunk)], chunks)
    digests = [digest for chunk in digest_chunks for digest in chunk]
    rows = pd.DataFrame({"right": paths.index, "digest": pd.Series(digests, dtype=object)}).dropna()
    return rows.assign(left=rows.groupby("digest")["right"].transform("first"))


def _get_file_size(path: str) -> int:
    with suppress(OSError):
        return Path(path).stat().st_size
    return 0


def _hash_if_readable(path: str) -> bytes | None:
    with suppress(UnreadableImage):
        return hash_image_file(Path(path))
    return None
