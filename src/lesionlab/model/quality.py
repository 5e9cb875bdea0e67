"""Image quality checks, which reject images that are too small, dark, overexposed, uniform or blurred.

They use no fitted weights, so they apply to models of every format. `exporting.quality` is the ONNX version.
"""

from typing import Self

import numpy as np

from lesionlab.model.manifest import Record

QUALITY_IMAGE_SIZE = 64
BRIGHTNESS_RANK = QUALITY_IMAGE_SIZE**2 // 20
"""Brightness is the grey level of this rank, counted from the brightest pixel: the 95th percentile."""
WHITE_LEVEL = 245
FOURTH_DIFFERENCE = np.diff(np.eye(QUALITY_IMAGE_SIZE, dtype=np.float32), 4)
"""A high-pass filter, as a matrix that multiplies rows of pixels. It ignores gradients and soft edges."""
PAIR_MEAN = np.eye(QUALITY_IMAGE_SIZE // 2, dtype=np.float32).repeat(2, axis=1) / 2
"""Halves the number of rows, which averages out the JPEG artefacts that would pass for detail."""
COARSE_DIFFERENCE = 2 / 3 * PAIR_MEAN.T @ np.diff(np.eye(len(PAIR_MEAN), dtype=np.float32), 4)
"""`FOURTH_DIFFERENCE` at half the size, scaled so that the same limit applies."""
TRAINING_QUANTILE = 0.03
TRAINING_MARGIN = 0.75
"""A limit is at most this multiple of the `TRAINING_QUANTILE` of the training images' measurements."""


class QualityLimits(Record):
    """The minimum of each measurement. `benchmarks/quality_limits.py` shows the accuracy around them."""

    short_side: float = 48
    """In pixels, before resizing."""
    brightness: float = 55
    """In grey levels. A high percentile is unaffected by a dark lesion or a black field stop."""
    unclipped_fraction: float = 0.35
    """The fraction of pixels whose grey level is below `WHITE_LEVEL`."""
    contrast: float = 2
    """The standard deviation of the grey levels."""
    sharpness: float = 0.016
    """The root mean square of the fourth difference, at full or half size if lower, over the brightness."""

    def find_rejection_reasons(self, images: np.ndarray, short_sides: np.ndarray) -> list[str]:
        """Return the reason of the first limit that each image is below, or "" if there is none.

        `images` and `short_sides` are as in `measure_quality`.
        """
        measurements = measure_quality(images, short_sides)
        reasons = [""] * len(images)
        for name, reason in reversed(QUALITY_REASONS.items()):
            for index in np.flatnonzero(measurements[name] < getattr(self, name)):
                reasons[index] = reason
        return reasons

    def adapt_limits(self, images: np.ndarray, short_sides: np.ndarray) -> Self:
        """Return limits that accept images like the training images, apart from a few outliers.

        `images` and `short_sides` are as in `measure_quality`.
        """
        limits = {}
        for name, values in measure_quality(images, short_sides).items():
            quantile = float(np.quantile(values, TRAINING_QUANTILE, method="inverted_cdf"))
            limits[name] = min(getattr(self, name), TRAINING_MARGIN * quantile)
        return self.model_copy(update=limits)


QUALITY_REASONS = {
    "short_side": "the picture is too small",
    "brightness": "the picture is too dark",
    "unclipped_fraction": "the picture is overexposed or mostly white",
    "contrast": "the picture is blank",
    "sharpness": "the picture is too blurred",
}
"""The `reason` column for each field of `QualityLimits`. The first applicable one is reported."""


def measure_quality(images: np.ndarray, short_sides: np.ndarray) -> dict[str, np.ndarray]:
    """Measure each field of `QualityLimits`.

    Args:
        images: (n_images, 64, 64, 3) uint8 array.
        short_sides: The smaller of each image's width and height before resizing.

    Returns:
        One value per image, by field name. The sharpness of an image that was enlarged to
        `QUALITY_IMAGE_SIZE` is infinite, because enlarging blurs it.
    """
    grey = (images[..., 0].astype(np.float32) + images[..., 1] + images[..., 2]) / 3
    levels = grey.reshape(len(grey), -1)
    brightness = np.partition(levels, -BRIGHTNESS_RANK)[:, -BRIGHTNESS_RANK]
    orientations = np.stack([grey, grey.mT], axis=1)
    mean_squares = [
        np.square(details).mean(axis=(1, 2, 3))
        for details in (orientations @ FOURTH_DIFFERENCE, PAIR_MEAN @ orientations @ COARSE_DIFFERENCE)
    ]
    sharpness = np.sqrt(np.minimum(*mean_squares)) / np.maximum(brightness, 1)
    return {
        "short_side": short_sides,
        "brightness": brightness,
        "unclipped_fraction": (levels < WHITE_LEVEL).mean(axis=1, dtype=np.float32),
        "contrast": levels.std(axis=1),
        "sharpness": np.where(short_sides < QUALITY_IMAGE_SIZE, np.inf, sharpness),
    }
