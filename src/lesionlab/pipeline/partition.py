"""A cohort divided into splits, and those splits as training samples."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from lesionlab.datasets.dataset import SPLITS, Dataset
from lesionlab.datasets.identifiers import normalize_id_columns, pair_id_columns
from lesionlab.datasets.partial_labels import select_partial_labels
from lesionlab.datasets.source_folds import assign_source_folds
from lesionlab.datasets.splits import (
    TEST,
    TRAIN,
    VALIDATION,
    assign_fold_splits,
    assign_splits,
    get_held_out_splits,
)
from lesionlab.datasets.vocabulary.diagnoses import select_malignant_classes
from lesionlab.dedup.duplicates import find_duplicates
from lesionlab.errors import InputError
from lesionlab.model.metadata import Metadata
from lesionlab.options import validate_range
from lesionlab.pipeline.cohort import Cohort, DataSource, build_cohort, get_data_name, load_dataset
from lesionlab.pipeline.overlap import TrainingOverlap, find_model_overlap
from lesionlab.runtime.progress import log
from lesionlab.tables.normalization import format_values
from lesionlab.training.samples import Samples

AUXILIARY_FRACTIONS = (0.9, 0.05, 0.05)
MIN_SINGLE_SPLIT_IMAGES = 1000
MAX_MOVED_FRACTION = 0.05
"""Of the held-out images, that move to the training split because the model of `--from` has seen them."""
DEFAULT_FOLD_COUNT, MAX_FOLD_COUNT = 5, 20
FOLD_FRACTIONS = (0.8, 0.2)
"""Of the rows that a fold does not test: for training, and for calibration."""


@dataclass(frozen=True)
class Partition:
    """A cohort with each row assigned to a split."""

    cohort: Cohort
    splits: np.ndarray
    """For each row of the cohort; "" for an excluded one."""
    kept_dataset: Dataset
    """The data set without the excluded rows, for its notes and exclusions."""
    seed: int
    warnings: Sequence[str] = ()
    folds: Sequence[Partition] = ()
    """Under cross-validation, the partition of each fold. This one then has no test split."""
    overlap_count: int = 0
    """Predefined held-out images that were excluded because the model of `--from` has seen them."""
    leaves_source_out: bool = False
    """Whether `folds` are the sources."""
    parent_trained_rows: Sequence[int] = ()
    """The cohort rows whose group the model of `--from` was trained on."""

    @property
    def classes(self) -> list[str]:
        """The sorted classes of the training split."""
        return sorted(set(self.cohort.labels[self.splits == TRAIN]) - set(self.partial_labels))

    @property
    def partial_labels(self) -> dict[str, list[str]]:
        """The candidate classes of each partial label in the training split."""
        return select_partial_labels(
            self.cohort.dataset.partial_labels, set(self.cohort.labels[self.splits == TRAIN])
        )

    @property
    def malignant_classes(self) -> list[str] | None:
        """None unless `classes` has both malignant and benign ones."""
        return select_malignant_classes(self.classes, self.cohort.dataset.malignant)

    @property
    def prior(self) -> np.ndarray:
        """The class proportions of the training split, or of the population that it is a sample of."""
        counts = self.cohort.dataset.population_counts or Counter(self.cohort.labels[self.splits == TRAIN])
        class_counts = np.array([counts[name] for name in self.classes])
        return class_counts / class_counts.sum()

    def get_rows(self, *splits: str) -> np.ndarray:
        """Return the cohort's row indexes in any of `splits`."""
        return np.flatnonzero(np.isin(self.splits, splits))

    def get_samples(self, *splits: str, include_partial: bool = False) -> Samples:
        """Return the shuffled samples of `splits`; those with a partial label only if `include_partial`."""
        rows, cohort, classes = self.get_rows(*splits), self.cohort, self.classes
        partial = self.partial_labels if include_partial else {}
        labels = pd.Index([*classes, *partial]).get_indexer(cohort.labels[rows])
        rows, labels = rows[labels >= 0], labels[labels >= 0]
        label_sets = np.array([np.isin(classes, names) for names in partial.values()]) if partial else None
        sources = pd.factorize(cohort.sources)[0][rows] if len(cohort.source_names) > 1 else None
        metadata = Metadata.from_table(cohort.dataset.table.iloc[rows])
        samples = Samples(
            cohort.scan.images, rows, labels, cohort.groups[rows], metadata, None, sources, label_sets
        )
        return samples.shuffle_rows(self.seed)

    def list_test_rows(self) -> list[np.ndarray]:
        """Return the rows that each of `folds`, and last this partition, reports predictions for.

        An unreadable image is in the fold that tests its group or its source, or else in the first.
        """
        masks = np.array([fold.splits == TEST for fold in [*self.folds, self]])
        keys = pd.Index(self.cohort.sources if self.leaves_source_out else self.cohort.groups)
        fold_indexes = np.argmax([keys.isin(keys[mask]) for mask in masks], axis=0)
        unreadable_rows = np.flatnonzero(~self.cohort.scan.readable)
        masks[fold_indexes[unreadable_rows], unreadable_rows] = True
        return [*map(np.flatnonzero, masks)]

    def build_table(self) -> pd.DataFrame:
        """Return the contents of `split.csv`."""
        images = self.cohort.dataset.table["image"]
        table = pd.DataFrame({"image": images, "group": self.cohort.groups, "part": self.splits})
        if self.cohort.source_names:
            table["source"] = self.cohort.sources
        if self.folds:
            numbers = [str(index + 1) for index in range(len(self.folds))]
            table["fold"] = np.select([fold.splits == TEST for fold in self.folds], numbers, "")
        return table[self.splits != ""]

    def count_images(self) -> pd.DataFrame:
        """Return the image counts by class (rows) and split (columns)."""
        rows = self.get_rows(*SPLITS)
        counts = pd.crosstab(self.cohort.labels[rows], self.splits[rows])
        return counts[[split for split in SPLITS if split in counts]]


