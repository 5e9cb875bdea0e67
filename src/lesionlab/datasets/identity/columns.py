"""Finding every id column of one table."""

import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from lesionlab.datasets.identity.components import build_edges, connect_rows, encode_text, renumber_codes
from lesionlab.datasets.identity.headers import (
    IdKind,
    is_given_name_header,
    is_name_header,
    is_partial_name_header,
    parse_id_header,
)
from lesionlab.datasets.identity.keys import clean_id, compute_id_key, compute_variant_keys, is_date
from lesionlab.datasets.vocabulary.diagnoses import get_diagnosis_code
from lesionlab.tables.columns import find_role_columns
from lesionlab.tables.normalization import map_distinct

_CATEGORY = re.compile(r"yes|no|true|false|train(ing)?|val(id(ation)?)?|test(ing)?", re.IGNORECASE)
_SAMPLE_SIZE = 200
_KIND_ORDER = ("patient", "case", "lesion")


class IdColumn(NamedTuple):
    """A column whose equal values join rows."""

    name: str
    kind: IdKind
    values: pd.Series
    """Text, `""` where missing."""
    is_certain: bool = True
    """False if the values must be numerous enough to be ids."""
    is_forced: bool = False
    """Whether equal values join rows even if they look like a number that restarts for each patient."""
    is_partial_name: bool = False
    """Whether the values are only given names or only family names."""


def find_id_columns(table: pd.DataFrame, image_columns: Collection[str] = ()) -> list[IdColumn]:
    """Return the id columns of the text `table`: patient, case, then lesion, each by priority.

    An ambiguous header, such as `name` or `lesion`, does not count if it is one of `image_columns`, or if
    its column contains diagnoses, categories or dates. Given names are combined with family names.
    """
    columns = {}
    for name in dict.fromkeys([*find_role_columns(table, "patient"), *table]):
        header = parse_id_header(name)
        if header is None or _contains_only_flags(table[name]):
            continue
        if header.is_certain or (name not in image_columns and _can_contain_ids(table[name])):
            columns[name] = IdColumn(
                name,
                header.kind,
                map_distinct(table[name], clean_id),
                header.is_certain,
                is_partial_name=is_partial_name_header(name),
            )
    family_name = next(filter(is_name_header, columns), None)
    for name in list(filter(is_given_name_header, columns)):
        if family_name:
            given_names, column = columns.pop(name).values, columns[family_name]
            full_names = (given_names + " " + column.values).str.strip().where(column.values != "", "")
            columns[family_name] = column._replace(values=full_names, is_partial_name=False)
    return sorted(columns.values(), key=lambda column: _KIND_ORDER.index(column.kind))


def encode_ids(ids: pd.Series) -> np.ndarray:
    """Return an integer code per row of `ids`, equal for the spellings of one id, and -1 for `""`."""
    codes, values = pd.factorize(np.asarray(ids, dtype=object))
    key_codes, variant_codes = (
        encode_text(pd.Series(keys, dtype=object))
        for keys in ([*map(compute_id_key, values)], compute_variant_keys(values.tolist()))
    )
    if not np.array_equal(key_codes, variant_codes):
        key_codes = connect_rows(len(values), [build_edges(key_codes), build_edges(variant_codes)])
    return renumber_codes(key_codes)[codes]


def contains_categories(values: Iterable[str]) -> bool:
    """Return whether over a quarter of the non-empty `values` are diagnoses, split names, yes or no."""
    matches = [bool(_CATEGORY.fullmatch(value) or get_diagnosis_code(value)) for value in values]
    return 4 * sum(matches) > len(matches)


def sample_values(column: pd.Series) -> list[str]:
    """Return the first distinct non-missing values of `column`."""
    return list(filter(None, map(clean_id, column.unique()[:_SAMPLE_SIZE])))


def _contains_only_flags(column: pd.Series) -> bool:
    """Return whether `column` answers a question, as one named `has_mrn` does."""
    values = {value.casefold() for value in sample_values(column)}
    return bool(values) and values <= {"yes", "no", "y", "n", "true", "false", "ja", "nein", "oui", "non"}


def _can_contain_ids(column: pd.Series) -> bool:
    values = sample_values(column)
    return 2 * sum(map(is_date, values)) <= len(values) and not contains_categories(
        value for value in values if not value.isdigit()
    )
