import numpy as np
import pandas as pd
import pytest
from PIL import Image

import lesionlab
from lesionlab.datasets.synthetic import draw_lesion
from lesionlab.errors import InputError
from lesionlab.inference.occlusion import compute_saliency_maps, find_peak
from lesionlab.model.ensemble import Ensemble
from lesionlab.model.metadata import Metadata


def compose_image(*lesions):
    """Paste each (class, x, y) lesion onto a wide skin background; x and y are fractions of its size."""
    canvas = Image.new("RGB", (300, 200), (222, 176, 156))
    axis = np.linspace(-1, 1, 120)
    alpha_mask = Image.fromarray(
        (255 * np.clip(4 * (1 - np.hypot(axis[:, None], axis)), 0, 1)).astype(np.uint8)
    )
    for label, x, y in lesions:
        canvas.paste(
            draw_lesion(label, np.random.default_rng(1), (120, 120)),
            (int(300 * x) - 60, int(200 * y) - 60),
            alpha_mask,
        )
    return canvas


@pytest.mark.parametrize("position", [(0.25, 0.3), (0.75, 0.7)])
def test_peak_is_on_the_lesion_after_exif_rotation(position, tmp_path):
    rotated, tags = compose_image(("mel", *position)).transpose(Image.Transpose.ROTATE_90), Image.Exif()
    tags[0x0112] = 6
    rotated.save(tmp_path / "photo.jpg", exif=tags, quality=95)
    lesionlab.predict(tmp_path / "photo.jpg", explain=tmp_path / "maps")
    (row,) = pd.read_csv(tmp_path / "maps/explanations.csv").itertuples()
    assert np.allclose((row.peak_x, row.peak_y), position, atol=0.15)
    assert Image.open(tmp_path / "maps" / row.map).size == (300, 200)


def test_each_class_peaks_on_its_lesion(run):
    maps = compute_saliency_maps(
        Ensemble(run), compose_image(("mel", 0.25, 0.5), ("vasc", 0.75, 0.5)), Metadata.create_unknown(1)
    )
    assert find_peak(maps[1])[0] < 0.45 < 0.55 < find_peak(maps[3])[0]


def test_attention_maps_are_written_and_file_names_are_unique(lesions, non_lesion_images, tmp_path):
    options = {"backbones": "test_resnet", "size": 64, "pretrained": False, "without": "stack"}
    run = lesionlab.train(lesions, method="attention-fusion", epochs=1, out=tmp_path / "run", **options)
    image = Image.open(lesions / "images/SYN_0000000.jpg")
    for name in ("a.jpg", "A.png"):
        image.save(tmp_path / name)
    files = [tmp_path / "a.jpg", non_lesion_images["blank"], tmp_path / "A.png"]
    lesionlab.predict(files, model=run, explain=tmp_path / "maps")
    names = {path.name for path in (tmp_path / "maps").iterdir()}
    assert names == {"a.png", "a.attention.png", "A.3.png", "A.3.attention.png", "explanations.csv"}
    with pytest.raises(InputError, match="--overwrite"):
        lesionlab.predict(files, model=run, explain=tmp_path / "maps")
    with pytest.raises(InputError, match="is an input"):
        lesionlab.predict(tmp_path / "A.png", model=run, explain=tmp_path, overwrite=True)


def test_metadata_only_model_rejects_explain(lesions, tmp_path):
    run = lesionlab.train(lesions, method="metadata", out=tmp_path / "run")
    with pytest.raises(InputError, match="has no saliency maps"):
        lesionlab.predict(lesions, model=run, explain=tmp_path / "maps")
