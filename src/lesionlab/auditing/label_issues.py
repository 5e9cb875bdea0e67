"""Probable label errors, from out-of-fold predictions of a linear classifier on embeddings."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedGroupKFold
from sklearn.preprocessing import StandardScaler

from lesionlab.errors import InputError

FOLD_COUNT = 5
"""Also the number of groups that a class needs in order to be scored."""
MAX_COMPONENTS = 256
ALPHAS = (1.0, 0.3, 0.1, 0.03)
"""L2 penalties, tried in this order while the out-of-fold log loss improves."""
MAX_ISSUE_PROBABILITY, MAX_ISSUE_MASS = 0.1, 0.3
"""A probable issue has a label probability below the first, and below the second divided among the other
classes. It must also be below the class's frequency, or most images of a rare class would qualify."""


@dataclass(frozen=True)
class LabelIssues:
    """The ranking of a data set's labels, and the model that embedded its images."""

    table: pd.DataFrame
    """The result of `rank_labels`, and `seen`: whether the model was trained on the image's group."""
    model_name: str

    @property
    def probable(self) -> pd.DataFrame:
        """The rows of `table` whose label is probably wrong."""
        return self.table[self.table["probable_issue"]]

    def list_warnings(self) -> list[str]:
        """Return the limitations of this ranking."""
        warnings = []
        if overlap_count := self.table["seen"].sum():
            warnings.append(
                f"The label check embeds images with {self.model_name}, which was trained on "
                f"{overlap_count:,} of these {len(self.table):,} images or on their groups. It has learned "
                "the labels that they had then, so it misses errors in those labels. Use a model trained on "
                "other data."
            )
        if unscored_count := self.table["score"].isna().sum():
            warnings.append(
                f"The label check has no score for {unscored_count:,} images, whose label is partial or "
                f"occurs in fewer than {FOLD_COUNT} groups. They are last in label_issues.csv; check how "
                "their labels are spelled."
            )
        return warnings


def find_scorable_rows(table: pd.DataFrame, partial_labels: Collection[str]) -> np.ndarray:
    """Return a mask of the rows of `table` whose `label` is a class that occurs in enough of `group`.

    The `partial_labels` are not classes.

    Raises:
        InputError: Fewer than two classes do.
    """
    group_counts = table.groupby("label")["group"].nunique().drop("", errors="ignore")
    classes = {*group_counts.index[group_counts >= FOLD_COUNT]} - {*partial_labels}
    if len(classes) < 2:
        raise InputError(
            f"--label-issues needs two classes with at least {FOLD_COUNT} groups each, and the data has "
            f"{len(classes)}. Run audit without it to see how labels and groups were read."
        )
    return table["label"].isin(classes).to_numpy()


def rank_labels(
    table: pd.DataFrame, embeddings: np.ndarray, partial_labels: Collection[str] = ()
) -> pd.DataFrame:
    """Rank labelled images by how improbable their label is to a classifier that never saw their group.

    Args:
        table: The columns `image`, `label` and `group`.
        embeddings: One row per row of `table`.
        partial_labels: The labels that are not classes.

    Returns:
        `rank` (from 1), `image`, `label`, `suggested_label` (the most probable class), `score` (1 minus the
        label's probability) and `probable_issue`, by descending score and with the index of `table`. Rows
        outside `find_scorable_rows` come last, without a score.

    Raises:
        InputError: See `find_scorable_rows`.
    """
    is_scorable = find_scorable_rows(table, partial_labels)
    scored = table[is_scorable]
    y_true, classes = pd.factorize(scored["label"], sort=True)
    probabilities = predict_out_of_fold(
        reduce_embeddings(embeddings[is_scorable]), y_true, pd.factorize(scored["group"])[0]
    )
    label_probabilities = probabilities[np.arange(len(scored)), y_true]
    limit = min(MAX_ISSUE_PROBABILITY, MAX_ISSUE_MASS / (len(classes) - 1))
    limits = np.minimum(limit, np.bincount(y_true) / len(y_true))
    ranking = table[["image", "label"]].assign(suggested_label="", score=np.nan, probable_issue=False)
    ranking.loc[is_scorable, "suggested_label"] = classes[probabilities.argmax(axis=1)]
    ranking.loc[is_scorable, "score"] = 1 - label_probabilities
    ranking.loc[is_scorable, "probable_issue"] = label_probabilities < limits[y_true]
    ranking = ranking.sort_values("score", ascending=False, kind="stable")
    ranking.insert(0, "rank", range(1, len(ranking) + 1))
    return ranking


def reduce_embeddings(embeddings: np.ndarray) -> np.ndarray:
    """Return the principal components of the standardised `embeddings`, with a total variance of 1."""
    component_count = min(MAX_COMPONENTS, *embeddings.shape)
    components = PCA(component_count, random_state=0).fit_transform(
        StandardScaler().fit_transform(embeddings)
    )
    return components / max(np.sqrt(components.var(axis=0).sum()), 1e-12)


def predict_out_of_fold(features: np.ndarray, y_true: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return (n_images, n_classes) probabilities, each row from a fit without its entry of `groups`.

    `features` is (n_images, n_features), and `y_true` has class indices from 0.
    """
    folds = list(
        StratifiedGroupKFold(FOLD_COUNT, shuffle=True, random_state=0).split(features, y_true, groups)
    )
    best, best_loss = np.zeros((0, 0)), np.inf
    for alpha in ALPHAS:
        probabilities = np.zeros((len(y_true), y_true.max() + 1))
        for train_rows, test_rows in folds:
            classifier = LogisticRegression(alpha=alpha, tol=1e-3, max_iter=500)
            classifier.fit(features[train_rows], y_true[train_rows])
            probabilities[np.ix_(test_rows, classifier.classes_)] = classifier.predict_proba(
                features[test_rows]
            )
        loss = -np.log(probabilities[np.arange(len(y_true)), y_true] + 1e-9).mean()
        if loss >= best_loss:
            break
        best, best_loss = probabilities, loss
    return best
