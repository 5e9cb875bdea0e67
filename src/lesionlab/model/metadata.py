"""What is known about an image besides its pixels, and the encoding of age, sex and site for a head."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple, Self

import numpy as np

from lesionlab.model.manifest import MetadataCoding
from lesionlab.tables.normalization import normalize_cell

if TYPE_CHECKING:
    import pandas as pd

SEXES = ("female", "male")
MIN_GROUP_COUNT = 3
"""A value in fewer groups is uninformative, and as free text it could identify a patient."""


class _MetadataArrays(NamedTuple):
    age: np.ndarray
    sex: np.ndarray
    site: np.ndarray
    inputs: np.ndarray


class Metadata(_MetadataArrays):
    """One value per image in each array. A missing age is NaN; a missing sex or site is "".

    Each element of `inputs` is a dict with the text, as typed, of the model's inputs by name.
    """

    __slots__ = ()

    def __new__(
        cls, age: np.ndarray, sex: np.ndarray, site: np.ndarray, inputs: np.ndarray | None = None
    ) -> Self:
        if inputs is None:
            inputs = np.array([{} for _ in age], dtype=object)
        return super().__new__(cls, age, sex, site, inputs)

    @classmethod
    def create_unknown(cls, count: int) -> Metadata:
        """Return metadata for `count` images with every value missing."""
        return cls(np.full(count, np.nan), np.full(count, ""), np.full(count, ""))

    @classmethod
    def from_table(cls, table: pd.DataFrame) -> Metadata:
        """Return the `age`, `sex` and `site` columns of `table`, and `inputs` if it has one."""
        return cls(
            table["age"].to_numpy(float),
            table["sex"].to_numpy(object),
            table["site"].to_numpy(object),
            table["inputs"].to_numpy(object) if "inputs" in table else None,
        )

    def select_rows(self, rows: np.ndarray | slice) -> Metadata:
        """Return the metadata of the images at `rows`."""
        return Metadata(*(values[rows] for values in self))

    def get_input_texts(self, name: str) -> list[str]:
        """Return each image's text for the input `name`, or ""."""
        return [row.get(name, "") for row in self.inputs]

    def combine_rows(self, row_lists: Sequence[Sequence[int]]) -> Metadata:
        """Return one row for each of `row_lists`, with the first value of each field that is not missing."""
        ages, sexes, sites, inputs = (values.tolist() for values in self)

        def combine_texts(texts: list[str]) -> np.ndarray:
            return np.array(
                [next((texts[row] for row in rows if texts[row]), "") for rows in row_lists], object
            )

        def combine_inputs(rows: Sequence[int]) -> dict[str, str]:
            combined = dict(inputs[rows[0]])
            for name, text in (item for row in rows[1:] for item in inputs[row].items()):
                if name not in combined or (not normalize_cell(combined[name]) and normalize_cell(text)):
                    combined[name] = text
            return combined

        return Metadata(
            np.array(
                [
                    next((ages[row] for row in rows if not math.isnan(ages[row])), math.nan)
                    for rows in row_lists
                ]
            ),
            combine_texts(sexes),
            combine_texts(sites),
            np.array([*map(combine_inputs, row_lists)], dtype=object),
        )


def find_common_values(values: np.ndarray, groups: np.ndarray) -> list[str]:
    """Return the non-empty `values` that occur in at least `MIN_GROUP_COUNT` of `groups`, sorted."""
    counts = Counter(value for value, _ in set(zip(values, groups, strict=True)))
    return sorted(value for value, count in counts.items() if value and count >= MIN_GROUP_COUNT)


def fit_coding(metadata: Metadata, groups: np.ndarray, style: Literal["one-hot", "codes"]) -> MetadataCoding:
    """Fit the encoding of the training images' metadata.

    Args:
        metadata: One row per training image.
        groups: Each image's patient or lesion group.
        style: "one-hot" for indicator columns, or "codes" for one integer column per category.

    Returns:
        The parameters for `encode_metadata`.
    """
    sites = find_common_values(metadata.site, groups)
    ages = metadata.age[~np.isnan(metadata.age)]
    sex, site = _encode_categories(metadata.sex, SEXES), _encode_categories(metadata.site, sites)
    return MetadataCoding(
        style=style,
        age_mean=_compute_mean(ages),
        age_spread=max(float(ages.std()), 1.0) if len(ages) else 1.0,
        sites=sites,
        code_means=(_compute_mean(sex[sex >= 0]), _compute_mean(site[site >= 0])),
    )


def encode_metadata(metadata: Metadata, coding: MetadataCoding) -> np.ndarray:
    """Encode `metadata` by `coding` as a float32 matrix with one row per image and no missing values."""
    age = np.nan_to_num((metadata.age - coding.age_mean) / coding.age_spread)
    codes = _encode_categories(metadata.sex, SEXES), _encode_categories(metadata.site, coding.sites)
    if coding.style == "codes":
        columns = [
            np.where(code < 0, mean, code) for code, mean in zip(codes, coding.code_means, strict=True)
        ]
    else:
        # Code -1 selects the last row, which encodes "unknown".
        one_hot = [
            np.eye(len(categories) + 1)[code]
            for code, categories in zip(codes, (SEXES, coding.sites), strict=True)
        ]
        columns = [np.isnan(metadata.age), *one_hot]
    return np.column_stack([age, *columns]).astype(np.float32)


def _encode_categories(values: np.ndarray, categories: Sequence[str]) -> np.ndarray:
    code_by_category = {name: code for code, name in enumerate(categories)}
    return np.array([code_by_category.get(value, -1) for value in values], dtype=int)


def _compute_mean(values: np.ndarray) -> float:
    return float(values.mean()) if len(values) else 0.0
