"""Malignancy AUC and screening of the default small-data head, by the number of training cases.

python benchmarks/learning_curve.py WORK MODEL DATA... [--systems imagenet,fastai=PYTHON,autogluon=PYTHON]

Each data set is embedded once with MODEL, into WORK. Several times per size, whole groups are drawn for
training, the head and its threshold are fitted as `train` fits them, and the other groups are tested.
Each of --systems is trained on the same draws for --minutes. They read reduced copies of the images, so that
the time goes to training and not to decoding. Their predictions in WORK are reused.
"""

import argparse
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from peers.launcher import link_images, run_script
from PIL import Image
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import lesionlab
from lesionlab.datasets.splits import create_folds
from lesionlab.datasets.vocabulary.diagnoses import is_malignant
from lesionlab.model.calibration import apply_calibration, fit_calibration
from lesionlab.model.decision import compute_threshold
from lesionlab.model.head import HeadSession
from lesionlab.model.member import Member
from lesionlab.options import split_names
from lesionlab.pipeline.cohort import build_cohort, load_dataset
from lesionlab.pipeline.overlap import find_model_overlap
from lesionlab.training.embedding import ParentEmbedder
from lesionlab.training.parent import ParentModel
from lesionlab.training.transfer_head import Anchor, build_coverage, fit_transfer_head

SENSITIVITY = 0.95
COPY_SIZE = (448, 448)


def load_features(data, parent, work):
    """Return the features, malignancy, groups and paths of the images of `data` unseen by `parent`."""
    (member,) = parent.members
    path = work / f"{data.name}-{parent.hash_weights(member)[1][:8]}.npz"
    if not path.exists():
        cohort = build_cohort(load_dataset(data, {}), data.name, [member.size])
        is_known = np.array([is_malignant(label) is not None for label in cohort.labels])
        rows = np.flatnonzero(is_known & ~find_model_overlap([parent.directory], cohort, False).overlapping)
        outputs = Member(member, parent.directory).compute_row_outputs(cohort.scan.images[member.size], rows)
        labels = [int(is_malignant(label)) for label in cohort.labels[rows]]
        image_paths = cohort.dataset.table["path"].to_numpy(str)[rows]
        np.savez(path, outputs.features, labels, cohort.groups[rows].astype(str), image_paths)
    return list(np.load(path).values())


def write_reduced_copies(paths, directory):
    """Return the paths of copies, in `directory`, of the images at `paths`, reduced to fit COPY_SIZE."""
    directory.mkdir(exist_ok=True)
    copies = [directory / f"{Path(path).stem}.jpg" for path in paths]
    for path, copy in zip(paths, copies, strict=True):
        if not copy.exists():
            with Image.open(path) as image:
                image.thumbnail(COPY_SIZE)
                image.convert("RGB").save(copy, quality=95)
    return list(map(str, copies))


def draw_training_mask(labels, groups, case_count, seed):
    rng, is_train = np.random.default_rng(seed), np.zeros(len(labels), bool)
    # `train` needs three groups of each class.
    while min(len(set(groups[is_train & (labels == label)])) for label in (0, 1)) < 3:
        order = rng.permutation(np.unique(groups))
        is_train = np.isin(groups, order[pd.Series(groups).value_counts()[order].cumsum() <= case_count])
    return is_train


