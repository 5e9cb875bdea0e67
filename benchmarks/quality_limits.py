"""Degrade held-out images in steps, and compare a model's accuracy with the fraction that it rejects.

python benchmarks/quality_limits.py DATA [RUN]

DATA must be readable with `--task malignancy`, and unseen by the model.
"""

import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageFilter
from sklearn.metrics import roc_auc_score
from view_calibration import predict_risks, read_sample

from lesionlab.images.corruptions import create_tint
from lesionlab.images.decoding import open_image
from lesionlab.images.resizing import resize_to_square
from lesionlab.model.ensemble import Ensemble
from lesionlab.model.quality import QUALITY_IMAGE_SIZE

IMAGE_COUNT = 200


def shrink_image(image, short_side):
    scale = short_side / min(image.size)
    return image.resize([round(length * scale) for length in image.size], Image.Resampling.LANCZOS)


def blur_image(image, percent):
    return image.filter(ImageFilter.GaussianBlur(percent / 100 * min(image.size)))


DEGRADATIONS = {
    "none": lambda image: image,
    **{f"short side {side} px": partial(shrink_image, short_side=side) for side in (64, 48, 32, 12)},
    **{f"blur {percent}%": partial(blur_image, percent=percent) for percent in (0.5, 1, 1.5, 2, 3)},
    **{f"gain {gain}": create_tint(gain, gain, gain) for gain in (0.5, 0.35, 0.25, 0.15, 1.3, 1.6, 2, 2.5)},
}


def main(data, run=None):
    model, (paths, y_true), rows = Ensemble(run, reject_ood=False), read_sample(data, IMAGE_COUNT), []
    originals = [model.downsample_image(open_image(path, max(model.sizes))) for path in paths]
    for name, degrade_image in DEGRADATIONS.items():
        images = list(map(degrade_image, originals))
        risks = predict_risks(model, images)
        flagged = risks >= model.manifest.flag_threshold
        reasons = model.quality_limits.find_rejection_reasons(
            np.stack([resize_to_square(image, QUALITY_IMAGE_SIZE) for image in images]),
            np.array([min(image.size) for image in images]),
        )
        rows.append(
            {
                "degradation": name,
                "AUC": roc_auc_score(y_true, risks),
                "sensitivity": flagged[y_true].mean(),
                "specificity": 1 - flagged[~y_true].mean(),
                "rejected": np.mean(np.array(reasons) != ""),
            }
        )
    print(f"{len(y_true)} images, {y_true.sum()} malignant")
    print(pd.DataFrame(rows).round(3).to_string(index=False))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
