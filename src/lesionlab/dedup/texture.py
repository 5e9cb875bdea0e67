"""Texture descriptors, which are similar for copies of one photograph and differ between photographs.

Saved models store hashes of these descriptors, so changing any constant here changes the model format.
"""

import hashlib

import numpy as np

from lesionlab.images.scan import THUMBNAIL_SIZE, Scan

TEXTURE_LENGTH = THUMBNAIL_SIZE**2
_MIN_TEXTURE_STD = 0.1
"""A texture with a lower standard deviation is rounding noise. Real photographs start near 0.25."""

_grid = np.arange(TEXTURE_LENGTH).reshape(THUMBNAIL_SIZE, THUMBNAIL_SIZE)
ORIENTATIONS = np.stack(
    [np.rot90(grid, rotation_count).ravel() for grid in (_grid, _grid.T) for rotation_count in range(4)]
)
"""`texture[ORIENTATIONS[k]]` is the texture of a flipped or rotated copy. Index 0 is the identity."""


def compute_textures(scan: Scan, rows: np.ndarray) -> np.ndarray:
    """Return a unit vector for each of `rows` of `scan`. The dot product of two is their similarity."""
    textures = extract_detail(scan.thumbnails[rows].astype(np.float64)).reshape(-1, TEXTURE_LENGTH)
    textures -= textures.mean(axis=1, keepdims=True)
    for index in np.flatnonzero(textures.std(axis=1) < _MIN_TEXTURE_STD):
        # Blank images are all similar, so seed by file digest: only identical files then match.
        textures[index] = generate_fixed_signs(scan.digests[rows[index]].tobytes(), TEXTURE_LENGTH)
    return textures / np.linalg.norm(textures, axis=1, keepdims=True)


def extract_detail(grey: np.ndarray) -> np.ndarray:
    """Return the fine detail of the skin in the float thumbnails `grey`, with normalised contrast."""
    # Mask black and white pixels: vignettes, padding and labels are common to all of a clinic's images.
    skin_mask = 1 - _dilate_masks(np.clip(np.maximum((28 - grey) / 16, (grey - 244) / 8), 0, 1))
    # Normalised convolution over the skin pixels avoids halos at the edges of the mask.
    fine, coarse = (
        _blur_images(grey * skin_mask, sigma) / (_blur_images(skin_mask, sigma) + 1e-6)
        for sigma in (0.7, 1.1)
    )
    detail = (fine - coarse) * skin_mask
    # Normalise local contrast, so that an outline or a ruler cannot dominate the skin texture.
    detail /= np.sqrt(_blur_images(detail**2, 1.0) + 1)
    # Subtract row and column means to remove straight borders of any other colour.
    detail -= (detail.mean(axis=1, keepdims=True) + detail.mean(axis=2, keepdims=True)) * skin_mask
    return detail


def generate_fixed_signs(seed: bytes, count: int) -> np.ndarray:
    """Return `count` (a multiple of 8) pseudo-random values of +1 or -1, determined by `seed`.

    This uses SHAKE-256 because NumPy does not guarantee stable generator streams across versions.
    """
    return np.unpackbits(np.frombuffer(hashlib.shake_256(seed).digest(count // 8), np.uint8)) * 2.0 - 1


def _blur_images(images: np.ndarray, sigma: float) -> np.ndarray:
    positions = np.arange(THUMBNAIL_SIZE)
    weights = np.exp(-0.5 * ((positions[:, None] - positions) / sigma) ** 2)
    weights[weights < 1e-4] = 0
    weights = (weights / weights.sum(axis=1, keepdims=True)).astype(images.dtype)
    return weights @ images @ weights.T


def _dilate_masks(masks: np.ndarray) -> np.ndarray:
    """Dilate by two pixels in each direction, to cover the edges that resizing blurs."""
    for _ in range(2):
        padded = np.pad(masks, ((0, 0), (2, 2), (0, 0)))
        shifts = [padded[:, shift : shift + THUMBNAIL_SIZE] for shift in range(5)]
        masks = np.maximum.reduce(shifts).transpose(0, 2, 1)
    return masks
