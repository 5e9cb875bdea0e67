"""Measure calibration, and whether the decision threshold reaches its target sensitivity, over many splits.

python benchmarks/threshold_calibration.py HAM10000 RUN

The networks are not retrained. RUN's validation and test splits are pooled and repeatedly split in two by
group: one half fits the calibration and the threshold as `train` does, and the other is the test set.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import lesionlab
from lesionlab.datasets.readers.reader import read_dataset
from lesionlab.datasets.splits import create_folds
from lesionlab.evaluation.reliability import compute_reliability
from lesionlab.model.calibration import apply_calibration, fit_calibration
from lesionlab.model.decision import compute_threshold
from lesionlab.model.manifest import read_manifest

SPLIT_COUNT = 10


def main(data, run):
    manifest = read_manifest(run / "model")
    held_out = (
        pd.read_csv(run / "split.csv")
        .query("part != 'train'")[["image", "group"]]
        .merge(read_dataset(data).table)
    )
    table = lesionlab.predict(held_out["path"], model=run, refuse=False).table
    log_probabilities = np.log(table[[f"p_{name}" for name in manifest.classes]].to_numpy(float))
    labels = pd.Index(manifest.classes).get_indexer(held_out["label"])
    malignant, rows = np.isin(manifest.classes, manifest.malignant), []
    for seed in range(SPLIT_COUNT):
        fit, test = create_folds(labels, held_out["group"].to_numpy(), 2, seed)[0]
        probabilities = apply_calibration(
            log_probabilities, fit_calibration(log_probabilities[fit], labels[fit], np.array(manifest.prior))
        )
        risks, y_true = probabilities[:, malignant].sum(axis=1), malignant[labels]
        screen_positive = risks >= compute_threshold(risks[fit][y_true[fit]], manifest.target_sensitivity)
        top_class_calibration = compute_reliability(
            (probabilities.argmax(axis=1) == labels)[test], probabilities.max(axis=1)[test]
        )
        rows.append(
            {
                "sensitivity": screen_positive[test][y_true[test]].mean(),
                "specificity": 1 - screen_positive[test][~y_true[test]].mean(),
                "error, likeliest class": top_class_calibration["expected_error"],
                "error, malignancy": compute_reliability(y_true[test], risks[test])["expected_error"],
            }
        )
    print(pd.DataFrame(rows).agg(["mean", "min", "max"]).round(3).to_string())


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
