"""Embeddings: the features of a model's members as one vector per image."""

from collections.abc import Iterator, Sequence

import numpy as np

from lesionlab.errors import InputError
from lesionlab.images.decoding import ImageSource, UnreadableImage, open_image
from lesionlab.images.resizing import resize_to_square
from lesionlab.model.ensemble import Ensemble, PredictionBatch
from lesionlab.model.member import CHUNK_SIZE, MemberOutputs
from lesionlab.model.prediction_rows import OK, UNFAMILIAR
from lesionlab.runtime.parallel import map_in_threads


def join_features(outputs: Sequence[MemberOutputs]) -> np.ndarray:
    """Concatenate the features in `outputs`, one entry per member, into (n_images, n_features) float32."""
    return np.hstack([output.features for output in outputs], dtype=np.float32)


def normalize_rows(embeddings: np.ndarray) -> np.ndarray:
    """Return `embeddings` scaled to unit length, so that dot products are cosines. A zero row stays zero."""
    squared_norms: np.ndarray = np.vecdot(embeddings, embeddings)
    return embeddings / np.sqrt(squared_norms).clip(min=1e-12)[:, None]


class Embedder:
    """Runs a model's members without its head, quality checks and out-of-distribution detector."""

    def __init__(self, ensemble: Ensemble) -> None:
        """Wrap `ensemble`; raise `InputError` if it reads no images."""
        if not ensemble.members:
            raise InputError(
                f"{ensemble.directory} uses only metadata, so it has no embeddings. Use another model."
            )
        self.ensemble = ensemble
        self.key = [ensemble.model_id, *(member.architecture.views for member in ensemble.members)]
        """Equal for embedders that compute the same embeddings."""
        self._feature_count: int | None = None

    def count_features(self) -> int:
        """Return the length of an embedding."""
        if self._feature_count is None:
            size = max(self.ensemble.sizes)
            self._feature_count = self._embed_chunk([np.zeros((size, size, 3), np.uint8)]).shape[1]
        return self._feature_count

    def embed_images(self, sources: Sequence[ImageSource]) -> np.ndarray:
        """Return one float32 row for each of `sources`. The row of an unreadable image is NaN."""
        if not sources:
            return self._create_missing_rows(0)
        return np.concatenate(list(self.embed_chunks(sources)))

    def embed_chunks(self, sources: Sequence[ImageSource]) -> Iterator[np.ndarray]:
        """Yield the rows of `embed_images` a few at a time, computed on all cores."""
        chunks = [sources[start : start + CHUNK_SIZE] for start in range(0, len(sources), CHUNK_SIZE)]
        return (map if len(chunks) == 1 else map_in_threads)(self._embed_chunk, chunks)

    def embed_batch(self, sources: Sequence[ImageSource], batch: PredictionBatch) -> np.ndarray:
        """Return `embed_images(sources)`, reusing the features in `batch`, their predictions."""
        statuses = np.array([status.name for status in batch.statuses])
        embeddings = self._create_missing_rows(len(sources))
        if batch.outputs:
            embeddings[statuses == OK] = join_features(batch.outputs)
        rejected_rows = np.flatnonzero(statuses == UNFAMILIAR)
        embeddings[rejected_rows] = self.embed_images([sources[row] for row in rejected_rows.tolist()])
        return embeddings

    def _create_missing_rows(self, row_count: int) -> np.ndarray:
        return np.full((row_count, self.count_features()), np.nan, np.float32)

    def _embed_chunk(self, sources: Sequence[ImageSource]) -> np.ndarray:
        ensemble, images = self.ensemble, {}
        for row, source in enumerate(sources):
            try:
                images[row] = ensemble.downsample_image(open_image(source, max(ensemble.sizes)))
            except UnreadableImage:
                continue
        if not images:
            return self._create_missing_rows(len(sources))
        stacks = {
            size: np.stack([resize_to_square(image, size) for image in images.values()])
            for size in ensemble.sizes
        }
        features = join_features(
            [member.compute_outputs(stacks[member.architecture.size]) for member in ensemble.members]
        )
        embeddings = np.full((len(sources), features.shape[1]), np.nan, np.float32)
        embeddings[list(images)] = features
        return embeddings
