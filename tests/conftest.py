import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import settings
from PIL import Image, ImageDraw

import lesionlab
from lesionlab.datasets.synthetic import SYNTHETIC_TABLE, write_synthetic_dataset

SLOW_FIXTURES = {"lesions", "other_lesions", "real_data", "start_server"}
"""A test that needs one of these, directly or through a fixture such as `run`, is marked `slow`."""
SLOW_TEST_PREFIXES = ("tests/test_cli.py::test_demo", "tests/test_malformed.py")

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark the tests of `SLOW_FIXTURES` and `SLOW_TEST_PREFIXES`, before `-m` selects by marker."""
    for item in items:
        if SLOW_FIXTURES.intersection(item.fixturenames) or item.nodeid.startswith(SLOW_TEST_PREFIXES):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def real_data():
    """The directory of public data sets that `LESIONLAB_DATA` names."""
    directory = os.environ.get("LESIONLAB_DATA")
    if not directory or not Path(directory).is_dir():
        pytest.skip("LESIONLAB_DATA is unset or not a directory")
    return Path(directory).resolve()


@pytest.fixture(scope="session", autouse=True)
def isolated_cache(tmp_path_factory):
    """Point `LESIONLAB_CACHE` at a temporary directory."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LESIONLAB_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def single_split():
    """Disable the default cross-validation of small data, which fits six models. Yields the real limit."""
    from lesionlab.pipeline import partition

    default_limit = partition.MIN_SINGLE_SPLIT_IMAGES
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(partition, "MIN_SINGLE_SPLIT_IMAGES", 0)
        yield default_limit


@pytest.fixture
def default_cross_validation(single_split, monkeypatch):
    """Undo `single_split` for one test."""
    monkeypatch.setattr("lesionlab.pipeline.partition.MIN_SINGLE_SPLIT_IMAGES", single_split)


@pytest.fixture(scope="session")
def non_lesion_images(tmp_path_factory):
    """The paths of out-of-distribution images, by name."""
    directory, rng = tmp_path_factory.mktemp("non_lesion_images"), np.random.default_rng(0)
    Image.new("RGB", (600, 450), (224, 172, 150)).save(directory / "blank.png")
    Image.fromarray(rng.integers(0, 256, (300, 400, 3), dtype=np.uint8)).save(directory / "noise.png")
    screenshot = Image.new("RGB", (640, 480), "white")
    canvas = ImageDraw.Draw(screenshot)
    canvas.rectangle((0, 0, 640, 40), "navy")
    canvas.rectangle((0, 40, 150, 480), "lightgrey")
    canvas.text((170, 60), "Minutes of the meeting on Tuesday\n" * 14, "black", font_size=24)
    screenshot.save(directory / "window.png")
    return {path.stem: path for path in sorted(directory.iterdir())}


@pytest.fixture(scope="session")
def tiny_options():
    """Options for a network that needs no download and trains in seconds."""
    return {"backbone": "test_resnet", "size": 32, "pretrained": False}


@pytest.fixture(scope="session")
def lesions(tmp_path_factory):
    """The directory of a synthetic data set of 200 lesions."""
    directory = tmp_path_factory.mktemp("lesions")
    write_synthetic_dataset(directory, 200, size=(128, 96))
    return directory


@pytest.fixture(scope="session")
def other_lesions(tmp_path_factory):
    """The directory of an external synthetic data set, whose lesion ids are disjoint from `lesions`."""
    directory = tmp_path_factory.mktemp("other")
    write_synthetic_dataset(directory, 60, seed=1, size=(128, 96))
    table_path = directory / SYNTHETIC_TABLE
    table_path.write_text(table_path.read_text().replace("SYN_L", "OTHER_L"))
    return directory


@pytest.fixture(scope="session")
def read_synthetic_table():
    """A function that reads a synthetic data set's table and adds a `path` column, for use as DATA."""

    def read_table(directory):
        table = pd.read_csv(directory / SYNTHETIC_TABLE)
        return table.assign(path=[str(directory / "images" / f"{image}.jpg") for image in table["image_id"]])

    return read_table


@pytest.fixture(scope="session")
def run(lesions, tiny_options, tmp_path_factory):
    """The result of training on `lesions` with `tiny_options`."""
    return lesionlab.train(lesions, out=tmp_path_factory.mktemp("run"), epochs=20, **tiny_options)


@pytest.fixture
def tiny_starter(run, monkeypatch):
    """Use the model of `run` as the starter model."""
    for module in ("initial_weights", "planning"):
        monkeypatch.setattr(f"lesionlab.pipeline.{module}.STARTER_DIRECTORY", run.out / "model")
    return run
