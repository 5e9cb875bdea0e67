"""The results of `predict` that come from embeddings: `--embeddings` and `--similar`."""

from pathlib import Path

import numpy as np
import pandas as pd

from lesionlab.datasets.concatenation import DataSource
from lesionlab.inference.classifier import DEFAULT_NEIGHBOUR_COUNT, search_batch
from lesionlab.inference.embeddings import Embedder
from lesionlab.inference.image_set import ImageSet
from lesionlab.inference.similarity import ReferenceIndex, read_reference
from lesionlab.model.ensemble import PredictionBatch
from lesionlab.tables.writing import write_csv


class FeatureOutputs:
    """Collects the features of each batch of predictions, so that no image passes a network twice."""

    def __init__(
        self, embedder: Embedder, image_set: ImageSet, reference: DataSource | None, keeps_embeddings: bool
    ) -> None:
        """Read `reference`, if any, with `read_reference`. Saving embeddings needs `keeps_embeddings`."""
        self._embedder, self._image_set = embedder, image_set
        self._reference = None if reference is None else read_reference(reference, {})
        self._index: ReferenceIndex | None = None
        shape = len(image_set.names), embedder.count_features()
        self._embeddings = np.empty(shape, np.float32) if keeps_embeddings else np.empty((0, 0))
        self._neighbours: list[pd.DataFrame] = []

    def list_input_paths(self) -> list[str | Path]:
        """Return the files of the reference and the tables that supply ids. No output may replace them."""
        datasets = [self._reference, *self._image_set.id_datasets] if self._reference else []
        return [path for dataset in datasets for path in (*dataset.table_paths, *dataset.table["path"])]

    def build_index(self, cache: bool) -> None:
        """Embed the reference, if any, through the cache if `cache` is set. Call this before `add_batch`."""
        if self._reference:
            self._index = ReferenceIndex.from_dataset(self._reference, self._embedder, cache)

    def add_batch(self, span: slice, batch: PredictionBatch) -> None:
        """Add `batch`, the predictions of `span` of the images."""
        if self._embeddings.size:
            self._embeddings[span] = self._embedder.embed_batch(self._image_set.sources[span], batch)
        if self._index:
            self._neighbours.append(
                search_batch(self._index, self._image_set, span, batch, DEFAULT_NEIGHBOUR_COUNT)
            )

    def write_files(self, embeddings_path: Path | None, neighbours_path: Path | None) -> pd.DataFrame | None:
        """Write each file whose path is given, and return the similar cases, or None without a reference.

        `embeddings_path` is a .npz file, and `neighbours_path` a CSV file of the similar cases.
        """
        if embeddings_path:
            with embeddings_path.open("wb") as file:
                np.savez(file, image=np.array(self._image_set.names), embeddings=self._embeddings)
        if not self._index:
            return None
        neighbours = pd.concat(self._neighbours, ignore_index=True)
        if neighbours_path:
            write_csv(neighbours, neighbours_path)
        return neighbours
