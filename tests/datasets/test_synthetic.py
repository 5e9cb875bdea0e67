import numpy as np
import pandas as pd
import pytest
from PIL import Image

from lesionlab.datasets.synthetic import APPEARANCES, draw_lesion, write_synthetic_dataset
from lesionlab.dedup.duplicates import find_duplicates
from lesionlab.errors import InputError
from lesionlab.images.scan import scan_images


def test_table_and_images_agree(tmp_path):
    write_synthetic_dataset(tmp_path, 50, size=(64, 48))
    table = pd.read_csv(tmp_path / "synthetic_metadata.csv")
    assert list(table) == ["lesion_id", "image_id", "dx", "age", "sex", "localization"]
    assert sorted(path.stem for path in (tmp_path / "images").iterdir()) == list(table["image_id"])
    lesions = table.drop(columns="image_id").drop_duplicates()
    assert lesions["dx"].value_counts().to_dict() == {"nv": 25, "mel": 11, "bcc": 8, "vasc": 6}
    assert len(table) > len(lesions)
    with Image.open(tmp_path / "images" / "SYN_0000000.jpg") as image:
        assert (image.size, image.mode) == ((64, 48), "RGB")


def test_the_seed_determines_the_image():
    first, again, other = (draw_lesion("mel", np.random.default_rng(seed)).tobytes() for seed in (1, 1, 2))
    assert first == again != other


def test_colour_separates_the_classes_imperfectly():
    rng = np.random.default_rng(0)
    labels = np.repeat(list(APPEARANCES), 40)
    images = [np.asarray(draw_lesion(label, rng, (64, 48))) for label in labels]
    colours = np.array([image[19:29, 27:37].mean(axis=(0, 1)) for image in images])
    centres = np.array([colours[labels == label].mean(axis=0) for label in APPEARANCES])
    nearest = np.linalg.norm(colours[:, None] - centres, axis=2).argmin(axis=1)
    assert 0.7 < (np.array(list(APPEARANCES))[nearest] == labels).mean() < 1


def test_unknown_class_and_too_few_lesions_are_rejected(tmp_path):
    with pytest.raises(InputError, match="nv, mel, bcc, vasc"):
        draw_lesion("wart", np.random.default_rng(0))
    with pytest.raises(InputError, match="at least 4, one per class; got 3"):
        write_synthetic_dataset(tmp_path, 3)


@pytest.mark.parametrize("size", [(64, 48), (256, 192)])
def test_no_image_is_a_near_duplicate_of_another(tmp_path, size):
    write_synthetic_dataset(tmp_path, 80, size=size)
    assert find_duplicates(scan_images([str(path) for path in (tmp_path / "images").iterdir()])).empty
