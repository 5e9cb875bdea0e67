"""Decoding an image to sRGB, as an image viewer would display it.

`predict` imports this module at startup, so the HEIC and DICOM libraries load only when a file needs them.
"""

import io
import stat
import threading
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from lesionlab.images import dicom, formats
from lesionlab.images.colour import convert_to_srgb
from lesionlab.images.resizing import MIN_DECODE_SIZE, compute_reduction_factor
from lesionlab.runtime.files import hash_file

MAX_PIXELS = 150_000_000
MAX_DIMENSION = 100_000
LARGE_IMAGE_PIXELS = 32_000_000
"""Larger files are decoded one at a time and downsampled at once, which bounds the memory of all threads."""
_STRIP_ROWS = 256
"""A multiple of every reduction factor."""

ImageSource = Path | bytes | Image.Image | np.ndarray
"""`bytes` are the contents of a file."""

# Pillow would try every plug-in on a file, whatever its name, and some of them start other programs.
_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "AVIF", "GIF", "JPEG2000", "PPM")
_EXIF_TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
TOO_LARGE_REASON = f"over {MAX_PIXELS // 1_000_000} megapixels"
_TRUNCATED_REASON = "the file is cut off"
# A caller may pass one lazily opened image twice, and two threads cannot read its file at once.
_load_lock = threading.Lock()
_large_image_lock = threading.RLock()

# Pillow warns of a decompression bomb at 89 megapixels, which phone cameras exceed. MAX_PIXELS is the limit.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
# glibc keeps freed blocks of up to 32 MiB in a heap per thread, so each would retain its largest image.
Image.core.set_block_size(max(Image.core.get_block_size(), 64 * 2**20))


class UnreadableImage(Exception):
    """An image cannot be decoded. The message is a short reason that contains no path."""


def open_image(source: ImageSource, min_size: int) -> Image.Image:
    """Decode an image to sRGB and apply its EXIF orientation.

    Args:
        source: A path, the contents of a file, a Pillow image, or an HW or HWC array. It is not modified.
        min_size: A large JPEG, or any file over `LARGE_IMAGE_PIXELS`, is decoded at reduced resolution,
            keeping at least this many pixels, and at least `MIN_DECODE_SIZE`, in each dimension.

    Returns:
        A new RGB image.

    Raises:
        UnreadableImage: `source` is missing, damaged, in an unsupported format or over `MAX_PIXELS`.
    """
    min_size = max(min_size, MIN_DECODE_SIZE)
    try:
        if isinstance(source, np.ndarray):
            return _convert_to_rgb(_convert_array(source))
        if isinstance(source, Image.Image):
            _check_dimensions(*source.size)
            with _load_lock:
                source.load()
            oriented = _convert_to_rgb(_apply_exif_orientation(source))
            return oriented.copy() if oriented is source else oriented
        if isinstance(source, bytes):
            return _decode_file(io.BytesIO(source), "", min_size)
        _check_regular_file(source)
        with source.open("rb") as file:
            return _decode_file(file, formats.get_suffix(source.name), min_size)
    except UnreadableImage:
        raise
    except Exception as error:  # Decoders raise almost any type on damaged bytes.
        raise UnreadableImage(_describe_error(error)) from error


def hash_image_file(path: Path) -> bytes:
    """Return the 32-byte SHA-256 digest of `path`. Raises `UnreadableImage` if it cannot be read."""
    try:
        _check_regular_file(path)
        return bytes.fromhex(hash_file(path))
    except (OSError, ValueError) as error:
        raise UnreadableImage(_describe_error(error)) from error


def _check_regular_file(path: Path) -> None:
    # Opening a named pipe would block indefinitely.
    if not stat.S_ISREG(path.stat().st_mode):
        raise UnreadableImage("not a file")


def _describe_error(error: Exception) -> str:
    if isinstance(error, Image.DecompressionBombError):
        return TOO_LARGE_REASON
    if isinstance(error, UnidentifiedImageError):
        return "not an image in a known format"
    if isinstance(error, dicom.UndecodableDicom):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return error.strerror.lower()
    return _TRUNCATED_REASON if "truncated" in str(error).lower() else "the image is damaged"


