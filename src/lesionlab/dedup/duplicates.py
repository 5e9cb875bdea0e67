"""Exact and near-duplicate search, invariant to resizing, recompression, flips, rotations and crops."""

import numpy as np
import pandas as pd

from lesionlab.dedup.augmented import find_augmented_copies
from lesionlab.dedup.fingerprints import CHUNK_SIZE, compute_fingerprints, match_orientations
from lesionlab.dedup.texture import ORIENTATIONS, compute_textures
from lesionlab.images.scan import Scan

SIMILARITY_THRESHOLD = 0.82
_CANDIDATE_RADIUS = 72
"""Hamming distance in bits. It is generous because candidates are then verified by texture similarity."""
_MAX_IDENTICAL_FILES = 16


def find_duplicates(scan: Scan, other: Scan | None = None) -> pd.DataFrame:
    """Find the pairs of images whose similarity is at least `SIMILARITY_THRESHOLD`, and augmented copies.

    A placeholder image that occurs thousands of times would give millions of pairs, so identical files after
    the 16th are paired through the first copy only.

    Args:
        scan: The images to search for.
        other: The images to search in. By default, `scan` itself.

    Returns:
        Sorted columns `left` (a row of `scan`), `right` (a row of `other`) and `similarity`. Without
        `other`, each pair occurs once, with `left < right`.
    """
    rows, excess_rows, first_copy_rows = _split_excess_copies(scan)
    reference, reference_rows = (scan, rows) if other is None else (other, _split_excess_copies(other)[0])
    left, match_indices = match_orientations(
        scan, rows, compute_fingerprints(reference, reference_rows), _CANDIDATE_RADIUS
    )
    candidates = np.stack([left, reference_rows[match_indices]], axis=1)
    if other is None:
        is_distinct = candidates[:, 0] != candidates[:, 1]
        candidates = np.sort(candidates, axis=1)[is_distinct]
    left, right = np.unique(candidates, axis=0).T

    pairs = pd.DataFrame(
        {"left": left, "right": right, "similarity": _compute_similarities(scan, left, reference, right)}
    )
    pairs = pairs[pairs["similarity"] >= SIMILARITY_THRESHOLD]
    pairs = pd.concat([pairs, find_augmented_copies(scan, rows, other, reference_rows, pairs)])
    if other is None:
        excess_pairs = pd.DataFrame({"left": first_copy_rows, "right": excess_rows, "similarity": 1.0})
    else:
        excess_pairs = pd.DataFrame({"left": excess_rows, "first": first_copy_rows})
        excess_pairs = excess_pairs.merge(pairs.rename(columns={"left": "first"})).drop(columns="first")
    return pd.concat([pairs, excess_pairs]).sort_values(["left", "right"], ignore_index=True)


def _split_excess_copies(scan: Scan) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the readable rows to search, the excess identical rows, and the first copy of each of those."""
    rows = np.flatnonzero(scan.readable)
    _, first_indices, file_ids = np.unique(scan.digests[rows], axis=0, return_index=True, return_inverse=True)
    is_excess = pd.Series(file_ids).groupby(file_ids).cumcount().to_numpy() >= _MAX_IDENTICAL_FILES
    first_copy_rows = rows.take(first_indices).take(file_ids)
    return rows[~is_excess], rows[is_excess], first_copy_rows[is_excess]


def _compute_similarities(scan: Scan, left: np.ndarray, other: Scan, right: np.ndarray) -> np.ndarray:
    """Return each pair's texture correlation, maximised over the eight orientations."""
    similarities = np.zeros(len(left))
    for start in range(0, len(left), CHUNK_SIZE):
        chunk = slice(start, start + CHUNK_SIZE)
        oriented = _compute_row_textures(scan, left[chunk])[:, ORIENTATIONS]
        similarities[chunk] = np.einsum(
            "nkl,nl->nk", oriented, _compute_row_textures(other, right[chunk])
        ).max(axis=1)
    return similarities.round(4)


def _compute_row_textures(scan: Scan, rows: np.ndarray) -> np.ndarray:
    """Return the texture of each of `rows`, computing a repeated row only once."""
    unique_rows, inverse = np.unique(rows, return_inverse=True)
    return compute_textures(scan, unique_rows)[inverse]
