"""Time `evaluate` with three tables of predictions, including every interval and file.

python benchmarks/comparison.py DATA WORK [ROWS] [--profile]

DATA is a labelled data set with at least ROWS (30,000) images, such as the ISIC 2020 training set.
The predictions are simulated, and written to WORK.
"""

import resource
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import softmax

from lesionlab.datasets.readers.reader import read_dataset

SEPARATIONS = (2.0, 1.8, 1.5)


def write_predictions(data, work_directory, row_count):
    rng = np.random.default_rng(0)
    table = read_dataset(data).table.sample(row_count, random_state=0)
    one_hot = pd.get_dummies("p_" + table["label"], dtype=float)
    for number, separation in enumerate(SEPARATIONS, start=1):
        logits = separation * one_hot + np.log(one_hot.mean()) + rng.normal(size=one_hot.shape)
        predictions = pd.DataFrame(softmax(logits, axis=1), table["image"], one_hot.columns)
        path = work_directory / f"system-{number}.csv"
        predictions.to_csv(path)
        yield path


def main(data, work_directory, row_count=30_000, *, profile=False):
    work_directory = Path(work_directory)
    work_directory.mkdir(parents=True, exist_ok=True)
    options = [f"--predictions={path}" for path in write_predictions(data, work_directory, int(row_count))]
    profiler = ["-m", "cProfile", "-o", work_directory / "evaluate.prof"] if profile else []
    arguments = ["evaluate", data, *options, "--out", work_directory / "out", "--overwrite"]
    start_time = time.monotonic()
    subprocess.run([sys.executable, *profiler, "-m", "lesionlab", *arguments], check=True)
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(f"{time.monotonic() - start_time:.1f} s elapsed, {usage.ru_utime + usage.ru_stime:.1f} s of CPU")


if __name__ == "__main__":
    main(*(argument for argument in sys.argv[1:] if argument != "--profile"), profile="--profile" in sys.argv)
