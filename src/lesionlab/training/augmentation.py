"""Random label-preserving transforms, applied to a whole batch at once."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from lesionlab.training.artefacts import add_artefacts, sample_uniform

LUMA_WEIGHTS = (0.299, 0.587, 0.114)
CROP_RANGES = {"full": (0.7, 1.1), "close": (0.4, 1.05), "strong": (0.4, 1.15)}
"""By kind of augmentation, the range of the crop's width as a fraction of the image's."""
MAX_LOG_GAMMA = 0.3
STRONG_EXPOSURE = 0.92
"""Below 1, so that the wider brightness range seldom saturates pale skin."""


def augment_batch(pixels: Tensor, kind: str, output_size: int) -> Tensor:
    """Return a random transform of each image, as (N, 3, `output_size`, `output_size`).

    Args:
        pixels: (N, 3, H, W) values in [0, 1].
        kind: A value of `Schedule.augmentation`.
        output_size: The width and height of the result.
    """
    if kind == "flips":
        for axis in (2, 3):
            is_flipped = torch.rand(len(pixels), 1, 1, 1, device=pixels.device) < 0.5
            pixels = torch.where(is_flipped, pixels.flip(axis), pixels)
    elif kind == "turns":
        pixels = _warp_images(pixels, output_size, crop_range=(1, 1), max_shift=0)
    elif kind == "strong":
        pixels = _warp_images(pixels, output_size, CROP_RANGES[kind], max_shift=0.12, max_stretch=1.15)
        gamma = sample_uniform(pixels, -MAX_LOG_GAMMA, MAX_LOG_GAMMA, 1, 1, 1).exp()
        pixels = add_artefacts(_adjust_colours(STRONG_EXPOSURE * pixels, strength=1.5) ** gamma)
    elif kind in CROP_RANGES:
        pixels = _adjust_colours(_warp_images(pixels, output_size, CROP_RANGES[kind], max_shift=0.1))
    if pixels.shape[2] != output_size:
        pixels = F.interpolate(pixels, output_size, mode="bilinear")
    return pixels.contiguous(memory_format=torch.channels_last)


def resize_pixels(pixels: Tensor, size: int) -> Tensor:
    """Return square (N, 3, H, W) `pixels` at `size`, antialiased as decoded images are."""
    if pixels.shape[2] == size:
        return pixels
    resized = F.interpolate(pixels, size, mode="bilinear", antialias=True)
    return resized.contiguous(memory_format=torch.channels_last)


def _warp_images(
    pixels: Tensor,
    output_size: int,
    crop_range: tuple[float, float],
    max_shift: float,
    max_stretch: float = 1,
) -> Tensor:
    angle = sample_uniform(pixels, 0, 2 * math.pi)
    mirror = torch.where(sample_uniform(pixels, 0, 1) < 0.5, -1, 1)
    cos, sin = angle.cos(), angle.sin()
    rotation = torch.stack([cos * mirror, -sin, sin * mirror, cos], 1).view(-1, 2, 2)
    linear = rotation * sample_uniform(pixels, *crop_range, 1, 1)
    if max_stretch > 1:
        # Images are resized to squares, so their distortion depends on the camera's aspect ratio.
        linear = linear * sample_uniform(pixels, 1 / max_stretch, max_stretch, 2, 1)
    affine = torch.cat([linear, sample_uniform(pixels, -max_shift, max_shift, 2, 1)], 2)
    grid = F.affine_grid(affine, [len(pixels), 3, output_size, output_size], align_corners=False)
    return F.grid_sample(pixels, grid, padding_mode="reflection", align_corners=False)


def _adjust_colours(pixels: Tensor, strength: float = 1) -> Tensor:
    """Change saturation, contrast, brightness and colour balance, as one affine map of the channels."""

    def sample_factor(deviation: float, channel_count: int = 1) -> Tensor:
        return sample_uniform(pixels, 1 - strength * deviation, 1 + strength * deviation, channel_count, 1)

    saturation, contrast, gain = (
        sample_factor(0.2),
        sample_factor(0.2),
        sample_factor(0.2) * sample_factor(0.08, 3),
    )
    flat = pixels.flatten(2)
    mix = saturation * torch.eye(3, device=flat.device) + (1 - saturation) * torch.tensor(LUMA_WEIGHTS).to(
        flat.device, non_blocking=True
    )
    offset = (1 - contrast) * flat.mean(2, keepdim=True)
    return torch.baddbmm(gain * offset, gain * contrast * mix, flat).clamp_(0, 1).view_as(pixels)
