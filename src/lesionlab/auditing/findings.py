"""The findings of a data set audit, as tables."""

import operator
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from lesionlab.auditing.leakage import (
    BLANK,
    count_predefined_split_leaks,
    estimate_random_split_leakage,
    find_label_leakage_columns,
)
from lesionlab.datasets.dataset import Dataset
from lesionlab.datasets.groups import assign_collections, assign_groups, encode_lesions, find_rows_without_ids
from lesionlab.datasets.identity.components import label_components
from lesionlab.datasets.lesions import get_image_types
from lesionlab.datasets.subgroups import find_source_columns, merge_rare_values, pool_identifying_values
from lesionlab.datasets.vocabulary.diagnoses import is_malignant, match_classes
from lesionlab.dedup.duplicates import find_duplicates
from lesionlab.images.scan import Scan

MIN_IMAGE_SIZE = 128
MIN_SHARPNESS = 3.0
"""In grey levels. Rounding to 8 bits alone gives 1.3, and a typical dermoscopic image 7."""


@dataclass(frozen=True)
class Findings:
    """The duplicates, leakage and quality problems of one data set."""

    dataset: pd.DataFrame
    """The readable images: `Dataset.table` with each one's `group`."""
    duplicates: pd.DataFrame
    """`image`, `other`, `similarity`, and `labels_differ`, within the data set."""
    left_out: pd.DataFrame
    """`image` and `reason`, for the images excluded from `dataset`."""
    unreadable: pd.DataFrame
    """The rows of `left_out` whose file could not be decoded."""
    poor: pd.DataFrame
    """`image`, `problem` (`tiny` or `blurred`) and `measure` (shorter edge in pixels, or sharpness)."""
    random_split: dict[str, float]
    """By relation, the expected fraction of a random split's test images related to a training image."""
    given_split: pd.DataFrame
    """Leakage in the predefined split; see `count_predefined_split_leaks`."""
    giveaways: pd.DataFrame
    """The columns that leak the label; see `find_label_leakage_columns`."""
    sources: dict[str, pd.DataFrame]
    """By column, the image count of each value (rows) in each class (columns)."""
    missing: pd.DataFrame
    """`column`, the count of `missing` values, and `field`: whether it is parsed or a raw column."""
    notes: tuple[str, ...]

    @property
    def has_ids(self) -> bool:
        """Whether any image has a patient, lesion or custom group id."""
        return not find_rows_without_ids(self.dataset).all()

    @property
    def copies(self) -> int:
        """The number of images that have a duplicate."""
        return len({*self.duplicates["image"], *self.duplicates["other"]})


@dataclass(frozen=True)
class Overlap:
    """The images of the audited data set that also occur in the reference data set `name`."""

    name: str
    dataset: pd.DataFrame
    """The readable images of the reference data set."""
    duplicates: pd.DataFrame
    """`image`, its duplicate `other`, `similarity`, and `labels_differ`, after matching class synonyms."""

    @property
    def images(self) -> int:
        """The number of audited images that have a duplicate in the reference data set."""
        return self.duplicates["image"].nunique()


def find_overlap(dataset: Dataset, scan: Scan, name: str, other: Dataset, other_scan: Scan) -> Overlap:
    """Find the images of one data set that also occur in another.

    Args:
        dataset: The audited data set.
        scan: The scan of its rows.
        name: The display name of the reference data set.
        other: The reference data set.
        other_scan: The scan of its rows.

    Returns:
        The duplicate pairs, with label conflicts marked.
    """
    pairs = find_duplicates(scan, other_scan)
    reference_by_query, query_by_reference = (
        match_classes(source.classes, target.classes)
        for source, target in ((dataset, other), (other, dataset))
    )

    def is_conflict(query_label: str, reference_label: str) -> bool:
        # Either label may be the broader class, and labels with no counterpart cannot be compared.
        is_match = (
            reference_by_query[query_label] == reference_label
            or query_by_reference[reference_label] == query_label
        )
        return not is_match and bool(reference_by_query[query_label] or query_by_reference[reference_label])

    duplicates = _describe_pairs(pairs, dataset.table, other.table, is_conflict)
    return Overlap(name, other.table[other_scan.readable], duplicates)


