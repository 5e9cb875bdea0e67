"""Out-of-distribution (OOD) detection, which rejects images that show no lesion.

Every method uses the same small network. It rejects noise and images that are unlike skin, unless the model
was trained on such images. For a model trained only on dermoscopy, it also marks clinical photographs.
"""

from pathlib import Path

import numpy as np

from lesionlab.datasets.vocabulary.image_types import parse_image_type
from lesionlab.model.manifest import create_damaged_error
from lesionlab.model.member import INPUT_NAME, open_session, run_session
from lesionlab.model.prediction_rows import OK, UNFAMILIAR, Status
from lesionlab.model.quality import QUALITY_IMAGE_SIZE, QUALITY_REASONS, QualityLimits

OOD_FILE = "familiarity.onnx"
OOD_TEMPLATE_PATH = Path(__file__).with_name(OOD_FILE)
OOD_IMAGE_SIZE = QUALITY_IMAGE_SIZE
OOD_CODE_OUTPUT = "verdict"
"""The name of the ONNX output that indexes `OOD_STATUSES`."""
ACCEPTED_CODE, BLANK_CODE, NOISE_CODE, NON_SKIN_CODE, CLINICAL_CODE = range(5)
OOD_STATUSES = (
    Status(OK),
    Status(UNFAMILIAR, QUALITY_REASONS["contrast"]),
    Status(UNFAMILIAR, "the picture holds only noise or a fine pattern"),
    Status(UNFAMILIAR, "the picture looks unlike the skin images that the model knows"),
    Status(OK, "the picture looks like a clinical photograph, and the model was trained only on dermoscopy"),
)
"""The status for each code. Only the detectors of formats 2 and 3 output `BLANK_CODE`."""
QUALITY_LIMITS_KEY = "quality_limits"
"""The ONNX metadata entry that holds the model's `QualityLimits` as JSON, from format 4."""

MAX_REJECTED_FRACTION = 0.01
"""If the network rejects more of the training images, it gets an ellipsoid around them in which it accepts
every image. Otherwise it gets none, because one around several sources also contains non-skin images."""
FOLD_COUNT = 5
COVARIANCE_SHRINKAGE = 0.1
RADIUS_FACTOR = 1.2
"""The in-distribution radius, as a multiple of the 95th percentile of held-out Mahalanobis distances."""
DERMOSCOPIC_TYPE, CLINICAL_TYPE_PREFIXES = "dermoscopic", ("clinical", "overview", "tbp")
"""Results of `parse_image_type`; `tbp` is total body photography. Any other result is an unknown type."""
MAX_NON_DERMOSCOPY_FRACTION = 0.1
"""Training images of unknown type count as dermoscopy if the network marks or rejects at most this many."""


class OodDetector:
    """A model's out-of-distribution network."""

    def __init__(self, directory: Path) -> None:
        """Load the network from the model `directory`; raise `InputError` if it is missing or damaged."""
        self._path = directory / OOD_FILE
        self._session = open_session(self._path)

    def read_quality_limits(self) -> QualityLimits:
        """Return the stored limits, or the defaults if there are none; raise `InputError` if invalid."""
        try:
            properties = self._session.get_modelmeta().custom_metadata_map
            return QualityLimits.model_validate_json(properties.get(QUALITY_LIMITS_KEY, "{}"))
        except ValueError as error:
            raise create_damaged_error(self._path, f"its {QUALITY_LIMITS_KEY} entry is invalid") from error

    def compute_statuses(self, images: np.ndarray) -> list[Status]:
        """Return the entry of `OOD_STATUSES` for each of the (n_images, 64, 64, 3) uint8 `images`.

        Raises:
            InputError: The network is damaged.
        """
        (ood_codes,) = run_session(self._session, self._path, [OOD_CODE_OUTPUT], images)
        if ood_codes.shape != (len(images),) or not np.isin(ood_codes, range(len(OOD_STATUSES))).all():
            raise create_damaged_error(self._path, "its output is not a valid code for each image")
        return [OOD_STATUSES[code] for code in ood_codes]


