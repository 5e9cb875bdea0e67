"""A loaded model that maps batches of images to class probabilities."""

import os
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from PIL import Image

from lesionlab.errors import InputError
from lesionlab.images.decoding import ImageSource, UnreadableImage, open_image
from lesionlab.images.resizing import downsample_image, resize_to_square
from lesionlab.model import ood
from lesionlab.model.calibration import apply_calibration
from lesionlab.model.head import Head
from lesionlab.model.input_columns import apply_metadata
from lesionlab.model.lesion_rows import LesionBatch, apply_lesion_metadata, fuse_images
from lesionlab.model.manifest import (
    MANIFEST_FILE,
    MAX_VIEWS,
    compute_model_id,
    create_damaged_error,
    read_manifest,
)
from lesionlab.model.member import CHUNK_SIZE, Member, MemberOutputs, concatenate_outputs, parse_device
from lesionlab.model.metadata import Metadata
from lesionlab.model.operating_point import choose_operating_point
from lesionlab.model.prediction_rows import OK, UNFAMILIAR, UNREADABLE, Status
from lesionlab.model.quality import QualityLimits
from lesionlab.options import validate_range
from lesionlab.runtime.parallel import map_in_threads

if TYPE_CHECKING:
    from lesionlab.images.corruptions import Corruption

STARTER_DIRECTORY = Path(__file__).parents[1] / "starter"
FAST_STARTER_DIRECTORY = STARTER_DIRECTORY.with_name("starter-fast")
BUNDLED_DIRECTORIES = {directory.name: directory for directory in (STARTER_DIRECTORY, FAST_STARTER_DIRECTORY)}
HEAD_BATCH_SIZE = 256
"""Images per call of the head. Each scikit-learn call costs milliseconds, so chunks are batched."""

ModelPath = str | os.PathLike[str] | None
ChunkResult = tuple[list[Status], list[MemberOutputs] | None]
"""A chunk's statuses, and each member's outputs for its `OK` images (None if there are none)."""


class PredictionBatch(NamedTuple):
    """One status per image. The other fields have one row per image whose status is `OK`."""

    statuses: list[Status]
    outputs: list[MemberOutputs]
    """One entry per member."""
    image_only_probabilities: np.ndarray
    """The probabilities before `apply_metadata`."""
    probabilities: np.ndarray


def concatenate_batches(batches: Sequence[PredictionBatch]) -> PredictionBatch:
    """Return one batch with the images of all `batches`, of which there must be at least one."""
    member_outputs = zip(*(batch.outputs for batch in batches if batch.outputs), strict=True)
    return PredictionBatch(
        [status for batch in batches for status in batch.statuses],
        [concatenate_outputs(outputs) for outputs in member_outputs],
        np.concatenate([batch.image_only_probabilities for batch in batches]),
        np.concatenate([batch.probabilities for batch in batches]),
    )


def resolve_model_directory(path: ModelPath) -> Path:
    """Find the directory that holds a model's files.

    Args:
        path: A run directory or its `model/` subdirectory. None selects the bundled starter model.
            "starter" and "starter-fast" select the bundled models unless a path of that name exists.

    Returns:
        The model directory.

    Raises:
        InputError: `path` contains no model.
    """
    if path is None:
        return STARTER_DIRECTORY
    if str(path) in BUNDLED_DIRECTORIES and not Path(path).exists():
        return BUNDLED_DIRECTORIES[str(path)]
    path = Path(path)
    directory = path / "model" if (path / "model").is_dir() else path
    if not directory.is_dir() or (directory == path and not (path / MANIFEST_FILE).exists()):
        raise InputError(f"{path} contains no model. Pass a run directory written by `lesionlab train`.")
    return directory


def get_run_directory(path: Path) -> Path:
    """Return the parent of `path` if it is a run's `model/` subdirectory, else `path`."""
    return path.parent if path.name == "model" else path


