"""The `predict` command, which writes one row per image as results arrive."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from lesionlab.errors import InputError
from lesionlab.images.decoding import ImageSource
from lesionlab.inference import isic_format
from lesionlab.inference.classifier import LesionClassifier, locate_batches
from lesionlab.inference.image_set import ImageSet
from lesionlab.inference.inputs import ImageInput
from lesionlab.inference.prediction_table import PredictionTable, Row
from lesionlab.inference.saliency_writer import SaliencyWriter
from lesionlab.model import prediction_rows
from lesionlab.model.ensemble import Ensemble, ModelPath, PredictionBatch
from lesionlab.model.input_columns import list_input_warnings
from lesionlab.model.metadata import Metadata
from lesionlab.options import ReadOptions
from lesionlab.runtime.cluster import Cluster, check_paths_visible, connect_cluster
from lesionlab.runtime.output_directory import stage_output_file
from lesionlab.runtime.progress import log, report_progress
from lesionlab.tables.resumable_csv import ResumableCsv

if TYPE_CHECKING:
    import pandas as pd

    from lesionlab.inference.feature_outputs import FeatureOutputs

FORMATS: dict[str, ModuleType] = {"table": prediction_rows, "isic": isic_format}
SHARD_SIZE = 256
"""Images per Ray task."""


@dataclass(frozen=True)
class Predictions:
    """The result of `predict`. `images`, `unreadable` and `unfamiliar` are image counts."""

    out: Path | None
    images: int
    unreadable: int
    unfamiliar: int
    columns: list[str]
    rows: list[list[object]]
    """Empty if the rows were written to `out`."""
    explanations: Path | None = None
    embeddings: Path | None = None
    similar: pd.DataFrame | None = field(default=None, compare=False)
    """The most similar reference cases of each image; None without that argument."""

    @cached_property
    def table(self) -> pd.DataFrame:
        """The predictions, one row per image or per lesion."""
        import pandas as pd

        from lesionlab.tables.predictions import read_predictions

        if self.out is None:
            return pd.DataFrame(self.rows, columns=self.columns)
        table = read_predictions(self.out)
        return table.astype({"image_count": int}) if "image_count" in table else table

    def summary(self) -> str:
        """Return the text that the command line prints: the table, or the counts if `out` was written."""
        if self.out is None:
            tables = [self.table] if self.similar is None else [self.table, self.similar]
            lines = [
                "\n\n".join(
                    table.fillna("").to_string(index=False, float_format="{:.3f}".format) for table in tables
                )
            ]
        else:
            lines = [
                f"Images: {self.images:,}. Unreadable: {self.unreadable:,}. Refused: {self.unfamiliar:,}. "
                f"Predictions: {self.out}"
            ]
        similar_path = _get_similar_path(self.out) if self.out and self.similar is not None else None
        paths = {"Maps": self.explanations, "Embeddings": self.embeddings, "Similar cases": similar_path}
        return "\n".join([*lines, *(f"{title}: {path}" for title, path in paths.items() if path)])


def predict(
    images: ImageInput | Iterable[ImageInput],
    *,
    model: ModelPath = None,
    metadata: str | Path | pd.DataFrame | None = None,
    image_column: str | None = None,
    age_column: str | None = None,
    sex_column: str | None = None,
    site_column: str | None = None,
    per_lesion: bool = False,
    views: int | None = None,
    prevalence: float | None = None,
    sensitivity: float | None = None,
    threshold: float | None = None,
    refuse: bool = True,
    device: str | None = None,
    format: str = "table",
    explain: str | Path | None = None,
    embeddings: str | Path | None = None,
    similar: str | Path | pd.DataFrame | None = None,
    cache: bool = True,
    ray: str | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
) -> Predictions:
    """Predict the class probabilities of images.

    Args:
        images: One or several files, directories, PIL images or arrays.
        model: A run, a run directory or its `model/`. None uses the starter model.
        metadata: A table of age, sex, site, the model's other inputs, and patient and lesion ids, by image.
        image_column: The column of `metadata` that identifies the image. None infers it.
        age_column: The column of `metadata` that contains the age. None infers it.
        sex_column: The column of `metadata` that contains the sex. None infers it.
        site_column: The column of `metadata` that contains the body site. None infers it.
        per_lesion: Whether to fuse the images of each lesion of `metadata` into one row.
        views: Number of flips and rotations to average, 1 to 8. None uses the model's.
        prevalence: Malignant fraction to adjust the probabilities to.
        sensitivity: Target sensitivity to reset the decision threshold for, from stored validation scores.
        threshold: The lowest `p_malignant` that is flagged. It excludes `sensitivity`.
        refuse: Whether out-of-distribution images get the status `unfamiliar` and no prediction.
        device: Where the networks run: "cpu", "cuda" or "cuda:INDEX". None is the CPU.
        format: "table", or "isic" for the ISIC challenge's submission format.
        explain: A directory to write saliency maps to.
        embeddings: A `.npz` file to write the arrays `image` and `embeddings` to.
        similar: A labelled data set in which to find each image's most similar cases. They are written beside
            `out`, as `NAME.similar.csv`.
        cache: Whether `similar` may reuse and keep embeddings in the cache.
        ray: The address of a Ray cluster to distribute the work over.
        out: A CSV file to write; an interrupted run resumes. None keeps the rows in memory.
        overwrite: Whether existing output files may be replaced.

    Returns:
        The predictions. An unreadable image gets a row with its reason and raises no error.

    Raises:
        InputError: An input is missing, an option is invalid, the model is damaged, or an output exists
            and `overwrite` is false.
    """
    out, explain, embeddings = (None if path is None else Path(path) for path in (out, explain, embeddings))
    _validate_options(format, per_lesion, embeddings, out, device if ray else None)
    model_options = views, prevalence, refuse, sensitivity, threshold, device
    classifier = LesionClassifier(Ensemble(model, *model_options))
    ensemble, needs_ids = classifier.ensemble, similar is not None
    column_options = ReadOptions(
        image_column=image_column, age_column=age_column, sex_column=sex_column, site_column=site_column
    )
    image_set = ImageSet.read_inputs(
        ensemble.manifest, images, metadata, column_options, unique=True, needs_ids=needs_ids
    )
    names, sources, image_metadata = image_set.names, image_set.sources, image_set.metadata
    table = PredictionTable(ensemble, image_set, per_lesion, FORMATS[format])
    columns = table.columns
    metadata_paths = [metadata] if isinstance(metadata, str | Path) else []
    inputs: list[str | Path] = [
        *filter(None, image_set.paths),
        *metadata_paths,
        *ensemble.directory.iterdir(),
    ]
    features: FeatureOutputs | None = None
    if embeddings or needs_ids:
        # Imported here because it imports pandas.
        from lesionlab.inference.feature_outputs import FeatureOutputs

        features = FeatureOutputs(classifier.embedder, image_set, similar, bool(embeddings))
        inputs += features.list_input_paths()
    model_arguments = ensemble.directory.absolute(), *model_options

    collected_rows: list[Row] = []
    with ExitStack() as stack:
        cluster = stack.enter_context(connect_cluster(ray))
        saliency_writer = csv_file = embeddings_path = similar_path = None
        if explain:
            saliency_writer = stack.enter_context(
                SaliencyWriter.open_directory(ensemble, explain, names, overwrite, inputs)
            )
        if out:
            staging_path = stack.enter_context(stage_output_file(out, overwrite, inputs))
            # Only rows are checkpointed, so in-memory images, other outputs and fusion prevent resuming.
            resume_key = None
            if all(image_set.paths) and not (saliency_writer or features or per_lesion):
                lesions = None if table.lesions is None else table.lesions.tolist()
                resume_key = _compute_resume_key(
                    inputs, image_metadata, [names, lesions, model_arguments, columns]
                )
            csv_file = stack.enter_context(ResumableCsv.open_staged(staging_path, columns, resume_key))
            if similar is not None:
                similar_path = stack.enter_context(
                    stage_output_file(_get_similar_path(out), overwrite, inputs)
                )
        if embeddings:
            embeddings_path = stack.enter_context(
                stage_output_file(embeddings, overwrite, inputs, "--embeddings")
            )
        _log_limitations(ensemble, image_set, uses_ids=needs_ids or table.lesions is not None)
        if features:
            features.build_index(cache)

        counts = csv_file.counts if csv_file else Counter()
        append_rows = csv_file.append_rows if csv_file else collected_rows.extend
        start = counts.total()
        remaining = sources[start:], image_metadata.select_rows(slice(start, None))
        batches: Iterable[PredictionBatch]
        if cluster:
            batches = _predict_on_cluster(cluster, model_arguments, *remaining, keeps_outputs=bool(features))
        else:
            batches = classifier.predict_batches(*remaining)
        located = locate_batches(batches, start)
        for rows in table.build_rows(_observe_batches(located, image_set, counts, saliency_writer, features)):
            append_rows(rows)
        neighbours = features.write_files(embeddings_path, similar_path) if features else None
    return Predictions(
        out,
        len(names),
        counts[prediction_rows.UNREADABLE],
        counts[prediction_rows.UNFAMILIAR],
        columns,
        collected_rows,
        explain,
        embeddings,
        neighbours,
    )


def _observe_batches(
    batches: Iterable[tuple[slice, PredictionBatch]],
    image_set: ImageSet,
    counts: Counter[str],
    saliency_writer: SaliencyWriter | None,
    features: FeatureOutputs | None,
) -> Iterator[tuple[slice, PredictionBatch]]:
    """Yield `batches`, after adding each to `counts`, to the other outputs and to the progress report."""
    names, sources, metadata = image_set.names, image_set.sources, image_set.metadata
    with report_progress(f"Predicting {len(names):,} images") as set_progress:
        for span, batch in batches:
            counts.update(status.name for status in batch.statuses)
            if saliency_writer:
                saliency_writer.write_batch(names[span], sources[span], metadata.select_rows(span), batch)
            if features:
                features.add_batch(span, batch)
            yield span, batch
            set_progress(span.stop / len(names))


def _validate_options(
    format: str,
    per_lesion: bool,
    embeddings: Path | None,
    out: Path | None,
    cluster_device: str | None,
) -> None:
    if format not in FORMATS:
        raise InputError(f"--format must be {' or '.join(FORMATS)}; got {format!r}.")
    if per_lesion and format != "table":
        raise InputError("--format isic has one row per image. Omit it or --per-lesion.")
    if embeddings and (
        embeddings.suffix.lower() != ".npz" or (out and embeddings.resolve() == out.resolve())
    ):
        raise InputError(f"--embeddings must be a .npz file other than --out; got {embeddings}.")
    if cluster_device not in (None, "cpu"):
        raise InputError("--ray predicts on the cluster's CPUs. Omit --device or --ray.")


def _get_similar_path(out: Path) -> Path:
    return out.with_name(f"{out.stem}.similar.csv")


def _log_limitations(ensemble: Ensemble, image_set: ImageSet, uses_ids: bool) -> None:
    manifest = ensemble.manifest
    if image_set.table is not None:
        if not (manifest.reads_metadata or uses_ids):
            log.info("This model uses only images, so --metadata has no effect.")
    elif manifest.head.metadata:
        log.warning("This model also uses age, sex and site. Without --metadata they are treated as unknown.")
    elif manifest.metadata_likelihood:
        log.info("This model is slightly more accurate if --metadata provides age, sex and site.")
    for warning in [*list_input_warnings(manifest.inputs, image_set.metadata), *ensemble.list_warnings()]:
        log.warning("%s", warning)


def _compute_resume_key(files: Sequence[Any], metadata: Metadata, settings: object) -> str:
    """Hash everything that could change a row: the `files`' sizes and times, `metadata` and `settings`."""
    digest = hashlib.sha256(ascii([settings, [values.tolist() for values in metadata]]).encode())
    for path in map(Path, files):
        try:
            stat = path.stat()
        except OSError:
            continue
        digest.update(ascii([str(path), stat.st_size, stat.st_mtime_ns]).encode())
    return digest.hexdigest()


