"""Stratified splits and cross-validation folds that never divide a group."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd

from lesionlab.datasets.dataset import SPLITS
from lesionlab.datasets.partial_labels import parse_partial_label
from lesionlab.errors import InputError
from lesionlab.tables.normalization import format_values

TRAIN, VALIDATION, TEST = SPLITS
MAX_CLASS_COUNT = 1000
_MAX_ATTEMPTS = 50


class SplitAssignment(NamedTuple):
    """The result of `assign_splits`."""

    splits: np.ndarray
    """Each row's split; "" for an excluded row."""
    reasons: np.ndarray
    """The reason for each excluded row; "" for the others."""
    notes: list[str]


def parse_split_fractions(text: str) -> tuple[float, ...]:
    """Parse the `--split` value `text`, such as `80/10/10`, into train, validation and test fractions.

    Raises:
        InputError: `text` is not three positive percentages that sum to 100.
    """
    match = re.fullmatch("/".join([r"\s*(\d+(?:\.\d+)?)\s*"] * 3), text)
    fractions = [float(number) / 100 for number in match.groups()] if match else []
    if not fractions or min(fractions) == 0 or abs(sum(fractions) - 1) > 1e-6:
        raise InputError(
            f"--split must be three percentages above 0 that sum to 100, such as 80/10/10; got {text}."
        )
    return tuple(fractions)


def get_held_out_splits(predefined: np.ndarray) -> list[str]:
    """Return the held-out splits that occur in `predefined`, test first.

    The result is empty if every row is held out, because nothing would remain for training.
    """
    held_out = [split for split in (TEST, VALIDATION) if (predefined == split).any()]
    return [] if np.isin(predefined, held_out).all() else held_out


def estimate_train_fraction(predefined: np.ndarray, fractions: Sequence[float]) -> float:
    """Return the approximate fraction of rows that `assign_splits` will assign to training.

    `predefined` and `fractions` are as for `assign_splits`.
    """
    held_out = get_held_out_splits(predefined)
    available_fraction = float(1 - np.isin(predefined, held_out).mean())
    return available_fraction * fractions[0] / sum(fractions[: len(SPLITS) - len(held_out)])


def check_class_count(labels: np.ndarray) -> None:
    """Raise InputError if over `MAX_CLASS_COUNT` classes in `labels` have enough images for every split."""
    counts = pd.Series(labels).value_counts()
    if (counts >= len(SPLITS)).sum() > MAX_CLASS_COUNT:
        raise InputError(
            f"The labels have {len(counts):,} classes, such as {format_values(counts.index, 3)}, and "
            f"training accepts at most {MAX_CLASS_COUNT:,}. Choose the diagnosis column with --label-column."
        )


