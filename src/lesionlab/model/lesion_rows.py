"""One prediction per lesion, and the rows of `lesions.csv`."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from lesionlab.model import prediction_rows
from lesionlab.model.decision import DecisionRule
from lesionlab.model.input_columns import apply_metadata
from lesionlab.model.label_space import LabelSpace
from lesionlab.model.lesion_fusion import LesionLogRatios
from lesionlab.model.manifest import LesionFusion, Manifest
from lesionlab.model.metadata import Metadata
from lesionlab.model.prediction_rows import OK, UNFAMILIAR, Status

IMAGE_SEPARATOR = "; "


class LesionBatch(NamedTuple):
    """Lesions in the order of their first image. The probabilities have one row per `OK` lesion."""

    names: list[str]
    image_rows: list[list[int]]
    """The indexes of each lesion's images."""
    statuses: list[Status]
    image_only_probabilities: np.ndarray
    probabilities: np.ndarray

    def list_images(self, images: Sequence[str]) -> list[str]:
        """Return each lesion's `image` cell, which joins the names of its images among `images`."""
        return [IMAGE_SEPARATOR.join(images[row] for row in rows) for rows in self.image_rows]


def group_image_rows(lesions: Sequence[str] | np.ndarray) -> dict[str, list[int]]:
    """Return the indexes of each distinct name in `lesions`, in the order of first appearance."""
    image_rows: dict[str, list[int]] = {}
    for row, name in enumerate(lesions):
        image_rows.setdefault(name, []).append(row)
    return image_rows


def encode_lesion_names(lesions: Sequence[str] | np.ndarray) -> np.ndarray:
    """Return the index of each of `lesions` among the keys of `group_image_rows`."""
    codes: dict[str, int] = {}
    return np.array([codes.setdefault(name, len(codes)) for name in lesions], dtype=int)


def select_label_rows(image_rows: Sequence[Sequence[int]], is_malignant: np.ndarray) -> np.ndarray:
    """Return the image whose label each lesion takes: the first that `is_malignant`, else the first."""
    return np.array([max(rows, key=is_malignant.__getitem__) for rows in image_rows], dtype=int)


def combine_statuses(statuses: Sequence[Status]) -> Status:
    """Return a lesion's status: `OK` if any of its images' `statuses` is, with a remark on the others."""
    accepted = [status for status in statuses if status.name == OK]
    failed = sorted(
        (status for status in statuses if status.name != OK), key=lambda status: status.name != UNFAMILIAR
    )
    if not accepted:
        return failed[0]
    remarks = [f"{len(failed)} of {len(statuses)} images not used: {failed[0].reason}"] if failed else []
    return Status(
        OK, "; ".join(dict.fromkeys(remarks + [status.reason for status in accepted if status.reason]))
    )


def fuse_images(
    statuses: Sequence[Status],
    probabilities: np.ndarray,
    prior: Sequence[float],
    fusion: LesionFusion,
    lesions: Sequence[str] | np.ndarray,
    image_types: Sequence[str] | np.ndarray,
) -> LesionBatch:
    """Fuse each lesion's accepted images, without metadata.

    Args:
        statuses: One status per image.
        probabilities: One row per image whose status is `OK`.
        prior: The class frequencies that `probabilities` are calibrated for.
        fusion: The weights and scales.
        lesions: One name per image, equal within a lesion.
        image_types: Each image's type as typed; "" if unknown.
    """
    image_rows = group_image_rows(lesions)
    is_accepted = np.array([status.name == OK for status in statuses], dtype=bool)
    codes, types = encode_lesion_names(lesions)[is_accepted], np.asarray(image_types, str)[is_accepted]
    fused = LesionLogRatios(probabilities, prior, codes, types).compute_probabilities(fusion)
    lesion_statuses = [combine_statuses([statuses[row] for row in rows]) for rows in image_rows.values()]
    return LesionBatch(list(image_rows), list(image_rows.values()), lesion_statuses, fused, fused)


def apply_lesion_metadata(batch: LesionBatch, manifest: Manifest, metadata: Metadata) -> LesionBatch:
    """Return `batch` with each lesion's metadata applied once. `metadata` has one row per image."""
    pairs = zip(batch.image_rows, batch.statuses, strict=True)
    combined = metadata.combine_rows([rows for rows, status in pairs if status.name == OK])
    return batch._replace(probabilities=apply_metadata(batch.image_only_probabilities, manifest, combined))


def build_header(label_space: LabelSpace) -> list[str]:
    """Return the column names of a table of lesions for `label_space`."""
    return ["lesion", "image_count", *prediction_rows.build_header(label_space)]


def build_rows(
    label_space: LabelSpace, rule: DecisionRule, images: Sequence[str], batch: LesionBatch
) -> Iterator[list[object]]:
    """Yield one row per lesion of `batch`, in the column order of `build_header`.

    `rule` is the model's `lesion_rule`. `images` has one name per image.
    """
    rows = prediction_rows.build_rows(
        label_space, rule, batch.list_images(images), batch.statuses, batch.probabilities
    )
    for name, image_rows, row in zip(batch.names, batch.image_rows, rows, strict=True):
        yield [name, len(image_rows), *row]
