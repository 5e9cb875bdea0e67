import os

import pytest
from PIL import Image

from lesionlab.errors import InputError
from lesionlab.images.decoding import UnreadableImage, open_image
from lesionlab.images.discovery import MAX_DIRECTORY_DEPTH, find_images

COLOUR = (200, 120, 90)


@pytest.mark.parametrize(
    ("name", "image_format"),
    [
        *[("a.JFIF", "JPEG"), ("a.avif", "AVIF"), ("a.jp2", "JPEG2000"), ("a.gif", "GIF"), ("a.ppm", "PPM")],
        *[("photo", "JPEG"), ("scan.001", "TIFF"), ("download", "AVIF"), ("a.jpg_large", "WEBP")],
        *[("avif.jpg", "AVIF"), ("png.dcm", "PNG")],
    ],
)
def test_image_is_listed_and_decoded(tmp_path, name, image_format):
    Image.new("RGB", (32, 32), COLOUR).save(tmp_path / name, image_format)
    assert find_images(tmp_path) == [tmp_path / name]
    assert open_image(tmp_path / name, 32).getpixel((9, 9)) == pytest.approx(COLOUR, abs=3)


def test_other_files_are_not_listed(tmp_path):
    for name, content in {
        "README": b"BMI and age are in the table",
        "DICOMDIR": bytes(128) + b"DICM",
        "clip.mp4": b"\0\0\0\x18ftypisom",
        "a.jpg_original": b"\xff\xd8\xff\xe0",
    }.items():
        (tmp_path / name).write_bytes(content)
    if hasattr(os, "mkfifo"):
        os.mkfifo(tmp_path / "pipe")
    assert find_images(tmp_path) == []


def test_raw_file_is_reported_unless_it_has_a_jpeg(tmp_path):
    for name in ("a.NEF", "b.NEF", "b.jpg"):
        Image.new("RGB", (8, 8)).save(tmp_path / name, "TIFF")
    assert [path.name for path in find_images(tmp_path)] == ["a.NEF", "b.jpg"]
    with pytest.raises(UnreadableImage, match=r"\.nef files are not supported"):
        open_image(tmp_path / "a.NEF", 8)


def test_depth_is_limited(tmp_path):
    deepest = tmp_path.joinpath(*"d" * MAX_DIRECTORY_DEPTH)
    deepest.mkdir(parents=True)
    (deepest / "a.jpg").touch()
    assert find_images(tmp_path) == [deepest / "a.jpg"]
    (deepest / "d").mkdir()
    with pytest.raises(InputError, match="over 64 levels"):
        find_images(tmp_path)
