"""Batched blurring, masking and interpolation of square greyscale thumbnails."""

from functools import lru_cache

import numpy as np

from lesionlab.images.scan import LARGE_THUMBNAIL_SIZE as SIZE

_MIN_SKIN_LEVEL, _MAX_SKIN_LEVEL = 14, 250
_MASK_MARGIN_SIGMA = 1.0


@lru_cache(maxsize=1024)
def _build_blur_matrix(sigma: float, stride: int) -> np.ndarray:
    positions = np.arange(SIZE)
    weights = np.exp(-0.5 * ((positions[::stride, None] - positions) / sigma) ** 2)
    weights[weights < 1e-4] = 0
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def blur_images(images: np.ndarray, sigma: float, stride: int = 1, pixel_width: float = 1.0) -> np.ndarray:
    """Return the Gaussian blur of the float32 `images`, at every `stride`th pixel.

    A pixel is `pixel_width` wide and `1 / pixel_width` high, in the unit of `sigma`.
    """
    horizontal = images.reshape(-1, SIZE) @ _build_blur_matrix(sigma / pixel_width, stride).T
    return _build_blur_matrix(sigma * pixel_width, stride) @ horizontal.reshape(len(images), SIZE, -1)


def inpaint_borders(thumbnails: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Replace black and white regions, such as vignettes and the corners of a rotated copy.

    Returns:
        The float32 images, in which those regions continue the adjacent skin, and a mask that is 1 on skin.
    """
    images, masks = thumbnails.astype(np.float32), np.ones(thumbnails.shape, np.float32)
    is_border = (thumbnails < _MIN_SKIN_LEVEL) | (thumbnails > _MAX_SKIN_LEVEL)
    if len(rows := np.flatnonzero(is_border.any(axis=(1, 2)))):
        masks[rows] = skin = blur_images(is_border[rows].astype(np.float32), _MASK_MARGIN_SIGMA) < 0.03
        values, weights = (
            blur_images(array, 2.0) + blur_images(array, 16.0) / 100
            for array in (images[rows] * skin, masks[rows])
        )
        images[rows] = np.where(skin, images[rows], values / (weights + 1e-9))
    return images, masks


def interpolate_images(images: np.ndarray, indices: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Sample `images[indices[i]]` bilinearly at the points `x[i]`, `y[i]`, clamped to the image."""
    size, pixels = images.shape[-1], images.ravel()
    x, y = x.clip(0, size - 1.001), y.clip(0, size - 1.001)
    column, row = np.floor(x), np.floor(y)
    offsets = (row * size + column).astype(np.intp) + indices[:, None] * size**2
    x, y = x - column, y - row
    top_left, top_right, bottom_left, bottom_right = (
        pixels[shift:].take(offsets) for shift in (0, 1, size, size + 1)
    )
    top = top_left + x * (top_right - top_left)
    return top + y * (bottom_left + x * (bottom_right - bottom_left) - top)