def choose_fold_count(fold_count: int | None, dataset: Dataset, has_split_option: bool) -> int:
    """Return `fold_count`, or the default for `dataset`; 1 means a single split.

    Raises:
        InputError: `fold_count` is out of range, or conflicts with `--split` or a predefined test split.
    """
    is_split_fixed = has_split_option or bool(get_held_out_splits(dataset.predefined_splits))
    if fold_count is None:
        return (
            DEFAULT_FOLD_COUNT if len(dataset.table) < MIN_SINGLE_SPLIT_IMAGES and not is_split_fixed else 1
        )
    validate_range("folds", fold_count, ge=1, le=MAX_FOLD_COUNT, hint="1 is a single split.")
    if fold_count != int(fold_count):
        raise InputError(f"--folds must be a whole number; got {fold_count}.")
    if fold_count > 1 and is_split_fixed:
        cause = "--split" if has_split_option else "the predefined test split"
        raise InputError(
            f"--folds {fold_count} tests every image, which conflicts with {cause}. Use one of them."
        )
    return int(fold_count)


def count_source_folds(dataset: Dataset, conflicting_flags: Sequence[str]) -> int:
    """Return the number of sources in `dataset`, for `--leave-one-source-out`.

    Raises:
        InputError: Fewer than two sources have diagnoses, or there are `conflicting_flags`.
    """
    if conflicting_flags:
        raise InputError(
            f"--leave-one-source-out defines the folds, so it conflicts with {conflicting_flags[0]}."
        )
    if (source_count := dataset.table["source"].nunique()) < 2:
        raise InputError("--leave-one-source-out needs several DATA, as in `train ours=A partner=B`.")
    diagnosed_sources = dataset.table["source"][~_find_partial_rows(dataset)].unique()
    if len(diagnosed_sources) < 2:
        raise InputError(
            f"--leave-one-source-out needs diagnoses in two sources, but only {diagnosed_sources[0]} has "
            "more than benign and malignant. Add --task malignancy."
        )
    return source_count


def _find_partial_rows(dataset: Dataset) -> np.ndarray:
    return dataset.table["label"].isin(list(dataset.partial_labels)).to_numpy()


