"""Connected components: the rows that equal ids join, directly or transitively."""

from collections.abc import Sequence

import numpy as np
import pandas as pd


def label_components(node_count: int, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return the connected component of each of `node_count` nodes, numbered from 0 by first node.

    `left` and `right` are the node indices at the two ends of each undirected edge.
    """
    # Imported lazily: prediction imports this module to read metadata, and scipy is slow to import.
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    graph = coo_array((np.ones(len(left), bool), (left, right)), shape=(node_count, node_count))
    return pd.factorize(connected_components(graph, directed=False)[1])[0]


def build_edges(codes: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
    """Return (2, n) edges that connect the rows with equal non-negative `codes`.

    `rows` is the row of each code, by default its index. It may repeat, for a row with several ids.
    """
    has_code: np.ndarray = codes >= 0
    rows = (np.arange(len(codes)) if rows is None else rows)[has_code]
    _, first_indices, inverse = np.unique(codes[has_code], return_index=True, return_inverse=True)
    first_rows = rows.take(first_indices).take(inverse)
    return np.stack([rows, first_rows])


def connect_rows(row_count: int, edges: Sequence[np.ndarray]) -> np.ndarray:
    """Return the component of each row under `edges` from `build_edges`, or -1 for a row in no edge."""
    left, right = np.hstack([np.zeros((2, 0), int), *edges])
    components = np.full(row_count, -1)
    if len(left):
        components[left] = label_components(row_count, left, right)[left]
    return components


def encode_text(column: pd.Series) -> np.ndarray:
    """Return an integer code per row of `column`, equal for identical text, and -1 for `""`."""
    return np.where(column == "", -1, pd.factorize(column)[0])


def renumber_codes(codes: np.ndarray) -> np.ndarray:
    """Return `codes` numbered from 0 without gaps, in order of first occurrence. -1 is kept."""
    renumbered = np.full(len(codes), -1)
    renumbered[codes >= 0] = pd.factorize(codes[codes >= 0])[0]
    return renumbered


def format_codes(codes: np.ndarray, prefix: str = "link ") -> pd.Series:
    """Return `codes` as text after `prefix`, and `""` for a negative code."""
    return pd.Series([f"{prefix}{code}" if code >= 0 else "" for code in codes.tolist()], dtype=object)
