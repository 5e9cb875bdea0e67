import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest
from fastapi.testclient import TestClient
from PIL import Image, ImageFilter

import lesionlab
from lesionlab.server.app import create_app


@pytest.fixture(scope="session")
def start_server():
    """A context manager that runs `lesionlab serve` on loopback, and yields its URL and process."""

    @contextmanager
    def run_server(*arguments, **environment):
        command = [sys.executable, "-m", "lesionlab", "serve", "--port", "0", *map(str, arguments)]
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=os.environ | environment
        ) as process:
            try:
                yield (
                    next(match[0] for line in process.stdout if (match := re.search(r"http://\S+", line))),
                    process,
                )
            finally:
                process.send_signal(signal.SIGINT)

    return run_server


@pytest.fixture(scope="session")
def server_url(start_server, run):
    with start_server("--model", run.out) as (url, _):
        yield url


@pytest.fixture(scope="session")
def detailed_run(lesions, read_synthetic_table, tmp_path_factory):
    """A run whose predictions depend on the image, on age, sex and site, and on two further inputs."""
    table, rng = read_synthetic_table(lesions), np.random.default_rng(0)
    is_malignant = table["dx"].isin(["mel", "bcc"]).to_numpy()
    table["diameter_mm"] = (rng.normal(6, 1.5, len(table)) + 2 * is_malignant).round(1)
    table["itch"] = np.where(rng.random(len(table)) < 0.3 + 0.3 * is_malignant, "often", "never")
    return lesionlab.train(
        table, method="svm", inputs="diameter_mm,itch", out=tmp_path_factory.mktemp("detailed")
    )


@pytest.fixture(scope="session")
def create_client():
    """A function that returns an in-process client for `load_model(run, **options)`."""

    def create_test_client(run, audit_log=None, **options):
        app = create_app(lesionlab.load_model(run, **options), audit_log=audit_log)
        return TestClient(app, base_url="http://localhost", raise_server_exceptions=False)

    return create_test_client


@pytest.fixture(scope="session")
def image_paths(other_lesions, detailed_run):
    """Images that `detailed_run` was not trained on and accepts."""
    table = lesionlab.predict(other_lesions, model=detailed_run).table
    return [other_lesions / name for name in table["image"][table["status"] == "ok"]]


@pytest.fixture(scope="session")
def blurred_path(image_paths, tmp_path_factory):
    path = tmp_path_factory.mktemp("blurred") / "blurred.png"
    Image.open(image_paths[0]).filter(ImageFilter.GaussianBlur(12)).save(path)
    return path