def _check_dimensions(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise UnreadableImage(TOO_LARGE_REASON)
    if max(width, height) > MAX_DIMENSION:
        raise UnreadableImage(f"a side is over {MAX_DIMENSION:,} pixels")
    if width * height == 0:
        raise UnreadableImage("the image has no pixels")


def _decode_file(file: BinaryIO, suffix: str, min_size: int) -> Image.Image:
    if not (header := file.read(formats.HEADER_BYTES)):
        raise UnreadableImage("the file is empty")
    if suffix in formats.UNSUPPORTED_SUFFIXES:
        raise UnreadableImage(f"{suffix} files are not supported; export the image as JPEG or PNG")
    if suffix in formats.DICOM_SUFFIXES and not formats.has_image_signature(header):
        raise UnreadableImage("not a DICOM file")
    file.seek(0)
    with ExitStack() as stack:

        def reserve_memory(width: int, height: int) -> None:
            _check_dimensions(width, height)
            if width * height > LARGE_IMAGE_PIXELS:
                stack.enter_context(_large_image_lock)

        if formats.has_dicom_signature(header):
            image = _decode_dicom(file, min_size, reserve_memory)
        else:
            image = _apply_exif_orientation(_decode_stream(file, min_size, reserve_memory))
        if image.width * image.height <= LARGE_IMAGE_PIXELS:
            return _convert_to_rgb(image)
        # Rebinding the name frees the full-size pixels before the lock is released.
        image = _downsample_in_strips(image, compute_reduction_factor(image, min_size))
    return image  # noqa: RET504


def _decode_dicom(file: BinaryIO, min_size: int, reserve_memory: Callable[[int, int], None]) -> Image.Image:
    pixels, profile, is_reducible = dicom.read_first_frame(file, reserve_memory)
    if isinstance(pixels, np.ndarray):
        image = _convert_array(pixels)
    else:
        image = _decode_stream(
            io.BytesIO(pixels), min_size if is_reducible else MAX_DIMENSION, reserve_memory
        )
    if profile:
        image.info["icc_profile"] = profile
    return image


def _decode_stream(file: BinaryIO, min_size: int, reserve_memory: Callable[[int, int], None]) -> Image.Image:
    # Detect HEIF by content, because phones and mail programs save HEIC files with the suffix .jpg.
    header = file.read(formats.HEADER_BYTES)
    file.seek(0)
    image: Image.Image
    if header[4:8] == b"ftyp" and b"avi" not in header[: int.from_bytes(header[:4])]:
        from pillow_heif import HeifImageFile

        image = HeifImageFile(file)
    else:
        image = Image.open(file, formats=_FORMATS)
    _check_dimensions(*image.size)
    is_jpeg = image.format in ("JPEG", "MPO")
    # A progressive JPEG is buffered at full size, even if it is decoded at a reduced one.
    if not is_jpeg or image.info.get("progressive"):
        reserve_memory(*image.size)
    if is_jpeg:
        image.draft(None, (min_size, min_size))
        reserve_memory(*image.size)

        def read_or_raise(count: int) -> bytes:
            if data := file.read(count):
                return data
            raise UnreadableImage(_TRUNCATED_REASON)

        # Notebooks often set Pillow's LOAD_TRUNCATED_IMAGES, with which its reader pads a truncated file.
        image.load_read = read_or_raise  # type: ignore[attr-defined]
    elif image.format == "JPEG2000" and (deep_image := _decode_deep_jpeg2000(file)):
        return deep_image
    image.load()
    return image


def _decode_deep_jpeg2000(file: BinaryIO) -> Image.Image | None:
    """Decode colour above 8 bits, which Pillow does not support. Return None for other files."""
    import openjpeg

    file.seek(0)
    parameters = openjpeg.get_parameters(stream := file.read())
    if (bit_depth := int(parameters["precision"])) <= 8 or parameters["samples_per_pixel"] == 1:
        return None
    return _convert_array((openjpeg.decode(stream) >> (bit_depth - 8)).astype(np.uint8))


def _apply_exif_orientation(image: Image.Image) -> Image.Image:
    # ImageOps.exif_transpose also rewrites the EXIF block, which fails on tags that viewers ignore.
    transpose = _EXIF_TRANSPOSES.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    return image if transpose is None else image.transpose(transpose)


def _downsample_in_strips(image: Image.Image, factor: int) -> Image.Image:
    """Return `_convert_to_rgb(image).reduce(factor)` without making a full-size copy."""
    if image.mode in ("I", "F"):  # Their white level depends on the maximum of the whole image.
        image = _convert_array(np.asarray(image))
    reduced = Image.new("RGB", (-(-image.width // factor), -(-image.height // factor)))
    for top in range(0, image.height, _STRIP_ROWS):
        strip = image.crop((0, top, image.width, min(top + _STRIP_ROWS, image.height)))
        reduced.paste(_convert_to_rgb(strip).reduce(factor), (0, top // factor))
    return reduced


def _convert_to_rgb(image: Image.Image) -> Image.Image:
    profile = image.info.get("icc_profile")
    if image.mode.startswith(("I", "F")):
        # Pillow's conversion clips these modes at 255, which makes a 16-bit image white.
        image = _convert_array(np.asarray(image))
    if image.has_transparency_data:
        background = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(background, image.convert("RGBA")).convert("RGB")
    return convert_to_srgb(image, profile)


def _convert_array(array: np.ndarray) -> Image.Image:
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (3, 4))):
        raise UnreadableImage(f"an array of shape {array.shape} is not height x width x channels")
    _check_dimensions(array.shape[1], array.shape[0])
    return Image.fromarray(array if array.dtype == np.uint8 else _scale_to_uint8(array))


def _scale_to_uint8(array: np.ndarray) -> np.ndarray:
    if array.dtype.kind not in "buif" or not np.isfinite(array).all() or array.min() < 0:
        raise UnreadableImage("pixel values are negative or not numbers")
    if array.max() > 65535:
        raise UnreadableImage("pixel values go beyond 16 bits")
    if (array.dtype.kind, array.itemsize) == ("u", 2) or array.max() > 255:
        white_level = 65535
    else:
        white_level = 1 if array.dtype.kind in "bf" and array.max() <= 1 else 255
    return np.rint(array.astype(np.float32) * (255 / white_level)).astype(np.uint8)
