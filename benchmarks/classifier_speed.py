"""Time `load_model` and the options that use embeddings, in CPU seconds summed over all threads.

python benchmarks/classifier_speed.py DATA --cache DIR [--model M] [--counts 200,30000]

It times a warm single-image call against the networks alone, a search among 100,000 cases, and each option
from Python and from the command line on samples of DATA. DIR holds the samples and the embedding caches.
"""

import argparse
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

import lesionlab
from lesionlab.datasets.dataset import COLUMNS
from lesionlab.datasets.readers.reader import read_dataset
from lesionlab.dedup.fingerprints import FINGERPRINT_BYTES
from lesionlab.images.resizing import resize_to_square
from lesionlab.inference.similarity import ReferenceIndex
from lesionlab.model import ood
from lesionlab.options import format_flag

REPEAT_COUNT, REFERENCE_COUNT = 30, 100_000


def measure_median_ms(functions):
    """Return the median CPU milliseconds of each of `functions`, by name. The calls are interleaved."""
    durations = {name: [] for name in functions}
    for _ in range(REPEAT_COUNT + 1):
        for name, function in functions.items():
            start = time.process_time()
            function()
            durations[name].append(1000 * (time.process_time() - start))
    return pd.DataFrame(durations)[1:].median()


def time_warm_call(classifier, path):
    ensemble, image = classifier.ensemble, Image.open(path).convert("RGB")
    detector = ood.OodDetector(ensemble.directory)
    inputs = {size: resize_to_square(image, size)[None] for size in (*ensemble.sizes, ood.OOD_IMAGE_SIZE)}

    def run_networks():
        detector.compute_statuses(inputs[ood.OOD_IMAGE_SIZE])
        return [member.compute_outputs(inputs[member.architecture.size]) for member in ensemble.members]

    medians = measure_median_ms(
        {
            "networks": run_networks,
            "predict(PIL image)": lambda: classifier.predict(image),
            "predict(file)": lambda: classifier.predict(path),
            "embed(file)": lambda: classifier.embed(path),
        }
    )
    print(f"Warm call on one image of {image.width} x {image.height} px")
    print(pd.DataFrame({"ms": medians, "ratio": medians / medians["networks"]}).round(2), flush=True)


def time_search(classifier, path):
    """The time of an exact search does not depend on the values, so the reference is random."""
    generator, query = np.random.default_rng(0), classifier.embed(path)
    names = np.arange(REFERENCE_COUNT).astype(str)
    table = pd.DataFrame("", range(REFERENCE_COUNT), COLUMNS).assign(image=names, label="nv", group=names)
    index = ReferenceIndex(
        table,
        generator.random((REFERENCE_COUNT, query.shape[1]), np.float32),
        generator.integers(0, 256, (REFERENCE_COUNT, FINGERPRINT_BYTES), np.uint8),
        classifier.embedder,
    )
    medians = measure_median_ms(
        {
            "search and duplicate check": lambda: index.find_neighbours(["query"], [path], query, 5),
            "find_similar(file, index)": lambda: classifier.find_similar(path, index),
        }
    )
    print(f"One query among {REFERENCE_COUNT:,} cases of {query.shape[1]} features, in ms")
    print(medians.round(1).to_string(), flush=True)


def link_sample(table, count, directory):
    """Create a data set in `directory` from `count` random rows of `table`."""
    sample = table.sample(count, random_state=0)
    file_names = [f"image{index}{Path(path).suffix}" for index, path in enumerate(sample["path"])]
    directory.mkdir(parents=True)
    for file_name, path in zip(file_names, sample["path"], strict=True):
        (directory / file_name).symlink_to(path)
    sample[["label", "patient", "lesion"]].assign(image=file_names).to_csv(
        directory / "labels.csv", index=False
    )


def run_command_line(command, data, options):
    flags = [
        text
        for name, value in options.items()
        for text in [format_flag(name), *[str(value)] * (value is not True)]
    ]
    subprocess.run(
        [sys.executable, "-m", "lesionlab", command, data, *flags], check=True, capture_output=True
    )


def run_function(command, data, options):
    getattr(lesionlab, command)(data, **options)


def time_commands(table, count, directory, model):
    shutil.rmtree(directory, ignore_errors=True)
    data = directory / "data"
    link_sample(table, count, data)
    query, results = next(data.glob("image*")), {}
    for interface, run in (("command line", run_command_line), ("Python", run_function)):
        os.environ["LESIONLAB_CACHE"] = str(directory / f"cache of {interface}")
        steps = {
            "predict --embeddings": ("predict", data, {"embeddings": directory / "embeddings.npz"}),
            "predict --similar, one query": ("predict", query, {"similar": data}),
            "predict --similar, cached": ("predict", query, {"similar": data}),
            "audit --label-issues, cached": ("audit", data, {"label_issues": True}),
        }
        for name, (command, argument, options) in steps.items():
            options |= {"out": directory / f"{command}-output", "overwrite": True} | (
                {"model": model} if model else {}
            )
            start = sum(os.times()[:4])
            run(command, argument, options)
            results.setdefault(interface, {})[name] = sum(os.times()[:4]) - start
    print(f"{count:,} images, in CPU seconds\n{pd.DataFrame(results).round(1)}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model")
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--counts", default="200,30000", help="sample sizes, as A,B; empty for none")
    arguments = parser.parse_args()
    table, classifier = read_dataset(arguments.data).table, lesionlab.load_model(arguments.model)
    time_warm_call(classifier, Path(table["path"][0]))
    time_search(classifier, Path(table["path"][0]))
    for count in filter(None, arguments.counts.split(",")):
        time_commands(table, int(count), arguments.cache / f"speed-{count}", arguments.model)


if __name__ == "__main__":
    main()