def measure_head(anchor, features, labels, is_train, folds):
    x, y, x_test, y_test = features[is_train], labels[is_train], features[~is_train], labels[~is_train]
    head, scores = fit_transfer_head(anchor, x, np.eye(2, dtype=bool)[y], folds, np.ones(len(y), bool))
    calibration = fit_calibration(scores, y, np.bincount(y) / len(y), logits=True)
    threshold = compute_threshold(apply_calibration(scores, calibration)[y == 1, 1], SENSITIVITY)
    risks = apply_calibration(HeadSession(head.convert_to_onnx()).compute_output(x_test), calibration)[:, 1]
    regression = LogisticRegressionCV(
        alphas=np.logspace(4, 0, 5),
        cv=folds,
        scoring="neg_log_loss",
    )
    baseline = make_pipeline(StandardScaler(), regression).fit(x, y)
    return {
        "model alone": roc_auc_score(y_test, anchor.compute_scores(x_test) @ [-1, 1]),
        "plain regression": roc_auc_score(y_test, baseline.decision_function(x_test)),
        "head": roc_auc_score(y_test, risks),
        "sensitivity": (risks >= threshold)[y_test == 1].mean(),
        "specificity": (risks < threshold)[y_test == 0].mean(),
    }


def measure_system(system, interpreter, train, test, directory, minutes):
    """Return the AUC on the table `test` of `system`, trained on the table `train`."""
    predictions_path = directory / "test.csv"
    if not predictions_path.exists():
        images = link_images(directory / "test", test["path"])
        if system == "imagenet":
            options = {"minutes": minutes, "from_": "imagenet", "cache": False, "group_column": "case"}
            run = lesionlab.train(
                train.drop(columns="part"), out=directory / "run", overwrite=True, **options
            )
            lesionlab.predict(images, model=run, out=predictions_path, refuse=False)
        else:
            train.to_csv(directory / "train.csv", index=False)
            run_script(system, interpreter, directory, "train", directory / "train.csv", directory, minutes)
            run_script(system, interpreter, directory, "predict", directory, directory, images)
    predictions = pd.read_csv(predictions_path)
    risks = predictions.set_index(predictions["image"].map(lambda name: Path(name).stem))["p_malignant"]
    return roc_auc_score(test["label"] == "malignant", risks[[Path(path).stem for path in test["path"]]])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("work", type=Path)
    parser.add_argument("model")
    parser.add_argument("data", type=Path, nargs="+")
    parser.add_argument("--cases", default="50,200,500")
    parser.add_argument("--draws", type=int, default=5)
    parser.add_argument("--systems", default="")
    parser.add_argument("--minutes", type=float, default=3)
    arguments = parser.parse_args()
    work, parent = arguments.work.resolve(), ParentModel.from_path(arguments.model)
    work.mkdir(parents=True, exist_ok=True)
    classes, malignant = parent.manifest.classes, parent.manifest.malignant
    coverage = build_coverage(["benign", "malignant"], ["malignant"], {}, classes, malignant)
    anchor, rows = Anchor(*ParentEmbedder(parent, parent.members).output_layers[0], coverage), []
    for data in arguments.data:
        features, labels, groups, paths = load_features(data, parent, work)
        if arguments.systems:
            paths = write_reduced_copies(paths, work / f"images-{data.name}")
        table = pd.DataFrame(
            {"path": paths, "label": np.where(labels, "malignant", "benign"), "case": groups}
        )
        counts = [count for count in map(int, arguments.cases.split(",")) if count < 0.75 * len(labels)]
        for case_count, seed in product(counts, range(arguments.draws)):
            is_train = draw_training_mask(labels, groups, case_count, seed)
            folds = create_folds(labels[is_train], groups[is_train], 5, seed)
            metrics = measure_head(anchor, features, labels, is_train, folds)
            is_validation = np.isin(range(is_train.sum()), folds[0][1])
            train = table[is_train].assign(part=np.where(is_validation, "validation", "train"))
            for system, _, interpreter in (text.partition("=") for text in split_names(arguments.systems)):
                directory = work / f"{system}-{data.name}-{case_count}-{seed}-{arguments.minutes:g}"
                metrics[system] = measure_system(
                    system, interpreter, train, table[~is_train], directory, arguments.minutes
                )
            rows.append({"data": data.name, "cases": case_count, **metrics})
    print(pd.DataFrame(rows).groupby(["data", "cases"]).mean().round(3).to_string())


if __name__ == "__main__":
    main()
