"""Hashes of the data that a model was fitted on, for detecting overlap with other data.

The file holds one set of arrays for each data set that the model or its ancestors used. The keys of the
first set have no prefix; those of the others start with the set's index.
"""

import hashlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from lesionlab.datasets.identifiers import (
    ID_COLUMNS,
    get_id_columns,
    get_id_kind,
    is_same_namespace,
    normalize_id_columns,
    pair_id_columns,
)
from lesionlab.datasets.identity.keys import compute_id_key, is_global_id
from lesionlab.dedup.fingerprints import (
    FINGERPRINT_BYTES,
    MATCH_RADIUS,
    match_fingerprints,
)
from lesionlab.images.scan import Scan
from lesionlab.model.manifest import create_damaged_error
from lesionlab.tables.normalization import normalize_id

TRAINING_INDEX_FILE = "seen.safetensors"


class FingerprintSet(NamedTuple):
    """The fingerprints and hashed ids of one data set, one row per image."""

    fingerprints: np.ndarray
    trained: np.ndarray
    """False for an image that was used only for calibration."""
    ids: dict[str, np.ndarray]
    """By the names of `get_id_columns`."""

    @classmethod
    def from_table(cls, table: pd.DataFrame, fingerprints: np.ndarray, trained: np.ndarray) -> Self:
        """Hash the ids of `table`. `fingerprints` and `trained` have one entry for each of its rows."""
        return cls(fingerprints, trained, _hash_id_columns(table, fingerprints))


class OverlapMasks(NamedTuple):
    """Boolean masks over a data set's rows."""

    overlapping: np.ndarray
    """Rows whose image, lesion or patient was used for training or calibration."""
    trained: np.ndarray
    """Rows whose image, lesion or patient was used for training."""
    id_collisions: np.ndarray
    """Rows whose id is in the index, although the two data sets may assign their ids independently."""


def add_fingerprint_set(directory: Path, fingerprint_set: FingerprintSet) -> None:
    """Append `fingerprint_set` to the index in the model `directory`, creating the file if necessary.

    A set that the index has already is not stored twice.

    Raises:
        InputError: The existing index is damaged.
    """
    path = directory / TRAINING_INDEX_FILE
    existing = _read_fingerprint_sets(directory) if path.exists() else []
    arrays_by_content = {save(arrays): arrays for arrays in map(_name_arrays, [*existing, fingerprint_set])}
    tensors: dict[str, np.ndarray] = {}
    for index, arrays in enumerate(arrays_by_content.values()):
        tensors |= {_format_key_prefix(index) + name: values for name, values in arrays.items()}
    path.write_bytes(save(tensors))


def find_training_overlap(
    directory: Path, table: pd.DataFrame, scan: Scan, same_collection: bool | None
) -> OverlapMasks:
    """Find the rows of a data set that overlap with the data that a model was fitted on.

    Args:
        directory: The model directory.
        table: The data set's table.
        scan: The scan of its images.
        same_collection: Whether equal ids are known to mean the same patient or lesion.

    Returns:
        The masks, combined over all fingerprint sets in the index.

    Raises:
        InputError: The index is missing or damaged.
    """
    references = _read_fingerprint_sets(directory)
    masks = [_find_overlap(reference, table, scan, same_collection) for reference in references]
    return OverlapMasks(*np.any(masks, axis=0))


def _name_arrays(fingerprint_set: FingerprintSet) -> dict[str, np.ndarray]:
    fingerprints, trained, ids = fingerprint_set
    return {"fingerprints": fingerprints, "trained": trained, **ids}


def _format_key_prefix(index: int) -> str:
    return f"{index}." if index else ""


def _read_fingerprint_sets(directory: Path) -> list[FingerprintSet]:
    path, fingerprint_sets = directory / TRAINING_INDEX_FILE, []
    try:
        tensors = load_file(path)
        set_count = max(sum(bool(re.fullmatch(r"(\d+\.)?fingerprints", name)) for name in tensors), 1)
        for prefix in map(_format_key_prefix, range(set_count)):
            fingerprints = tensors[f"{prefix}fingerprints"].reshape(-1, FINGERPRINT_BYTES)
            row_count = len(fingerprints)
            # Format 1 does not distinguish training images from calibration images.
            trained = tensors.get(f"{prefix}trained", np.ones(row_count, bool)).reshape(row_count)
            names = [name.removeprefix(prefix) for name in tensors if name.startswith(prefix)]
            id_names = [*ID_COLUMNS, *(name for name in names if get_id_kind(name) in ID_COLUMNS)]
            ids = {name: tensors[prefix + name].reshape(row_count) for name in id_names}
            dtypes = [array.dtype for array in (fingerprints, trained, *ids.values())]
            # Any other dtype would match the wrong rows without an error.
            if dtypes != [np.uint8, np.bool_, *[np.int64] * len(ids)]:
                raise ValueError(f"unexpected dtypes {dtypes}")
            fingerprint_sets.append(FingerprintSet(fingerprints, trained, ids))
    # safetensors raises AttributeError or TypeError for a dtype that NumPy lacks.
    except (OSError, SafetensorError, KeyError, ValueError, AttributeError, TypeError) as error:
        raise create_damaged_error(path, "its fingerprints cannot be read") from error
    return fingerprint_sets


def _find_overlap(
    reference: FingerprintSet, table: pd.DataFrame, scan: Scan, same_collection: bool | None
) -> OverlapMasks:
    query_rows, reference_rows = match_fingerprints(
        scan, np.flatnonzero(scan.readable), reference.fingerprints, MATCH_RADIUS
    )
    overlapping, trained, id_collisions = np.zeros((3, len(table)), bool)
    overlapping[query_rows] = trained[query_rows[reference.trained[reference_rows]]] = True
    # Formats 1 to 3 hashed the result of `normalize_id`.
    hash_sets = [
        _hash_id_columns(table, reference.fingerprints, key) for key in (compute_id_key, normalize_id)
    ]
    comparisons = [
        (name, hashes[name], reference.ids[reference_name])
        for hashes in hash_sets
        for name, reference_name in pair_id_columns(hashes, reference.ids)
    ]
    same_collection = same_collection or any(
        is_same_namespace(query_ids, reference_ids, query_rows, reference_rows)
        for _, query_ids, reference_ids in comparisons
    )
    ids = get_id_columns(table)
    for name, query_ids, reference_ids in comparisons:
        id_matches = (query_ids != 0) & np.isin(query_ids, reference_ids)
        if not same_collection:
            id_collisions |= id_matches
            id_matches[id_matches] = [*map(is_global_id, ids[name][id_matches])]
        overlapping |= id_matches
        trained |= id_matches & np.isin(query_ids, reference_ids[reference.trained])
    return OverlapMasks(overlapping, trained, id_collisions)


def _hash_id_columns(
    table: pd.DataFrame, fingerprints: np.ndarray, compute_key: Callable[[str], str] = compute_id_key
) -> dict[str, np.ndarray]:
    """Hash each id, or give 0 for none. The key derives from `fingerprints`, so models cannot be linked."""
    key = hashlib.sha256(fingerprints.tobytes()).digest()

    def hash_id(identifier: str) -> int:
        digest = hashlib.blake2b(identifier.encode(errors="replace"), key=key, digest_size=6)
        return int.from_bytes(digest.digest()) + 1 if identifier else 0

    return {
        column: np.fromiter(map(hash_id, ids), np.int64)
        for column, ids in normalize_id_columns(table, compute_key).items()
    }
