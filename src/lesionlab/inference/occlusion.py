"""Occlusion saliency maps: each cell of a grid is painted over with the skin colour in turn.

The complete model is evaluated, including its head, so this works for every method that reads images.
"""

from collections.abc import Callable, Iterable

import numpy as np
from PIL import Image

from lesionlab.images.resizing import resize_to_square
from lesionlab.model.ensemble import Ensemble
from lesionlab.model.member import CHUNK_SIZE, MemberOutputs, concatenate_outputs
from lesionlab.model.metadata import Metadata
from lesionlab.runtime.parallel import map_in_threads

GRID_SIZE = 6
"""Occluder positions per axis."""
OCCLUDER_SIGMA, SMOOTHING_SIGMA = 0.18, 0.047
"""Standard deviations of an occluder and of the map's Gaussian blur, as fractions of the image size."""
MAP_SIZE, DISPLAY_SIZE, MAX_DISPLAY_LENGTH = 64, 768, 3072

type ChunkMapper = Callable[[Callable[[int], list[MemberOutputs]], range], Iterable[list[MemberOutputs]]]


def compute_saliency_maps(
    model: Ensemble, image: Image.Image, metadata: Metadata, map_chunks: ChunkMapper = map_in_threads
) -> np.ndarray:
    """Compute one saliency map per class.

    Args:
        model: A model with at least one member.
        image: The decoded RGB image.
        metadata: The image's metadata, one row.
        map_chunks: Like `map`. It schedules the networks' work, one chunk of occluded images per call.

    Returns:
        An (n_classes, `MAP_SIZE`, `MAP_SIZE`) array that spans the whole image. Values are high where
        occlusion lowers the class's log odds.
    """
    image = model.downsample_image(image)
    variants = {size: _build_occluded_variants(resize_to_square(image, size)) for size in model.sizes}
    variant_count = 1 + GRID_SIZE**2

    def run_members(start: int) -> list[MemberOutputs]:
        return [
            member.compute_outputs(variants[member.architecture.size][start : start + CHUNK_SIZE], views=1)
            for member in model.members
        ]

    outputs_by_chunk = map_chunks(run_members, range(0, variant_count, CHUNK_SIZE))
    outputs = [concatenate_outputs(per_member) for per_member in zip(*outputs_by_chunk, strict=True)]
    _, probabilities = model.predict_from_outputs(outputs, metadata.select_rows(np.zeros(variant_count, int)))
    # Unlike 1 - p, the sum of the other classes stays exact where p rounds to 1.
    complements = probabilities @ (1 - np.eye(probabilities.shape[1]))
    log_odds = np.log(probabilities + 1e-300) - np.log(complements + 1e-300)
    # Each occluder's drop in log odds is attributed to pixels in proportion to how much it changed them.
    map_variants = _build_occluded_variants(resize_to_square(image, MAP_SIZE)).astype(float)
    pixel_changes = np.linalg.norm(map_variants[1:] - map_variants[0], axis=-1)
    maps = np.tensordot((log_odds[0] - log_odds[1:]).clip(0).T, pixel_changes, 1)
    blur = _build_gaussians(MAP_SIZE, MAP_SIZE, SMOOTHING_SIGMA)
    return blur @ maps @ blur


def compute_attention_map(model: Ensemble, image: Image.Image) -> np.ndarray | None:
    """Return the mean attention of `model`'s members on `image` at `MAP_SIZE`, or None if none has any."""
    grids = [
        member.compute_attention(resize_to_square(image, member.architecture.size))
        for member in model.members
    ]
    maps = [_resize_map(grid * grid.size, (MAP_SIZE, MAP_SIZE)) for grid in grids if grid is not None]
    return np.mean(maps, axis=0) if maps else None


def find_peak(heatmap: np.ndarray) -> tuple[float, float]:
    """Return the (x, y) of `heatmap`'s maximum from the top left, as fractions of the width and height."""
    row, column = np.unravel_index(heatmap.argmax(), heatmap.shape)
    return float(column + 0.5) / heatmap.shape[1], float(row + 0.5) / heatmap.shape[0]


def resize_for_display(image: Image.Image) -> Image.Image:
    """Return `image` scaled down to at most `DISPLAY_SIZE` by `MAX_DISPLAY_LENGTH`, in either orientation."""
    scale = min(DISPLAY_SIZE / min(image.size), MAX_DISPLAY_LENGTH / max(image.size), 1)
    return image.resize((max(round(scale * image.width), 1), max(round(scale * image.height), 1)))


def draw_overlay(image: Image.Image, heatmap: np.ndarray) -> Image.Image:
    """Return `image` dimmed where `heatmap` is low, with a contour at half of its maximum."""
    intensity = _resize_map(heatmap / max(heatmap.max(), 1e-9), image.size)
    pixels = np.asarray(image) * (0.35 + 0.65 * np.minimum(2 * intensity, 1))[..., None]
    gradient_norm = np.hypot(*np.gradient(np.pad(intensity, 1, "edge")))[1:-1, 1:-1]
    pixels[np.abs(intensity - 0.5) < gradient_norm * max(min(image.size) / 250, 0.7)] = (0, 229, 255)
    return Image.fromarray(pixels.astype(np.uint8))


def _resize_map(heatmap: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    return np.asarray(Image.fromarray(heatmap.astype(np.float32)).resize(size, Image.Resampling.BILINEAR))


def _build_gaussians(count: int, size: int, sigma: float) -> np.ndarray:
    """Return `count` evenly spaced 1-D Gaussians, each sampled at `size` pixels."""
    centres, positions = (np.arange(count) + 0.5) / count, (np.arange(size) + 0.5) / size
    return np.exp(-(((positions - centres[:, None]) / sigma) ** 2) / 2).astype(np.float32)


def _build_occluded_variants(image: np.ndarray) -> np.ndarray:
    """Stack the square `image` and one occluded copy per grid cell."""
    axis = np.linspace(-1, 1, len(image))
    radius = np.hypot(axis[:, None], axis)
    # An outer ring estimates the skin colour and excludes a dermatoscope's dark corners.
    skin_colour = np.median(image[(radius > 0.8) & (radius < 1)], axis=0).astype(np.float32)
    profiles = _build_gaussians(GRID_SIZE, len(image), OCCLUDER_SIGMA)
    opacity = np.minimum(1.5 * np.einsum("ay,bx->abyx", profiles, profiles), 1)
    opacity = opacity.reshape(-1, *image.shape[:2], 1)
    return np.concatenate([image[None], (image + opacity * (skin_colour - image) + 0.5).astype(np.uint8)])
