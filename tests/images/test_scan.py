import numpy as np
from PIL import ImageFilter

from lesionlab.datasets.synthetic import draw_lesion
from lesionlab.images.decoding import open_image
from lesionlab.images.resizing import resize_to_square
from lesionlab.images.scan import scan_images


def test_images_are_resized_in_order_despite_an_unreadable_file(tmp_path):
    image = draw_lesion("nv", np.random.default_rng(0), size=(80, 60))
    paths = [tmp_path / f"{number}.jpg" for number in range(40)]
    for number, path in enumerate(paths):
        image.rotate(9 * number).save(path)
    paths[17].write_bytes(b"")

    scan = scan_images([str(path) for path in paths], [16, 48, 16])

    assert list(np.flatnonzero(~scan.readable)) == [17]
    assert scan.reasons[17] == "the file is empty"
    assert not scan.images[48][17].any()
    for row in np.flatnonzero(scan.readable):
        for size in (16, 48):
            expected = resize_to_square(open_image(paths[row], 48), size)
            assert np.array_equal(scan.images[size][row], expected)


def test_sharpness_and_size(tmp_path):
    image = draw_lesion("mel", np.random.default_rng(0), size=(200, 150))
    image.save(tmp_path / "sharp.png")
    image.filter(ImageFilter.GaussianBlur(4)).save(tmp_path / "blurred.png")
    scan = scan_images([str(tmp_path / "sharp.png"), str(tmp_path / "blurred.png")], sharpness=True)
    assert scan.sharpness[0] > 2 * scan.sharpness[1]
    assert list(scan.short_sides) == [150, 150]


def test_no_paths():
    assert scan_images([], [8]).images[8][:].shape == (0, 8, 8, 3)
