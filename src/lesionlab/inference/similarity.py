"""Exact search for the labelled reference cases that are most similar to an image."""

from collections.abc import Sequence
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from lesionlab.datasets.concatenation import DataSource, name_sources, read_sources
from lesionlab.datasets.dataset import Dataset
from lesionlab.datasets.groups import assign_groups
from lesionlab.datasets.identifiers import get_id_kind, normalize_id_columns, pair_id_columns
from lesionlab.dedup.fingerprints import MATCH_RADIUS, match_fingerprints
from lesionlab.errors import InputError
from lesionlab.images.decoding import ImageSource
from lesionlab.inference.embedding_cache import embed_files, fingerprint_files, hash_image_files
from lesionlab.inference.embeddings import Embedder, normalize_rows
from lesionlab.inference.image_groups import scan_sources
from lesionlab.options import ReadOptions
from lesionlab.runtime.parallel import map_in_threads
from lesionlab.runtime.progress import log

COLUMNS = ["image", "rank", "other", "label", "similarity"]
_SPARE_CANDIDATES = 32
"""Candidates beyond the requested count, so that excluding the query's group seldom needs a second pass."""
_MAX_BLOCK_ELEMENTS = 2**24
"""The size of the similarity matrix of one block of queries."""


def read_reference(reference: DataSource, options: ReadOptions) -> Dataset:
    """Read the data set `reference` with `options`. Unlabelled rows are kept, because they connect groups.

    Raises:
        InputError: `reference` cannot be read, or has no labels.
    """
    hint = "If it needs reading options, run `lesionlab audit` with them and pass its dataset.csv."
    try:
        dataset = read_sources(name_sources(reference), options, need_labels=False)
    except InputError as error:
        raise InputError(f"Reference data: {error}" + f" {hint}" * ("--" in str(error))) from error
    if not dataset.classes:
        raise InputError(f"The reference data has no labels. Pass labelled images. {hint}")
    return dataset


