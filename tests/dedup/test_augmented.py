"""Rotated and cropped copies, in the duplicate search and against stored fingerprints."""

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageOps

from lesionlab.datasets.identity.components import label_components
from lesionlab.datasets.synthetic import draw_lesion
from lesionlab.dedup import augmented
from lesionlab.dedup.duplicates import find_duplicates
from lesionlab.dedup.fingerprints import MATCH_RADIUS, compute_fingerprints, match_fingerprints
from lesionlab.images.scan import scan_images


@pytest.fixture(scope="module")
def originals():
    rng = np.random.default_rng(0)
    return [draw_lesion(label, rng, size=(200, 150)) for label in ["nv", "mel", "bcc", "vasc"] * 2]


def scan_saved_images(directory, images, names=None):
    directory.mkdir(exist_ok=True)
    paths = [str(directory / f"{name}.jpg") for name in names or range(len(images))]
    for image, path in zip(images, paths, strict=True):
        image.save(path, quality=85)
    return scan_images(paths)


def list_components(scan):
    pairs = find_duplicates(scan)
    return list(label_components(len(scan), pairs["left"], pairs["right"]))


def rotate_image(image, angle):
    return image.rotate(angle, Image.Resampling.BILINEAR)


def test_copies_form_one_component_per_lesion(tmp_path, originals):
    copies = [
        copy
        for image in originals
        for copy in (
            image,
            image.reduce(2),
            rotate_image(image, 12),
            ImageOps.mirror(rotate_image(image, -15).crop((20, 15, 180, 135))),
            image.crop((4, 20, 174, 148)),
            rotate_image(image.resize((160, 160)), 8),
        )
    ]
    assert list_components(scan_saved_images(tmp_path, copies)) == list(np.repeat(range(8), 6))


def test_copies_are_found_in_another_data_set_and_by_fingerprint(tmp_path, originals):
    references = scan_saved_images(tmp_path / "references", originals[:4])
    copies = [ImageOps.flip(rotate_image(image, 10).crop((10, 8, 190, 143))) for image in originals]
    queries, expected = scan_saved_images(tmp_path / "queries", copies), {(row, row) for row in range(4)}
    pairs = find_duplicates(queries, references)
    assert set(zip(pairs["left"], pairs["right"], strict=True)) == expected
    fingerprints = compute_fingerprints(references, references.readable)
    matches = match_fingerprints(queries, np.arange(8), fingerprints, MATCH_RADIUS)
    assert set(zip(*matches, strict=True)) == expected


def test_matches_that_chance_explains_must_be_close(tmp_path, originals, monkeypatch):
    references = scan_saved_images(tmp_path / "references", originals[:4])
    copies = [rotate_image(image, 10).crop((10, 8, 190, 143)) for image in originals]
    queries = scan_saved_images(tmp_path / "queries", copies)
    fingerprints = compute_fingerprints(references, references.readable)
    monkeypatch.setattr("lesionlab.dedup.fingerprints._STRICT_WARP_RADIUS", 0)
    assert len(match_fingerprints(queries, np.arange(8), fingerprints, MATCH_RADIUS)[0]) >= 4
    monkeypatch.setattr("lesionlab.dedup.fingerprints._CHANCE_MATCH_RATE", 0.5)
    assert not len(match_fingerprints(queries, np.arange(8), fingerprints, MATCH_RADIUS)[0])


def test_export_name_lowers_the_threshold_but_does_not_join_different_lesions(
    tmp_path, originals, monkeypatch
):
    monkeypatch.setattr(augmented, "ALIGNED_THRESHOLD", 1.1)
    images = [originals[0], rotate_image(originals[0], 10), originals[4], rotate_image(originals[4], 10)]
    names = [f"{name}_jpg.rf.{index:032x}" for index, name in enumerate("aaab")]
    assert list_components(scan_saved_images(tmp_path, images, names)) == [0, 0, 1, 2]


def test_outlines_without_texture_do_not_match(tmp_path):
    images = [Image.new("RGB", (200, 150), "tan") for _ in range(6)]
    for index, image in enumerate(images):
        ImageDraw.Draw(image).circle((70 + 12 * index, 75), 30 + 4 * index, "brown")
    assert find_duplicates(scan_saved_images(tmp_path, images)).empty
