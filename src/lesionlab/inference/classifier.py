"""The public model object. pandas and the data set readers are imported on first use, for a fast start."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

import numpy as np

from lesionlab.errors import InputError
from lesionlab.images.decoding import ImageSource
from lesionlab.inference.embeddings import Embedder, join_features
from lesionlab.inference.explanation import Explanation, check_explainable, explain_batch
from lesionlab.inference.image_set import ImageSet
from lesionlab.inference.inputs import ImageInput, collect_images
from lesionlab.inference.prediction_table import PredictionTable
from lesionlab.model import prediction_rows
from lesionlab.model.ensemble import Ensemble, PredictionBatch
from lesionlab.model.input_columns import list_input_warnings
from lesionlab.model.metadata import Metadata
from lesionlab.options import ReadOptions
from lesionlab.runtime.progress import log

if TYPE_CHECKING:
    import pandas as pd

    from lesionlab.datasets.concatenation import DataSource
    from lesionlab.inference.similarity import ReferenceIndex

type Images = ImageInput | Iterable[ImageInput]
type MetadataTable = str | Path | pd.DataFrame | None

DEFAULT_NEIGHBOUR_COUNT = 5


class LesionClassifier:
    """A loaded model, from `lesionlab.load_model`. Any number of threads may call its methods at once.

    In every method, `images` is one or several files, directories, PIL images, arrays or file contents.
    `metadata` is a table with a row per image, and `**columns` names those of its columns that cannot be
    inferred: `image_column`, `age_column`, `sex_column` and `site_column`. Every method raises `InputError`
    if an input is missing or `metadata` cannot be read, and none does for an unreadable image.
    """

    def __init__(self, ensemble: Ensemble) -> None:
        self.ensemble = ensemble
        self._index_lock = threading.Lock()
        self._last_index: tuple[pd.DataFrame, object, ReferenceIndex] | None = None

    def __repr__(self) -> str:
        return f"<LesionClassifier {self.ensemble.directory}: {', '.join(self.classes)}>"

    @property
    def classes(self) -> list[str]:
        """The class names, in the order of the probability columns."""
        return list(self.ensemble.manifest.classes)

    @cached_property
    def embedder(self) -> Embedder:
        """The model's networks. Raises `InputError` if the model reads no images."""
        return Embedder(self.ensemble)

    def predict(
        self,
        images: Images,
        metadata: MetadataTable = None,
        *,
        per_lesion: bool = False,
        **columns: Unpack[ReadOptions],
    ) -> pd.DataFrame:
        """Return the predictions table, with one row per image or, with `per_lesion`, per lesion.

        Raises:
            InputError: `per_lesion` is set, and `metadata` has no lesion ids.
        """
        import pandas as pd

        image_set = self._read_images(images, metadata, columns)
        table = PredictionTable(self.ensemble, image_set, per_lesion)
        for warning in list_input_warnings(self.ensemble.manifest.inputs, image_set.metadata):
            log.warning("%s", warning)
        batches = locate_batches(self.predict_batches(image_set.sources, image_set.metadata))
        return pd.DataFrame(
            [row for rows in table.build_rows(batches) for row in rows], columns=table.columns
        )

    def embed(self, images: Images) -> np.ndarray:
        """Return the networks' features of `images` as an (n_images, n_features) float32 array.

        The row of an unreadable image is NaN. An image that `predict` would reject is still embedded.

        Raises:
            InputError: The model reads no images.
        """
        return self.embedder.embed_images(collect_images(images, unique=False)[1])

    def explain(
        self, images: Images, metadata: MetadataTable = None, **columns: Unpack[ReadOptions]
    ) -> list[Explanation]:
        """Return one explanation per image: the saliency map of its predicted class.

        Raises:
            InputError: The model reads no images.
        """
        check_explainable(self.ensemble)
        image_set = self._read_images(images, metadata, columns)
        names, sources, values = image_set.names, image_set.sources, image_set.metadata
        return [
            explanation
            for span, batch in locate_batches(self.predict_batches(sources, values))
            for explanation in explain_batch(
                self.ensemble, names[span], sources[span], values.select_rows(span), batch
            )
        ]

    def find_similar(
        self,
        images: Images,
        reference: DataSource | ReferenceIndex,
        count: int = DEFAULT_NEIGHBOUR_COUNT,
        metadata: MetadataTable = None,
        **columns: Unpack[ReadOptions],
    ) -> pd.DataFrame:
        """Find the labelled cases that are most similar to each image, outside of the image's own group.

        Args:
            images: The query images. One that gets no prediction gets no rows.
            reference: A labelled data set, or the result of `build_index`, which saves reading it again.
            count: The maximum number of cases per image.
            metadata: The images' patient and lesion ids. Without it, a directory's own table supplies them.
            **columns: See the class.

        Returns:
            The columns `image`, `rank` (from 1), `other`, `label` and `similarity` (a cosine).

        Raises:
            InputError: `count` is not a positive integer, another classifier built `reference`, or see
                `build_index`.
        """
        import pandas as pd

        from lesionlab.inference.similarity import ReferenceIndex

        if not isinstance(count, Integral) or count < 1:
            raise InputError(f"count must be a positive integer; got {count!r}.")
        image_set = self._read_images(images, metadata, columns, needs_ids=True)
        index = reference if isinstance(reference, ReferenceIndex) else self.build_index(reference)
        if index.embedder.key != self.embedder.key:
            raise InputError("reference was indexed by another model. Call this model's build_index.")
        batches = locate_batches(self.predict_batches(image_set.sources, image_set.metadata))
        tables = [search_batch(index, image_set, span, batch, count) for span, batch in batches]
        return pd.concat(tables, ignore_index=True)

    def build_index(
        self, reference: DataSource, *, cache: bool = True, **options: Unpack[ReadOptions]
    ) -> ReferenceIndex:
        """Read, group and embed a reference set for `find_similar`.

        The latest index is reused while its table and files are unchanged.

        Args:
            reference: An image directory, a label table or a DataFrame; or several, as for `train`.
            cache: Whether to reuse and keep the embeddings in the on-disk cache.
            **options: How to read `reference`.

        Returns:
            The index, which does not follow later changes to the data.

        Raises:
            InputError: `reference` cannot be read or has no labelled image, or the model reads no images.
        """
        from lesionlab.inference.similarity import ReferenceIndex, describe_files, read_reference

        embedder, dataset = self.embedder, read_reference(reference, options)
        files = describe_files(dataset)
        with self._index_lock:
            last = self._last_index
            if last is None or last[1] != files or not last[0].equals(dataset.table):
                index = ReferenceIndex.from_dataset(dataset, embedder, cache)
                last = self._last_index = dataset.table, files, index
            return last[2]

    def predict_batches(
        self, sources: Sequence[ImageSource], metadata: Metadata
    ) -> Iterable[PredictionBatch]:
        """Return the predictions of `sources` in consecutive batches. `metadata` has one row per image."""
        if len(sources) == 1:
            # Starting a thread pool would cost a noticeable fraction of a small network's time.
            return [self.ensemble.predict_batch(sources, metadata)]
        return self.ensemble.predict_batches(sources, metadata)

    def _read_images(
        self, images: Images, metadata: MetadataTable, columns: ReadOptions, needs_ids: bool = False
    ) -> ImageSet:
        if unknown := sorted(columns.keys() - {"image_column", "age_column", "sex_column", "site_column"}):
            raise InputError(
                f"There is no option {unknown[0]}. The options are: image_column, age_column, sex_column, "
                "site_column."
            )
        return ImageSet.read_inputs(self.ensemble.manifest, images, metadata, columns, needs_ids=needs_ids)


def locate_batches(
    batches: Iterable[PredictionBatch], start: int = 0
) -> Iterator[tuple[slice, PredictionBatch]]:
    """Yield each of the consecutive `batches` with the slice of the images that it covers, from `start`."""
    for batch in batches:
        span = slice(start, start + len(batch.statuses))
        start = span.stop
        yield span, batch


def search_batch(
    index: ReferenceIndex, image_set: ImageSet, span: slice, batch: PredictionBatch, count: int
) -> pd.DataFrame:
    """Return the `count` nearest cases in `index` of each prediction in `batch`: `span` of `image_set`."""
    rows = span.start + np.flatnonzero([status.name == prediction_rows.OK for status in batch.statuses])
    return index.find_neighbours(
        [image_set.names[row] for row in rows],
        [image_set.sources[row] for row in rows],
        join_features(batch.outputs) if len(rows) else np.zeros((0, 0), np.float32),
        count,
        image_set.ids.iloc[rows] if image_set.has_id_source else None,
    )