def save_ood_detector(
    directory: Path,
    images: np.ndarray,
    groups: np.ndarray,
    *,
    short_sides: np.ndarray | None = None,
    image_types: np.ndarray | None = None,
) -> None:
    """Adapt the network and the quality limits to the training images, and save both in one file.

    Args:
        directory: The model directory to write to.
        images: (n_images, 64, 64, 3) uint8 training images.
        groups: Each image's group. The radius is cross-validated by group, or by image if all are equal.
        short_sides: The smaller of each image's width and height before resizing. None assumes that no
            image is below `OOD_IMAGE_SIZE`.
        image_types: Each image's `image_type`. An unknown type is inferred, as all are if this is None.
    """
    import onnx

    session = open_session(OOD_TEMPLATE_PATH)
    chunk_outputs = [
        session.run(["features", OOD_CODE_OUTPUT], {INPUT_NAME: chunk})
        for chunk in np.array_split(images, len(images) // 16 + 1)
    ]
    features, ood_codes = map(np.concatenate, zip(*chunk_outputs, strict=True))
    parameters: dict[str, np.ndarray] = {}
    if np.mean(ood_codes == NON_SKIN_CODE) > MAX_REJECTED_FRACTION:
        mean, whitening = _fit_ellipsoid(features.astype(float), groups)
        parameters |= {"own.weight": whitening.T, "own.bias": -mean @ whitening}
    if not _is_dermoscopy_only(ood_codes, np.full(len(images), "") if image_types is None else image_types):
        parameters["clinical.bias"] = np.array([np.finfo(np.float32).min])
    network = onnx.load(OOD_TEMPLATE_PATH)
    for tensor in network.graph.initializer:
        if tensor.name in parameters:
            values = parameters[tensor.name].astype(np.float32)
            tensor.CopyFrom(onnx.numpy_helper.from_array(values, tensor.name))
    limits = QualityLimits().adapt_limits(
        images, np.full(len(images), OOD_IMAGE_SIZE) if short_sides is None else short_sides
    )
    onnx.helper.set_model_props(network, {QUALITY_LIMITS_KEY: limits.model_dump_json()})
    onnx.save(network, directory / OOD_FILE)


def _is_dermoscopy_only(ood_codes: np.ndarray, image_types: np.ndarray) -> bool:
    image_types = np.array([*map(parse_image_type, image_types.tolist())])
    if any(image_type.startswith(CLINICAL_TYPE_PREFIXES) for image_type in image_types):
        return False
    is_unknown = image_types != DERMOSCOPIC_TYPE
    non_dermoscopy_count = np.count_nonzero(ood_codes[is_unknown] != ACCEPTED_CODE)
    return bool(non_dermoscopy_count <= MAX_NON_DERMOSCOPY_FRACTION * np.count_nonzero(is_unknown))


def _fit_ellipsoid(features: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and matrix that map in-distribution `features` into the unit sphere."""
    folds = np.unique(groups, return_inverse=True)[1] % FOLD_COUNT
    folds = folds if folds.any() else np.arange(len(folds)) % FOLD_COUNT
    distances = []
    for fold in np.unique(folds):
        mean, whitening = _fit_whitening(features[folds != fold])
        distances += np.linalg.norm((features[folds == fold] - mean) @ whitening, axis=1).tolist()
    mean, whitening = _fit_whitening(features)
    return mean, whitening / (RADIUS_FACTOR * np.quantile(distances, 0.95) + 1e-9)


def _fit_whitening(features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean of `features` and the whitening matrix of their regularised covariance."""
    covariance = np.cov(features.T, bias=True)
    covariance += (COVARIANCE_SHRINKAGE * covariance.diagonal().mean() + 1e-6) * np.eye(len(covariance))
    return features.mean(axis=0), np.linalg.cholesky(np.linalg.inv(covariance))
