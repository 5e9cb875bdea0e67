"""Measure the duplicate search and the stored fingerprints on public data.

    python benchmarks/duplicates.py DATA [--copies 300] [--scale 100000]

DATA holds ham10000/, isic2018-validation/, isic2020-subset/ and benign-malignant/. The thresholds were
chosen on every other lesion of HAM10000, in order of first image; the copies are made from the rest.
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw, ImageEnhance, ImageOps

from lesionlab.dedup.duplicates import SIMILARITY_THRESHOLD, find_duplicates
from lesionlab.dedup.fingerprints import MATCH_RADIUS, compute_fingerprints, match_fingerprints
from lesionlab.dedup.lsh import find_close_pairs
from lesionlab.dedup.texture import compute_textures
from lesionlab.images.discovery import find_images
from lesionlab.images.resizing import resize_to_square
from lesionlab.images.scan import LARGE_THUMBNAIL_SIZE, THUMBNAIL_SIZE, Scan, scan_images

Transform = Callable[[Image.Image], Image.Image]
TRANSPOSITIONS = list(Image.Transpose)
KNOWN_PAIRS = [("ISIC_0024366", "ISIC_0029861"), ("ISIC_0024777", "ISIC_0029938")]
OTHER_DATASETS = ["benign-malignant/test", "isic2018-validation", "isic2020-subset"]


def add_vignette(image: Image.Image) -> Image.Image:
    x, y, radius = image.width / 2, image.height / 2, 0.525 * image.height
    mask = Image.new("L", image.size)
    ImageDraw.Draw(mask).circle((x, y), radius, fill=255)
    return Image.composite(image, Image.new("RGB", image.size), mask)


def add_ruler(image: Image.Image) -> Image.Image:
    image = image.copy()
    draw, top = ImageDraw.Draw(image), 0.8 * image.height
    draw.rectangle((0, top, *image.size), fill="white")
    for x in range(0, image.width, image.width // 16):
        draw.rectangle((x, top, x + 6, 0.95 * image.height), fill="black")
    return image


def crop_image(image: Image.Image, fraction: float, position: float = 0.5) -> Image.Image:
    """Keep `fraction` of each side, at `position` from the top left (0) to the bottom right (1)."""
    left, top = (round(position * (1 - fraction) * side) for side in image.size)
    return image.crop((left, top, left + round(fraction * image.width), top + round(fraction * image.height)))


def rotate_image(image: Image.Image, angle: float) -> Image.Image:
    return image.rotate(angle, Image.Resampling.BILINEAR)


# Each transform is paired with the JPEG quality of the saved copy.
MILD_TRANSFORMS: dict[str, tuple[Transform, int]] = {
    "recompressed at quality 30": (lambda image: image, 30),
    "downsampled by 2": (lambda image: image.reduce(2), 75),
    "enlarged to 800x600": (lambda image: image.resize((800, 600)), 75),
    "resized to 224x224, quality 50": (lambda image: image.resize((224, 224)), 50),
    "resized to 150x150, nearest neighbour": (
        lambda image: image.resize((150, 150), Image.Resampling.NEAREST),
        70,
    ),
    "shrunk to 128x96, quality 50": (lambda image: image.resize((128, 96)), 50),
    "shrunk to 64x64": (lambda image: image.resize((64, 64)), 75),
}
SEVERE_TRANSFORMS: dict[str, tuple[Transform, int]] = {
    "recompressed at quality 15": (lambda image: image, 15),
    "grey, 20% darker": (lambda image: ImageEnhance.Brightness(image.convert("L")).enhance(0.8), 75),
    "cropped by 1% per edge": (lambda image: ImageOps.crop(image, image.width // 100), 75),
    "cropped by 5% per edge": (lambda image: ImageOps.crop(image, image.width // 20), 75),
}
AUGMENTATIONS: dict[str, tuple[Transform, int]] = {
    "rotated by 8 degrees": (lambda image: rotate_image(image, 8), 75),
    "rotated by 15 degrees, cropped to 80%": (lambda image: crop_image(rotate_image(image, 15), 0.8), 75),
    "cropped to 85% at a corner": (lambda image: crop_image(image, 0.85, position=0), 75),
    "stretched to a square, rotated by 12": (lambda image: rotate_image(image.resize((320, 320)), 12), 75),
}
COMMON_ARTEFACTS: dict[str, Transform] = {
    "black vignette": add_vignette,
    "ruler": add_ruler,
    "white padding": lambda image: ImageOps.expand(image, (56, 112), "white"),
    "blue border": lambda image: ImageOps.expand(image, 30, (40, 70, 160)),
}


@contextmanager
def measure_time(title: str) -> Iterator[None]:
    wall, cpu = time.perf_counter(), time.process_time()
    yield
    print(f"{title}: {time.perf_counter() - wall:.1f} s, {time.process_time() - cpu:.1f} CPU s")


def scan_copies(originals: list[Image.Image], transform: Transform, quality: int, transpose: bool) -> Scan:
    with tempfile.TemporaryDirectory() as directory:
        paths = [f"{directory}/{index}.jpg" for index in range(len(originals))]
        for index, original in enumerate(originals):
            copy = transform(original)
            if transpose and index % 8:
                copy = copy.transpose(TRANSPOSITIONS[index % 8 - 1])
            copy.save(paths[index], quality=quality)
        return scan_images(paths)


def concatenate_scans(scans: list[Scan]) -> Scan:
    names = {field.name for field in fields(Scan)} - {"images", "decode_seconds"}
    return Scan(
        images={}, **{name: np.concatenate([getattr(scan, name)[:] for scan in scans]) for name in names}
    )


def match_stored_fingerprints(scan: Scan, fingerprints: np.ndarray) -> np.ndarray:
    """Return a mask of the images in `scan` that match any of `fingerprints`."""
    readable_rows = np.flatnonzero(scan.readable)
    matched_rows, _ = match_fingerprints(scan, readable_rows, np.unique(fingerprints, axis=0), MATCH_RADIUS)
    return np.isin(np.arange(len(scan)), matched_rows)


def measure_copies(ham_scan: Scan, rows: np.ndarray, originals: list[Image.Image], transforms: dict) -> None:
    copies = concatenate_scans(
        [
            scan_copies(originals, transform, quality, transpose=True)
            for transform, quality in transforms.values()
        ]
    )
    pairs = find_duplicates(copies, ham_scan)
    correct_pairs = pairs[np.tile(rows, len(transforms))[pairs["left"]] == pairs["right"]]
    search_mask = np.isin(np.arange(len(copies)), correct_pairs["left"]).reshape(len(transforms), -1)
    fingerprint_mask = match_stored_fingerprints(copies, compute_fingerprints(ham_scan, rows)).reshape(
        len(transforms), -1
    )
    results = [
        *zip(transforms, search_mask, fingerprint_mask, strict=True),
        ("all", search_mask, fingerprint_mask),
    ]
    for name, search_matches, fingerprint_matches in results:
        search_recall, fingerprint_recall = search_matches.mean(), fingerprint_matches.mean()
        print(f"  {name:42} search {search_recall:7.2%}   fingerprints {fingerprint_recall:7.2%}")


def measure_index_recall(ham_scan: Scan, count: int = 4000) -> None:
    """Measure the hash index alone, on crops whose similarity to the original is near the threshold."""
    rows, size = np.arange(count), LARGE_THUMBNAIL_SIZE
    thumbnails = [
        Image.fromarray(ham_scan.large_thumbnails[row]).resize(
            (THUMBNAIL_SIZE,) * 2, Image.Resampling.BILINEAR, (margin, margin, size - margin, size - margin)
        )
        for row, margin in enumerate(np.random.default_rng(0).uniform(1, 2.2, count))
    ]
    crops = replace(ham_scan, thumbnails=np.array(thumbnails))
    similarities = (compute_textures(crops, rows) * compute_textures(ham_scan, rows)).sum(axis=1)
    references = compute_fingerprints(ham_scan, ham_scan.readable)
    left, right = find_close_pairs(compute_fingerprints(crops, rows), references, radius=72)
    is_matched = np.isin(rows, left[left == right])
    for low, high in pairwise([SIMILARITY_THRESHOLD, 0.84, 0.88, 1]):
        results = is_matched[(low <= similarities) & (similarities < high)]
        print(f"Index recall at similarity {low} to {high}: {results.mean():.1%} of {len(results)}")


def measure_scale(ham_scan: Scan, count: int) -> None:
    """Time the search among `count` synthetic thumbnails, each a blend of two shifted real ones."""
    rng = np.random.default_rng(0)
    thumbnails = np.empty((count, LARGE_THUMBNAIL_SIZE, LARGE_THUMBNAIL_SIZE), np.uint8)
    for row in range(count):
        pair = ham_scan.large_thumbnails[rng.integers(len(ham_scan), size=2)]
        shifted = [np.roll(thumbnail, rng.integers(len(thumbnail), size=2), (0, 1)) for thumbnail in pair]
        thumbnails[row] = np.mean(shifted, axis=0)
    large = replace(
        ham_scan,
        paths=[""] * count,
        reasons=np.full(count, "", object),
        thumbnails=np.array([resize_to_square(Image.fromarray(each), THUMBNAIL_SIZE) for each in thumbnails]),
        large_thumbnails=thumbnails,
        aspect_ratios=np.full(count, 4 / 3),
        digests=rng.integers(256, size=(count, 32), dtype=np.uint8),
    )
    with measure_time(f"Search among {count:,} blended thumbnails"):
        find_duplicates(large)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--copies", type=int, default=300, help="originals to alter in each way")
    parser.add_argument("--scale", type=int, default=0, help="also time a search among this many images")
    arguments = parser.parse_args()

    paths = find_images(arguments.data / "ham10000")
    names = [path.stem for path in paths]
    table = pd.read_csv(arguments.data / "ham10000/HAM10000_metadata.csv", index_col="image_id").loc[names]
    lesions = pd.factorize(table["lesion_id"])[0]
    held_out = lesions % 2 == 1
    with measure_time(f"Decoding {len(paths):,} images"):
        ham_scan = scan_images([str(path) for path in paths])
    with measure_time("Search"):
        pairs = find_duplicates(ham_scan)

    named_pairs = {
        (names[left], names[right]) for left, right in zip(pairs["left"], pairs["right"], strict=True)
    }
    cross_lesion_pairs = pairs[lesions[pairs["left"]] != lesions[pairs["right"]]]
    matches_other_lesion = np.isin(np.arange(len(ham_scan)), cross_lesion_pairs[["left", "right"]])
    print(f"Pairs: {len(pairs)}. Known pairs found: {sum(pair in named_pairs for pair in KNOWN_PAIRS)} of 2")
    print(
        f"Matched to another lesion: {matches_other_lesion.sum()} images, {matches_other_lesion.mean():.2%}",
        end="",
    )
    print(f" ({matches_other_lesion[held_out].mean():.2%} of the held-out half)")
    for left, right, similarity in cross_lesion_pairs.itertuples(index=False):
        print(f"  {names[left]} {names[right]} {similarity:.2f}")
    false_matches = match_stored_fingerprints(ham_scan, compute_fingerprints(ham_scan, ~held_out))[held_out]
    print(f"Held-out images that match a stored fingerprint: {false_matches.sum()} of {len(false_matches):,}")

    stored = compute_fingerprints(ham_scan, ham_scan.readable)
    for name in OTHER_DATASETS:
        other = scan_images([str(path) for path in find_images(arguments.data / name)])
        search_count = find_duplicates(other, ham_scan)["left"].nunique()
        fingerprint_count = match_stored_fingerprints(other, stored).sum()
        print(
            f"{name} in ham10000: search {search_count}, fingerprints {fingerprint_count} of {len(other):,}"
        )

    first_rows = np.unique(lesions, return_index=True)[1]
    rows = np.random.default_rng(0).choice(first_rows[held_out[first_rows]], arguments.copies, replace=False)
    originals = [Image.open(paths[row]).convert("RGB") for row in rows]
    print(f"Copies of {len(rows)} images found, seven in eight of them also flipped or rotated:")
    measure_copies(ham_scan, rows, originals, MILD_TRANSFORMS)
    print("More severe transforms:")
    measure_copies(ham_scan, rows, originals, SEVERE_TRANSFORMS)
    print("Augmentations:")
    measure_copies(ham_scan, rows, originals, AUGMENTATIONS)
    measure_index_recall(ham_scan)

    print(f"False matches among {len(rows)} different lesions that share a:")
    for name, transform in COMMON_ARTEFACTS.items():
        scan, half = scan_copies(originals, transform, 90, transpose=False), len(rows) // 2
        match_count = match_stored_fingerprints(scan, compute_fingerprints(scan, np.arange(half)))[
            half:
        ].sum()
        print(f"  {name:42} pairs {len(find_duplicates(scan))}   by fingerprint {match_count}")
    if arguments.scale:
        measure_scale(ham_scan, arguments.scale)


if __name__ == "__main__":
    main()
