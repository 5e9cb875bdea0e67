"""DICOM tags and pixel data. pydicom is slow to import, so it is imported inside the functions."""

import io
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

import numpy as np
from PIL.JpegImagePlugin import JpegImageFile, get_sampling

from lesionlab.images import formats

if TYPE_CHECKING:
    from pydicom import Dataset

UNITS_PER_YEAR = {"": 1, "Y": 1, "M": 12, "W": 52.18, "D": 365.25}
_SEXES = {"M": "male", "F": "female"}
_UNSPECIFIC_SITE = re.compile(
    r"(entire )?(skin|whole ?body|body|extremity|limb|unknown|other)( structure| nos)?( ?\(.*\))?",
    re.IGNORECASE,
)
_ADOBE_RGB_MARKER = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x00"
"""The JPEG segment that declares that the components have no colour transform."""


class Frame(NamedTuple):
    """The first frame of a DICOM file."""

    pixels: bytes | np.ndarray
    """An 8-bit JPEG stream, or greyscale or RGB pixels as unsigned integers or floats from 0 to 1."""
    icc_profile: bytes | None
    is_reducible: bool = False
    """Whether the stream may be decoded at a reduced size."""


class UndecodableDicom(Exception):
    """A DICOM file cannot be decoded. The message is a short reason that contains no path."""


def is_dicom(file: str | Path | bytes) -> bool:
    """Return whether `file` is DICOM: by suffix if it is a path with an image suffix, else by signature."""
    if isinstance(file, bytes):
        return formats.has_dicom_signature(file)
    if (suffix := formats.get_suffix(str(file))) in formats.RASTER_SUFFIXES:
        return False
    return suffix in formats.DICOM_SUFFIXES or formats.has_dicom_signature(formats.read_header(file))


def read_tags(file: str | Path | BinaryIO) -> dict[str, str]:
    """Return the `patient`, `age` (in years), `sex` and `site` tags of `file`.

    A tag that is missing or cannot be parsed is `""`; a damaged file raises no error.
    """
    import pydicom

    readers: dict[str, Callable[[Dataset], str]] = {
        "patient": lambda header: _read_text(header, "PatientID"),
        "age": _read_age,
        "sex": lambda header: _SEXES.get(_read_text(header, "PatientSex")[:1].upper(), ""),
        "site": _read_site,
    }
    tags = dict.fromkeys(readers, "")
    # pydicom raises many exception types and parses values lazily, so one bad tag does not affect the others.
    with suppress(Exception):
        header = pydicom.dcmread(file, stop_before_pixels=True, force=True)
        for name, read_tag in readers.items():
            with suppress(Exception):
                tags[name] = read_tag(header)
    return tags


def _read_text(header: Dataset, keyword: str) -> str:
    return str(header.get(keyword) or "").strip()


def _read_site(header: Dataset) -> str:
    """Return the first site that names a region. Dermoscopy devices often set `BodyPartExamined` to SKIN."""
    sites = [_read_text(header, "BodyPartExamined")]
    for keyword in ("AnatomicRegionSequence", "PrimaryAnatomicStructureSequence"):
        sites += [_read_text(item, "CodeMeaning") for item in header.get(keyword) or ()]
    return min(filter(None, sites), key=lambda site: bool(_UNSPECIFIC_SITE.fullmatch(site)), default="")


def _read_age(header: Dataset) -> str:
    if age := re.fullmatch(r"(\d+)([YMWD]?)", _read_text(header, "PatientAge").upper()):
        return f"{round(int(age[1]) / UNITS_PER_YEAR[age[2]], 2):g}"
    birth_date, study_date = (
        datetime.strptime(_read_text(header, tag), "%Y%m%d") for tag in ("PatientBirthDate", "StudyDate")
    )
    years = (
        study_date.year
        - birth_date.year
        - ((study_date.month, study_date.day) < (birth_date.month, birth_date.day))
    )
    return str(years) if years >= 0 else ""


