"""The table that a prediction call returns: one row per image, or one per lesion."""

from collections.abc import Iterable, Iterator
from types import ModuleType

from lesionlab.errors import InputError
from lesionlab.inference.image_set import ImageSet
from lesionlab.model import lesion_rows, prediction_rows
from lesionlab.model.ensemble import Ensemble, PredictionBatch, concatenate_batches

type Row = list[object]


class PredictionTable:
    """Turns batches of predictions into rows with the header `columns`."""

    def __init__(
        self,
        ensemble: Ensemble,
        image_set: ImageSet,
        per_lesion: bool,
        formatter: ModuleType = prediction_rows,
    ) -> None:
        """Choose the columns.

        Args:
            ensemble: The model.
            image_set: The images.
            per_lesion: Whether to fuse each lesion's images into one row.
            formatter: A module with `build_header` and `build_rows`, for the rows of images.

        Raises:
            InputError: `per_lesion` is set, and the metadata has no lesion ids.
        """
        self._ensemble, self._image_set = ensemble, image_set
        self._per_lesion, self._formatter = per_lesion, formatter
        self.lesions = image_set.name_lesions() if formatter is prediction_rows else None
        """Each image's lesion, or None if the table has no `lesion` column."""
        if per_lesion and self.lesions is None:
            raise InputError(
                "--per-lesion needs each image's lesion id. Pass --metadata with a column 'lesion_id'."
            )
        label_space = ensemble.manifest.label_space
        self.columns: list[str] = (
            lesion_rows.build_header(label_space)
            if per_lesion
            else formatter.build_header(label_space) + ["lesion"] * (self.lesions is not None)
        )

    def build_rows(self, batches: Iterable[tuple[slice, PredictionBatch]]) -> Iterator[list[Row]]:
        """Yield the rows of each of `batches`, a result of `locate_batches`; or all lesions at the end."""
        if self._per_lesion:
            yield self._build_lesion_rows(
                concatenate_batches([batch._replace(outputs=[]) for _, batch in batches])
            )
            return
        manifest, names = self._ensemble.manifest, self._image_set.names
        for span, batch in batches:
            rows = self._formatter.build_rows(
                manifest.label_space, manifest.decision_rule, names[span], batch.statuses, batch.probabilities
            )
            if self.lesions is not None:
                rows = ([*row, lesion] for row, lesion in zip(rows, self.lesions[span], strict=True))
            yield list(rows)

    def _build_lesion_rows(self, batch: PredictionBatch) -> list[Row]:
        manifest, image_set = self._ensemble.manifest, self._image_set
        assert self.lesions is not None and image_set.table is not None
        image_types = image_set.table["image_type"].tolist()
        fused = self._ensemble.fuse_lesions(batch, image_set.metadata, self.lesions, image_types)
        return list(
            lesion_rows.build_rows(manifest.label_space, manifest.lesion_rule, image_set.names, fused)
        )
