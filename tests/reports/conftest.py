import base64
import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from lesionlab.datasets.dataset import COLUMNS
from lesionlab.evaluation.metrics import compute_metrics
from lesionlab.reports.cohort import StudyCohort


@pytest.fixture(scope="session")
def simulate_predictions():
    """Return a function that simulates predictions and metrics; `signal` is added to the true logit."""

    def simulate_run(classes, labels=None, seed=0, signal=2.0):
        rng = np.random.default_rng(seed)
        labels = np.arange(20 * len(classes)) % len(classes) if labels is None else np.array(labels)
        odds = np.exp(rng.normal(size=(len(labels), len(classes))) + signal * np.eye(len(classes))[labels])
        probabilities, names = odds / odds.sum(axis=1, keepdims=True), np.array(classes)
        y_pred, images = odds.argmax(axis=1), np.arange(len(labels))
        table = pd.DataFrame(probabilities, columns=[f"p_{name}" for name in classes]).assign(
            image=[f"IMG_{image}" for image in images], prediction=names[y_pred], label=names[labels]
        )
        return table, compute_metrics(labels, y_pred, probabilities, images, classes)

    return simulate_run


@pytest.fixture(scope="session")
def create_cohort():
    """Return a function that builds a `StudyCohort` from columns of `Dataset.table`, one group per row."""

    def build_cohort(label, splits="test", reasons=(), **columns):
        table = pd.DataFrame("", range(len(label)), COLUMNS).assign(label=list(label), age=np.nan)
        groups, splits = np.arange(len(table)), np.full(len(table), splits, object)
        table, reasons = table.assign(**columns), pd.Series(reasons, dtype=object)
        return StudyCohort.from_dataset("clinic", table, groups, splits, table[[]], reasons)

    return build_cohort


@pytest.fixture(scope="session")
def training_curves():
    steps = [
        {"epoch": epoch, "loss": 1 / epoch, "macro_auc": None, "balanced_accuracy": 1 - 0.5 / epoch}
        for epoch in (1, 2, 3)
    ]
    return [
        {"member": "first", "train": steps, "validation": steps},
        {"member": "second", "train": steps, "validation": []},
        {"member": "frozen", "train": [], "validation": []},
    ]


@pytest.fixture(scope="session")
def extract_plot_texts():
    """Return a function that maps the `alt` of each SVG in a page to its text elements."""

    def extract_texts(page):
        matches = re.findall(r'src="data:image/svg\+xml;base64,([^"]+)" alt="([^"]+)"', page)
        trees = {alt: ElementTree.fromstring(base64.b64decode(svg)) for svg, alt in matches}
        return {alt: [text.text for text in tree.findall(".//{*}text")] for alt, tree in trees.items()}

    return extract_texts
