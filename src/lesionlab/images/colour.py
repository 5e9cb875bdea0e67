"""Conversion of an image's colours to sRGB through its embedded ICC profile."""

import io
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

if TYPE_CHECKING:
    from PIL.ImageCms import ImageCmsTransform

_MODE_BY_COLOUR_SPACE = {b"RGB ": "RGB", b"CMYK": "CMYK", b"GRAY": "L"}


def convert_to_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    """Return the opaque 8-bit `image` in the mode RGB, converted from the ICC `profile` to sRGB.

    As in a web browser, a profile that is damaged or describes another colour space is ignored.
    """
    # Converters often leave the old RGB profile in a CMYK file; bytes 16 to 20 name its colour space.
    mode = "RGB" if image.mode == "P" else image.mode
    is_applicable = profile and _MODE_BY_COLOUR_SPACE.get(profile[16:20]) == mode
    if is_applicable and (transform := _build_transform(profile, mode)):
        return transform.apply(image if image.mode == mode else image.convert(mode))
    return image if image.mode == "RGB" else image.convert("RGB")


@lru_cache(maxsize=16)
def _build_transform(profile: bytes, mode: str) -> ImageCmsTransform | None:
    """Return the transform to sRGB, or None if `profile` is damaged or is itself a variant of sRGB."""
    from PIL import ImageCms

    try:
        transform = ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB")
    except ImageCms.PyCMSError:
        return None
    if mode == "RGB":
        # Most tagged photographs are sRGB. Converting them would only add time and rounding error.
        colour_cube = (40 + 25 * np.indices((8, 8, 8), np.uint8)).reshape(3, 64, 8).transpose(1, 2, 0)
        if np.abs(np.asarray(transform.apply(Image.fromarray(colour_cube)), int) - colour_cube).max() <= 1:
            return None
    return transform
