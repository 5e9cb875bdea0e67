import io
import struct
import subprocess
import sys
import zlib

import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image, ImageCms, ImageFile, ImageOps

from lesionlab.datasets.synthetic import draw_lesion
from lesionlab.images.decoding import UnreadableImage, open_image
from lesionlab.images.discovery import find_images
from lesionlab.images.resizing import downsample_image, resize_to_square


@pytest.fixture(scope="module")
def image():
    return draw_lesion("mel", np.random.default_rng(0), size=(160, 120))


def compute_mean_error(actual, expected):
    return np.abs(np.asarray(actual, float) - np.asarray(expected, float)).mean()


def test_finds_images_in_any_case_and_skips_hidden_ones(tmp_path):
    for name in [
        "b.JPG",
        "a/c.Dcm",
        "a/.d.jpg",
        ".cache/e.png",
        "__MACOSX/f.jpg",
        "notes.txt",
        "g.jpg/h.heic",
    ]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert find_images(tmp_path) == [tmp_path / name for name in ["a/c.Dcm", "b.JPG", "g.jpg/h.heic"]]


def test_follows_links_without_looping_or_listing_twice(tmp_path):
    root = tmp_path / "root"
    for directory in (root / "real", tmp_path / "elsewhere", tmp_path / "unrelated"):
        directory.mkdir(parents=True)
        (directory / "x.jpg").touch()
    (root / "alias").symlink_to(root / "real")
    (root / "outside").symlink_to(tmp_path / "elsewhere")
    (root / "real/up").symlink_to(tmp_path)
    (root / "broken.jpg").symlink_to(tmp_path / "gone.jpg")
    (root / "self").symlink_to(root / "self")
    assert find_images(root) == [root / "broken.jpg", root / "outside/x.jpg", root / "real/x.jpg"]


@pytest.mark.parametrize(
    ("suffix", "mode"),
    [
        *[(suffix, "RGB") for suffix in ("jpg", "png", "bmp", "tif", "webp")],
        *[("jpg", "CMYK"), ("tif", "CMYK"), ("png", "RGBA"), ("png", "P"), ("png", "L"), ("png", "LA")],
    ],
)
def test_formats_and_modes_decode_to_rgb(tmp_path, image, suffix, mode):
    stored = image.quantize() if mode == "P" else image.convert(mode)
    stored.save(tmp_path / f"x.{suffix}")
    expected = image.convert("L").convert("RGB") if mode.startswith("L") else image
    assert compute_mean_error(open_image(tmp_path / f"x.{suffix}", 64), expected) < 4


@pytest.mark.parametrize("name", ["x.heic", "renamed.jpg"])
def test_heic_is_detected_by_content_and_rotated_once(tmp_path, image, name):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    pillow_heif.from_pillow(image).save(tmp_path / name, quality=80, exif=exif.tobytes())
    assert (
        compute_mean_error(open_image(tmp_path / name, 64), image.transpose(Image.Transpose.ROTATE_270)) < 4
    )


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation(tmp_path, image, suffix, orientation):
    tagged = image.copy()
    tagged.getexif()[ExifTags.Base.Orientation] = orientation
    tagged.save(tmp_path / f"x.{suffix}", exif=tagged.getexif())
    assert compute_mean_error(open_image(tmp_path / f"x.{suffix}", 64), ImageOps.exif_transpose(tagged)) < 4


@pytest.mark.parametrize(("suffix", "order"), [("png", "<u2"), ("tif", "<u2"), ("tif", ">u2")])
def test_sixteen_bits_are_scaled_not_clipped(tmp_path, image, suffix, order):
    grey = image.convert("L")
    Image.fromarray((np.asarray(grey, np.uint16) * 257).astype(order)).save(tmp_path / f"x.{suffix}")
    assert compute_mean_error(open_image(tmp_path / f"x.{suffix}", 64), grey.convert("RGB")) == 0


def test_cmyk_profile_is_applied_and_stale_rgb_profile_is_ignored(tmp_path):
    # The smallest profile that LittleCMS accepts: one table, which maps every mix of inks to white in Lab.
    table = b"mft1" + bytes([0, 0, 0, 0, 4, 3, 2, 0]) + (np.eye(3) * 65536).astype(">i4").tobytes()
    table += bytes(range(256)) * 4 + bytes([255, 128, 128]) * 16 + bytes(range(256)) * 3
    header = struct.pack(">I4xI12s12x4s88x", 144 + len(table), 0x02100000, b"prtrCMYKLab ", b"acsp")
    white_profile = header + struct.pack(">I4sII", 1, b"A2B0", 144, len(table)) + table
    stale_profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    for profile, expected in ((white_profile, (255, 255, 255)), (stale_profile, (255, 0, 0))):
        Image.new("CMYK", (8, 8), (0, 255, 255, 0)).save(tmp_path / "x.jpg", icc_profile=profile)
        assert compute_mean_error(open_image(tmp_path / "x.jpg", 8), expected) < 2


