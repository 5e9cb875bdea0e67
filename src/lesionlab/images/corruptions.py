"""Image corruptions that simulate other cameras and poor acquisition, for robustness tests.

Sizes are relative to the image, so that the effect does not depend on its resolution.
"""

import io
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageFilter

Corruption = Callable[[Image.Image], Image.Image]


def blur_image(image: Image.Image) -> Image.Image:
    """Return `image` with a Gaussian blur whose radius is 1% of its shorter edge."""
    return image.filter(ImageFilter.GaussianBlur(0.01 * min(image.size)))


def compress_image(image: Image.Image) -> Image.Image:
    """Return `image` after a JPEG round trip at quality 20."""
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=20)
    return Image.open(buffer).convert("RGB")


def create_tint(red: float, green: float, blue: float) -> Corruption:
    """Return a corruption that multiplies the channels by `red`, `green` and `blue`, clipping at 255."""
    lookup_table = (
        np.outer([red, green, blue], np.arange(256)).round().clip(max=255).astype(int).ravel().tolist()
    )
    return lambda image: image.point(lookup_table)


def rotate_image(image: Image.Image) -> Image.Image:
    """Return `image` rotated by 45 degrees, with reflection padding so that only the angle changes."""
    width, height = image.size
    padding = max(width, height) // 2
    padded = Image.fromarray(
        np.pad(np.asarray(image), ((padding, padding), (padding, padding), (0, 0)), "reflect")
    )
    return padded.rotate(45, Image.Resampling.BILINEAR).crop(
        (padding, padding, padding + width, padding + height)
    )


def add_vignette(image: Image.Image) -> Image.Image:
    """Return `image` with black corners, like the circular field of view of a dermoscope."""
    y, x = (np.linspace(-1, 1, length) for length in image.size[::-1])
    gain = np.clip((1.15 - np.hypot(y[:, None], x)) / 0.15, 0, 1)
    return Image.fromarray((np.asarray(image) * gain[..., None]).astype(np.uint8))


CORRUPTIONS: dict[str, Corruption] = {
    "blur": blur_image,
    "compression": compress_image,
    "darker": create_tint(0.7, 0.7, 0.7),
    "brighter": create_tint(1.25, 1.25, 1.25),
    "warm cast": create_tint(1.1, 1, 0.85),
    "cool cast": create_tint(0.85, 1, 1.1),
    "rotation": rotate_image,
    "dark corners": add_vignette,
}