class Ensemble:
    """A saved model's members, head, calibration and out-of-distribution detector."""

    def __init__(
        self,
        path: ModelPath,
        views: int | None = None,
        prevalence: float | None = None,
        reject_ood: bool = True,
        sensitivity: float | None = None,
        threshold: float | None = None,
        device: str | None = None,
        malignant: Sequence[str] | None = None,
    ) -> None:
        """Load a model.

        Args:
            path: See `resolve_model_directory`.
            views: Number of test-time augmentations. None keeps each member's stored number.
            prevalence: Malignant fraction to adjust the probabilities to. None keeps that of training.
            reject_ood: Whether to reject out-of-distribution and low-quality images.
            sensitivity: Resets the decision thresholds for this target, from the stored validation scores.
            threshold: The lowest `p_malignant` that is flagged, after any adjustment to `prevalence`.
            device: Where the members run: "cpu", "cuda" or "cuda:INDEX". None is the CPU.
            malignant: The classes that count as malignant. None keeps the model's own.

        Raises:
            InputError: The model is missing or damaged, or an option is invalid or does not fit it.
        """
        validate_range("views", views, ge=1, le=MAX_VIEWS)
        gpu_index = parse_device(device)
        self.directory = resolve_model_directory(path)
        self.manifest = choose_operating_point(
            read_manifest(self.directory), malignant, prevalence, sensitivity, threshold
        )
        self.model_id = compute_model_id(self.directory)
        if not (self.manifest.members or self.manifest.head.fitted):
            raise create_damaged_error(self.directory / MANIFEST_FILE, "it lists no members")
        self._changes_views = any(views not in (None, member.views) for member in self.manifest.members)
        self.members = [
            Member(
                architecture.model_copy(update={"views": views or architecture.views}),
                self.directory,
                gpu_index,
            )
            for architecture in self.manifest.members
        ]
        self.head = Head.load_estimators(self.manifest.head, len(self.manifest.classes), self.directory)
        self.sizes = sorted({architecture.size for architecture in self.manifest.members})
        self._reject_ood = reject_ood
        self._ood_detector = ood.OodDetector(self.directory) if self.manifest.has_ood_detector else None
        self.quality_limits = self._read_quality_limits()

    def list_warnings(self) -> list[str]:
        """Return the limitations that must be shown with this model's predictions."""
        warnings = []
        if self.directory in BUNDLED_DIRECTORIES.values():
            warnings.append(
                "The starter model is for research on dermoscopy and clinical close-ups, mostly of light "
                "skin (CC BY-NC 4.0)."
            )
        if self.manifest.synthetic:
            warnings.append("This model was trained on synthetic images and is not valid for real skin.")
        if not self.manifest.has_ood_detector:
            warnings.append(
                "This model has no out-of-distribution detector, so it also classifies images without skin."
            )
        if self._changes_views:
            stored_views = ", ".join(map(str, sorted({member.views for member in self.manifest.members})))
            warnings.append(
                f"The calibration and the threshold were fitted with --views {stored_views}. They cannot be "
                "refitted, because a model stores no validation images, so sensitivity may differ from its "
                "target. To fit them for another number of views, pass --views to train."
            )
        return warnings

    def predict_batches(
        self, sources: Sequence[ImageSource], metadata: Metadata, corruption: Corruption | None = None
    ) -> Iterator[PredictionBatch]:
        """Predict any number of images on all cores.

        Each thread decodes one chunk and runs the members on it, so memory use is constant.

        Args:
            sources: The images.
            metadata: One row per image.
            corruption: A transform applied to each decoded image, for robustness tests.

        Yields:
            Batches in the order of `sources`.

        Raises:
            InputError: The model is damaged.
        """
        chunk_size = 1 if len(sources) < 8 * CHUNK_SIZE else CHUNK_SIZE
        chunks = (sources[index : index + chunk_size] for index in range(0, len(sources), chunk_size))
        chunk_results = map_in_threads(partial(self._run_members, corruption=corruption), chunks)
        start = 0
        while batch_results := list(islice(chunk_results, HEAD_BATCH_SIZE // CHUNK_SIZE)):
            batch = self._assemble_batch(batch_results, metadata.select_rows(slice(start, None)))
            start += len(batch.statuses)
            yield batch

    def predict_batch(self, sources: Sequence[ImageSource], metadata: Metadata) -> PredictionBatch:
        """Predict a few `sources` on the calling thread. `metadata` has one row per image."""
        return self._assemble_batch([self._run_members(sources)], metadata)

    def predict_from_outputs(
        self, outputs: Sequence[MemberOutputs], metadata: Metadata
    ) -> tuple[np.ndarray, np.ndarray]:
        """Apply the head, the calibration, the metadata likelihood and the inputs.

        Args:
            outputs: One entry per member.
            metadata: One row per image.

        Returns:
            The (n_images, n_classes) probabilities before and after the last two.

        Raises:
            InputError: The model's files are inconsistent, or its outputs are not finite.
        """
        try:
            scores = self.head.compute_scores(outputs, metadata)
            image_only = apply_calibration(scores, self.manifest.calibration)
        except (ValueError, AttributeError) as error:
            raise create_damaged_error(self.directory, "its files are inconsistent") from error
        if not np.isfinite(image_only).all():
            raise create_damaged_error(self.directory, "its outputs are not finite")
        return image_only, apply_metadata(image_only, self.manifest, metadata)

    def fuse_lesions(
        self,
        batch: PredictionBatch,
        metadata: Metadata,
        lesions: Sequence[str] | np.ndarray,
        image_types: Sequence[str] | np.ndarray | None = None,
    ) -> LesionBatch:
        """Give one prediction per lesion, from its accepted images. `manifest.lesion_rule` applies to it.

        Args:
            batch: The predictions for all images of the lesions. Its `outputs` are not read.
            metadata: One row per image. A lesion takes the first value of each field that is not missing.
            lesions: One name per image, equal within a lesion.
            image_types: Each image's type as typed, or "". None weights the images equally.
        """
        manifest = self.manifest
        fused = fuse_images(
            batch.statuses,
            batch.image_only_probabilities,
            manifest.prior,
            manifest.lesion_fusion,
            lesions,
            [""] * len(lesions) if image_types is None else image_types,
        )
        return apply_lesion_metadata(fused, manifest, metadata)

    def downsample_image(self, image: Image.Image) -> Image.Image:
        """Return `image` downsampled as this model expects before it is resized to a square."""
        return downsample_image(image, max(self.sizes, default=0)) if self.manifest.downsamples else image

    def check_images(self, images: np.ndarray, short_sides: np.ndarray) -> list[Status]:
        """Return the status of `images` at `OOD_IMAGE_SIZE`, whose shorter sides were `short_sides` pixels.

        A quality problem takes precedence, since it misleads the detector.
        """
        reasons = self.quality_limits.find_rejection_reasons(images, short_sides)
        detector = self._ood_detector
        statuses = detector.compute_statuses(images) if detector else [Status(OK)] * len(images)
        return [
            Status(UNFAMILIAR, reason) if reason else status
            for reason, status in zip(reasons, statuses, strict=True)
        ]

    def _read_quality_limits(self) -> QualityLimits:
        limits = self._ood_detector.read_quality_limits() if self._ood_detector else QualityLimits()
        # An image that is as large as every member's input has all the detail that the model can use.
        input_size = max(self.sizes, default=limits.short_side)
        return limits.model_copy(update={"short_side": min(limits.short_side, input_size)})

    def _assemble_batch(self, chunk_results: list[ChunkResult], metadata: Metadata) -> PredictionBatch:
        statuses = [status for chunk_statuses, _ in chunk_results for status in chunk_statuses]
        ok_rows = np.flatnonzero([status.name == OK for status in statuses])
        if not len(ok_rows):
            empty = np.empty((0, len(self.manifest.classes)))
            return PredictionBatch(statuses, [], empty, empty)
        outputs_by_chunk = [chunk_outputs for _, chunk_outputs in chunk_results if chunk_outputs is not None]
        outputs = [concatenate_outputs(per_member) for per_member in zip(*outputs_by_chunk, strict=True)]
        return PredictionBatch(
            statuses, outputs, *self.predict_from_outputs(outputs, metadata.select_rows(ok_rows))
        )

    def _run_members(
        self, sources: Sequence[ImageSource], corruption: Corruption | None = None
    ) -> ChunkResult:
        """Decode a chunk, drop unreadable and rejected images, and run every member."""
        statuses = [Status(OK)] * len(sources)
        sizes = {*self.sizes, ood.OOD_IMAGE_SIZE} if self._reject_ood else set(self.sizes)
        images: dict[int, dict[int, np.ndarray]] = {}
        short_sides = []
        for index, source in enumerate(sources):
            try:
                image = open_image(source, max(self.sizes, default=0))
            except UnreadableImage as error:
                statuses[index] = Status(UNREADABLE, str(error))
                continue
            image = self.downsample_image(corruption(image) if corruption else image)
            images[index] = {size: resize_to_square(image, size) for size in sizes}
            short_sides.append(min(image.size))

        def stack_images(size: int) -> np.ndarray:
            return np.stack([by_size[size] for by_size in images.values()])

        if images and self._reject_ood:
            checked_statuses = self.check_images(stack_images(ood.OOD_IMAGE_SIZE), np.array(short_sides))
            for index, status in zip(list(images), checked_statuses, strict=True):
                statuses[index] = status
                if status.name != OK:
                    del images[index]
        if not images:
            return statuses, None
        return statuses, [
            member.compute_outputs(stack_images(member.architecture.size)) for member in self.members
        ]
