"""Perceptual hashes with which a saved model recognises its training images.

Each bit is the sign of a fixed random projection of the image's texture. The texture has no colour,
brightness or contrast, and 256 signs cannot determine 1,024 values, so the image cannot be reconstructed.
"""

import math
from functools import cache
from weakref import WeakKeyDictionary

import numpy as np

from lesionlab.dedup.lsh import find_close_pairs
from lesionlab.dedup.texture import ORIENTATIONS, TEXTURE_LENGTH, compute_textures, generate_fixed_signs
from lesionlab.dedup.warps import WARP_COUNT, compute_warped_textures
from lesionlab.images.scan import Scan
from lesionlab.runtime.parallel import map_in_threads

FINGERPRINT_BYTES = 32
MATCH_RADIUS = 50
"""The mean Hamming distance, out of 256 bits, between two textures with a similarity of 0.82."""
CHUNK_SIZE = 256
_WARP_TOLERANCE = 10
"""Additional bits, because a cropped copy lacks a part of the texture."""
_MIN_ORIENTATION_MARGIN = 30
"""In bits. Some warp of a round lesion is close to many fingerprints, but then in all orientations."""
_SAMPLE_SIZE, _MIN_AUGMENTED_FRACTION = 256, 0.02
_CHANCE_MATCH_RATE, _SIGNIFICANCE = 1.5e-7, 0.01
"""Per image and fingerprint: 4 of 512 unrelated acral images had a warp that matched one of 55,000."""
_STRICT_WARP_RADIUS = 40
"""The closest of those chance matches had a distance of 51."""
_fingerprints_by_scan: WeakKeyDictionary[Scan, np.ndarray] = WeakKeyDictionary()


def compute_fingerprints(scan: Scan, rows: np.ndarray) -> np.ndarray:
    """Return `FINGERPRINT_BYTES` uint8 values for each of `rows` (indices or a boolean mask) of `scan`.

    All rows are hashed on the first call, so that the duplicate search, folds and repeats share the work.
    """
    if scan not in _fingerprints_by_scan:
        _fingerprints_by_scan[scan] = _compute_hashes(scan, np.arange(len(scan)), orientation_count=1)
    return _fingerprints_by_scan[scan][rows]


def match_fingerprints(
    scan: Scan, rows: np.ndarray, references: np.ndarray, radius: int
) -> tuple[np.ndarray, np.ndarray]:
    """Match images, and the images that they may be rotated and cropped copies of, against fingerprints.

    Trying every warp costs about as much as a prediction. Of more than `_SAMPLE_SIZE` unmatched images a
    sample is therefore tried first, and the rest only if the sample shows that the data was augmented. If
    the sample has no more matches than chance gives for so many `references`, only close ones count.

    Args:
        scan: The query images.
        rows: The indices of the rows of `scan` to match.
        references: Fingerprints from `compute_fingerprints`.
        radius: The maximum Hamming distance, in bits, without a warp.

    Returns:
        Parallel arrays of rows of `scan` and of `references`. A pair may occur more than once.
    """
    from scipy.special import pdtrc

    pairs = [np.stack(match_orientations(scan, rows, references, radius))]
    readable_rows = rows[scan.readable[rows]]
    unmatched_rows = np.setdiff1d(readable_rows, pairs[0][0])
    batch_count = math.ceil(len(unmatched_rows) / _SAMPLE_SIZE)
    for index in range(batch_count):
        batch = unmatched_rows[index::batch_count]
        matches, distances = _match_warps(scan, batch, references, radius + _WARP_TOLERANCE)
        match_count, chance_count = len(set(matches[0])), _CHANCE_MATCH_RATE * len(batch) * len(references)
        is_chance = index == 0 and (not match_count or pdtrc(match_count - 1, chance_count) > _SIGNIFICANCE)
        pairs.append(matches[:, distances <= _STRICT_WARP_RADIUS] if is_chance else matches)
        if is_chance or (index == 0 and match_count < _MIN_AUGMENTED_FRACTION * len(batch)):
            break
    query_rows, reference_rows = np.hstack(pairs)
    return query_rows, reference_rows


def match_orientations(
    scan: Scan, rows: np.ndarray, references: np.ndarray, radius: int
) -> tuple[np.ndarray, np.ndarray]:
    """Match as `match_fingerprints` does, in the eight flips and 90-degree rotations only."""
    query_indices, match_indices = find_close_pairs(
        _compute_hashes(scan, rows, len(ORIENTATIONS)), references, radius
    )
    return rows[query_indices // len(ORIENTATIONS)], match_indices


def _match_warps(
    scan: Scan, rows: np.ndarray, references: np.ndarray, radius: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (2, n) pairs that match under a warp, in one orientation only, and their distances."""
    hyperplanes = _generate_hyperplanes().astype(np.float32).T

    def hash_warps(row: int) -> np.ndarray:
        return np.packbits(compute_warped_textures(scan, row) @ hyperplanes > 0, axis=1)

    hashes = np.reshape(
        list(map_in_threads(hash_warps, rows)), (len(rows), WARP_COUNT, len(ORIENTATIONS), FINGERPRINT_BYTES)
    )
    hash_indices, reference_rows = find_close_pairs(hashes.reshape(-1, FINGERPRINT_BYTES), references, radius)
    pairs = np.unique([hash_indices // (WARP_COUNT * len(ORIENTATIONS)), reference_rows], axis=1)
    best, second_best = np.zeros((2, pairs.shape[1]), int)
    for position, (index, reference_row) in enumerate(pairs.T):
        differences = hashes[index] ^ references[reference_row]
        distances = np.bitwise_count(differences).sum(axis=2).min(axis=0)
        best[position], second_best[position] = np.sort(distances)[:2]
    is_oriented = second_best - best >= _MIN_ORIENTATION_MARGIN
    indices, matched_references = pairs[:, is_oriented]
    return np.stack([rows[indices], matched_references]), best[is_oriented]


def _compute_hashes(scan: Scan, rows: np.ndarray, orientation_count: int) -> np.ndarray:
    hyperplanes = _generate_hyperplanes()[: orientation_count * FINGERPRINT_BYTES * 8]
    hashes = np.empty((len(rows), orientation_count * FINGERPRINT_BYTES), np.uint8)
    for start in range(0, len(rows), CHUNK_SIZE):
        projections = compute_textures(scan, rows[start : start + CHUNK_SIZE]) @ hyperplanes.T
        # Symmetric images give projections of zero plus rounding error; the margin keeps the bits stable.
        hashes[start : start + CHUNK_SIZE] = np.packbits(projections > 1e-9, axis=1)
    return hashes.reshape(-1, FINGERPRINT_BYTES)


@cache
def _generate_hyperplanes() -> np.ndarray:
    """Return the hyperplanes in every orientation, which is cheaper than reorienting every image."""
    signs = generate_fixed_signs(b"lesionlab fingerprint 1", FINGERPRINT_BYTES * 8 * TEXTURE_LENGTH)
    hyperplanes = signs.reshape(-1, TEXTURE_LENGTH)
    return np.vstack([hyperplanes[:, order] for order in ORIENTATIONS])
