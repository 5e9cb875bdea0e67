"""Keypoints: blobs whose position, size and surroundings follow an image through crops and rotations."""

from typing import NamedTuple

import numpy as np

from lesionlab.dedup.filters import blur_images, inpaint_borders, interpolate_images

KEYPOINTS_PER_IMAGE = 16
_CONTRAST_SIGMA = 4.0
_STRIDE = 2
_SCALE_STEP = 2 ** (1 / 3)
_SIGMAS = 1.2 * _SCALE_STEP ** np.arange(9)
_MIN_RESPONSE = 0.005
"""A weaker difference of Gaussians is rounding noise."""
_RING_RADII = np.array([1.1, 2.2, 3.3, 4.4, 5.5])
"""In multiples of a keypoint's sigma."""
_ANGLE_COUNT, _ROTATION_COUNT = 16, 64
_HARMONIC_WEIGHTS = np.array([0.3, 0.7, 1, 1.4, 1.8, 2.2, 2.4], np.float32)
"""Low angular harmonics are strong and alike in all blobs, so they are attenuated."""


class Keypoints(NamedTuple):
    """Parallel arrays with one row per keypoint."""

    rows: np.ndarray
    """The index of the keypoint's image."""
    frames: np.ndarray
    """The x and y of its centre, and its horizontal and vertical sigma, in thumbnail pixels."""
    spectra: np.ndarray
    """The angular Fourier coefficients of the rings around it: a unit vector, quantised to pairs of int8."""
    descriptors: np.ndarray
    """A unit vector that is invariant to rotations and flips, quantised to int8."""


def detect_keypoints(thumbnails: np.ndarray, rows: np.ndarray, aspect_ratio: float) -> Keypoints:
    """Return the strongest extrema of the difference of Gaussians in each thumbnail.

    Args:
        thumbnails: Large thumbnails.
        rows: The index to record for each of them.
        aspect_ratio: The width divided by the height of the images, before they were resized to a square.
    """
    images, pixel_width = inpaint_borders(thumbnails)[0], aspect_ratio**0.5
    # Without contrast normalisation the lesion is the only strong blob, and all round lesions look alike.
    images -= blur_images(images, _CONTRAST_SIGMA, 1, pixel_width)
    images /= np.sqrt(blur_images(images**2, _CONTRAST_SIGMA, 1, pixel_width) + 1)
    pyramid = np.stack([blur_images(images, sigma, _STRIDE, pixel_width) for sigma in _SIGMAS], axis=1)
    indices, (levels, y, x) = _find_extrema(np.diff(pyramid, axis=1))
    sigmas = _SIGMAS[0] * _SCALE_STEP ** (levels + 0.5) / _STRIDE
    frames = np.stack([x, y, sigmas / pixel_width, sigmas * pixel_width], axis=1).astype(np.float32)

    rings = np.outer(_RING_RADII, np.exp(2j * np.pi * np.arange(_ANGLE_COUNT) / _ANGLE_COUNT))
    offsets = rings.ravel().astype(np.complex64)
    patch_levels = np.rint(levels).astype(int) - 1
    patches = interpolate_images(
        pyramid,
        indices * len(_SIGMAS) + patch_levels,
        frames[:, :1] + frames[:, 2:3] * offsets.real,
        frames[:, 1:2] + frames[:, 3:] * offsets.imag,
    )
    patches = (patches - patches.mean(axis=1, keepdims=True)).reshape(-1, len(_RING_RADII), _ANGLE_COUNT)
    spectra = np.fft.rfft(patches)[..., : len(_HARMONIC_WEIGHTS)] * _HARMONIC_WEIGHTS
    return Keypoints(
        rows[indices],
        frames * _STRIDE,
        _quantize_vectors(spectra.view(np.float32)),
        _compute_descriptors(spectra),
    )


