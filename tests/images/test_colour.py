import io
import struct

import numpy as np
import pillow_heif
import pytest
from PIL import ImageCms
from pydicom import Dataset, uid

from lesionlab.datasets.synthetic import draw_lesion
from lesionlab.images.decoding import open_image

IMAGE = draw_lesion("mel", np.random.default_rng(0), size=(80, 60))
SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def create_wide_gamut_profile():
    profile = bytearray(SRGB)
    primaries = {b"rXYZ": (0.7977, 0.288, 0), b"gXYZ": (0.1352, 0.7119, 0), b"bXYZ": (0.0313, 0, 0.8249)}
    for tag, coordinates in primaries.items():
        (offset,) = struct.unpack_from(">I", profile, profile.index(tag) + 4)
        struct.pack_into(">3i", profile, offset + 8, *(round(value * 65536) for value in coordinates))
    return bytes(profile)


def compute_mean_error(image):
    return np.abs(np.asarray(image, float) - np.asarray(IMAGE)).mean()


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "avif", "heic", "dcm"])
def test_profile_is_converted_to_srgb_once(tmp_path, suffix):
    profile, path = create_wide_gamut_profile(), tmp_path / f"x.{suffix}"
    tagged = ImageCms.profileToProfile(IMAGE, io.BytesIO(SRGB), io.BytesIO(profile))
    assert compute_mean_error(tagged) > 7
    if suffix == "dcm":
        dataset = Dataset()
        dataset.SOPClassUID, dataset.ICCProfile = uid.VLPhotographicImageStorage, profile
        dataset.set_pixel_data(np.asarray(tagged), "RGB", 8)
        dataset.save_as(path, enforce_file_format=True)
    elif suffix == "heic":
        pillow_heif.from_pillow(tagged).save(path, quality=95)
    else:
        tagged.save(path, icc_profile=profile, **({} if suffix == "tif" else {"quality": 95}))
    for source in (path, tagged, open_image(path, 64)):
        assert compute_mean_error(open_image(source, 64)) < 4


@pytest.mark.parametrize("profile", [None, SRGB, SRGB[:60]], ids=["untagged", "srgb", "damaged"])
def test_pixels_are_otherwise_unchanged(tmp_path, profile):
    IMAGE.save(tmp_path / "x.png", icc_profile=profile)
    assert compute_mean_error(open_image(tmp_path / "x.png", 64)) == 0
