"""The textures that an image would have under a grid of small rotations and zooms about its centre."""

import numpy as np

from lesionlab.dedup.filters import blur_images, inpaint_borders, interpolate_images
from lesionlab.dedup.texture import TEXTURE_LENGTH, extract_detail
from lesionlab.images.scan import LARGE_THUMBNAIL_SIZE, THUMBNAIL_SIZE, Scan

_ANGLES = np.radians(np.arange(-20, 21, 5))
_CROP_FRACTIONS = np.array([0.8, 0.85, 0.9, 0.95])
_ZOOMS = np.array([*_CROP_FRACTIONS, 1, *(1 / _CROP_FRACTIONS)])
WARP_COUNT = len(_ANGLES) * len(_ZOOMS)
_ANTIALIAS_SIGMA = 0.6


def compute_warped_textures(scan: Scan, row: int) -> np.ndarray:
    """Return `WARP_COUNT` textures of the image in `row` of `scan`. They are zero outside of its skin."""
    images, masks = inpaint_borders(scan.large_thumbnails[row][None])
    axis = (np.arange(THUMBNAIL_SIZE) + 0.5) / THUMBNAIL_SIZE - 0.5
    aspect_ratio = scan.aspect_ratios[row]
    points = np.outer(np.outer(_ZOOMS, np.exp(1j * _ANGLES)), axis * aspect_ratio + 1j * axis[:, None])
    x, y = (points.real / aspect_ratio).astype(np.float32), points.imag.astype(np.float32)
    is_inside = np.maximum(abs(x), abs(y)) < 0.5
    x, y = ((values + 0.5) * LARGE_THUMBNAIL_SIZE - 0.5 for values in (x, y))
    warped, warped_masks = (
        interpolate_images(image, np.zeros(WARP_COUNT, int), x, y)
        for image in (blur_images(images, _ANTIALIAS_SIGMA), masks)
    )
    detail = extract_detail(warped.reshape(-1, THUMBNAIL_SIZE, THUMBNAIL_SIZE))
    return detail.reshape(-1, TEXTURE_LENGTH) * warped_masks * is_inside
