"""The subgroups for which metrics are reported separately."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from lesionlab.datasets.dataset import Dataset
from lesionlab.datasets.groups import assign_groups
from lesionlab.datasets.vocabulary.sites import SITES
from lesionlab.options import Names, split_names
from lesionlab.runtime.progress import log
from lesionlab.tables.columns import find_column, normalize_column_name, require_column
from lesionlab.tables.normalization import map_distinct, normalize_cell, unify_spelling

AGE_BANDS = {"0 to 39": 0, "40 to 59": 40, "60 to 74": 60, "75 or more": 75}
MAX_CATEGORY_COUNT = 12
MIN_ROWS_PER_CATEGORY = 5
MIN_GROUPS_PER_CATEGORY, MIN_GROUPS_PER_FREE_TEXT = 2, 10
"""A value in fewer groups may identify a patient. The second limit applies to a non-categorical column."""
OTHER_CATEGORY, MISSING_CATEGORY = "(all others)", "not given"
_SOURCE_NAME = re.compile(
    r"(?<![a-z])(data.?set|source|attribution|cent(er|re)|clinic|hospital|institution|device|camera)(?![a-z])"
)
_SKIN_TYPE_NAME = re.compile(r"fit[zs]patrick|skintype|phototype|skintone")


def build_subgroup_table(dataset: Dataset, by: Names | None, source_name: str) -> pd.DataFrame:
    """Assign each image to a category of each subgroup variable.

    Args:
        dataset: The data set.
        by: Additional columns of the user's table, from `--by`.
        source_name: The name of the data, for the error message.

    Returns:
        One row of text per image: sex, age band, site, any source or skin type, and the columns in `by`.
        Values that may identify a patient are pooled.

    Raises:
        InputError: A column in `by` does not exist.
    """
    table, user_columns = dataset.table, dataset.columns
    bands = pd.cut(table["age"], [*AGE_BANDS.values(), np.inf], right=False, labels=list(AGE_BANDS))
    groups = assign_groups(table, same_collection=True)
    subgroups = {
        "sex": table["sex"],
        "age": bands.astype(object).fillna(""),
        "site": pool_identifying_values(table["site"], groups, SITES),
    }
    names = [
        *find_source_columns(user_columns),
        *(name for name in user_columns if is_skin_type_column(name)),
    ]
    # A `hospital_number` or a `source_file` identifies patients, and a report may leave the hospital.
    names = [name for name in names if _is_categorical(user_columns[name])]
    for name in split_names(by):
        if name.casefold() not in subgroups:
            require_column([user_columns], name, "--by", source_name)
            names.append(find_column(user_columns, name) or name)
    for name in names:
        column = unify_spelling(map_distinct(user_columns[name], normalize_cell))
        subgroups[name] = pool_identifying_values(column, groups)
        if (subgroups[name] != column).any():
            log.info("Subgroups by %s: values that may identify a patient are pooled.", name)
    return pd.DataFrame(
        {name: merge_rare_values(column.replace("", MISSING_CATEGORY)) for name, column in subgroups.items()}
    )


def is_skin_type_column(name: str) -> bool:
    """Return whether the column `name` indicates a skin type or tone."""
    return bool(_SKIN_TYPE_NAME.search(normalize_column_name(name)))


def pool_identifying_values(
    column: pd.Series, groups: np.ndarray, known_values: Iterable[str] = ()
) -> pd.Series:
    """Return `column` with each value that may identify a patient replaced by `OTHER_CATEGORY`.

    `groups` has each row's group id. An id, a name or a file name occurs in one group, or in a few if its
    column was not recognised as an identifier. Empty cells and `known_values` are kept.
    """
    min_group_count = MIN_GROUPS_PER_CATEGORY if _is_categorical(column) else MIN_GROUPS_PER_FREE_TEXT
    group_counts = pd.Series(groups).groupby(column.to_numpy()).transform("nunique").to_numpy()
    return column.where((group_counts >= min_group_count) | column.isin(["", *known_values]), OTHER_CATEGORY)


def _is_categorical(column: pd.Series) -> bool:
    """Return whether a few frequent values account for more than half of the non-empty cells."""
    counts = column[column != ""].value_counts()
    return 2 * counts[counts >= MIN_ROWS_PER_CATEGORY].head(MAX_CATEGORY_COUNT).sum() > counts.sum()


def find_source_columns(table: pd.DataFrame) -> list[str]:
    """Return the columns of `table` whose names indicate an image's institution, data set or device."""
    return [str(name) for name in table if _SOURCE_NAME.search(str(name).lower())]


def merge_rare_values(column: pd.Series) -> pd.Series:
    """Return `column` with all but its `MAX_CATEGORY_COUNT` most frequent values set to `OTHER_CATEGORY`."""
    return column.where(column.isin(column.value_counts().index[:MAX_CATEGORY_COUNT]), OTHER_CATEGORY)
