"""Leave-one-source-out cross-validation: each fold tests one source that its model never saw."""

from collections.abc import Mapping, Sequence

import numpy as np

from lesionlab.datasets.partial_labels import select_partial_labels
from lesionlab.datasets.splits import TEST, TRAIN, assign_splits
from lesionlab.errors import InputError


def assign_source_folds(
    labels: np.ndarray,
    groups: np.ndarray,
    sources: np.ndarray,
    partial_labels: Mapping[str, Sequence[str]],
    fractions: Sequence[float],
    seed: int,
) -> tuple[list[np.ndarray], np.ndarray]:
    """Split the rows once for each source, with that source as the test split.

    Rows of other sources that are in a group of the test split belong to no split of that fold.

    Args:
        labels: Each row's class.
        groups: Each row's group.
        sources: Each row's source.
        partial_labels: The candidate classes of each partial label.
        fractions: The training and validation fractions of the rows that are not tested.
        seed: The seed of the splits.

    Returns:
        Each row's split in each fold, and each row's reason for exclusion from all folds, or "".

    Raises:
        InputError: Fewer than two sources have rows, or fewer than two classes remain without some source.
    """
    is_kept = np.ones(len(labels), bool)
    folds: list[np.ndarray] = []
    while not folds:
        if len(names := list(dict.fromkeys(sources[is_kept]))) < 2:
            cause = f"only '{names[0]}' has" if names else "no source has"
            raise InputError(
                f"--leave-one-source-out needs two sources, but {cause} readable images of a class that "
                "every fold can train on. Run `lesionlab audit`, or omit the option."
            )
        for source in names:
            splits = np.full(len(labels), "", dtype=object)
            predefined = np.where(sources[is_kept] == source, TEST, TRAIN)
            splits[is_kept] = assign_splits(
                labels[is_kept], groups[is_kept], predefined, [*fractions, 0], seed
            ).splits
            folds.append(splits)
        # The folds' predictions are pooled, so every fold must train on the same classes.
        is_trainable = np.all([np.isin(labels, labels[splits == TRAIN]) for splits in folds], axis=0)
        is_trainable |= np.isin(labels, list(select_partial_labels(partial_labels, set(labels[is_kept]))))
        if (is_kept & ~is_trainable).any():
            is_kept, folds = is_kept & is_trainable, []
    return folds, np.where(is_kept, "", "its class has too few groups once a source is left out")
