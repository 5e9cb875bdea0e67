import io

import numpy as np
import openjpeg
import pytest
from PIL import Image
from pydicom import Dataset, dcmread, uid
from pydicom.encaps import encapsulate
from pydicom.pixels import convert_color_space

from lesionlab.datasets.readers.metadata import read_metadata
from lesionlab.datasets.synthetic import draw_lesion
from lesionlab.images.decoding import UnreadableImage, open_image
from lesionlab.images.dicom import is_dicom, read_tags
from lesionlab.images.discovery import find_images

RGB = np.asarray(draw_lesion("mel", np.random.default_rng(0), size=(80, 60)))
RAMP = np.tile(np.arange(256, dtype=np.uint8), (4, 1))


def write_dicom(
    directory, values=RGB, interpretation="RGB", bits=8, stream=None, syntax=uid.JPEGBaseline8Bit, **tags
):
    dataset = Dataset()
    dataset.SOPClassUID = uid.SecondaryCaptureImageStorage
    dataset.set_pixel_data(values, interpretation, bits)
    dataset.update(tags)
    if stream:
        dataset.file_meta.TransferSyntaxUID = syntax
        dataset.PixelData = encapsulate([stream], fragments_per_frame=2)
    dataset.save_as(directory / "x.dcm", enforce_file_format=True)
    return directory / "x.dcm"


def encode_jpeg(values, **options):
    encoded = io.BytesIO()
    Image.fromarray(values).save(encoded, "JPEG", quality=95, **options)
    return encoded.getvalue()


def compute_mean_error(path, expected):
    expected = expected if expected.ndim == 3 else expected[..., None]
    return np.abs(np.asarray(open_image(path, 64), float) - expected).mean()


def test_dicom_is_detected_by_suffix():
    assert [is_dicom(name) for name in ("a.DCM", "a.dicom", "a.dcm.jpg")] == [True, True, False]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, RGB),
        ({"values": np.stack([RGB, 255 - RGB])}, RGB),
        ({"values": RGB.astype(np.uint16) * 16, "bits": 12}, RGB),
        ({"values": convert_color_space(RGB, "RGB", "YBR_FULL"), "interpretation": "YBR_FULL"}, RGB),
        ({"stream": encode_jpeg(RGB), "PhotometricInterpretation": "YBR_FULL_422"}, RGB),
        ({"stream": encode_jpeg(RGB, keep_rgb=True)}, RGB),
        ({"values": RAMP // 2, "interpretation": "MONOCHROME2"}, RAMP // 2),
        ({"values": RAMP, "interpretation": "MONOCHROME1"}, 255 - RAMP),
        ({"values": RAMP.astype(np.int16) * 4 - 500, "interpretation": "MONOCHROME2", "bits": 16}, RAMP),
        (
            {
                "values": RAMP,
                "interpretation": "MONOCHROME2",
                "WindowCenter": [64, 9],
                "WindowWidth": [128, 9],
            },
            np.minimum(RAMP * 2.0, 255),
        ),
    ],
    ids=["rgb", "frames", "12-bit", "ybr", "jpeg", "jpeg-rgb", "grey", "inverted", "signed", "window"],
)
def test_pixels_match_the_displayed_image(tmp_path, options, expected):
    assert compute_mean_error(write_dicom(tmp_path, **options), expected) < 2.5


def test_palette(tmp_path):
    ramp = np.arange(256, dtype="<u2") * 257
    tags = {}
    for colour, table in {"Red": ramp, "Green": ramp[::-1], "Blue": ramp * 0}.items():
        tags[f"{colour}PaletteColorLookupTableDescriptor"] = [256, 0, 16]
        tags[f"{colour}PaletteColorLookupTableData"] = table.tobytes()
    path = write_dicom(tmp_path, RAMP, "PALETTE COLOR", **tags)
    assert compute_mean_error(path, np.dstack([RAMP, 255 - RAMP, RAMP * 0])) == 0


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"Rows": 13_000, "Columns": 13_000}, "over 150 megapixels"),
        ({"stream": encode_jpeg(RGB)[:-400], "PhotometricInterpretation": "YBR_FULL_422"}, "cut off"),
        ({"Rows": 600}, "damaged"),
    ],
)
def test_unreadable_pixels(tmp_path, options, reason):
    with pytest.raises(UnreadableImage, match=reason):
        open_image(write_dicom(tmp_path, **options), 64)


def test_tags(tmp_path):
    path = write_dicom(tmp_path, PatientID="007", PatientAge="045Y", PatientSex="F", BodyPartExamined="TORSO")
    assert read_tags(path) == {"patient": "007", "age": "45", "sex": "female", "site": "TORSO"}


