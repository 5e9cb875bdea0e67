"""Measure the effect of `predict --views` on a calibration and a threshold that were fitted at another count.

python benchmarks/view_calibration.py DATA [RUN]

DATA must be readable with `--task malignancy`, and unseen by the model. Both parameters are fitted and tested
on the same images, so any difference from the rows with equal counts is due to the views.
"""

import sys
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from lesionlab.datasets.readers.reader import read_dataset
from lesionlab.model.decision import compute_malignancy_risk, compute_threshold
from lesionlab.model.ensemble import Ensemble
from lesionlab.model.metadata import Metadata

IMAGE_COUNT, VIEW_COUNTS, SENSITIVITY = 600, (1, 4, 8), 0.95


def read_sample(data, image_count):
    """Return the paths of at most `image_count` random images of `data`, and whether each is malignant."""
    dataset = read_dataset(data, task="malignancy")
    table = dataset.table.sample(frac=1, random_state=0).head(image_count)
    return list(map(Path, table["path"])), table["label"].isin(dataset.malignant).to_numpy()


def predict_risks(model, sources):
    """Return `p_malignant` for each of `sources`. `model` must reject no image."""
    batches = model.predict_batches(sources, Metadata.create_unknown(len(sources)))
    probabilities = np.vstack([batch.probabilities for batch in batches])
    return compute_malignancy_risk(probabilities, model.manifest.classes, model.manifest.malignant)


def main(data, run=None):
    paths, y_true = read_sample(data, IMAGE_COUNT)
    risks = {views: predict_risks(Ensemble(run, views, reject_ood=False), paths) for views in VIEW_COUNTS}
    rows = []
    for fitted_views, used_views in product(VIEW_COUNTS, repeat=2):
        calibration = LogisticRegression(alpha=0).fit(logit(risks[fitted_views])[:, None], y_true)
        probabilities = calibration.predict_proba(logit(risks[used_views])[:, None])[:, 1]
        flagged = risks[used_views] >= compute_threshold(risks[fitted_views][y_true], SENSITIVITY)
        rows.append(
            {
                "fitted views": fitted_views,
                "used views": used_views,
                "log loss": log_loss(y_true, probabilities),
                "mean risk": probabilities.mean(),
                "sensitivity": flagged[y_true].mean(),
                "specificity": 1 - flagged[~y_true].mean(),
            }
        )
    print(f"{len(y_true)} images, {y_true.sum()} malignant")
    print(pd.DataFrame(rows).round(3).to_string(index=False))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
