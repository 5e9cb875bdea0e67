"""The search for cropped and rotated copies: keypoints propose pairs, and alignment verifies them.

Each image proposes a bounded number of pairs, so the cost of verification is linear in the number of images.
"""

import re
from collections.abc import Sequence
from pathlib import PurePath

import numpy as np
import pandas as pd

from lesionlab.dedup.alignment import compute_aligned_similarities
from lesionlab.dedup.keypoints import (
    Keypoints,
    bin_orientations,
    compare_keypoints,
    detect_keypoints,
    estimate_transforms,
)
from lesionlab.dedup.neighbours import find_nearest, find_neighbours
from lesionlab.images.scan import Scan
from lesionlab.runtime.parallel import map_in_threads

ALIGNED_THRESHOLD, EXPORT_THRESHOLD = 0.8, 0.6
"""The minimum similarity after alignment: in general, and for files that were exported from the same name."""
_MIN_KEYPOINT_CORRELATION = 0.7
_MAX_ROUNDS, _MAX_FAILURES = 8, 3
_MAX_SMALL_COUNT = 2000
"""Among more images than this, an image proposes no further pair after its first failure."""
_MAX_EXPORT_KEYPOINTS = 2048
"""A name with more keypoints than this is generic, such as `image.jpg`."""
_ASPECT_STEP, _MAX_ASPECT_RATIO = 0.05, 2.0
_IMAGE_CHUNK_SIZE, _KEYPOINT_CHUNK_SIZE = 32, 2048
_EXPORT_NAME = re.compile(r"(.+?)\.rf\.[0-9a-f]{8}", re.IGNORECASE)
"""Roboflow exports each copy of NAME.jpg as NAME_jpg.rf.HASH.jpg."""


def find_augmented_copies(
    scan: Scan, rows: np.ndarray, other: Scan | None, other_rows: np.ndarray, known_pairs: pd.DataFrame
) -> pd.DataFrame:
    """Find the pairs of images that show the same texture after an affine transform.

    Args:
        scan: The images to search for.
        rows: The readable rows of `scan` to search for.
        other: The images to search in, or None for `scan` itself.
        other_rows: The readable rows of `other` to search in.
        known_pairs: Pairs that need no verification, in the columns `left` and `right`.

    Returns:
        The columns `left`, `right` and `similarity` of `find_duplicates`, without `known_pairs`.
    """
    if not (len(rows) and len(other_rows)):
        return known_pairs[:0]
    # The images of `other` are numbered after those of `scan`.
    offset = 0 if other is None else len(scan)
    searches = [(scan, rows, 0)] if other is None else [(scan, rows, 0), (other, other_rows, offset)]
    keypoints = _detect_all_keypoints(searches)
    if other is None:
        # Known duplicates have one owner, or they would be the nearest neighbours of all their keypoints.
        first_copies = np.arange(len(scan), dtype=np.int32)
        np.minimum.at(first_copies, known_pairs["right"], known_pairs["left"])
        owners = first_copies[keypoints.rows]
    else:
        owners = keypoints.rows >= offset
    known_index = pd.MultiIndex.from_arrays([known_pairs["left"], known_pairs["right"] + offset])
    paths = [path for source, *_ in searches for path in source.paths]

    def verify_pairs(candidates: pd.DataFrame) -> np.ndarray:
        left, right = candidates["left"].to_numpy(), candidates["right"].to_numpy()
        matches = candidates[["left_keypoint", "right_keypoint", "orientation"]].to_numpy().T
        return compute_aligned_similarities(
            scan.large_thumbnails[left],
            searches[-1][0].large_thumbnails[right - offset],
            estimate_transforms(keypoints, *matches),
        )

    is_small = len(paths) <= _MAX_SMALL_COUNT
    results = []
    for keypoint_pairs, failure_limit, threshold in (
        (find_neighbours(keypoints.descriptors, owners), _MAX_FAILURES if is_small else 1, ALIGNED_THRESHOLD),
        (_pair_export_keypoints(keypoints, owners, paths), _MAX_FAILURES, EXPORT_THRESHOLD),
    ):
        candidates = _rank_candidates(keypoints, *keypoint_pairs, known_index)
        failure_counts = np.zeros(len(paths), int)
        for _ in range(_MAX_ROUNDS):
            # Each image proposes its best remaining pair, until `failure_limit` of its proposals have failed.
            images, positions = np.unique(candidates[["left", "right"]].to_numpy(), return_index=True)
            is_active = failure_counts[images] < failure_limit
            # Without this annotation mypy takes minutes to resolve the overloads of `np.unique`.
            active_pairs: np.ndarray = positions[is_active] // 2
            proposals, inverse = np.unique(active_pairs, return_inverse=True)
            proposed, candidates = candidates.iloc[proposals], candidates.drop(candidates.index[proposals])
            chunks = (proposed[span] for span in _split_range(len(proposed), _IMAGE_CHUNK_SIZE))
            similarities = np.concatenate([np.zeros(0), *map_in_threads(verify_pairs, chunks)]).round(4)
            failure_counts[images[is_active]] += similarities[inverse] < threshold
            results.append(
                proposed[["left", "right"]].assign(similarity=similarities)[similarities >= threshold]
            )
            is_active = failure_counts < failure_limit
            candidates = candidates[is_active[candidates["left"]] | is_active[candidates["right"]]]
            if candidates.empty:
                break
    pairs = pd.concat(results).drop_duplicates(["left", "right"])
    return pairs.assign(right=pairs["right"] - offset)


