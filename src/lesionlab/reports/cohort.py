"""The description of a study's images: their counts, the cohort table, and the steps of the flow diagram."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from lesionlab.datasets.groups import encode_lesions
from lesionlab.datasets.identity.components import encode_text
from lesionlab.datasets.subgroups import MISSING_CATEGORY, pool_identifying_values
from lesionlab.reports.flow import FlowStep, count_exclusions
from lesionlab.reports.manuscript import Table
from lesionlab.reports.page import UNDEFINED
from lesionlab.tables.normalization import format_count

MIN_GROUPS_FOR_QUARTILES = 5
"""With fewer groups, the quartiles would disclose individual ages."""
SPLIT_HEADINGS = {"train": "Training", "validation": "Validation", "test": "Test"}
VARIABLE_HEADINGS = {"sex": "Sex", "age": "Age band", "site": "Site"}
FOLD_PREFIX = "Fold "


def encode_rows(table: pd.DataFrame, groups: np.ndarray) -> pd.DataFrame:
    """Return `source` and `age` of `table`, and codes for `groups`, lesions and patients; -1 if none."""
    return table[["source", "age"]].assign(
        group=pd.factorize(groups)[0], lesion=encode_lesions(table), patient=encode_text(table["patient"])
    )


class SampleSize(NamedTuple):
    """The size of a set of images. A count of lesions or patients is 0 if the data has no such ids."""

    images: int
    lesions: int
    patients: int
    images_without_lesion: int
    images_without_patient: int

    @classmethod
    def from_rows(cls, rows: pd.DataFrame) -> Self:
        """Count `rows`, which are a subset of the result of `encode_rows`."""
        lesions, identified = rows["lesion"][rows["lesion"] >= 0], rows[rows["patient"] >= 0]
        # Equal ids are one patient if they have the same source, or the same group across sources.
        patient_count = min(
            len(identified[[scope, "patient"]].drop_duplicates()) for scope in ("source", "group")
        )
        return cls(
            len(rows), lesions.nunique(), patient_count, len(rows) - len(lesions), len(rows) - len(identified)
        )

    def describe_counts(self) -> str:
        """Return a phrase such as "30 images of 20 lesions from 12 patients"."""
        text = format_count(self.images, "image")
        for preposition, noun, count, missing_count in (
            ("of", "lesion", self.lesions, self.images_without_lesion),
            ("from", "patient", self.patients, self.images_without_patient),
        ):
            if count:
                text += f" {preposition} {'at least ' * bool(missing_count)}{format_count(count, noun)}"
        return text


@dataclass(frozen=True)
class StudyCohort:
    """The included images of a run. It holds no identifier."""

    name: str
    rows: pd.DataFrame
    """The included rows of `encode_rows`, with their `split`."""
    variables: Mapping[str, pd.Series]
    """The categorical variables by heading, with the index of `rows`."""
    exclusions: Mapping[str, int]

    @classmethod
    def from_dataset(
        cls,
        name: str,
        table: pd.DataFrame,
        groups: np.ndarray,
        splits: np.ndarray,
        subgroups: pd.DataFrame,
        exclusion_reasons: pd.Series,
    ) -> Self:
        """Describe a data set.

        Args:
            name: The name of the data.
            table: `Dataset.table`.
            groups: Each row's group.
            splits: Each row's split, or `FOLD_PREFIX` and its test fold; "" for an excluded row.
            subgroups: The result of `build_subgroup_table`.
            exclusion_reasons: The column `reason` of `left_out.csv`.

        Returns:
            The cohort of the rows that have a split.
        """
        rows = encode_rows(table, groups).assign(split=splits)
        image_types = pool_identifying_values(table["image_type"], groups).replace("", MISSING_CATEGORY)
        variables = {
            **{VARIABLE_HEADINGS.get(str(key), str(key)): column for key, column in subgroups.items()},
            "Image type": image_types,
            "Diagnosis": table["label"],
        }
        is_included = splits != ""
        variables = {
            heading: column[is_included]
            for heading, column in variables.items()
            if (column[is_included] != MISSING_CATEGORY).any()
        }
        return cls(name, rows[is_included], variables, count_exclusions(exclusion_reasons))

    @property
    def is_tested(self) -> pd.Series:
        """The mask of the rows in the test split, or in a test fold."""
        return ~self.rows["split"].isin(["train", "validation"])

    def count_sample(self, mask: pd.Series | None = None) -> SampleSize:
        """Return the size of the rows in `mask`; by default of all rows."""
        return SampleSize.from_rows(self.rows if mask is None else self.rows[mask])


def build_cohort_tables(cohort: StudyCohort) -> dict[str, Table]:
    """Return the characteristics of `cohort` by split and, with several sources, by source; by file stem."""
    splits, sources = cohort.rows["split"].replace(SPLIT_HEADINGS), cohort.rows["source"]
    folds = sorted(set(splits) - set(SPLIT_HEADINGS.values()), key=lambda name: (len(name), name))
    split_names = [name for name in (*SPLIT_HEADINGS.values(), *folds) if (splits == name).any()]
    source_names = [name for name in sources.unique() if name]
    by_split = _build_cohort_table(cohort, splits, split_names, {"Source": sources} if source_names else {})
    if len(source_names) < 2:
        return {"cohort": by_split}
    by_source = _build_cohort_table(cohort, sources, source_names, {"Split": splits})
    return {"cohort": by_split, "cohort-by-source": by_source}


def _build_cohort_table(
    cohort: StudyCohort, strata: pd.Series, names: list[str], other_variables: Mapping[str, pd.Series]
) -> Table:
    names = names if len(names) > 1 else []
    masks = [pd.Series(True, strata.index), *(strata == name for name in names)]
    sizes = [cohort.count_sample(mask) for mask in masks]
    rows = [
        [heading, "", *(f"{count:,}" for count in counts)]
        for heading, counts in {
            "Patients": [size.patients for size in sizes],
            "Lesions": [size.lesions for size in sizes],
            "Groups": [cohort.rows["group"][mask].nunique() for mask in masks],
            "Images": [size.images for size in sizes],
        }.items()
        if counts[0]
    ]
    if cohort.rows["age"].notna().any():
        rows.append(["Age, years", "median (IQR)", *(_describe_ages(cohort.rows[mask]) for mask in masks)])
    for heading, column in [*other_variables.items(), *cohort.variables.items()]:
        counts_by_stratum = [column[mask].value_counts() for mask in masks]
        for category in sorted(column.unique(), key=lambda value: (value == MISSING_CATEGORY, value)):
            counts = [stratum.get(category, 0) for stratum in counts_by_stratum]
            cells = [
                f"{count:,} ({count / size.images:.1%})" for count, size in zip(counts, sizes, strict=True)
            ]
            rows.append([heading, category, *cells])
    values = pd.DataFrame(rows, columns=["Characteristic", "Category", "All", *names])
    cells_table = values.copy()
    cells_table.iloc[:, 0] = values.iloc[:, 0].mask(values.iloc[:, 0] == values.iloc[:, 0].shift(), "")
    note = (
        "Categories give the number of images and their percentage of the column. A group is the images "
        "that share a patient, a lesion or a near duplicate. IQR, interquartile range."
    )
    if sizes[0].patients and sizes[0].images_without_patient:
        note += f" Images without a patient id: {sizes[0].images_without_patient:,}."
    return Table(f"Characteristics of the images from {cohort.name}", values, cells_table, note)


def _describe_ages(rows: pd.DataFrame) -> str:
    rows = rows[rows["age"].notna()]
    if rows["group"].nunique() < MIN_GROUPS_FOR_QUARTILES:
        return UNDEFINED
    return "{:.0f} ({:.0f} to {:.0f})".format(*rows["age"].quantile([0.5, 0.25, 0.75]))


def list_flow_steps(cohort: StudyCohort, unclassified: Mapping[str, int]) -> list[FlowStep]:
    """Return the steps from the input to the classified test images of `cohort`.

    `unclassified` counts, by reason, the test images that are not in the classification metrics.
    """
    excluded_count, is_tested = sum(cohort.exclusions.values()), cohort.is_tested
    splits = cohort.rows["split"]
    development = {heading: int((splits[~is_tested] == key).sum()) for key, heading in SPLIT_HEADINGS.items()}
    fold_count, unclassified_count = splits[is_tested].nunique(), sum(unclassified.values())

    def create_step(name: str, mask: pd.Series | None) -> FlowStep:
        size = cohort.count_sample(mask)
        return FlowStep(name, size.images, _drop_zeros({"Lesions": size.lesions, "Patients": size.patients}))

    test_name = f"Tested by {fold_count}-fold cross-validation" if fold_count > 1 else "Test set"
    steps = [
        FlowStep("Assessed for eligibility", len(cohort.rows) + excluded_count, {}),
        FlowStep("Excluded", excluded_count, cohort.exclusions, is_branch=True),
        create_step("Included", None),
        FlowStep("Model development", int((~is_tested).sum()), _drop_zeros(development), is_branch=True),
        create_step(test_name, is_tested),
        FlowStep("Not classified", unclassified_count, _drop_zeros(unclassified), is_branch=True),
        FlowStep("In the classification metrics", int(is_tested.sum()) - unclassified_count, {}),
    ]
    return [step for step in steps if step.image_count or not step.is_branch]


def _drop_zeros(counts: Mapping[str, int]) -> dict[str, int]:
    return {name: count for name, count in counts.items() if count}
