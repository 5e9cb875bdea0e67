"""The images of one prediction call, with their metadata."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np

from lesionlab.images.decoding import ImageSource
from lesionlab.images.dicom import is_dicom
from lesionlab.inference.inputs import ImageInput, collect_images, list_inputs
from lesionlab.model.manifest import Manifest
from lesionlab.model.metadata import Metadata
from lesionlab.options import ReadOptions

if TYPE_CHECKING:
    import pandas as pd

    from lesionlab.datasets.dataset import Dataset


@dataclass(frozen=True)
class ImageSet:
    """Named images. `names`, `sources`, `metadata` and `table` have one entry per image."""

    names: list[str]
    sources: list[ImageSource]
    metadata: Metadata
    table: pd.DataFrame | None
    """The result of `read_metadata`; None if there was nothing to read."""
    directories: list[Path]
    """The directories that were given."""

    @classmethod
    def read_inputs(
        cls,
        manifest: Manifest,
        images: ImageInput | Iterable[ImageInput],
        metadata: str | Path | pd.DataFrame | None,
        options: ReadOptions,
        *,
        unique: bool = False,
        needs_ids: bool = False,
    ) -> Self:
        """Resolve the arguments of a prediction call.

        Args:
            manifest: The model that will read the images.
            images: See `collect_images`.
            metadata: A table with a row per image, or None.
            options: The names of the columns of `metadata`, where they are not inferred.
            unique: Whether a file that is given several times counts once.
            needs_ids: Whether DICOM tags are read even if the model uses no metadata.

        Returns:
            The images.

        Raises:
            InputError: See `collect_images` and `read_metadata`.
        """
        inputs = list_inputs(images)
        metadata_path = Path(metadata) if isinstance(metadata, str | Path) else None
        names, sources = collect_images(inputs, metadata_path, unique=unique)
        paths = _list_paths(sources)
        directories = [Path(item) for item in inputs if isinstance(item, str | Path) and Path(item).is_dir()]
        reads_tags = needs_ids or manifest.reads_attributes
        if metadata is None and not (reads_tags and any(map(is_dicom, filter(None, paths)))):
            return cls(names, sources, Metadata.create_unknown(len(names)), None, directories)
        from lesionlab.datasets.readers.metadata import read_metadata

        input_names = [column.name for column in manifest.inputs]
        table = read_metadata(metadata, names, paths, options.get("image_column"), options, input_names)
        return cls(names, sources, Metadata.from_table(table), table, directories)

    @property
    def paths(self) -> list[Path | None]:
        """Each image's file, or None if it is in memory."""
        return _list_paths(self.sources)

    @property
    def has_id_source(self) -> bool:
        """Whether `ids` can contain an id."""
        return self.table is not None or bool(self.directories)

    @cached_property
    def id_datasets(self) -> list[Dataset]:
        """`directories` as data sets, unless the metadata has ids."""
        from lesionlab.datasets.groups import find_rows_without_ids
        from lesionlab.inference.image_groups import read_directories

        has_ids = self.table is not None and not find_rows_without_ids(self.table).all()
        return [] if has_ids else read_directories(self.directories)

    @cached_property
    def ids(self) -> pd.DataFrame:
        """Each image's `IDENTITY_COLUMNS`, from `id_datasets` or else from the metadata."""
        from lesionlab.inference.image_groups import IDENTITY_COLUMNS, find_image_ids

        if self.table is None or self.id_datasets:
            return find_image_ids(self.id_datasets, self.paths)
        return self.table[IDENTITY_COLUMNS]

    def name_lesions(self) -> np.ndarray | None:
        """Return the name of each image's lesion, or None if the metadata has no lesion id."""
        if self.table is None or (self.table["lesion"] == "").all():
            return None
        from lesionlab.datasets.lesions import name_lesions

        return name_lesions(self.table)


def _list_paths(sources: list[ImageSource]) -> list[Path | None]:
    return [source if isinstance(source, Path) else None for source in sources]