class ReferenceIndex:
    """The embeddings and groups of a labelled data set. It is immutable, so threads can share it."""

    def __init__(
        self, table: pd.DataFrame, embeddings: np.ndarray, fingerprints: np.ndarray, embedder: Embedder
    ) -> None:
        """Index a data set. `from_dataset` computes the arguments.

        Args:
            table: `Dataset.table` with each row's `group`.
            embeddings: One row per labelled row of `table`; NaN for an unreadable image.
            fingerprints: One per row of `table`.
            embedder: The model that computed `embeddings`.

        Raises:
            InputError: No labelled image is readable.
        """
        is_readable = ~np.isnan(embeddings[:, 0])
        if not is_readable.any():
            raise InputError("No labelled reference image can be read. `lesionlab audit` lists the reasons.")
        if not is_readable.all():
            log.warning("Skipped %d unreadable reference images.", (~is_readable).sum())
        case_rows = np.flatnonzero(table["label"] != "")[is_readable]
        self.embedder = embedder
        self.table = table.iloc[case_rows].reset_index(drop=True)
        """The cases that a search can return."""
        self._images, self._labels = (self.table[name].to_numpy(object) for name in ("image", "label"))
        self._vectors = normalize_rows(embeddings[is_readable])
        self._fingerprints = fingerprints
        self._groups = pd.factorize(table["group"])[0]
        self._case_groups = self._groups[case_rows]
        self._ids = normalize_id_columns(table)
        self._rows_by_id = {
            name: pd.Series(keys).groupby(keys, sort=False).indices for name, keys in self._ids.items()
        }

    @classmethod
    def from_dataset(cls, dataset: Dataset, embedder: Embedder, cache: bool = True) -> Self:
        """Group and embed `dataset`, a result of `read_reference`. See `embed_files` for the rest."""
        for note in dataset.notes:
            log.info("Reference: %s", note)
        table, paths = dataset.table, dataset.table["path"].to_numpy(object)
        digests, is_labelled = hash_image_files(list(paths)), (table["label"] != "").to_numpy()
        fingerprints, pairs = fingerprint_files(list(paths), digests, cache)
        embeddings = embed_files(embedder, list(paths[is_labelled]), digests[is_labelled], cache)
        return cls(table.assign(group=assign_groups(table, pairs, True)), embeddings, fingerprints, embedder)

    def find_neighbours(
        self,
        names: Sequence[str],
        sources: Sequence[ImageSource],
        embeddings: np.ndarray,
        count: int,
        ids: pd.DataFrame | None = None,
    ) -> pd.DataFrame:
        """Find each query's nearest cases by cosine similarity, outside of the query's own group.

        A reference group is the query's own if it contains a duplicate of the query or shares an id with it.

        Args:
            names: The query images' names.
            sources: The query images.
            embeddings: Their embeddings by `embedder`.
            count: The maximum number of cases per query.
            ids: The identity columns of `Dataset.table` for the queries, or None if there are none.

        Returns:
            `COLUMNS`, by query and then by `rank`, which starts at 1.
        """
        excluded_groups = self._match_ids(ids) if ids is not None else [[] for _ in names]
        block_size = max(_MAX_BLOCK_ELEMENTS // len(self._vectors), 1)
        results: list[tuple[np.ndarray, np.ndarray]] = []
        for start in range(0, len(names), block_size):
            block = slice(start, start + block_size)
            similarities = normalize_rows(embeddings[block]) @ self._vectors.T
            queries = zip(sources[block], similarities, excluded_groups[block], strict=True)
            results += map_in_threads(lambda query: self._search_cases(*query, count), queries)
        counts = [len(cases) for cases, _ in results]
        cases = np.concatenate([np.zeros(0, int), *(cases for cases, _ in results)])
        columns = (
            np.repeat(np.array(names, object), counts),
            np.array([rank for case_count in counts for rank in range(1, case_count + 1)], int),
            self._images[cases],
            self._labels[cases],
            np.concatenate([np.zeros(0), *(values for _, values in results)]).clip(-1, 1),
        )
        return pd.DataFrame(dict(zip(COLUMNS, columns, strict=True)))

    def _match_ids(self, ids: pd.DataFrame) -> list[list[int]]:
        """Return, for each row of `ids`, the reference groups with which it shares an id."""
        query_ids = normalize_id_columns(ids)
        groups: list[list[int]] = [[] for _ in range(len(ids))]
        for name, reference_name in pair_id_columns(query_ids, self._ids):
            for query, key in enumerate(query_ids[name]):
                if not key or (rows := self._rows_by_id[reference_name].get(key)) is None:
                    continue
                if get_id_kind(name) == "lesion" and query_ids["patient"][query]:
                    # Lesion numbers may restart for each patient, and equal patients match anyway.
                    rows = rows[self._ids["patient"][rows] == ""]
                groups[query] += self._groups[rows].tolist()
        return groups

    def _search_cases(
        self, source: ImageSource, similarities: np.ndarray, excluded_groups: list[int], count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the nearest cases and their similarities.

        Only the groups of the nearest candidates are searched for duplicates of `source`. That gives the
        result of searching all groups, at a cost that is independent of the size of the index.
        """
        scan = scan_sources([source])
        is_eligible = ~np.isin(self._case_groups, excluded_groups)
        while True:
            candidates = np.flatnonzero(is_eligible)
            is_exhaustive = len(candidates) <= (limit := count + _SPARE_CANDIDATES)
            if not is_exhaustive:
                candidates = np.sort(candidates[np.argpartition(-similarities[candidates], limit)[:limit]])
            rows = np.flatnonzero(np.isin(self._groups, self._case_groups[candidates]))
            _, matches = match_fingerprints(scan, np.zeros(1, int), self._fingerprints[rows], MATCH_RADIUS)
            is_eligible &= ~np.isin(self._case_groups, self._groups[rows[matches]])
            candidates = candidates[is_eligible[candidates]]
            if is_exhaustive or len(candidates) >= count:
                cases = candidates[np.argsort(-similarities[candidates], kind="stable")[:count]]
                return cases, similarities[cases]


def describe_files(dataset: Dataset) -> list[tuple[int, int] | None]:
    """Return the size and modification time of each image of `dataset`, or None if it is missing."""

    def describe_file(path: str) -> tuple[int, int] | None:
        try:
            status = Path(path).stat()
        except OSError:
            return None
        return status.st_size, status.st_mtime_ns

    return [*map(describe_file, dataset.table["path"])]
