"""Duplicate search and fingerprint matching detect the same copies, so they run on the same cases."""

import hashlib
import itertools

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageOps

from lesionlab.datasets.synthetic import draw_lesion
from lesionlab.dedup.duplicates import find_duplicates
from lesionlab.dedup.fingerprints import MATCH_RADIUS, compute_fingerprints, match_fingerprints
from lesionlab.images.discovery import find_images
from lesionlab.images.scan import scan_images


@pytest.fixture(scope="module")
def lesions():
    rng = np.random.default_rng(0)
    return [draw_lesion(label, rng, size=(200, 150)) for label in ["nv", "mel", "bcc", "vasc"] * 4]


@pytest.fixture
def save_and_scan(tmp_path):
    """A function that saves images (None as a corrupt file) and scans them."""
    numbers = itertools.count()

    def scan_saved_images(images, quality=90):
        paths = [tmp_path / f"{next(numbers)}.jpg" for _ in images]
        for image, path in zip(images, paths, strict=True):
            image.save(path, quality=quality) if image else path.write_bytes(b"broken")
        return scan_images([str(path) for path in paths])

    return scan_saved_images


def list_pairs(pairs):
    return list(zip(pairs["left"], pairs["right"], strict=True))


def match_references(scan, references):
    """Return a mask of the rows of `scan` that match one of the `references` fingerprints."""
    rows, _ = match_fingerprints(scan, np.flatnonzero(scan.readable), references, MATCH_RADIUS)
    return np.isin(np.arange(len(scan)), rows)


def add_vignette(image):
    mask = Image.new("L", image.size)
    ImageDraw.Draw(mask).circle((100, 75), 78, fill=255)
    return Image.composite(image, Image.new("RGB", image.size), mask)


def add_ruler(image):
    image = image.copy()
    draw = ImageDraw.Draw(image)
    draw.rectangle((0, 120, 200, 150), fill="white")
    for x in range(0, 200, 12):
        draw.rectangle((x, 120, x + 3, 142), fill="black")
    return image


def test_copies_match_in_every_orientation(lesions, save_and_scan):
    originals = save_and_scan(lesions[:8])
    transposed = [
        lesions[0],
        *(image.transpose(transpose) for image, transpose in zip(lesions[1:8], Image.Transpose, strict=True)),
    ]
    copies = save_and_scan([image.resize((112, 112)) for image in transposed + lesions[8:]], quality=50)
    assert list_pairs(find_duplicates(copies, originals)) == [(row, row) for row in range(8)]
    assert (
        list(match_references(copies, compute_fingerprints(originals, np.arange(8))))
        == [True] * 8 + [False] * 8
    )


def test_each_pair_is_listed_once(lesions, save_and_scan):
    a, b, c = lesions[:3]
    pairs = find_duplicates(save_and_scan([a, b, ImageOps.mirror(a), c, a]))
    assert list_pairs(pairs) == [(0, 2), (0, 4), (2, 4)]
    assert pairs["similarity"][1] == 1


@pytest.mark.parametrize(
    "add_frame",
    [
        add_vignette,
        add_ruler,
        *(lambda i, c=c: ImageOps.expand(i, 25, c) for c in ("white", "black", "blue")),
    ],
)
def test_a_common_frame_causes_no_match(lesions, save_and_scan, add_frame):
    framed = save_and_scan([add_frame(image) for image in lesions])
    assert find_duplicates(framed).empty
    assert not match_references(framed, compute_fingerprints(framed, np.arange(8)))[8:].any()


def test_blank_images_match_only_identical_files(save_and_scan):
    blanks = [Image.new("RGB", (200, 150), colour) for colour in ("black", "white", "gray", "tan", "black")]
    scan = save_and_scan(
        [*blanks, add_vignette(blanks[2]), add_vignette(blanks[3]), Image.new("RGB", (9, 9))]
    )
    assert list_pairs(find_duplicates(scan)) == [(0, 4)]
    assert list(np.flatnonzero(match_references(scan, compute_fingerprints(scan, np.array([0, 5]))))) == [
        0,
        4,
        5,
    ]


def test_unreadable_rows_match_nothing(lesions, save_and_scan):
    scan = save_and_scan([None, lesions[0], None, lesions[0]])
    assert list_pairs(find_duplicates(scan)) == [(1, 3)]
    assert list(match_references(scan, compute_fingerprints(scan, np.arange(4)))) == [
        False,
        True,
        False,
        True,
    ]
    broken = save_and_scan([None, None])
    for pairs in (find_duplicates(broken), find_duplicates(scan, broken), find_duplicates(broken, scan)):
        assert pairs.empty
        assert pairs["left"].dtype.kind == pairs["right"].dtype.kind == "i"
    assert not match_references(scan, compute_fingerprints(broken, broken.readable)).any()


def test_repeated_placeholder_gives_few_pairs_that_cover_every_copy(lesions, save_and_scan):
    copies_scan = save_and_scan([lesions[0]] * 100)
    pairs = find_duplicates(copies_scan)
    assert len(pairs) < 300
    assert set(pairs["right"][pairs["left"] == 0]) == set(range(1, 100))
    assert list_pairs(find_duplicates(copies_scan, save_and_scan(lesions[1::-1]))) == [
        (row, 1) for row in range(100)
    ]


def test_fingerprints_never_change(tmp_path):
    """Saved models store fingerprints. The image exercises resizing and the black and white masks."""
    noise = (
        np.frombuffer(hashlib.shake_256(b"picture").digest(48 * 64 * 3), np.uint8).reshape(48, 64, 3).copy()
    )
    noise[:6], noise[:, -8:] = 0, 255
    Image.fromarray(noise).save(tmp_path / "x.png")
    stored = compute_fingerprints(scan_images([str(tmp_path / "x.png")]), np.array([0]))
    assert stored.tobytes().hex() == "b79972dcc7a78b69e61141ae5ee744d5bb1e12002c06b07ec5bc2884161ba8d1"


def test_known_duplicates_of_ham10000(real_data):
    names = [f"ISIC_00{number}.jpg" for number in (24366, 29861, 24777, 29938)]
    scan = scan_images([str(real_data / "ham10000/images" / name) for name in names])
    assert list_pairs(find_duplicates(scan)) == [(0, 1), (2, 3)]


def test_unrelated_real_collections_do_not_match(real_data):
    queries, references = (
        scan_images([str(path) for path in find_images(real_data / name)[:500]])
        for name in ("isic2018-validation", "isic2020-subset")
    )
    assert find_duplicates(queries, references).empty
    assert not match_references(queries, compute_fingerprints(references, references.readable)).any()