def compare_keypoints(
    keypoints: Keypoints, left: np.ndarray, right: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Correlate the pairs of keypoints with the indices `left` and `right` in every rotation and flip.

    Returns:
        Each pair's highest correlation, and the index of that orientation for `estimate_transforms`.
    """
    first, second = (
        (keypoints.spectra[indices] / np.float32(127))
        .view(np.complex64)
        .reshape(len(indices), len(_RING_RADII), len(_HARMONIC_WEIGHTS))
        for indices in (left, right)
    )
    angles = np.outer(np.arange(len(_HARMONIC_WEIGHTS)), np.arange(_ROTATION_COUNT) / _ROTATION_COUNT)
    basis = np.exp(2j * np.pi * angles).astype(np.complex64)
    correlations = np.hstack([((second * other).sum(axis=1) @ basis).real for other in (first.conj(), first)])
    return correlations.max(axis=1), correlations.argmax(axis=1)


def bin_orientations(orientations: np.ndarray) -> np.ndarray:
    """Encode the flip of each of `orientations`, and its nearest multiple of 45 degrees."""
    is_flipped, steps = np.divmod(orientations, _ROTATION_COUNT)
    return 8 * is_flipped + np.rint(8 * steps / _ROTATION_COUNT).astype(int) % 8


def estimate_transforms(
    keypoints: Keypoints, left: np.ndarray, right: np.ndarray, orientations: np.ndarray
) -> np.ndarray:
    """Return the (n, 2, 3) affine transforms that map each `left` keypoint's frame to that of `right`.

    `left` and `right` index `keypoints`. `orientations` encodes the flip and rotation of each pair.
    """
    is_flipped, steps = np.divmod(orientations, _ROTATION_COUNT)
    angles, signs = 2 * np.pi * steps / _ROTATION_COUNT, 1 - 2 * is_flipped
    cosines, sines = np.cos(angles), np.sin(angles)
    rotations = np.stack([cosines, -sines * signs, sines, cosines * signs], axis=1).reshape(-1, 2, 2)
    source, target = keypoints.frames[left], keypoints.frames[right]
    linear = target[:, 2:, None] * rotations / source[:, None, 2:]
    return np.dstack([linear, target[:, :2, None] - linear @ source[:, :2, None]]).astype(np.float32)


def _find_extrema(responses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the image index and the interpolated (level, y, x) of each image's strongest extrema."""
    strengths = np.abs(responses)
    maxima = np.maximum(np.maximum(strengths[:, :-2], strengths[:, 1:-1]), strengths[:, 2:])
    maxima = np.maximum(np.maximum(maxima[:, :, :-2], maxima[:, :, 1:-1]), maxima[:, :, 2:])
    maxima = np.maximum(np.maximum(maxima[..., :-2], maxima[..., 1:-1]), maxima[..., 2:])
    is_extremum = strengths[:, 1:-1, 1:-1, 1:-1] >= np.maximum(maxima, _MIN_RESPONSE)
    indices, *coordinates = np.unravel_index(np.flatnonzero(is_extremum), is_extremum.shape)
    positions = np.array(coordinates) + 1
    # A keypoint near the edge is likely to be cropped, and its rings leave the image.
    margins = np.minimum(positions[1:], responses.shape[-1] - 1 - positions[1:]).min(axis=0) * _STRIDE
    coverage = np.minimum(margins / (_RING_RADII[-1] * _SIGMAS[positions[0]] + 3), 1)
    order = np.lexsort([-strengths[indices, *positions] * coverage**4, indices])
    order = order[np.arange(len(order)) - np.searchsorted(indices, indices) < KEYPOINTS_PER_IMAGE]
    indices, positions = indices[order], positions[:, order]

    peaks, shifts = strengths[indices, *positions], []
    for step in np.eye(3, dtype=int)[..., None]:
        before, after = strengths[indices, *(positions - step)], strengths[indices, *(positions + step)]
        shifts.append((after - before) / (2 * (2 * peaks - before - after) + 1e-6))
    return indices, positions + shifts


def _compute_descriptors(spectra: np.ndarray) -> np.ndarray:
    """Return the harmonics' amplitudes, and their phase differences between rings as cosines."""
    harmonics = spectra[..., 1:]
    amplitudes = np.abs(harmonics)
    products = [
        (harmonics[:, gap:] * harmonics[:, :-gap].conj()).real
        / np.sqrt(amplitudes[:, gap:] * amplitudes[:, :-gap] + 1e-9)
        for gap in (2, 3)
    ]
    return _quantize_vectors(np.concatenate([amplitudes, *products], axis=1))


def _quantize_vectors(arrays: np.ndarray) -> np.ndarray:
    vectors = arrays.reshape(len(arrays), arrays.shape[1] * arrays.shape[2])
    return np.rint(127 * vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-9)).astype(np.int8)
