"""The form fields for a model's inputs, parsed as `predict` parses table cells."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from lesionlab.datasets.vocabulary.attributes import MAX_AGE, parse_age, parse_sex
from lesionlab.datasets.vocabulary.sites import SITES, parse_site
from lesionlab.errors import InputError
from lesionlab.model.input_columns import parse_input
from lesionlab.model.manifest import InputColumn, Manifest
from lesionlab.model.metadata import SEXES
from lesionlab.tables.normalization import normalize_cell, normalize_words

type Value = float | str | None
"""A parsed input. None is a missing one."""


@dataclass(frozen=True)
class Field:
    """One input of a model."""

    name: str
    label: str
    kind: str
    """`numeric` or `categorical`."""
    parse_value: Callable[[str], Value]
    """Raises `InputError` for invalid text."""
    is_used: bool = True
    """Whether the value affects the model's predictions."""
    categories: Sequence[str] = ()
    known_categories: Collection[str] = ()
    """The categories that the model distinguishes from a missing value."""
    value_range: tuple[float, float] | None = None

    def is_ignored(self, value: Value) -> bool:
        """Return whether `value` is a category that the model treats as missing."""
        return isinstance(value, str) and value not in self.known_categories

    def describe_control(self) -> dict[str, Any]:
        """Return this field's entry in the response of `/v1/model`."""
        names = ("name", "label", "kind", "categories")
        return {name: getattr(self, name) for name in names} | {"range": self.value_range}


def list_fields(manifest: Manifest) -> list[Field]:
    """Return the fields for age, sex and site, then one for each further input of `manifest`."""
    is_used, sites = manifest.reads_attributes, sorted({*SITES, *manifest.sites})
    return [
        Field("age", "Age", "numeric", _parse_age_field, is_used, value_range=(0, MAX_AGE)),
        Field("sex", "Sex", "categorical", _parse_sex_field, is_used, SEXES, SEXES),
        Field("site", "Site", "categorical", _parse_site_field, is_used, sites, manifest.sites),
        *(
            Field(
                column.name,
                f"{column.name} ({column.unit})"
                if column.unit not in ("", *normalize_words(column.name).split())
                else column.name,
                column.kind,
                partial(_parse_input_field, column),
                categories=column.categories,
                known_categories=column.categories,
            )
            for column in manifest.inputs
        ),
    ]


def _parse_age_field(text: str) -> Value:
    if not (cell := normalize_cell(text)):
        return None
    if math.isnan(age := parse_age(cell)):
        raise InputError(f"age must be a number of years from 0 to {MAX_AGE}, or empty.")
    return age


def _parse_sex_field(text: str) -> Value:
    if (cell := normalize_cell(text)) and not parse_sex(cell):
        raise InputError("sex must be female, male, or empty.")
    return parse_sex(cell) or None


def _parse_site_field(text: str) -> Value:
    return parse_site(normalize_cell(text)) or None


def _parse_input_field(column: InputColumn, text: str) -> Value:
    try:
        return parse_input(column, text)
    except InputError:
        if column.kind == "numeric":
            raise
        return text  # A model stores no rare category, so an unlisted one may well be valid.
