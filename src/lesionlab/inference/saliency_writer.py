"""The output of `predict --explain`: a saliency overlay per prediction, and a table of the peaks."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Self

from PIL import Image

from lesionlab.errors import InputError
from lesionlab.images.decoding import ImageSource
from lesionlab.inference.explanation import check_explainable, explain_batch
from lesionlab.model.ensemble import Ensemble, PredictionBatch
from lesionlab.model.metadata import Metadata
from lesionlab.runtime.output_directory import stage_output_directory
from lesionlab.tables.writing import RowWriter, open_csv_writer

TABLE_FILE = "explanations.csv"
COLUMNS = ("image", "prediction", "map", "peak_x", "peak_y", "attention")
SALIENCY_SUFFIX, ATTENTION_SUFFIX = ".png", ".attention.png"


class SaliencyWriter:
    """Writes overlays and their table. Create it with `open_directory`."""

    def __init__(self, model: Ensemble, directory: Path, stems: Iterable[str], write_rows: RowWriter) -> None:
        self._model, self._directory = model, directory
        self._stems, self._write_rows = iter(stems), write_rows

    @classmethod
    @contextmanager
    def open_directory(
        cls,
        model: Ensemble,
        output_directory: Path,
        names: Sequence[str],
        overwrite: bool,
        inputs: Iterable[str | Path],
    ) -> Iterator[Self]:
        """Open a writer whose files are moved to `output_directory` when the context exits without error.

        Args:
            model: The model to explain.
            output_directory: The value of `--explain`.
            names: The names of all images, in the order in which they will be written.
            overwrite: Whether existing files may be replaced.
            inputs: Paths that must never be replaced.

        Yields:
            The writer.

        Raises:
            InputError: The model reads no images, or an output file cannot be replaced.
        """
        check_explainable(model)
        hint = "Choose another --explain directory, or add --overwrite."
        if output_directory.is_dir() and not overwrite and (output_directory / TABLE_FILE).exists():
            raise InputError(f"{output_directory} already contains saliency maps. {hint}")
        stems = _build_unique_stems(names)
        file_names = [stem + suffix for stem in stems for suffix in (SALIENCY_SUFFIX, ATTENTION_SUFFIX)]
        file_names.append(TABLE_FILE)
        if existing := [name for name in file_names if not overwrite and (output_directory / name).exists()]:
            raise InputError(f"{output_directory / existing[0]} already exists. {hint}")
        with (
            stage_output_directory(
                output_directory, file_names, overwrite, inputs, requires_empty=False, option="--explain"
            ) as staging_directory,
            open_csv_writer(staging_directory / TABLE_FILE) as write_rows,
        ):
            write_rows([COLUMNS])
            yield cls(model, staging_directory, stems, write_rows)

    def write_batch(
        self, names: Sequence[str], sources: Sequence[ImageSource], metadata: Metadata, batch: PredictionBatch
    ) -> None:
        """Write the overlays and table rows of the next `batch`, skipping images without a prediction.

        `names`, `sources` and `metadata` have one entry per image of the batch.
        """
        for explanation in explain_batch(self._model, names, sources, metadata, batch):
            stem = next(self._stems)
            if (peak := explanation.peak) is None:
                continue
            saliency_file = self._save_overlay(explanation.overlay, stem + SALIENCY_SUFFIX)
            attention_file = self._save_overlay(explanation.attention_overlay, stem + ATTENTION_SUFFIX)
            self._write_rows(
                [[explanation.image, explanation.prediction, saliency_file, *peak, attention_file]]
            )

    def _save_overlay(self, overlay: Image.Image | None, file_name: str) -> str:
        """Return `file_name` after saving `overlay`, or an empty string if `overlay` is None."""
        if overlay is None:
            return ""
        overlay.save(self._directory / file_name, compress_level=1)
        return file_name


def _build_unique_stems(names: Sequence[str]) -> list[str]:
    """Return file stems without path separators that are unique on case-insensitive file systems."""
    stems: list[str] = []
    used = set()
    for name in names:
        path = PurePosixPath(name)
        base = re.sub(r"[^\w -]+", "_", str(path.with_name(path.stem))).strip("_ ")[-60:] or "image"
        stem = base if base.casefold() not in used else f"{base}.{len(stems) + 1}"
        used.add(stem.casefold())
        stems.append(stem)
    return stems
