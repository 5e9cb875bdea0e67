"""Affine registration of pairs of thumbnails, and the correlation of their fine texture once aligned."""

import numpy as np

from lesionlab.dedup.filters import blur_images, inpaint_borders, interpolate_images
from lesionlab.images.scan import LARGE_THUMBNAIL_SIZE as SIZE

_COARSE_BAND, _FINE_BAND = (1.8, 5.0, 1.0), (0.8, 1.6, 0.1)
"""The two sigmas of a difference of Gaussians, and the variance below which its output is noise."""
_STEP_GAIN = 1.3
"""Gauss-Newton steps fall short while the images are misaligned."""
_MIN_TEXTURE_ENERGY = 0.4
"""A lower mean square scales the correlation down, so that outlines on flat images cannot match."""
_MIN_COARSE_CORRELATION = 0.75
_MIN_OVERLAP = 0.25
"""The fraction of a thumbnail that must be skin in both images."""
_MAX_SCALE = 2.0
_MARGIN = 1.5
"""Pixels at the edge of a thumbnail, where the filters are one-sided."""


def compute_aligned_similarities(left: np.ndarray, right: np.ndarray, transforms: np.ndarray) -> np.ndarray:
    """Align pairs of large thumbnails, from coarse to fine, and correlate their texture where they overlap.

    Args:
        left: The first thumbnail of each pair.
        right: The second thumbnail of each pair.
        transforms: Initial (n, 2, 3) affine transforms from pixels of `left` to pixels of `right`.

    Returns:
        Each pair's correlation, or 0 if it cannot be aligned.
    """
    images, masks = inpaint_borders(np.concatenate([left, right]))
    coarse = _extract_band(images, masks, *_COARSE_BAND)
    transforms, correlations = _align_images(coarse, masks, transforms, stride=4, iteration_count=5)
    is_aligned = correlations >= _MIN_COARSE_CORRELATION
    similarities = np.zeros(len(left))
    if is_aligned.any():
        images, masks = images[np.tile(is_aligned, 2)], masks[np.tile(is_aligned, 2)]
        fine = _extract_band(images, masks, *_FINE_BAND)
        similarities[is_aligned] = _align_images(fine, masks, transforms[is_aligned], 2, iteration_count=3)[1]
    return similarities


def _extract_band(
    images: np.ndarray, masks: np.ndarray, inner_sigma: float, outer_sigma: float, noise_variance: float
) -> np.ndarray:
    """Band-pass `images` and normalise local contrast, so that a lesion's outline cannot dominate."""
    detail = (blur_images(images, inner_sigma) - blur_images(images, outer_sigma)) * masks
    return detail / np.sqrt(blur_images(detail**2, outer_sigma) + noise_variance)


def _align_images(
    images: np.ndarray, masks: np.ndarray, transforms: np.ndarray, stride: int, iteration_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Refine `transforms` from the first half of `images` to the second, by the Lucas-Kanade method.

    Returns:
        The transforms, and the correlations on a grid of every `stride`th pixel.
    """
    count, positions = len(transforms), np.arange(2, SIZE - 2, stride)
    y, x = (grid.ravel() for grid in np.meshgrid(positions, positions, indexing="ij"))
    points, offsets = np.stack([x, y, np.ones_like(x)]).astype(np.float32), y * SIZE + x
    pixels, target_indices = images[:count].reshape(count, -1), np.arange(count, 2 * count)
    template, template_mask = pixels[:, offsets], masks[:count].reshape(count, -1)[:, offsets]
    gradients = np.stack([pixels[:, offsets + step] - pixels[:, offsets - step] for step in (1, SIZE)], 1) / 2
    jacobians = (gradients[:, :, None] * points).reshape(count, 6, -1)

    def warp_target() -> tuple[np.ndarray, np.ndarray]:
        x, y = (transforms @ points).transpose(1, 0, 2)
        is_inside = (np.minimum(x, y) >= _MARGIN) & (np.maximum(x, y) <= SIZE - 1 - _MARGIN)
        nearest = (np.rint(y) * SIZE + np.rint(x)).astype(np.intp) + target_indices[:, None] * SIZE**2
        weights = template_mask * is_inside * masks.take(nearest, mode="clip")
        return interpolate_images(images, target_indices, x, y) * weights, weights

    for _ in range(iteration_count):
        warped, weights = warp_target()
        hessians = (jacobians * weights[:, None]) @ jacobians.transpose(0, 2, 1) + np.eye(6) / 100
        residuals = warped - template * weights
        steps = np.linalg.solve(hessians, jacobians @ residuals[..., None]).reshape(count, 2, 3) * _STEP_GAIN
        # The first-order inverse of the step, composed with the current transform.
        transforms = (transforms - transforms[..., :2] @ steps).clip(-4 * SIZE, 4 * SIZE).astype(np.float32)

    warped, weights = warp_target()
    norms = np.linalg.norm(warped, axis=1) * np.linalg.norm(template * weights, axis=1)
    norms = np.maximum(norms, _MIN_TEXTURE_ENERGY * weights.sum(axis=1))
    scales = np.linalg.svdvals(transforms[..., :2])
    is_valid = (
        (weights.mean(axis=1) >= _MIN_OVERLAP) & (scales[:, 0] < _MAX_SCALE) & (scales[:, 1] > 1 / _MAX_SCALE)
    )
    return transforms, is_valid * (warped * template).sum(axis=1) / (norms + 1e-6)
