"""Recognizing a patient id by its values, in a column whose header is unknown."""

import re

import numpy as np
import pandas as pd

from lesionlab.datasets.identity.columns import IdColumn, contains_categories, encode_ids, sample_values
from lesionlab.datasets.identity.distribution import has_few_rows_per_value, has_split_units, is_contiguous
from lesionlab.datasets.identity.headers import has_id_word, join_header_words, parse_id_header
from lesionlab.datasets.identity.keys import clean_id, is_date
from lesionlab.datasets.vocabulary.attributes import MAX_AGE
from lesionlab.datasets.vocabulary.sites import SITES, parse_site
from lesionlab.tables.cell_errors import reject_error_values
from lesionlab.tables.columns import get_column_role
from lesionlab.tables.normalization import map_distinct

_OTHER_HEADER = re.compile(
    r"size|diam|thick|breslow|width|height|weight|length|pixel|score|grade|stage|type|diagnos|comment"
    r"|remark|descr|doctor|physician|clinician|dermatologist|pathologist|photographer|operator|annotator"
    r"|surgeon|nurse|provider|consultant|referr|camera|device|attribution|licen[sc]e|fitz|dataset|batch"
    r"|confidence|pattern|occupation|post ?code|postal|ethnic|morpholog|topograph|snomed"
    r"|arzt|untersucher|befunder|grosse|durchmesser|dicke|bemerk|kommentar|klinik|zentrum|praxis|beruf"
    r"|medecin|taille|remarque|medico|tamano|tamanho|dimension|observa|opmerking|年龄|年齢"
    r"|\b(count|mm|cm|kg|bmi|age(at\w+)?|days?|weeks?|months?|years?|yrs|yob|time|notes?|reader|rater|fold"
    r"|cent(er|re|ro)|site|area|icd\w*|zip|plz|city|country|ward|room|gp|\w*alter|\w*jahr|annee|ann?o"
    r"|lesions|na?evi|moles|anzahl|total)\b"
)
_AMBIGUOUS_HEADER = re.compile(r"hospital|\bclinic\b|image|\bfile")
"""With an id word, as in `Clinic No`, these may announce the number that the patient has there."""
_BIRTH_HEADER = re.compile(r"birth|\bdob\b|\bgeb|naissance|nacimiento|nasci")
_DATE_HEADER = re.compile(r"\b(date|\w*datum|fecha|data|timestamp)\b")
_MEASUREMENT = re.compile(r"-?\d*[.,]\d+(e-?\d+)?|[\d.,]+ ?(mm|cm|%)", re.IGNORECASE)
_YEAR_OR_MONTH = re.compile(r"(\d\d?[-/.])?(19|20)\d\d([-/.]\d\d?)?")
_MIN_VALUE_COUNT = 5
_MIN_ROWS_PER_VALUE = 1.1
_MAX_WORD_COUNT = 4
_MAX_MEASUREMENT_DIGITS = 3
_MAX_SORTED_ROWS_FACTOR = 5
_MIN_COUNTER_DENSITY = 0.9


def infer_id_columns(
    user_columns: pd.DataFrame,
    patients: np.ndarray,
    lesions: np.ndarray,
    sexes: np.ndarray,
    row_order: np.ndarray,
) -> list[IdColumn]:
    """Return the unrecognized columns that behave like a patient id.

    Such a column has many values, each on a few rows. It splits no known patient or lesion, and does not
    join different patients or sexes. Dates, except of birth, measurements and free text never count.

    Args:
        user_columns: The user's columns as text, with one row per image.
        patients: An integer code per image, -1 if unknown.
        lesions: Likewise.
        sexes: Likewise.
        row_order: The image indices in the order of the user's table.

    Returns:
        No column if every image has a patient.

    Raises:
        InputError: Such a column contains a spreadsheet error.
    """
    if (patients >= 0).all():
        return []
    columns = []
    for name, cells in user_columns.items():
        if not can_identify_patients(name, sample_values(cells)):
            continue
        values = map_distinct(cells, clean_id)
        codes = encode_ids(values)
        counts = np.bincount(codes[codes >= 0])
        if (
            len(counts) >= _MIN_VALUE_COUNT
            and _is_distributed_like_ids(
                name, sample_values(cells), codes[row_order], has_both_sexes=sexes.max() > 0
            )
            and 2 * counts.sum() >= (patients < 0).sum()
            and not any(has_split_units(codes, units) for units in (patients, lesions))
            and not any(has_split_units(attribute, codes) for attribute in (patients, sexes))
        ):
            reject_error_values(user_columns, [name], "The label table")
            columns.append(IdColumn(name, "case", values))
    return columns


def can_identify_patients(name: str, values: list[str]) -> bool:
    """Return whether an unrecognized column `name`, with the distinct `values`, could be a patient id."""
    header = join_header_words(name)
    if not values or get_column_role(name) or parse_id_header(name):
        return False
    if _BIRTH_HEADER.search(header):
        return not any(map(_YEAR_OR_MONTH.fullmatch, values)) and not _OTHER_HEADER.search(header)
    is_ambiguous = _AMBIGUOUS_HEADER.search(header) or _DATE_HEADER.search(header)
    if is_ambiguous and not has_id_word(name):
        return False
    other_count = sum(
        is_date(value)
        or bool(_MEASUREMENT.fullmatch(value))
        or len(value.split()) > _MAX_WORD_COUNT
        or parse_site(value) in SITES
        for value in values
    )
    return (
        not _OTHER_HEADER.search(header)
        and 4 * other_count <= len(values)
        and not contains_categories(values)
    )


def _is_distributed_like_ids(
    name: str, values: list[str], codes: np.ndarray, *, has_both_sexes: bool
) -> bool:
    """Return whether the column `name`, with the distinct `values` and `codes` in table order, has ids.

    The more the values resemble a measurement or a category, the more evidence is required. With
    `has_both_sexes`, the caller detects the values that patients share by chance.
    """
    counts = np.bincount(codes[codes >= 0])
    if counts.max(initial=0) < 2:
        return False
    is_sorted, has_few_rows = is_contiguous(codes), has_few_rows_per_value(codes)
    if not is_sorted and counts.max() > max(2 * counts.mean(), counts.sum() / 4):
        return False
    if _AMBIGUOUS_HEADER.search(join_header_words(name)):
        return has_few_rows
    are_short_numbers = all(
        value.isdecimal() and (len(value) <= _MAX_MEASUREMENT_DIGITS or _YEAR_OR_MONTH.fullmatch(value))
        for value in values
    )
    if has_id_word(name) or (not are_short_numbers and all(re.search(r"\d", value) for value in values)):
        return bool(counts.mean() <= (_MAX_SORTED_ROWS_FACTOR if is_sorted else 2) * len(counts))
    if counts.mean() < _MIN_ROWS_PER_VALUE:
        return False
    if is_sorted:
        return bool(counts.mean() <= 2 * len(counts))
    # Ages, sizes and years recur by chance. Patient numbers count from 0 or 1, or exceed any age.
    if are_short_numbers and len(values) == len(counts) and not has_both_sexes:
        numbers = [*map(int, values)]
        is_counter = min(numbers) <= 1 and len(numbers) >= _MIN_COUNTER_DENSITY * max(numbers)
        return has_few_rows and (is_counter or MAX_AGE < max(numbers) < 10**_MAX_MEASUREMENT_DIGITS)
    return has_few_rows
