"""Synthetic lesions for the demo and the tests. They resemble dermoscopy but have no clinical validity."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from lesionlab.errors import InputError
from lesionlab.tables.writing import open_csv_writer


class Appearance(NamedTuple):
    """The typical parameters of a class. Each lesion deviates from them, so the classes overlap slightly."""

    prevalence: float
    age: int
    colour: tuple[int, int, int]
    spot_colour: tuple[int, int, int]
    spot_coverage: float
    radius: float
    border_irregularity: float
    vessel_count: int


APPEARANCES = {
    "nv": Appearance(0.50, 42, (142, 94, 62), (104, 64, 42), 0.20, 0.25, 0.05, 0),
    "mel": Appearance(0.22, 60, (96, 62, 48), (48, 48, 68), 0.42, 0.31, 0.15, 0),
    "bcc": Appearance(0.16, 68, (212, 146, 146), (112, 108, 132), 0.12, 0.28, 0.10, 7),
    "vasc": Appearance(0.12, 50, (178, 62, 88), (112, 28, 70), 0.35, 0.21, 0.07, 0),
}
LIGHT_SKIN, DARK_SKIN = np.array([238, 200, 186]), np.array([186, 140, 110])
SITES = ("back", "chest", "face", "lower extremity", "upper extremity")
SECOND_IMAGE_PROBABILITY = 0.2
SYNTHETIC_TABLE = "synthetic_metadata.csv"


def draw_lesion(label: str, rng: np.random.Generator, size: tuple[int, int] = (256, 192)) -> Image.Image:
    """Render a random lesion.

    Args:
        label: A key of `APPEARANCES`.
        rng: The source of randomness.
        size: The width and height in pixels.

    Returns:
        An RGB image.

    Raises:
        InputError: `label` is not in `APPEARANCES`.
    """
    if label not in APPEARANCES:
        raise InputError(f"'{label}' is not a synthetic class. Choose one of {', '.join(APPEARANCES)}.")
    return _render_image(*_sample_appearance(label, rng), rng, size)


def write_synthetic_dataset(
    directory: Path, lesion_count: int, seed: int = 0, size: tuple[int, int] = (256, 192)
) -> None:
    """Write `images/*.jpg` and a HAM10000-style `synthetic_metadata.csv`.

    Args:
        directory: The output directory, created if needed.
        lesion_count: The number of lesions. Some get a second image.
        seed: The random seed.
        size: The width and height of each image in pixels.

    Raises:
        InputError: `lesion_count` is less than the number of classes.
    """
    if lesion_count < len(APPEARANCES):
        raise InputError(
            f"The number of lesions must be at least {len(APPEARANCES)}, one per class; got {lesion_count}."
        )
    rng = np.random.default_rng(seed)
    counts = [max(1, round(appearance.prevalence * lesion_count)) for appearance in APPEARANCES.values()]
    counts[0] += lesion_count - sum(counts)
    (directory / "images").mkdir(parents=True, exist_ok=True)
    rows: list[tuple[object, ...]] = []
    for lesion_index, label in enumerate(rng.permutation(np.repeat(list(APPEARANCES), counts)).tolist()):
        appearance, skin = _sample_appearance(label, rng)
        age = 5 * round(float(np.clip(rng.normal(appearance.age, 15), 10, 85)) / 5)
        attributes = (age, str(rng.choice(["female", "male"])), str(rng.choice(SITES)))
        for _ in range(1 + (rng.random() < SECOND_IMAGE_PROBABILITY)):
            image_id = f"SYN_{len(rows):07d}"
            _render_image(appearance, skin, rng, size).save(
                directory / "images" / f"{image_id}.jpg", quality=90
            )
            rows.append((f"SYN_L{lesion_index:06d}", image_id, label, *attributes))
    header = ["lesion_id", "image_id", "dx", "age", "sex", "localization"]
    with open_csv_writer(directory / SYNTHETIC_TABLE) as write_rows:
        write_rows([header])
        write_rows(rows)


def _sample_appearance(label: str, rng: np.random.Generator) -> tuple[Appearance, np.ndarray]:
    """Return one lesion's appearance, interpolated toward a random class's, and its skin colour."""
    typical, other = APPEARANCES[label], APPEARANCES[rng.choice(list(APPEARANCES))]
    weight = 0.6 * rng.random() ** 2
    appearance = Appearance._make(
        (1 - weight) * np.array(a) + weight * np.array(b) for a, b in zip(typical, other, strict=True)
    )
    return appearance, LIGHT_SKIN + rng.random() ** 2 * (DARK_SKIN - LIGHT_SKIN) + rng.normal(0, 4, 3)


def _render_image(
    appearance: Appearance, skin: np.ndarray, rng: np.random.Generator, size: tuple[int, int]
) -> Image.Image:
    width, height = size
    x = (np.arange(width, dtype=np.float32) - width * rng.uniform(0.38, 0.62)) / min(size)
    y = (np.arange(height, dtype=np.float32) - height * rng.uniform(0.38, 0.62))[:, None] / min(size)
    stretch, shear = rng.uniform(0.8, 1.25), rng.uniform(-0.3, 0.3)
    distance = np.hypot((x + shear * y) * stretch, y / stretch) / float(
        appearance.radius * rng.uniform(0.8, 1.2)
    )
    distance += float(appearance.border_irregularity) * (
        1.3 * _generate_noise(rng, 7, size) + 0.6 * _generate_noise(rng, 18, size)
    )
    lesion_mask = np.clip((1 - distance) * 5 + 0.5, 0, 1)
    spot_mask = (
        np.clip(1.5 * _generate_noise(rng, 14, size) + float(6 * appearance.spot_coverage - 2), 0, 1)
        * lesion_mask
    )
    # Noise at the scale of a thumbnail pixel prevents any two images from matching as near-duplicates.
    brightness = (
        1
        + 0.025 * _generate_noise(rng, 3, size)
        + (0.02 + 0.05 * lesion_mask) * _generate_noise(rng, 26, size)
    )
    brightness += (0.012 + 0.05 * lesion_mask) * _generate_noise(rng, 90, size) - rng.uniform(0, 0.25) * (
        x * x + y * y
    )

    image = Image.new("RGB", size, _convert_to_rgb(skin))
    for colour, opacity in ((appearance.colour, lesion_mask), (appearance.spot_colour, spot_mask)):
        image.paste(
            _convert_to_rgb(colour + rng.normal(0, 5, 3)),
            mask=Image.fromarray((255 * opacity).astype(np.uint8)),
        )
    canvas = ImageDraw.Draw(image, "RGBA")
    centre = np.array([np.abs(x).argmin(), np.abs(y).argmin()])
    for _ in range(rng.poisson(appearance.vessel_count)):
        start = centre + rng.normal(0, 0.09 * min(size), 2)
        canvas.line(_generate_curve(rng, start, 0.2 * min(size), 0.6), fill=(176, 40, 52, 190))
    for _ in range(rng.poisson(2)):
        canvas.line(_generate_curve(rng, rng.random(2) * size, 0.8 * min(size), 0.1), fill=(52, 38, 30, 150))
    return Image.fromarray(np.clip(np.asarray(image) * brightness[..., None], 0, 255).astype(np.uint8))


def _convert_to_rgb(colour: np.ndarray) -> tuple[int, ...]:
    return tuple(int(channel) for channel in np.clip(colour, 0, 255))


def _generate_noise(rng: np.random.Generator, grid_width: int, size: tuple[int, int]) -> np.ndarray:
    """Return smooth noise, upsampled from a random grid that is `grid_width` wide."""
    coarse = rng.standard_normal((max(2, grid_width * size[1] // size[0]), grid_width), dtype=np.float32)
    return np.asarray(Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC))


def _generate_curve(
    rng: np.random.Generator, start: np.ndarray, length: float, turn_std: float
) -> list[float]:
    """Return the flattened x, y coordinates of a random walk, for a vessel or a hair."""
    step_count = 16
    heading = rng.uniform(0, 2 * np.pi) + rng.normal(0, turn_std, step_count).cumsum()
    path = np.column_stack([np.cos(heading), np.sin(heading)]).cumsum(axis=0)
    return (start + path * length / step_count).ravel().tolist()