def create_partition(
    cohort: Cohort,
    fractions: Sequence[float],
    seed: int,
    exclusion_reasons: np.ndarray | None = None,
    overlap: TrainingOverlap | None = None,
    fold_count: int = 1,
    leaves_source_out: bool = False,
) -> Partition:
    """Split the readable rows of `cohort` by group.

    Args:
        cohort: The decoded data.
        fractions: The training, validation and test fractions.
        seed: The seed of the split.
        exclusion_reasons: For each row, why it is excluded, or "".
        overlap: What the model of `--from` has seen. Those rows are never tested, and the rows that it
            was trained on never calibrate.
        fold_count: The number of cross-validation folds; 1 for a single split.
        leaves_source_out: Whether the folds are the sources.

    Raises:
        InputError: The data has too few classes or groups, or `leaves_source_out` has any `overlap`.
    """
    splits = np.full(len(cohort.groups), "", dtype=object)
    reasons = splits.copy() if exclusion_reasons is None else exclusion_reasons.astype(object)
    usable, predefined = cohort.scan.readable & (reasons == ""), cohort.dataset.predefined_splits
    overlap, train_only = overlap or find_model_overlap([], cohort, False), np.zeros(len(splits), bool)
    subject, held_out, notes = cohort.name, get_held_out_splits(predefined[usable]), []
    try:
        if leaves_source_out and overlap.overlapping.any():
            raise InputError(
                f"the model of --from has seen {overlap.overlapping.sum():,} images of "
                f"{format_values(dict.fromkeys(cohort.sources[overlap.overlapping]))}, or their lesions or "
                "patients, so --leave-one-source-out would not test a new site. Pass --from imagenet, or "
                "hold out an unseen source with --test-where source=NAME."
            )
        if held_out and _find_partial_rows(cohort.dataset)[usable & (predefined == held_out[0])].all():
            raise InputError(
                f"the predefined {held_out[0]} split is labelled only benign or malignant, so it cannot test "
                "a diagnosis. Add --task malignancy, or train without it and pass it to `lesionlab evaluate`."
            )
        assignment = assign_splits(
            cohort.labels[usable], cohort.groups[usable], predefined[usable], fractions, seed
        )
        leaks = np.where(
            assignment.splits == VALIDATION, overlap.trained[usable], overlap.overlapping[usable]
        )
        is_held_out = np.isin(assignment.splits, (VALIDATION, TEST))
        leaks &= is_held_out
        if fold_count == 1 and not held_out and leaks.sum() <= MAX_MOVED_FRACTION * is_held_out.sum():
            # The parent model had this split but for a few groups, so there is no need for another.
            assignment.splits[leaks] = TRAIN
        elif leaks.any() or (fold_count > 1 and overlap.overlapping.any()):
            train_only, usable = usable & overlap.overlapping, usable & ~overlap.overlapping
            notes.append(
                f"The model of --from has seen {train_only.sum():,} images, so they are never held out."
            )
            subject = (
                f"{cohort.name}, without the {train_only.sum():,} images that the model of --from has seen"
            )
            if not usable.any() or get_held_out_splits(predefined[usable]) != held_out:
                location = f" in the predefined {' or '.join(held_out)} split" if held_out else ""
                raise InputError(f"no test image remains{location}. Pass other data, or omit --from.")
            assignment = assign_splits(
                cohort.labels[usable], cohort.groups[usable], predefined[usable], fractions, seed
            )
        splits[usable], reasons[usable] = assignment.splits, assignment.reasons
        rows = np.flatnonzero(splits != "")
        fold_splits: list[np.ndarray] = []
        if leaves_source_out:
            labels, groups, sources = (
                values[rows] for values in (cohort.labels, cohort.groups, cohort.sources)
            )
            fold_splits, reasons[rows] = assign_source_folds(
                labels, groups, sources, cohort.dataset.partial_labels, FOLD_FRACTIONS, seed
            )
            splits[reasons != ""] = ""
            fold_splits.append(np.where(splits[rows] == TEST, TRAIN, splits[rows]))
        elif fold_count > 1:
            fold_splits = assign_fold_splits(
                cohort.labels[rows], cohort.groups[rows], fold_count, FOLD_FRACTIONS, seed
            )
    except InputError as error:
        raise InputError(f"{subject}: {error}") from error
    is_held_out = np.isin(predefined, held_out)
    is_trainable = train_only & pd.Index(cohort.labels).isin(cohort.labels[splits == TRAIN]) & ~is_held_out
    splits[is_trainable] = TRAIN
    reasons[train_only & ~is_trainable] = "the model of --from has seen this image, lesion or patient"
    warnings = list(overlap.warnings)
    if overlap_count := int((train_only & is_held_out).sum()):
        warnings.append(
            f"The model of --from has seen {overlap_count:,} of the predefined held-out images. They are "
            "excluded."
        )
    kept_dataset, folds = cohort.exclude_rows(reasons), []
    trained_rows = np.flatnonzero(overlap.trained).tolist()
    # The last of `fold_splits` is that of the final model, which `splits` keeps.
    for fold_split in fold_splits:
        splits = splits.copy()
        splits[rows] = fold_split
        folds.append(Partition(cohort, splits, kept_dataset, seed, parent_trained_rows=trained_rows))
    counts = ", ".join(f"{split} {(splits == split).sum():,}" for split in SPLITS if (splits == split).any())
    notes += [*assignment.notes, f"Images by split: {counts}."]
    if leaves_source_out:
        notes.append("Each source is tested by a model that was trained on the other sources only.")
    elif folds:
        notes.append(
            f"Cross-validation tests every image once, in {len(folds) - 1} folds. --folds 1 splits once."
        )
    for note in notes:
        log.info("%s", note)
    kept_dataset = replace(kept_dataset, notes=(*kept_dataset.notes, *notes))
    return Partition(
        cohort,
        splits,
        kept_dataset,
        seed,
        warnings,
        folds[:-1],
        overlap_count,
        leaves_source_out,
        trained_rows,
    )


