"""Recognising image files by their suffix or their first bytes."""

import re
import stat
from pathlib import Path

DICOM_SUFFIXES = (".dcm", ".dicom")
RASTER_SUFFIXES = frozenset(
    {
        ".jpg",
        ".jpeg",
        ".jpe",
        ".jfif",
        ".jif",
        ".pjpeg",
        ".pjp",
        ".mpo",
        ".png",
        ".apng",
        ".bmp",
        ".dib",
        ".gif",
    }
    | {".tif", ".tiff", ".webp", ".heic", ".heif", ".hif", ".avif", ".ppm", ".pgm", ".pnm"}
    | {".jp2", ".j2k", ".j2c", ".jpf", ".jpx"}
)
UNSUPPORTED_SUFFIXES = frozenset(
    {".jxl", ".jxr", ".psd", ".dng", ".arw", ".cr2", ".cr3", ".crw", ".nef", ".nrw", ".orf", ".pef"}
    | {".raf", ".rw2", ".srw"}
)
"""Formats that are listed so that they are reported. Pillow would decode only a camera raw file's preview."""

HEADER_BYTES = 132
# A file without the preamble starts with one of the first elements of group 2 or group 8.
_DICOM_SIGNATURE = re.compile(
    rb".{128}DICM|\x02\0[\0\x01]\0(UL|OB)|\x08\0[\0\x05\x08\x12\x16]\0([A-Z]{2}|.\0\0\0)", re.DOTALL
)
_RASTER_SIGNATURE = re.compile(
    rb"\xff\xd8\xff|\x89PNG\r\n|GIF8[79]a|BM.{4}\0{4}|II[*+]\0|MM\0[*+]|RIFF.{4}WEBP"
    rb"|.{4}ftyp(hei[cxms]|mif1|avif)|\0\0\0\x0cjP  |\xff\x4f\xff\x51",
    re.DOTALL,
)


def get_suffix(name: str) -> str:
    """Return the part of the file name or path `name` from its last full stop, in lower case."""
    return name[name.rfind(".") :].lower() if "." in name else ""


def read_header(path: str | Path) -> bytes:
    """Return the first `HEADER_BYTES` of `path`, or no bytes if it is not a readable regular file."""
    try:
        # Opening a named pipe would block indefinitely.
        if not stat.S_ISREG(Path(path).stat().st_mode):
            return b""
        with Path(path).open("rb", buffering=0) as file:
            return file.read(HEADER_BYTES)
    except OSError, ValueError:
        return b""


def has_dicom_signature(header: bytes) -> bool:
    """Return whether a file that starts with `header` is DICOM."""
    return bool(_DICOM_SIGNATURE.match(header))


def has_image_signature(header: bytes) -> bool:
    """Return whether a file that starts with `header` is DICOM or in a common image format."""
    return has_dicom_signature(header) or bool(_RASTER_SIGNATURE.match(header))
