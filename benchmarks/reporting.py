"""Time the metrics and the output files of a run, in CPU seconds, on simulated predictions.

python benchmarks/reporting.py OUT --images 200 --classes 7
"""

import argparse
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd

from lesionlab.datasets.dataset import COLUMNS, Dataset
from lesionlab.datasets.groups import assign_groups
from lesionlab.datasets.subgroups import build_subgroup_table
from lesionlab.model.calibration import compute_softmax
from lesionlab.model.decision import DecisionRule
from lesionlab.model.label_space import LabelSpace
from lesionlab.model.prediction_rows import OK, Status
from lesionlab.pipeline.clinical_metrics import compute_all_metrics
from lesionlab.pipeline.cohort import Cohort
from lesionlab.pipeline.result import write_result
from lesionlab.pipeline.scoring import EvaluationSet, LabelledPredictions
from lesionlab.reports.context import ReportContext

CLASS_WEIGHTS = {"nv": 60, "mel": 12, "bkl": 11, "bcc": 6, "akiec": 4, "vasc": 2, "df": 2}


def simulate_predictions(image_count: int, class_count: int, images_per_lesion: int) -> LabelledPredictions:
    """Return calibrated predictions for a cohort with two lesions per patient and no image files."""
    rng, classes = np.random.default_rng(0), list(CLASS_WEIGHTS)[:class_count]
    prior = np.array([CLASS_WEIGHTS[name] for name in classes], float)
    prior /= prior.sum()
    lesions = np.arange(image_count) // images_per_lesion
    labels, patients = rng.choice(class_count, image_count, p=prior)[lesions], lesions // 2
    table = pd.DataFrame("", range(image_count), COLUMNS).assign(
        image=[f"image {index}" for index in range(image_count)],
        label=np.take(classes, labels),
        lesion=lesions.astype(str),
        patient=patients.astype(str),
        age=rng.uniform(20, 90, image_count)[patients],
        sex=rng.choice(["female", "male"], image_count)[patients],
        site=rng.choice(["head/neck", "torso", "upper extremity", "lower extremity"], image_count)[lesions],
    )
    scan = SimpleNamespace(readable=np.ones(image_count, bool))
    cohort = Cohort("simulated", Dataset(table, table[[]]), scan, assign_groups(table))
    logits = 2 * (rng.normal(size=(image_count, class_count)) + 2 * np.eye(class_count)[labels])
    return EvaluationSet(cohort, np.arange(image_count), {}).attach_labels(
        LabelSpace(classes, [name for name in classes if name in ("mel", "bcc", "akiec")]),
        DecisionRule(prior, None, 0.05, 0.95, 100),
        [Status(OK)] * image_count,
        compute_softmax(logits + np.log(prior)),
    )


def run_benchmark() -> None:
    """Print the time of each phase."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--images", type=int, default=200)
    parser.add_argument("--classes", type=int, default=7, choices=range(2, len(CLASS_WEIGHTS) + 1))
    parser.add_argument("--images-per-lesion", type=int, default=1)
    arguments = parser.parse_args()
    predictions = simulate_predictions(arguments.images, arguments.classes, arguments.images_per_lesion)
    dataset = predictions.cohort.dataset
    subgroups = build_subgroup_table(dataset, None, "simulated")
    arguments.out.mkdir(parents=True, exist_ok=True)

    start_time = time.process_time()
    metrics = compute_all_metrics(predictions, subgroups, None)
    metrics_end_time = time.process_time()
    write_result(
        arguments.out,
        predictions,
        metrics,
        ReportContext("Simulated predictions", {}, system_name="simulation"),
        excluded=dataset.excluded,
        notes=[],
        include_images=False,
        subgroups=subgroups,
    )
    print(
        f"metrics {metrics_end_time - start_time:.1f} s, files {time.process_time() - metrics_end_time:.1f} s"
    )


if __name__ == "__main__":
    run_benchmark()