def assign_splits(
    labels: np.ndarray, groups: np.ndarray, predefined: np.ndarray, fractions: Sequence[float], seed: int
) -> SplitAssignment:
    """Keep the predefined held-out splits, and sample the others by group, stratified by class.

    Args:
        labels: Each row's class.
        groups: Each row's group.
        predefined: Each row's split in the input, or "".
        fractions: The train, validation and test fractions.
        seed: The random seed.

    Returns:
        The assignment. It excludes the rows whose group leaks into a predefined split, and the classes
        that have too few groups.

    Raises:
        InputError: There are too many classes, fewer than two remain, a predefined split becomes empty, or
            a class cannot be represented in every sampled split.
    """
    check_class_count(labels)
    splits = np.full(len(labels), "", dtype=object)
    reasons = splits.copy()
    notes = []
    held_out = get_held_out_splits(predefined)
    group_codes = pd.factorize(groups)[0]
    # A single held-out split is the test split, whatever its name: it was held out for evaluation.
    for source, target in zip(held_out, (TEST, VALIDATION), strict=False):
        splits[(predefined == source) & (reasons == "")] = target
        is_leaking = (splits == "") & (reasons == "") & np.isin(group_codes, group_codes[splits == target])
        reasons[is_leaking] = (
            f"shares a patient, lesion or duplicate with an image of the given {source} part"
        )
        notes.append(f"The predefined {source} split is used as the {target} split.")
    sampled_splits = SPLITS[: len(SPLITS) - len(held_out)]

    is_unassigned = (splits == "") & (reasons == "")
    rare_classes = _find_rare_classes(labels, group_codes, is_unassigned, len(sampled_splits))
    # A partial label is no class, so its test rows are screened even if no training row has that label.
    is_partial_test = (splits == TEST) & np.isin(labels, [*filter(parse_partial_label, pd.unique(labels))])
    rare_reasons = pd.Series(labels).map(rare_classes).mask(is_partial_test)
    reasons[rare_reasons.notna()] = rare_reasons.dropna()
    splits[reasons != ""] = ""
    is_unassigned &= reasons == ""
    splits[is_unassigned] = _sample_splits(
        labels[is_unassigned], group_codes[is_unassigned], fractions[: len(sampled_splits)], seed
    )
    for split in (TEST, VALIDATION)[: len(held_out)]:
        if not (splits == split).any():
            raise InputError(
                f"Every image of the predefined {split} split is excluded: {reasons[predefined == split][0]}."
            )
        for label in sorted(set(labels[splits == TRAIN]) - set(labels[splits == split])):
            notes.append(f"The predefined {split} split has no image of class {label}.")
            if split == VALIDATION:
                # Calibration on data without a class would learn never to predict that class.
                class_groups = np.unique(group_codes[(splits == TRAIN) & (labels == label)])
                moved_count = math.ceil(fractions[1] * len(class_groups))
                moved_groups = np.random.default_rng(seed).permutation(class_groups)[:moved_count]
                splits[np.isin(group_codes, moved_groups) & (splits == TRAIN)] = VALIDATION
                notes[-1] += f" It gets {len(moved_groups)} of that class's training groups."
    if untrained := sorted(set(labels[(splits != "") & ~is_partial_test]) - set(labels[splits == TRAIN])):
        raise InputError(
            f"Class {untrained[0]} has too few groups for both training and the predefined validation split. "
            "Add images of it, or merge it into another class with --merge."
        )
    return SplitAssignment(splits, reasons, notes)


def _find_rare_classes(
    labels: np.ndarray, group_codes: np.ndarray, is_unassigned: np.ndarray, split_count: int
) -> dict[str, str]:
    """Return an exclusion reason for each class with fewer unassigned groups than `split_count`.

    Raises:
        InputError: Fewer than two classes have enough groups.
    """
    group_counts = pd.Series(group_codes[is_unassigned]).groupby(labels[is_unassigned]).nunique()
    group_counts = group_counts.reindex(pd.unique(labels), fill_value=0)
    qualifier = " outside the predefined splits" if split_count < len(SPLITS) else ""
    reasons = {
        label: f"class {label} has too few groups to split ({count}{qualifier}; it needs {split_count})"
        for label, count in group_counts[group_counts < split_count].items()
    }
    if len(group_counts) - len(reasons) < 2:
        causes = "; ".join(list(reasons.values())[:5]) or f"the only class is {group_counts.index[0]}"
        raise InputError(
            f"Training needs two classes, but {causes}. A group is one patient, lesion or set of duplicates. "
            "Add images, merge classes with --merge, or check --label-column and --group-column."
        )
    return reasons


