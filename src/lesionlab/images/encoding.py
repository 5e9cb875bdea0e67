"""Encoding images for embedding in HTML and JSON."""

import base64
import io
from pathlib import Path

import numpy as np
from PIL import Image

from lesionlab.images.decoding import UnreadableImage, open_image

THUMBNAIL_SIZE = 256


def encode_data_uri(content: bytes, media_type: str) -> str:
    """Return the data URI of `content`, a file of `media_type`."""
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def encode_jpeg_uri(image: Image.Image) -> str:
    """Return a JPEG data URI of the pixels of `image`, without metadata, which may identify the patient."""
    buffer = io.BytesIO()
    Image.fromarray(np.asarray(image)).save(buffer, "JPEG", quality=88)
    return encode_data_uri(buffer.getvalue(), "image/jpeg")


def encode_thumbnail(path: str) -> str:
    """Return a thumbnail of the image at `path` as a data URI, or "" if the file is unreadable."""
    try:
        image = open_image(Path(path), THUMBNAIL_SIZE)
    except UnreadableImage:
        return ""
    image.thumbnail((THUMBNAIL_SIZE, THUMBNAIL_SIZE))
    return encode_jpeg_uri(image)