def _split_range(count: int, chunk_size: int) -> list[slice]:
    """Return consecutive slices that cover `count` items."""
    return [slice(start, start + chunk_size) for start in range(0, count, chunk_size)]


def _detect_all_keypoints(searches: Sequence[tuple[Scan, np.ndarray, int]]) -> Keypoints:
    """Detect the keypoints of each (scan, rows, offset of its row numbers), batched by aspect ratio."""
    aspect_levels = [
        np.rint(
            np.log(scan.aspect_ratios[rows].clip(1 / _MAX_ASPECT_RATIO, _MAX_ASPECT_RATIO)) / _ASPECT_STEP
        )
        for scan, rows, _ in searches
    ]
    has_squares = any((levels == 0).any() for levels in aspect_levels)
    batches = []
    for (scan, rows, offset), levels in zip(searches, aspect_levels, strict=True):
        for level in np.unique([0, *levels] if has_squares else levels):
            # A square image may be a stretched copy, so all other images are also described as squares.
            level_rows = rows[levels == level] if level else rows
            spans = _split_range(len(level_rows), _IMAGE_CHUNK_SIZE)
            batches += [(scan, level_rows[span], offset, level) for span in spans]

    def detect_batch(batch: tuple[Scan, np.ndarray, int, float]) -> Keypoints:
        scan, rows, offset, level = batch
        return detect_keypoints(
            scan.large_thumbnails[rows], rows + offset, float(np.exp(level * _ASPECT_STEP))
        )

    return Keypoints(*map(np.concatenate, zip(*map_in_threads(detect_batch, batches), strict=True)))


def _pair_export_keypoints(
    keypoints: Keypoints, owners: np.ndarray, paths: Sequence[str]
) -> tuple[np.ndarray, np.ndarray]:
    """Pair each keypoint with its nearest one among the files that were exported from the same name."""
    matches = [_EXPORT_NAME.match(PurePath(path).name) if ".rf." in path else None for path in paths]
    name_codes = pd.factorize(np.array([match and match[1] for match in matches], object))[0][keypoints.rows]
    exported = pd.Series(np.flatnonzero(name_codes >= 0))
    pairs = [np.zeros((2, 0), np.int64)]
    for _, group in exported.groupby(name_codes[exported]):
        if len(indices := group.to_numpy()) <= _MAX_EXPORT_KEYPOINTS:
            nearest = indices[find_nearest(keypoints.descriptors[indices], owners[indices])]
            pairs.append(np.stack([indices, nearest])[:, owners[indices] != owners[nearest]])
    left, right = np.hstack(pairs)
    return left, right


def _rank_candidates(
    keypoints: Keypoints, first: np.ndarray, second: np.ndarray, known_index: pd.MultiIndex
) -> pd.DataFrame:
    """Return the new image pairs, most promising first, each with its best pair of keypoints."""

    def compare_chunk(span: slice) -> np.ndarray:
        pairs = np.stack([first[span], second[span]])
        is_ordered: np.ndarray = keypoints.rows[pairs[0]] < keypoints.rows[pairs[1]]
        left, right = np.where(is_ordered, pairs, pairs[::-1])
        correlations, orientations = compare_keypoints(keypoints, left, right)
        votes = np.rint(1000 * (correlations - _MIN_KEYPOINT_CORRELATION))
        columns = [keypoints.rows[left], keypoints.rows[right], left, right, orientations, votes**2]
        return np.stack(columns, axis=1, dtype=np.int32, casting="unsafe")[votes > 0]

    columns = ["left", "right", "left_keypoint", "right_keypoint", "orientation", "votes"]
    chunks = map_in_threads(compare_chunk, _split_range(len(first), _KEYPOINT_CHUNK_SIZE))
    matches = pd.DataFrame(np.concatenate([np.zeros((0, len(columns)), np.int32), *chunks]), columns=columns)
    # Matches vote together only if their orientations agree: a round blob correlates in any orientation.
    votes = matches.groupby(
        ["left", "right", bin_orientations(matches["orientation"].to_numpy())], sort=False
    )["votes"]
    candidates = matches.loc[votes.idxmax()].assign(votes=votes.sum().to_numpy())
    candidates = candidates[~pd.MultiIndex.from_frame(candidates[["left", "right"]]).isin(known_index)]
    return candidates.sort_values("votes", ascending=False, kind="stable").drop_duplicates(["left", "right"])
