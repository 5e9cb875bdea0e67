"""The command line common to all systems' scripts. Each script runs in its system's environment.

SCRIPT train TABLE DIRECTORY MINUTES   TABLE has path, label and part
SCRIPT predict DIRECTORY OUT IMAGES... writes OUT/<name of IMAGES>.csv and OUT/rates.json
SCRIPT pace TABLE DIRECTORY            one epoch of MobileNetV3 at 224 px, in images per second
"""

import json
import sys
import time
from pathlib import Path

import pandas as pd

BACKBONE, SIZE = "mobilenetv3_large_100.ra_in1k", 224


def compute_class_weights(table):
    counts = table["label"][table["part"] == "train"].value_counts().sort_index()
    return (1 / counts / (1 / counts).sum()).tolist()


def run_command(train_model=None, load_predictor=None, measure_throughput=None):
    """Dispatch the command in `sys.argv` to a system's functions.

    Args:
        train_model: `(table, directory, seconds)` trains a model and saves it in `directory`.
        load_predictor: `(directory)` returns a function `(files, out)` that writes predictions as CSV.
        measure_throughput: `(table, directory)` returns the training images per second.
    """
    command, input_path, output_path, *extra_arguments = sys.argv[1:]
    directory = Path(output_path)
    directory.mkdir(parents=True, exist_ok=True)
    if command == "train":
        started = time.perf_counter()
        train_model(pd.read_csv(input_path), directory, 60 * float(extra_arguments[0]))
        (directory / "seconds.json").write_text(json.dumps(time.perf_counter() - started))
    elif command == "pace":
        (directory / "pace.json").write_text(
            json.dumps(measure_throughput(pd.read_csv(input_path), directory))
        )
    else:
        predict_files, rates = load_predictor(Path(input_path)), {}
        for images in map(Path, extra_arguments):
            files, out = sorted(images.rglob("*.jpg")), directory / f"{images.name}.csv"
            predict_files(files[:2], out)
            started = time.perf_counter()
            predict_files(files, out)
            rates[images.name] = len(files) / (time.perf_counter() - started)
        (directory / "rates.json").write_text(json.dumps(rates))


def save_predictions(probabilities, classes, files, out):
    table = pd.DataFrame(probabilities, columns=[f"p_{name}" for name in classes])
    table.assign(image=[file.stem for file in files]).to_csv(out, index=False)