def audit_dataset(dataset: Dataset, scan: Scan, same_collection: bool = False) -> Findings:
    """Check a data set for duplicates, leakage, low-quality images and missing values.

    Args:
        dataset: The data set to audit.
        scan: The scan of its rows, with sharpness measured. At least one image must be readable.
        same_collection: Whether equal ids in different sources name the same patient or lesion.

    Returns:
        The findings of all checks.
    """
    pairs, readable = find_duplicates(scan), scan.readable
    full_table = assign_collections(dataset.table, pairs, same_collection)
    full_table = full_table.assign(image_type=get_image_types(full_table, dataset.columns))
    # An unreadable image can still link a patient to a lesion, so group before filtering.
    table = full_table.assign(group=assign_groups(full_table, pairs, same_collection))
    table = table[readable].reset_index(drop=True)
    columns = dataset.columns[readable].reset_index(drop=True)
    labels, groups = table["label"].to_numpy(), table["group"].to_numpy()

    unreadable = pd.DataFrame({"image": full_table["image"], "reason": scan.reasons})[~readable]
    excluded = unreadable.assign(reason=[f"unreadable: {reason}" for reason in unreadable["reason"]])
    leakage_by_relation = {
        relation: estimate_random_split_leakage(relation_groups[readable])
        for relation, relation_groups in _group_by_relation(full_table, pairs, same_collection).items()
    }
    return Findings(
        dataset=table,
        duplicates=_describe_pairs(pairs, full_table, full_table, operator.ne),
        left_out=pd.concat([dataset.excluded, excluded], ignore_index=True),
        unreadable=unreadable.reset_index(drop=True),
        poor=_find_low_quality_images(full_table["image"], scan),
        random_split=leakage_by_relation | {"group": estimate_random_split_leakage(groups)},
        given_split=count_predefined_split_leaks(table["part"].to_numpy(), groups),
        giveaways=find_label_leakage_columns(columns, labels, groups),
        sources=_count_classes_by_source(table, columns),
        missing=_count_missing_values(table, columns),
        notes=dataset.notes,
    )


def _describe_pairs(
    pairs: pd.DataFrame, table: pd.DataFrame, other: pd.DataFrame, is_conflict: Callable[[str, str], bool]
) -> pd.DataFrame:
    left, right = table.iloc[pairs["left"]], other.iloc[pairs["right"]]
    labels = zip(left["label"], right["label"], strict=True)
    return pd.DataFrame(
        {
            "image": left["image"].to_numpy(),
            "other": right["image"].to_numpy(),
            "similarity": pairs["similarity"].to_numpy(),
            "labels_differ": np.array(
                [
                    bool(label and other_label) and is_conflict(label, other_label)
                    for label, other_label in labels
                ],
                dtype=bool,
            ),
        }
    )


def _group_by_relation(
    table: pd.DataFrame, pairs: pd.DataFrame, same_collection: bool
) -> dict[str, np.ndarray]:
    groups_by_relation = {}
    if (table["lesion"] != "").any():
        groups_by_relation["lesion"] = _fill_with_unique_codes(encode_lesions(table))
    if (table["patient"] != "").any():
        groups_by_relation["patient"] = assign_groups(table.assign(lesion="", link=""), None, same_collection)
    groups_by_relation["duplicate"] = label_components(
        len(table), pairs["left"].to_numpy(), pairs["right"].to_numpy()
    )
    return groups_by_relation


def _fill_with_unique_codes(codes: np.ndarray) -> np.ndarray:
    """Give each missing (negative) code a unique value, so that it forms a single-image group."""
    return np.where(codes < 0, -1 - np.arange(len(codes)), codes)


def _find_low_quality_images(images: pd.Series, scan: Scan) -> pd.DataFrame:
    is_tiny = scan.readable & (scan.short_sides < MIN_IMAGE_SIZE)
    quality = pd.DataFrame(
        {
            "image": images,
            "problem": np.where(is_tiny, "tiny", "blurred"),
            "measure": np.where(is_tiny, scan.short_sides, scan.sharpness),
        }
    )
    return quality[is_tiny | (scan.sharpness < MIN_SHARPNESS)].sort_values("measure", ignore_index=True)


def pool_identifying_labels(table: pd.DataFrame) -> pd.Series:
    """Return the labels of `table`, a `Findings.dataset`, with those that may identify a patient pooled.

    Patient directories or a column of ids can be misread as classes. Known diagnoses are kept.
    """
    labels = table["label"]
    diagnoses = [label for label in labels.unique() if is_malignant(label) is not None]
    return pool_identifying_values(labels, table["group"].to_numpy(), diagnoses).replace("", BLANK)


def _count_classes_by_source(table: pd.DataFrame, columns: pd.DataFrame) -> dict[str, pd.DataFrame]:
    groups, labels = table["group"].to_numpy(), pool_identifying_labels(table).to_numpy()
    candidates = {
        name: pool_identifying_values(columns[name], groups) for name in find_source_columns(columns)
    }
    candidates |= {
        "data set": table["source"],
        "image type": table["image_type"],
        "given part": table["part"],
    }
    tables = {}
    for name, values in candidates.items():
        if values.nunique() > 1:
            merged = merge_rare_values(values.replace("", BLANK))
            counts = pd.crosstab(merged.to_numpy(), labels)
            tables[name] = counts.loc[counts.sum(axis=1).sort_values(ascending=False, kind="stable").index]
    return tables


def _count_missing_values(table: pd.DataFrame, columns: pd.DataFrame) -> pd.DataFrame:
    fields = table[["label", "patient", "lesion", "age", "sex", "site"]]
    rows = [(name, int((values.isna() | (values == "")).sum()), True) for name, values in fields.items()]
    rows += [(name, int((values == "").sum()), False) for name, values in columns.items()]
    return pd.DataFrame(rows, columns=["column", "missing", "field"])