def create_folds(
    labels: np.ndarray, groups: np.ndarray, fold_count: int, seed: int
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Create folds for grouped, stratified cross-validation.

    Args:
        labels: Each row's class.
        groups: Each row's group.
        fold_count: The number of folds. Fewer are returned if some would be empty.
        seed: The random seed.

    Returns:
        The training row indices and the held-out row indices of each fold.
    """
    counts, group_codes = _count_group_classes(labels, groups)
    fractions = np.full(fold_count, 1 / fold_count)
    folds = _allocate_groups(counts, fractions, np.random.default_rng(seed))[group_codes]
    return [(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in np.unique(folds)]


def assign_fold_splits(
    labels: np.ndarray, groups: np.ndarray, fold_count: int, fractions: Sequence[float], seed: int
) -> list[np.ndarray]:
    """Assign splits for cross-validation, so that each row is in exactly one fold's test split.

    Args:
        labels: Each row's class.
        groups: Each row's group.
        fold_count: The number of folds.
        fractions: The train and validation fractions; a third is ignored.
        seed: The first random seed to try.

    Returns:
        Each row's split in each fold, followed by one assignment without a test split.

    Raises:
        InputError: No attempt put every class into every training split.
    """
    for attempt_seed in range(seed, seed + _MAX_ATTEMPTS):
        assignments = []
        with suppress(InputError):
            fold_rows = [rows for rows, _ in create_folds(labels, groups, fold_count, attempt_seed)]
            for rows in [*fold_rows, np.arange(len(labels))]:
                splits = np.full(len(labels), TEST, dtype=object)
                splits[rows] = _sample_splits(labels[rows], groups[rows], fractions[:2], attempt_seed)
                assignments.append(splits)
            if all(set(labels[splits == TRAIN]) == set(labels) for splits in assignments):
                return assignments
    raise InputError(
        f"A class has too few groups for {fold_count} folds. "
        "Pass --folds 1, or merge the rarest class into another with --merge."
    )


def _count_group_classes(labels: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (n_groups, n_classes) image counts, and each row's group index."""
    group_codes, class_codes = pd.factorize(groups)[0], pd.factorize(labels, sort=True)[0]
    counts = np.zeros((group_codes.max() + 1, class_codes.max() + 1), dtype=np.int32)
    np.add.at(counts, (group_codes, class_codes), 1)
    return counts, group_codes


def _sample_splits(
    labels: np.ndarray, groups: np.ndarray, fractions: Sequence[float], seed: int
) -> np.ndarray:
    """Return each row's split among the first `len(fractions)` of `SPLITS`, with every class in each."""
    counts, group_codes = _count_group_classes(labels, groups)
    rng = np.random.default_rng(seed)
    # With multi-class groups, one attempt can leave a class out of a split where another would not.
    for _ in range(_MAX_ATTEMPTS):
        splits = _allocate_groups(counts, np.array(fractions) / sum(fractions), rng)
        is_covered = np.all([counts[splits == split].any(axis=0) for split in range(len(fractions))], axis=0)
        if is_covered.all():
            return np.array(SPLITS, dtype=object)[splits[group_codes]]
    raise InputError(
        f"Class {np.unique(labels)[~is_covered][0]} has too few groups to appear in every split. "
        "Add images of it, or merge it into another class with --merge."
    )


def _allocate_groups(counts: np.ndarray, fractions: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return each group's index into `fractions`, given the (n_groups, n_classes) image `counts`.

    The rarest class is allocated first, and each later class fills the splits' remaining deficits.
    """
    splits = np.full(len(counts), -1)
    target_counts = fractions[:, None] * counts.sum(axis=0)
    # A group that would dominate a held-out split is the last choice for one.
    is_oversized = (counts > np.maximum(2 * target_counts.min(axis=0), 2)).any(axis=1)
    group_order = np.lexsort((rng.random(len(counts)), is_oversized))
    class_order = np.argsort((counts > 0).sum(axis=0), kind="stable")
    split_order = np.argsort(fractions, kind="stable")
    largest_split = split_order[-1]
    # First pass: every split gets one group of each class.
    for label in class_order:
        class_groups = group_order[counts[group_order, label] > 0]
        for split in split_order:
            unassigned = class_groups[splits[class_groups] < 0]
            if len(unassigned) and not (splits[class_groups] == split).any():
                splits[unassigned[-1 if split == largest_split else 0]] = split
    splits[is_oversized & (splits < 0)] = largest_split
    # Second pass: the remaining groups fill each split up to its target count.
    for label in class_order:
        unassigned = group_order[(counts[group_order, label] > 0) & (splits[group_order] < 0)]
        assigned_counts = np.bincount(splits[splits >= 0], counts[splits >= 0, label], len(fractions))
        boundaries = np.cumsum(np.maximum(target_counts[:, label] - assigned_counts, 0)[split_order])[:-1]
        midpoints = np.cumsum(counts[unassigned, label]) - counts[unassigned, label] / 2
        splits[unassigned] = split_order[np.searchsorted(boundaries, midpoints)]
    return splits
