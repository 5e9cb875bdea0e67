import numpy as np
import pytest
from PIL import Image

from lesionlab.images.encoding import encode_jpeg_uri
from lesionlab.inference.occlusion import draw_overlay, resize_for_display


@pytest.mark.parametrize(("size", "expected"), [((70_000, 64), (3072, 3)), ((1, 70_000), (1, 3072))])
def test_overlay_of_an_elongated_image_fits_in_a_jpeg(size, expected):
    overlay = draw_overlay(resize_for_display(Image.new("RGB", size, "tan")), np.eye(8))
    assert overlay.size == expected
    assert encode_jpeg_uri(overlay).startswith("data:image/jpeg")