def read_first_frame(file: BinaryIO, check_size: Callable[[int, int], None]) -> Frame:
    """Read the first frame of a DICOM file.

    Args:
        file: The open file.
        check_size: Receives the width and height before any decoding, and raises to reject the image.

    Returns:
        The frame. Where a compressed stream and `PhotometricInterpretation` disagree, the stream decides.

    Raises:
        UndecodableDicom: `file` has no pixel data, or needs a decoder that is not installed.
    """
    import pydicom
    from pydicom import uid
    from pydicom.encaps import get_frame

    dataset = pydicom.dcmread(file, defer_size="1 MB", force=True)
    if "PixelData" not in dataset:
        raise UndecodableDicom("the DICOM file contains no image")
    check_size(dataset.Columns, dataset.Rows)
    if "TransferSyntaxUID" not in dataset.file_meta:
        is_implicit, _ = dataset.original_encoding
        dataset.file_meta.TransferSyntaxUID = (
            uid.ImplicitVRLittleEndian if is_implicit else uid.ExplicitVRLittleEndian
        )

    syntax, interpretation = dataset.file_meta.TransferSyntaxUID, dataset.PhotometricInterpretation
    profile = dataset.get("ICCProfile")
    is_jpeg = syntax in (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit) and dataset.BitsStored == 8
    if is_jpeg or syntax in uid.JPEG2000TransferSyntaxes:
        stream = get_frame(dataset.PixelData, 0, number_of_frames=int(dataset.get("NumberOfFrames") or 1))
        if not is_jpeg:
            if _has_jpeg2000_colour_transform(stream):
                dataset.PhotometricInterpretation = "RGB"  # The decoder inverts that transform.
        elif interpretation.startswith("YBR"):
            # As in ISIC 2020. The caller decodes it at reduced size, where pydicom would convert every pixel.
            return Frame(stream, profile, is_reducible=True)
        elif (header := JpegImageFile(io.BytesIO(stream))).mode == "RGB" or interpretation == "RGB":
            # A decoder assumes YCbCr if the stream declares nothing, but then the tag is the only evidence.
            if get_sampling(header) == 0 and not {"jfif", "adobe"} & header.info.keys():
                stream = stream[:2] + _ADOBE_RGB_MARKER + stream[2:]
            return Frame(stream, profile)
    return Frame(_decode_pixels(dataset), profile)


def _has_jpeg2000_colour_transform(stream: bytes) -> bool:
    """Return the multiple component transform flag of the COD segment (ISO 15444-1, A.6.1)."""
    offset = stream.index(b"\xff\x4f\xff\x51") + 2
    while offset < len(stream) and stream[offset : offset + 2] != b"\xff\x52":
        offset += 2 + int.from_bytes(stream[offset + 2 : offset + 4])
    return bool(stream[offset + 8])


def _decode_pixels(dataset: Dataset) -> np.ndarray:
    from pydicom.pixels import apply_color_lut, get_decoder, pixel_array
    from pydicom.uid import JPEGExtended12Bit

    syntax, interpretation = dataset.file_meta.TransferSyntaxUID, dataset.PhotometricInterpretation
    decoders = set(get_decoder(syntax).available_plugins)
    if syntax == JPEGExtended12Bit and dataset.BitsStored > 8:
        decoders -= {"pillow", "gdcm"}
    if syntax.is_compressed and not decoders:
        raise UndecodableDicom(f"no decoder is installed for DICOM in {syntax.name}")

    values = pixel_array(dataset, index=0)  # YBR comes back as RGB.
    if interpretation.startswith("MONOCHROME"):
        grey = _apply_window(values, dataset)
        return 1 - grey if interpretation == "MONOCHROME1" else grey
    if interpretation == "PALETTE COLOR":
        return apply_color_lut(values, dataset)
    return (
        values if dataset.BitsStored == 8 == dataset.BitsAllocated else _scale_by_bit_depth(values, dataset)
    )


def _scale_by_bit_depth(values: np.ndarray, dataset: Dataset) -> np.ndarray:
    return np.clip(values / np.float32(2**dataset.BitsStored - 1), 0, 1)


def _apply_window(values: np.ndarray, dataset: Dataset) -> np.ndarray:
    from pydicom.pixels import apply_modality_lut

    if dataset.get("WindowCenter") is not None and dataset.get("WindowWidth") is not None:
        # The standard's linear window (PS3.3 C.11.2.1.2). pydicom's returns a range that it does not report.
        values = apply_modality_lut(values, dataset)
        centre, width = (float(np.ravel(dataset.get(tag))[0]) for tag in ("WindowCenter", "WindowWidth"))
        return np.clip((values - (centre - 0.5)) / max(width - 1, 1e-6) + 0.5, 0, 1)
    if dataset.BitsStored <= 8 and not dataset.PixelRepresentation:
        return _scale_by_bit_depth(values, dataset)
    # Images of high bit depth seldom use their full range, so viewers apply min-max scaling.
    values = apply_modality_lut(values, dataset).astype(np.float32)
    return (values - values.min()) / (np.ptp(values) or 1)
