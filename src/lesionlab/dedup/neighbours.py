"""Approximate nearest neighbours from a forest of random projection trees, in O(n log n) time."""

import math

import numpy as np

from lesionlab.runtime.parallel import map_in_threads

_TREE_COUNT = 5
_LEAF_SIZE = 512


def find_neighbours(vectors: np.ndarray, owners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pair each vector with the most similar one in its leaf of each tree.

    Args:
        vectors: Rows of equal norm.
        owners: An integer per row. Rows with the same owner are never paired.

    Returns:
        Parallel arrays of row indices, with `left < right` and without repeated pairs.
    """

    def find_tree_pairs(seed: int) -> np.ndarray:
        neighbours = np.arange(len(vectors))
        for rows in _split_into_leaves(vectors, seed):
            neighbours[rows] = rows[find_nearest(vectors[rows], owners[rows])]
        rows = np.flatnonzero(owners != owners[neighbours])
        return np.minimum(rows, neighbours[rows]) * len(vectors) + np.maximum(rows, neighbours[rows])

    pair_codes = np.sort(np.concatenate(list(map_in_threads(find_tree_pairs, range(_TREE_COUNT)))))
    return np.divmod(pair_codes[np.diff(pair_codes, prepend=-1) > 0], max(len(vectors), 1))


def find_nearest(vectors: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """Return the index of each row's most similar row of `vectors`, by exhaustive search on the dot product.

    Rows with an equal entry in `owners` are skipped. The index is 0 if no other row remains.
    """
    similarities = vectors.astype(np.float32) @ vectors.T.astype(np.float32)
    similarities[owners[:, None] == owners] = -np.inf
    return similarities.argmax(axis=1)


def _split_into_leaves(vectors: np.ndarray, seed: int) -> list[np.ndarray]:
    """Split the rows at the median of one projection per level, until no leaf exceeds `_LEAF_SIZE`."""
    leaves = [np.arange(len(vectors))]
    if len(vectors) <= _LEAF_SIZE:
        return leaves if len(vectors) else []
    # The legacy generator is the one whose stream NumPy has frozen.
    sampler, depth = np.random.RandomState(seed), math.ceil(math.log2(len(vectors) / _LEAF_SIZE))
    # Multiplying by the covariance favours directions of high variance, where a split separates few pairs.
    covariance = np.cov(vectors[sampler.randint(len(vectors), size=4096)], rowvar=False)
    directions = np.linalg.qr(covariance @ sampler.randn(len(covariance), depth)).Q.T.astype(np.float32)
    projections = np.hstack([directions @ chunk.T for chunk in np.array_split(vectors, 2**depth)])
    for projection in projections:
        orders = (rows[np.argpartition(projection[rows], len(rows) // 2)] for rows in leaves)
        leaves = [half for order in orders for half in np.split(order, [len(order) // 2])]
    return leaves