def _predict_on_cluster(
    cluster: Cluster,
    model_arguments: tuple[Any, ...],
    sources: Sequence[ImageSource],
    metadata: Metadata,
    keeps_outputs: bool,
) -> Iterator[PredictionBatch]:
    sources = [source.absolute() if isinstance(source, Path) else source for source in sources]
    shard_slices = (slice(start, start + SHARD_SIZE) for start in range(0, len(sources), SHARD_SIZE))
    shards = (
        (sources[span], metadata.select_rows(span), _list_existing_paths(sources[span]))
        for span in shard_slices
    )
    # The nonce prevents a worker from reusing a model that it cached for an earlier job.
    shared = model_arguments, np.random.default_rng().random(), keeps_outputs
    for batches in cluster.map_items(_predict_shard, shared, shards, [model_arguments[0]]):
        yield from batches


def _list_existing_paths(sources: Sequence[ImageSource]) -> list[Path]:
    return [source for source in sources if isinstance(source, Path) and source.exists()]


def _predict_shard(
    shared: tuple[tuple[Any, ...], float, bool], shard: tuple[list[ImageSource], Metadata, list[Path]]
) -> list[PredictionBatch]:
    sources, metadata, existing_paths = shard
    check_paths_visible(existing_paths)
    model_arguments, nonce, keeps_outputs = shared
    batches = _load_cached_model(model_arguments, nonce).predict_batches(sources, metadata)
    return [batch if keeps_outputs else batch._replace(outputs=[]) for batch in batches]


@lru_cache(maxsize=1)
def _load_cached_model(model_arguments: tuple[Any, ...], _nonce: float) -> Ensemble:
    return Ensemble(*model_arguments)