@pytest.mark.parametrize(
    ("tags", "age"),
    [
        ({"PatientAge": "018M"}, "1.5"),
        ({"PatientBirthDate": "19700615", "StudyDate": "20200614"}, "49"),
        ({"PatientBirthDate": "19700615"}, ""),
    ],
)
def test_age_in_years(tmp_path, tags, age):
    assert read_tags(write_dicom(tmp_path, **tags)) == {"patient": "", "age": age, "sex": "", "site": ""}


def test_damaged_file(tmp_path):
    (tmp_path / "x.dcm").write_bytes(b"no DICOM here")
    assert set(read_tags(tmp_path / "x.dcm").values()) == {""}
    with pytest.raises(UnreadableImage, match="not a DICOM file"):
        open_image(tmp_path / "x.dcm", 64)


def test_tags_provide_prediction_metadata(tmp_path):
    path = write_dicom(tmp_path, PatientAge="045Y", PatientSex="F", BodyPartExamined="CHEST")
    assert read_metadata(None, ["x.dcm"], [path])[["age", "sex", "site"]].to_numpy().tolist() == [
        [45, "female", "torso"]
    ]


def remove_jpeg_colour_markers(stream):
    """Drop the Adobe segment of an RGB stream, and number its components, so that it declares no colours."""
    start = stream.index(b"\xff\xee")
    stream = stream[:start] + stream[start + 16 :]
    stream = stream.replace(b"R\x11\0G\x11\0B\x11\0", b"\1\x11\0\2\x11\0\3\x11\0")
    return stream.replace(b"R\0G\0B\0", b"\1\0\2\0\3\0")


@pytest.mark.parametrize(
    ("stream", "interpretation"),
    [
        (encode_jpeg(RGB), "RGB"),
        (encode_jpeg(RGB, subsampling=0), "RGB"),
        (b"\xff\xd8" + encode_jpeg(RGB)[20:], "RGB"),
        (encode_jpeg(RGB), "MONOCHROME2"),
        (encode_jpeg(RGB, keep_rgb=True), "YBR_FULL"),
        (remove_jpeg_colour_markers(encode_jpeg(RGB, keep_rgb=True)), "RGB"),
    ],
    ids=["jfif", "jfif-444", "subsampled", "monochrome-tag", "adobe-rgb", "undeclared-rgb"],
)
@pytest.mark.parametrize("syntax", [uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit])
def test_jpeg_stream_decides_the_colours(tmp_path, stream, interpretation, syntax):
    path = write_dicom(tmp_path, stream=stream, syntax=syntax, PhotometricInterpretation=interpretation)
    assert compute_mean_error(path, RGB) < 2.5


@pytest.mark.parametrize("bits", [8, 12, 16])
@pytest.mark.parametrize(
    ("interpretation", "use_mct"), [("RGB", False), ("RGB", True), ("YBR_RCT", True), ("YBR_FULL", True)]
)
def test_jpeg_2000(tmp_path, bits, interpretation, use_mct):
    expected = RGB.copy()
    expected[:20] = 255
    values = np.rint(expected / 255 * (2**bits - 1)).astype(np.uint8 if bits == 8 else np.uint16)
    stream = openjpeg.encode(values, bits, photometric_interpretation=1, use_mct=use_mct)
    options = {"stream": stream, "syntax": uid.JPEG2000Lossless, "PhotometricInterpretation": interpretation}
    (tmp_path / "x.j2k").write_bytes(stream)
    for path in (write_dicom(tmp_path, values, bits=bits, **options), tmp_path / "x.j2k"):
        assert compute_mean_error(path, expected) < 0.5


@pytest.mark.parametrize("name", ["IM000001", "1.2.840.113619.2.55"])
@pytest.mark.parametrize("has_preamble", [True, False])
def test_dicom_without_a_suffix(tmp_path, name, has_preamble):
    path = write_dicom(tmp_path, PatientID="007").rename(tmp_path / name)
    if not has_preamble:
        Dataset(dcmread(path)).save_as(path, implicit_vr=True)
        assert b"DICM" not in path.read_bytes()[:132]
    assert find_images(tmp_path) == [path]
    assert is_dicom(path)
    assert read_tags(path)["patient"] == "007"
    assert compute_mean_error(path, RGB) == 0


@pytest.mark.parametrize(
    ("body_part", "region", "expected"),
    [("SKIN", "Skin of back", "Skin of back"), ("", "Back", "Back"), ("CHEST", "Skin", "CHEST")],
)
def test_most_specific_site_is_read(tmp_path, body_part, region, expected):
    item = Dataset()
    item.CodeMeaning = region
    path = write_dicom(tmp_path, BodyPartExamined=body_part, AnatomicRegionSequence=[item])
    assert read_tags(path)["site"] == expected
