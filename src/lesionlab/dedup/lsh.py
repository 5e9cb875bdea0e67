"""Approximate Hamming-distance search by locality-sensitive hashing (LSH)."""

import numpy as np

_SMALL_INDEX, _LARGE_INDEX = (4, 192), (5, 512)
"""The nibbles per key, and the number of tables. Short keys need fewer tables but collide more often."""
_MAX_SMALL_INDEX_REFERENCES = 1 << 15
_BLOCK_SIZE = 1 << 18
_MAX_EXHAUSTIVE_PAIRS, _MAX_EXHAUSTIVE_REFERENCES = 1 << 25, 512
"""Below either of these sizes, comparing all pairs is about as fast as the index."""


def find_close_pairs(
    queries: np.ndarray, references: np.ndarray, radius: int
) -> tuple[np.ndarray, np.ndarray]:
    """Find pairs of similar hashes without comparing all pairs.

    Two hashes are compared only if they agree on all sampled bits in one of the tables. Unrelated hashes
    seldom do, and a pair that differs in 20% of its bits nearly always does. Small inputs are searched
    exhaustively.

    Args:
        queries: One uint8 hash per row, a multiple of 8 bytes wide.
        references: Hashes of the same width.
        radius: The maximum Hamming distance, in bits.

    Returns:
        Parallel arrays of row indices into `queries` and `references`, sorted and without repeated pairs.
    """
    if (
        len(queries) * len(references) <= _MAX_EXHAUSTIVE_PAIRS
        or len(references) <= _MAX_EXHAUSTIVE_REFERENCES
    ):
        return compare_all_pairs(queries, references, radius)
    query_words, reference_words = (
        np.ascontiguousarray(hashes).view(np.uint64) for hashes in (queries, references)
    )
    query_nibbles, reference_nibbles = _split_nibbles(queries), _split_nibbles(references)
    key_nibbles, table_count = (
        _SMALL_INDEX if len(references) <= _MAX_SMALL_INDEX_REFERENCES else _LARGE_INDEX
    )
    is_occupied = np.zeros(16**key_nibbles, bool)
    # The legacy generator is the one whose stream NumPy has frozen.
    sampler = np.random.RandomState(0)
    pair_codes = np.zeros(0, np.int64)
    for _ in range(table_count):
        sample = sampler.permutation(len(reference_nibbles))[:key_nibbles]
        query_keys, reference_keys = _pack_keys(query_nibbles[sample]), _pack_keys(reference_nibbles[sample])
        is_occupied[reference_keys] = True
        candidates = np.flatnonzero(is_occupied[query_keys])
        is_occupied[reference_keys] = False

        left, right = _join_on_keys(query_keys[candidates], reference_keys)
        left = candidates[left]
        for start in range(0, len(left), _BLOCK_SIZE):
            query_rows, reference_rows = left[start : start + _BLOCK_SIZE], right[start : start + _BLOCK_SIZE]
            is_close = (
                np.bitwise_count(query_words[query_rows] ^ reference_words[reference_rows]).sum(axis=1)
                <= radius
            )
            pair_codes = _merge_unique(
                pair_codes, query_rows[is_close] * len(references) + reference_rows[is_close]
            )
    return np.divmod(pair_codes, max(len(references), 1))


def compare_all_pairs(
    queries: np.ndarray, references: np.ndarray, radius: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the exact result of `find_close_pairs`, in quadratic time."""
    reference_signs, pair_codes = _unpack_signs(references), [np.zeros(0, np.int64)]
    step = max(4 * _BLOCK_SIZE // max(len(references), 1), 64)
    for start in range(0, len(queries), step):
        # The dot product of two sign vectors is their length minus twice their Hamming distance.
        products = _unpack_signs(queries[start : start + step]) @ reference_signs.T
        is_close = products >= reference_signs.shape[1] - 2 * radius
        pair_codes.append(np.flatnonzero(is_close) + start * len(references))
    return np.divmod(np.concatenate(pair_codes), max(len(references), 1))


def _unpack_signs(hashes: np.ndarray) -> np.ndarray:
    return np.unpackbits(hashes, axis=1) * np.float32(2) - 1


def _split_nibbles(hashes: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(np.hstack([hashes >> 4, hashes & 15]).T)


def _pack_keys(nibbles: np.ndarray) -> np.ndarray:
    keys = np.zeros(nibbles.shape[1], np.int32)
    for nibble in nibbles:
        keys <<= 4
        keys |= nibble
    return keys


def _join_on_keys(left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return every pair of indices into `left` and `right` whose keys are equal."""
    # Sorting the search keys too gives the binary search CPU cache locality.
    left_order, right_order = np.argsort(left), np.argsort(right)
    sorted_left, sorted_right = left[left_order], right[right_order]
    starts = np.searchsorted(sorted_right, sorted_left, "left")
    counts = np.searchsorted(sorted_right, sorted_left, "right") - starts
    indices = np.arange(counts.sum()) + np.repeat(starts - (np.cumsum(counts) - counts), counts)
    return np.repeat(left_order, counts), right_order[indices]


def _merge_unique(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    merged = np.sort(np.concatenate([left, right]))
    return merged[np.diff(merged, prepend=-1) > 0]
