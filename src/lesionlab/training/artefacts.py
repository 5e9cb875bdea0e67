"""Random imaging artefacts that differ between clinics and say nothing about the diagnosis."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

BLUR_PROBABILITY, NOISE_PROBABILITY = 0.4, 0.25
FIELD_STOP_PROBABILITY, FRAME_PROBABILITY = 0.25, 0.08
RULER_PROBABILITY, PEN_PROBABILITY = 0.12, 0.08
PEN_COLOUR = (0.3, 0.15, 0.45)


def sample_uniform(batch: Tensor, low: float, high: float, *shape: int) -> Tensor:
    """Return uniform values between `low` and `high`, of `shape` for each item of `batch`, on its device."""
    return torch.empty(len(batch), *shape, device=batch.device).uniform_(low, high)


def add_artefacts(pixels: Tensor) -> Tensor:
    """Add blur or sharpening, noise, a pen mark, a ruler, a field stop and a frame, each to some images.

    `pixels` is (N, 3, S, S) in [0, 1], like the result.
    """

    def sample_values(low: float, high: float) -> Tensor:
        return sample_uniform(pixels, low, high, 1, 1, 1)

    def sample_mask(probability: float) -> Tensor:
        return sample_values(0, 1) < probability

    blurred = F.avg_pool2d(pixels, 3, stride=1, padding=1, count_include_pad=False)
    pixels = torch.lerp(pixels, blurred, sample_values(-1, 1) * sample_mask(BLUR_PROBABILITY))
    pixels = pixels + torch.randn_like(pixels) * (sample_values(0, 0.025) * sample_mask(NOISE_PROBABILITY))

    axis = torch.linspace(-1, 1, pixels.shape[2], device=pixels.device)
    x, y, angle = axis[None, :], axis[:, None], sample_values(0, 2 * math.pi)
    along, across = x * angle.cos() + y * angle.sin(), y * angle.cos() - x * angle.sin()

    pen_distance = torch.hypot((along - sample_values(0.6, 0.95)) / 0.1, across / sample_values(0.08, 0.5))
    pen_opacity = (2 - 2 * pen_distance).clamp(0, 1) * (
        sample_values(0.4, 0.9) * sample_mask(PEN_PROBABILITY)
    )
    pen_colour = torch.tensor(PEN_COLOUR).to(pixels.device, non_blocking=True).view(3, 1, 1)
    pixels = torch.lerp(pixels, pen_colour, pen_opacity)

    is_tick = ((along / sample_values(0.04, 0.14)) % 1 < 0.18) & (
        (across - sample_values(0.55, 0.9)).abs() < 0.04
    )
    transmission = 1 - 0.8 * (is_tick & sample_mask(RULER_PROBABILITY))
    radius = torch.hypot(
        (x - sample_values(-0.1, 0.1)) * sample_values(0.75, 1.3), y - sample_values(-0.1, 0.1)
    )
    shade = ((radius - sample_values(0.85, 1.3)) / sample_values(0.02, 0.3)).clamp(0, 1)
    transmission = transmission * (1 - shade * sample_mask(FIELD_STOP_PROBABILITY))
    is_frame = (x.abs() > sample_values(0.8, 1.1)) | (y.abs() > sample_values(0.8, 1.1))
    return (pixels * (transmission * ~(is_frame & sample_mask(FRAME_PROBABILITY)))).clamp_(0, 1)