def create_leaky_partition(grouped: Partition, fractions: Sequence[float]) -> Partition:
    """Split the cohort of `grouped` into `fractions` by image, ignoring groups, as many papers do."""
    cohort = grouped.cohort
    labels = [*grouped.classes, *grouped.partial_labels]
    reasons = np.where(np.isin(cohort.labels, labels), "", "its class is not in the grouped split")
    dataset = replace(cohort.dataset, table=cohort.dataset.table.assign(part=""))
    groups = np.array([f"i{row + 1:05d}" for row in range(len(cohort.groups))], dtype=object)
    return create_partition(replace(cohort, dataset=dataset, groups=groups), fractions, grouped.seed, reasons)


def create_auxiliary_partition(
    data: DataSource, target: Cohort, image_sizes: Sequence[int], caches_images: bool
) -> Partition:
    """Decode and split `data` at `image_sizes`, without any group that has an image or an id in `target`.

    Raises:
        InputError: No image remains.
    """
    dataset = load_dataset(data, {}, prefix="--auxiliary: ")
    table = dataset.table.assign(part="")
    cohort = build_cohort(replace(dataset, table=table), get_data_name(data), image_sizes, caches_images)
    overlaps = np.isin(np.arange(len(table)), find_duplicates(cohort.scan, target.scan)["left"])
    auxiliary_ids, target_ids = normalize_id_columns(table), normalize_id_columns(target.dataset.table)
    for column, target_column in pair_id_columns(auxiliary_ids, target_ids):
        overlaps |= pd.Index(auxiliary_ids[column]).isin(set(target_ids[target_column]) - {""})
    overlaps = cohort.expand_to_groups(overlaps)
    if (overlaps | ~cohort.scan.readable).all():
        raise InputError(
            f"Every image of --auxiliary {cohort.name} has a duplicate, patient id or lesion id in "
            f"{target.name}. Pass other data, or use ids that differ between the two."
        )
    reasons = np.where(overlaps, f"shares an image, patient or lesion with {target.name}", "")
    return create_partition(cohort, AUXILIARY_FRACTIONS, 0, reasons)
