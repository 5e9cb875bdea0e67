"""Compare a run's fused prediction for each test lesion with that of its dermoscopic image alone.

lesionlab train MILK10K --out RUN
python benchmarks/lesion_fusion.py MILK10K RUN

No image is scored again. The paired comparison uses the lesions that have an accepted dermoscopic image, and
is clustered by group: DeLong's for AUC, a bootstrap for F1.
Macro F1 averages over the classes among the test labels.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import bootstrap
from sklearn.metrics import f1_score

from lesionlab.datasets.lesions import get_image_types
from lesionlab.datasets.readers.reader import read_dataset
from lesionlab.datasets.vocabulary.image_types import parse_image_type
from lesionlab.evaluation.delong import compare_aucs
from lesionlab.model.manifest import read_manifest
from lesionlab.tables.predictions import read_predictions

RESAMPLE_COUNT = 1000
DECISION_COLUMNS = ("prediction", "most_probable")


def compute_macro_f1(y_true, y_pred, weights):
    class_count = max(y_true.max(), y_pred.max()) + 1
    true_counts, predicted_counts, true_positives = (
        np.bincount(indexes, counts, class_count)
        for indexes, counts in ((y_true, weights), (y_pred, weights), (y_true, weights * (y_true == y_pred)))
    )
    is_present = true_counts > 0
    return np.mean(2 * true_positives[is_present] / (true_counts + predicted_counts)[is_present])


def compare_macro_f1(y_true, y_preds, groups):
    """Return both macro F1 scores, and the second minus the first with its percentile interval."""

    def compute_difference(sampled_groups):
        weights = np.bincount(sampled_groups, minlength=groups.max() + 1)[groups]
        first, second = (compute_macro_f1(y_true, y_pred, weights) for y_pred in y_preds)
        return second - first

    result = bootstrap(
        (np.unique(groups),), compute_difference, n_resamples=RESAMPLE_COUNT, method="percentile", rng=0
    )
    values = [compute_macro_f1(y_true, y_pred, np.ones(len(groups))) for y_pred in y_preds]
    return [*values, values[1] - values[0], *result.confidence_interval]


def compare_systems(tables, groups, manifest):
    """Return, by metric, the value of each of the two `tables` and their paired difference."""
    classes = pd.Index(manifest.classes)
    y_true, rows = classes.get_indexer(tables[0]["label"]), {}
    for name, is_positive, columns in (
        ("malignancy AUC", classes.isin(manifest.malignant)[y_true], "p_malignant"),
        ("macro AUC", np.eye(len(classes), dtype=bool)[y_true], "p_" + classes),
    ):
        test = compare_aucs(is_positive, *(table[columns].to_numpy() for table in tables[::-1]), groups)
        rows[name] = [test.second_value, test.first_value, *test.estimate.values()]
    for column in DECISION_COLUMNS:
        y_preds = [classes.get_indexer(table[column]) for table in tables]
        rows[f"macro F1 of {column}"] = compare_macro_f1(y_true, y_preds, groups)
    return pd.DataFrame(rows, ["dermoscopic", "fused", "difference", "low", "high"]).T


def main(data, run):
    manifest, dataset = read_manifest(run / "model"), read_dataset(data)
    image_types = pd.Series(get_image_types(dataset.table, dataset.columns), dataset.table["image"]).map(
        parse_image_type
    )
    images, lesions = (read_predictions(run / name) for name in ("predictions.csv", "lesions.csv"))
    lesions = lesions[lesions["label"].isin(manifest.classes)].set_index("lesion")
    is_compared = images["image"].map(image_types).eq("dermoscopic") & images["status"].eq("ok")
    dermoscopic = images[is_compared & images["lesion"].isin(lesions.index)].drop_duplicates("lesion")
    group_names = dermoscopic["image"].map(
        pd.read_csv(run / "split.csv", dtype=str).set_index("image")["group"]
    )
    tables = [dermoscopic, lesions.loc[dermoscopic["lesion"]]]
    print(f"{len(dermoscopic):,} of {len(lesions):,} test lesions are compared. {manifest.lesion_fusion!r}")
    print(compare_systems(tables, pd.factorize(group_names)[0], manifest).round(3).to_string())
    labels = sorted(set(lesions["label"]))
    for column in DECISION_COLUMNS:
        value = f1_score(lesions["label"], lesions[column].fillna(""), labels=labels, average="macro")
        print(f"Macro F1 of {column}, {len(labels)} classes, all lesions, rejections as errors: {value:.3f}")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
