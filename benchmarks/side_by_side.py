"""Compare lesionlab, fastai and AutoGluon on one split of HAM10000: accuracy at equal time, and throughput.

python benchmarks/side_by_side.py DATA OUT FASTAI_PYTHON AUTOGLUON_PYTHON [MINUTES [SEED]]

Existing models in OUT are reused. Throughput is always measured again, for all systems consecutively.
"""

import json
import sys
from pathlib import Path

import pandas as pd
from peers.launcher import link_images, run_script

import lesionlab
from lesionlab.datasets.readers.reader import read_dataset

LESIONLAB_SYSTEMS = {"lesionlab": {}, "lesionlab-speed": {"prefer": "speed"}}
THROUGHPUT_IMAGE_COUNT = 1280


def main(data, out, fastai, autogluon, minutes=10, seed=0):
    data, out, ham_directory = Path(data).resolve(), Path(out).resolve(), Path(data).resolve() / "ham10000"
    peer_interpreters = {"fastai": fastai, "autogluon": autogluon}

    def run_system(system, *arguments):
        run_script(system, peer_interpreters.get(system, sys.executable), out, *arguments)

    for system, options in LESIONLAB_SYSTEMS.items():
        if not (out / system / "metrics.json").exists():
            lesionlab.train(
                ham_directory,
                out=out / system,
                minutes=float(minutes),
                seed=int(seed),
                cache=False,
                **options,
            )
    split = pd.read_csv(out / "lesionlab" / "split.csv")
    table = read_dataset(ham_directory).table[["image", "path", "label"]].merge(split[["image", "part"]])
    table.to_csv(out / "table.csv", index=False)
    for system in peer_interpreters:
        if not (out / system / "seconds.json").exists():
            run_system(system, "train", out / "table.csv", out / system, minutes)

    official = data / "isic2018-validation"
    image_directories = {
        "test": link_images(out / "images" / "test", table["path"][table["part"] == "test"]),
        "600x450": link_images(out / "images" / "600x450", official.rglob("*.jpg"), copies=3),
        "6000x4000": link_images(out / "images" / "6000x4000", (data / "full-size").rglob("*.jpg"), copies=8),
    }
    metrics = {}
    for system in [*LESIONLAB_SYSTEMS, *peer_interpreters, "torch"]:
        output_directory = out / "predictions" / system
        run_system(
            system,
            "predict",
            out / system,
            output_directory,
            *list(image_directories.values())[system == "torch" :],
        )
        rates = json.loads((output_directory / "rates.json").read_text())
        metrics[system] = {f"{name} a second": rates[name] for name in ("600x450", "6000x4000")}
    for system in [*LESIONLAB_SYSTEMS, *peer_interpreters]:
        if system in LESIONLAB_SYSTEMS:
            seconds = json.loads((out / system / "metrics.json").read_text())["train_seconds"]
        else:
            seconds = json.loads((out / system / "seconds.json").read_text())
        metrics[system]["training seconds"] = seconds
        for name, labelled_data, file in (
            ("test", ham_directory, "test.csv"),
            ("official", official, "600x450.csv"),
        ):
            tables = [out / "predictions" / source / file for source in (system, "lesionlab")]
            report = out / "reports" / f"{system}-{name}"
            result = lesionlab.evaluate(labelled_data, predictions=tables, out=report, overwrite=True)
            print(system, name, result.summary(), sep="\n", flush=True)
            metrics[system] |= {
                f"{name} {key}": result.metrics[key]["value"] for key in ("balanced_accuracy", "macro_auc")
            }

    # Both systems require validation and test data, so keep one image per class in each.
    held_out = table[table["part"] != "train"].groupby(["part", "label"]).head(1)
    pd.concat(
        [table[table["part"] == "train"].sample(THROUGHPUT_IMAGE_COUNT, random_state=0), held_out]
    ).to_csv(out / "pace.csv", index=False)
    for system in ("lesionlab", "fastai"):
        run_system(system, "pace", out / "pace.csv", out / "pace" / system)
        metrics[system]["training images a second"] = json.loads(
            (out / "pace" / system / "pace.json").read_text()
        )
    results = pd.DataFrame(metrics)
    results.to_csv(out / "results.csv")
    print(results.to_string(float_format="%.3f", na_rep=""))


if __name__ == "__main__":
    main(*sys.argv[1:])