def test_transparency_is_composited_on_white(tmp_path):
    Image.new("RGBA", (4, 4), (200, 0, 0, 0)).save(tmp_path / "alpha.png")
    Image.new("P", (4, 4), 0).save(tmp_path / "palette.png", transparency=0)
    for name in ("alpha.png", "palette.png"):
        assert open_image(tmp_path / name, 4).getpixel((0, 0)) == (255, 255, 255)


def test_large_jpeg_is_reduced_but_not_below_min_decode_size(tmp_path, image):
    image.resize((1200, 900)).save(tmp_path / "x.jpg")
    assert [open_image(tmp_path / "x.jpg", size).size for size in (32, 224, 300)] == [
        (300, 225),
        (300, 225),
        (600, 450),
    ]


@pytest.mark.parametrize("load_truncated", [False, True])
@pytest.mark.parametrize("progressive", [False, True])
def test_truncated_jpeg_is_unreadable(tmp_path, image, monkeypatch, load_truncated, progressive):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", load_truncated)
    encoded = io.BytesIO()
    image.save(encoded, "JPEG", quality=95, progressive=progressive)
    (tmp_path / "x.jpg").write_bytes(encoded.getvalue()[: encoded.tell() * 3 // 4])
    with pytest.raises(UnreadableImage, match="cut off"):
        open_image(tmp_path / "x.jpg", 64)


@pytest.mark.parametrize("size", [12_500, 60_000])
def test_oversized_image_is_rejected_from_its_header(tmp_path, size):
    encoded = io.BytesIO()
    Image.new("L", (1, 1)).save(encoded, "PNG")
    data = bytearray(encoded.getvalue())
    data[16:24] = struct.pack(">II", size, size)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    (tmp_path / "x.png").write_bytes(data)
    with pytest.raises(UnreadableImage, match="over 150 megapixels"):
        open_image(tmp_path / "x.png", 64)


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (None, "no such file"),
        (b"", "empty"),
        (b"<html>Not found</html>", "not an image"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "not an image"),
        (b"\0\0\0\x18ftypheic and no more", "damaged"),
    ],
)
def test_error_reasons_contain_no_path(tmp_path, content, reason):
    if content is not None:
        (tmp_path / "secret.jpg").write_bytes(content)
    with pytest.raises(UnreadableImage, match=reason) as raised:
        open_image(tmp_path / "secret.jpg", 64)
    assert "secret" not in str(raised.value)


def test_in_memory_sources_match_the_file_and_are_not_modified(tmp_path, image):
    image.resize((960, 720)).save(tmp_path / "x.jpg")
    expected = resize_to_square(open_image(tmp_path / "x.jpg", 64), 64)
    with Image.open(tmp_path / "x.jpg") as lazy:
        assert compute_mean_error(resize_to_square(open_image(lazy, 64), 64), expected) < 1
        assert lazy.size == (960, 720)
        assert open_image(lazy, 64) is not lazy
        array = np.asarray(lazy)
    for variant in (
        array,
        array / 255,
        array.astype(np.float32),
        array.astype(int),
        array.astype("u2") * 257,
    ):
        assert compute_mean_error(resize_to_square(open_image(variant, 64), 64), expected) < 1


@pytest.mark.parametrize(
    "array", [np.zeros((3, 9, 9)), np.zeros(9), np.zeros((0, 9)), np.full((9, 9), np.nan), -np.ones((9, 9))]
)
def test_invalid_arrays_are_rejected(array):
    with pytest.raises(UnreadableImage, match=r"shape|pixel"):
        open_image(array, 64)


def test_import_loads_no_heavy_library():
    heavy = "{'pydicom', 'pillow_heif', 'pandas', 'scipy', 'torch'}"
    code = f"import sys, lesionlab.images.decoding; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P", "I;16"])
def test_large_image_is_downsampled_to_the_same_pixels(tmp_path, image, monkeypatch, mode):
    large = image.resize((1203, 901))
    (large.convert("L") if mode == "I;16" else large).convert(mode).save(tmp_path / "x.png", compress_level=0)
    expected = downsample_image(open_image(tmp_path / "x.png", 64), 64)
    monkeypatch.setattr("lesionlab.images.decoding.LARGE_IMAGE_PIXELS", 10**6)
    assert np.array_equal(open_image(tmp_path / "x.png", 64), expected)
