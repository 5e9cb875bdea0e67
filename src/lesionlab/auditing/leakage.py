"""Data leakage: related images in different splits, and columns that reveal the label."""

import numpy as np
import pandas as pd
from scipy.stats import binom

TEST_FRACTION = 0.2
BLANK = "(blank)"

_MIN_EXPLAINED_ENTROPY = 0.2
"""Age and site, which are legitimate inputs, explain about 0.1 of the label entropy in HAM10000."""
_MIN_PREDICTIVE_FRACTION = 0.05
_MIN_GROUPS_PER_VALUE = 5
_BIN_COUNT = 10


def estimate_random_split_leakage(groups: np.ndarray) -> float:
    """Return the expected fraction of test images whose group also occurs in training.

    `groups` has one group id per image. The split is random by image, with `TEST_FRACTION` for testing.
    """
    codes = pd.factorize(groups)[0]
    return float(np.mean(1 - TEST_FRACTION ** (np.bincount(codes)[codes] - 1)))


def count_predefined_split_leaks(splits: np.ndarray, groups: np.ndarray) -> pd.DataFrame:
    """Count the held-out images of a predefined split whose group also occurs in training.

    Args:
        splits: The split name of each image.
        groups: The group id of each image.

    Returns:
        One row per held-out split, with columns `part`, `images` and `leaked`; empty without a train split.
    """
    in_training = pd.Series(groups).isin(groups[splits == "train"]).to_numpy()
    rows = [
        (split, int((splits == split).sum()), int(in_training[splits == split].sum()))
        for split in ("validation", "test")
        if (splits == split).any() and (splits == "train").any()
    ]
    return pd.DataFrame(rows, columns=["part", "images", "leaked"])


def find_label_leakage_columns(columns: pd.DataFrame, labels: np.ndarray, groups: np.ndarray) -> pd.DataFrame:
    """Find the columns that reveal the label, other than copies of the label column.

    Args:
        columns: The text columns to check, with one row per image.
        labels: The label of each image; `""` if it has none.
        groups: The group id of each image.

    Returns:
        One row per leaking `column`, by descending `explained`: the fraction of the label's entropy that the
        column removes, in leave-one-group-out validation. `sure_values` lists `(value, class, image_count)`
        for the values that almost determine the class, with statistical significance.
    """
    labelled = np.flatnonzero(labels != "")
    # Count each group once per label; otherwise repeated images would make an id or a date look predictive.
    is_first_in_group = (
        ~pd.DataFrame({"group": groups[labelled], "label": labels[labelled]}).duplicated().to_numpy()
    )
    class_codes, class_names = pd.factorize(labels[labelled])
    rows = []
    for name, column in columns.items() if len(class_names) > 1 else ():
        text = column.iloc[labelled].str.strip()
        if (text.str.casefold().to_numpy() == pd.Series(labels[labelled]).str.casefold().to_numpy()).all():
            continue
        value_codes, levels = pd.factorize(_discretize_column(text, is_first_in_group))
        counts, image_counts = np.zeros((2, len(levels), len(class_names)))
        np.add.at(counts, (value_codes[is_first_in_group], class_codes[is_first_in_group]), 1)
        np.add.at(image_counts, (value_codes, class_codes), 1)
        predictive_values = [
            (levels[value], class_names[label], int(image_counts[value, label]))
            for value, label in _find_predictive_values(counts)
        ]
        explained = _compute_explained_entropy(counts)
        if explained >= _MIN_EXPLAINED_ENTROPY or sum(
            count for *_, count in predictive_values
        ) >= _MIN_PREDICTIVE_FRACTION * len(labelled):
            rows.append((name, explained, predictive_values))
    findings = pd.DataFrame(rows, columns=["column", "explained", "sure_values"])
    return findings.sort_values("explained", ascending=False, kind="stable", ignore_index=True)


def _discretize_column(text: pd.Series, is_first_in_group: np.ndarray) -> pd.Series:
    """Bin numeric values and merge rare ones, so that each level is frequent enough to count.

    Blank is a level too, because missingness can leak: a thickness is recorded for melanomas only.
    """
    filled = text[text != ""]
    numbers = pd.to_numeric(filled, errors="coerce")
    if np.isfinite(numbers).all() and numbers.nunique() > 2 * _BIN_COUNT:
        bins = numbers.groupby(
            pd.qcut(numbers.rank(method="min"), _BIN_COUNT, labels=False, duplicates="drop")
        )
        ranges = bins.transform("min").map("{:g}".format) + " to " + bins.transform("max").map("{:g}".format)
        return ranges.reindex(text.index, fill_value=BLANK)
    is_common = text.map(text[is_first_in_group].value_counts()) >= _MIN_GROUPS_PER_VALUE
    return text.where(is_common, "(a rare value)").mask(text == "", BLANK)


def _compute_explained_entropy(counts: np.ndarray) -> float:
    """Return the fraction of label entropy that the values explain, given value-by-class group `counts`."""
    prior = counts.sum(axis=0) / counts.sum()
    # Leave-one-out in closed form: the other groups with this value, plus the prior with a weight of one.
    probabilities = (np.maximum(counts - 1, 0) + prior) / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    return max(0.0, float(1 - (counts * np.log(probabilities)).sum() / (counts * np.log(prior)).sum()))


def _find_predictive_values(counts: np.ndarray) -> list[tuple[int, int]]:
    """Return `(value, class)` indices into `counts` where the value almost determines the class."""
    prior = counts.sum(axis=0) / counts.sum()
    totals, majority_counts, majority_classes = counts.sum(axis=1), counts.max(axis=1), counts.argmax(axis=1)
    # Where nearly everything is benign, a value that is 99% benign is uninformative.
    is_pure = totals - majority_counts <= 0.02 * totals * (1 - prior[majority_classes])
    indices = np.flatnonzero(
        is_pure & (binom.sf(majority_counts - 1, totals, prior[majority_classes]) < 1e-6)
    )
    return [
        (int(value), int(majority_classes[value]))
        for value in sorted(indices, key=lambda value: -majority_counts[value])
    ]
