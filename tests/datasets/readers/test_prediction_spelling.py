"""Predictions that were typed by hand."""

import pandas as pd
import pytest

from lesionlab.datasets.readers.predictions import read_prediction_table
from lesionlab.datasets.readers.reader import read_dataset
from lesionlab.errors import InputError

IMAGES = ["a.jpg", "b.jpg", "c.jpg", "d.jpg"]


@pytest.fixture
def dataset(tmp_path):
    for name in IMAGES:
        (tmp_path / name).touch()
    pd.DataFrame({"image": IMAGES, "dx": ["mel", "nv"] * 2}).to_csv(tmp_path / "labels.csv", index=False)
    return read_dataset(tmp_path)


def test_spellings_of_a_predicted_class_are_one_class(dataset):
    table = pd.DataFrame({"image": IMAGES, "prediction": ["nv", "nv", "NV.", "mel"]})
    probabilities = read_prediction_table(table, dataset).probabilities
    assert probabilities.to_dict("list") == {"mel": [0, 0, 0, 1], "nv": [1, 1, 1, 0]}


def test_scores_may_have_full_width_digits(dataset):
    table = pd.DataFrame({"image": IMAGES, "p_mel": "\uff10\uff0e\uff12\uff15", "p_nv": "0.75"})
    assert set(read_prediction_table(table, dataset).probabilities["mel"]) == {0.25}


def test_the_error_for_a_missing_score_names_the_image(dataset):
    table = pd.DataFrame({"image": IMAGES, "p_mel": ["0.2", "0.2", "", "0.2"], "p_nv": "0.8"})
    with pytest.raises(InputError, match=r"only some classes for 'c\.jpg'"):
        read_prediction_table(table, dataset)
