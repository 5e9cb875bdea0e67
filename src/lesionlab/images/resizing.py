"""Resizing a decoded image to a network's input."""

import numpy as np
from PIL import Image

MIN_DECODE_SIZE = 224
"""No JPEG is decoded smaller than this, so that audit, train and predict all get the same pixels."""


def downsample_image(image: Image.Image, min_size: int) -> Image.Image:
    """Return `image` reduced by the largest power of two that keeps `min_size` pixels in each dimension.

    `min_size` is raised to `MIN_DECODE_SIZE`. JPEG decoding reduces in the same way, so all formats give
    similar pixels.
    """
    factor = compute_reduction_factor(image, min_size)
    return image.reduce(factor) if factor > 1 else image


def compute_reduction_factor(image: Image.Image, min_size: int) -> int:
    """Return the power of two by which `downsample_image` reduces `image`."""
    return 2 ** ((min(image.size) // max(min_size, MIN_DECODE_SIZE)) or 1).bit_length() // 2


def resize_to_square(image: Image.Image, size: int) -> np.ndarray:
    """Return `image` resized to `size` x `size` as uint8 HWC, uncropped because lesions reach the edge."""
    # Pillow rounds between its two passes and chooses their order. The ONNX export needs a fixed order.
    resized_horizontally = image.resize((size, image.height), Image.Resampling.BILINEAR)
    return np.array(resized_horizontally.resize((size, size), Image.Resampling.BILINEAR))
