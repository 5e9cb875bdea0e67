"""The user's own columns as model inputs: parsing, encoding, and their effect on the probabilities.

Each input adds a term to the log probabilities. A missing or unrecognized value adds nothing.
"""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress

import numpy as np

from lesionlab.errors import InputError
from lesionlab.model.calibration import compute_softmax
from lesionlab.model.manifest import InputColumn, Manifest
from lesionlab.model.metadata import Metadata, find_common_values
from lesionlab.model.metadata_likelihood import apply_metadata_likelihood
from lesionlab.tables.normalization import (
    ABSENCE_WORDS,
    casefold_text,
    format_values,
    normalize_cell,
    normalize_words,
    parse_boolean,
)

MIN_NUMERIC_FRACTION = 0.8
"""A column is numeric if this fraction of its values are numbers in one unit."""
MAX_STANDARD_SCORE = 3.0
WINSORIZED_QUANTILES = (0.05, 0.95)
_QUANTITY = re.compile(
    r"[<>~\u2264\u2265=']*([-+]?(?:\d+[.,]?\d*|[.,]\d+)(?:e[-+]?\d{1,2})?)\+?([^\W\d_]+[23]?|%)?"
)
_UNIT_PATTERNS = {
    "mm": "mm|millimet(er|re)s?",
    "cm": "cm|centimet(er|re)s?",
    "mm2": "mm2",
    "cm2": "cm2",
    "inches": "inch(es)?",
    "days": "days?",
    "weeks": "wks?|weeks?",
    "months": "mos?|months?",
    "years": "y|yrs?|years?",
}
"""The spellings of common units. Any other suffix of a number is a unit under its own spelling."""


def compute_category_key(text: str) -> str:
    """Return a key that is equal for spellings of one category, such as `Yes` and `1`; "" if missing."""
    key = casefold_text(text)
    if key not in (*ABSENCE_WORDS, "-1"):
        key = casefold_text(normalize_cell(text.strip()))
    boolean = {"y": True, "n": False}.get(key, parse_boolean(key))
    return key if boolean is None else str(boolean)


def parse_input(column: InputColumn, text: str) -> float | str | None:
    """Return the number or the category that `text` gives for `column`, or None if it is missing.

    Raises:
        InputError: `text` is not a number in the column's unit, or not one of its categories.
    """
    key = compute_category_key(text)
    if not key:
        return None
    if column.kind == "categorical":
        for category in column.categories:
            if compute_category_key(category) == key:
                return category
        raise InputError(f"{column.name} must be one of {format_values(column.categories)}, or empty.")
    if key in ABSENCE_WORDS:
        return None
    number, unit = _parse_quantity(text)
    if math.isnan(number) or unit not in ("", column.unit):
        expected = f" in {column.unit}" if column.unit else " without a unit" * bool(unit)
        raise InputError(f"{column.name} must be a number{expected}, or empty.")
    return None if number == column.missing_code else number


def create_input_column(name: str, texts: Sequence[str], groups: np.ndarray) -> InputColumn:
    """Infer an input's kind and encoding from its `texts`. The result has no coefficients.

    A category is kept only if it occurs in several of `groups`, so that no identifying value is stored.
    """
    keys = {text: compute_category_key(text) for text in set(texts)}
    parsed = {text: _parse_quantity(text) for text in keys}
    quantities = [parsed[text] for text in texts if keys[text] not in ("", *ABSENCE_WORDS)]
    unit_counts = _count_units(parsed[text] for text in texts)
    units = find_common_values(np.array([parsed[text][1] for text in texts], dtype=object), groups)
    # Numbers without a unit vote as "", and lose a tie.
    unit = _find_header_unit(name, unit_counts) or max([*units, ""], key=unit_counts.__getitem__)
    numbers = np.array([number for number, number_unit in quantities if number_unit in ("", unit)])
    numbers = numbers[~np.isnan(numbers)]
    distinct_numbers = np.unique(numbers)
    if len(distinct_numbers) > 2 and len(numbers) >= MIN_NUMERIC_FRACTION * len(quantities):
        # -1 marks a missing measurement, unless the column has other negative values or is a -1, 0, 1 scale.
        has_missing_code = distinct_numbers[
            distinct_numbers != -1
        ].min() >= 0 and distinct_numbers.tolist() != [-1, 0, 1]
        numbers = numbers[numbers != -1] if has_missing_code else numbers
        winsorized = np.clip(numbers, *np.quantile(numbers, WINSORIZED_QUANTILES))
        return InputColumn(
            name=name,
            kind="numeric",
            unit=unit,
            missing_code=-1 if has_missing_code else None,
            mean=winsorized.mean(),
            spread=winsorized.std() if np.ptp(winsorized) else numbers.std(),
        )
    spellings = {keys[text]: text.strip() for text, _ in reversed(Counter(texts).most_common())}
    common_keys = find_common_values(np.array([keys[text] for text in texts], dtype=object), groups)
    return InputColumn(name=name, kind="categorical", categories=[spellings[key] for key in common_keys])


def describe_mixed_units(column: InputColumn, texts: Sequence[str]) -> str | None:
    """Return the cause if `texts` are measurements, and their units kept `column` from being numeric."""
    unit_counts = _count_units(map(_parse_quantity, texts))
    header_unit = _find_header_unit(column.name, unit_counts)
    other_units = sorted((unit_counts.keys() & _UNIT_PATTERNS) - {header_unit})
    value_count = sum(compute_category_key(text) not in ("", *ABSENCE_WORDS) for text in texts)
    other_count, min_count = (
        sum(unit_counts[unit] for unit in other_units),
        MIN_NUMERIC_FRACTION * value_count,
    )
    is_mixed = unit_counts.total() - other_count < min_count <= unit_counts.total()
    if column.kind == "numeric" or not (is_mixed and (header_unit or unit_counts[""])):
        return None
    reference = (
        f"its header says '{header_unit}'" if header_unit else f"{unit_counts['']:,} numbers have no unit"
    )
    return (
        f"mixes units: {reference}, but {other_count:,} values are in "
        f"{format_values(other_units)}. Convert the values to one unit, and name it in the header"
    )


def parse_input_values(column: InputColumn, texts: Sequence[str]) -> list[float | str | None]:
    """Return `parse_input` of each of `texts`, with None for an unrecognized one."""
    values: dict[str, float | str | None] = dict.fromkeys(texts)
    for text in list(values):
        with suppress(InputError):
            values[text] = parse_input(column, text)
    return [values[text] for text in texts]


def encode_input(column: InputColumn, metadata: Metadata) -> np.ndarray:
    """Return one row per row of `metadata` and one column per row of `column.coefficients`.

    A number gives 1 and its clipped standard score, a category its indicator, and a missing value zeros.
    """
    values = parse_input_values(column, metadata.get_input_texts(column.name))
    if column.kind == "categorical":
        return (np.array(values, dtype=object)[:, None] == np.array(column.categories, dtype=object)).astype(
            float
        )
    scores = (np.array(values, dtype=float) - column.mean) / column.spread
    return np.column_stack(
        [~np.isnan(scores), np.nan_to_num(scores).clip(-MAX_STANDARD_SCORE, MAX_STANDARD_SCORE)]
    )


def apply_metadata(probabilities: np.ndarray, manifest: Manifest, metadata: Metadata) -> np.ndarray:
    """Update image-only `probabilities` with the age, sex, site and inputs that `manifest` reads."""
    probabilities = apply_metadata_likelihood(probabilities, manifest.metadata_likelihood, metadata)
    terms = [
        encode_input(column, metadata) @ column.coefficients
        for column in manifest.inputs
        if column.coefficients
    ]
    return compute_softmax(np.log(probabilities + 1e-300) + sum(terms)) if terms else probabilities


def list_input_warnings(columns: Sequence[InputColumn], metadata: Metadata) -> list[str]:
    """Return a warning for each of `columns` that `metadata` lacks or has unrecognized values of.

    The warnings quote no value of `metadata`, so a report may include them.
    """
    warnings = []
    for column in columns:
        texts, errors = Counter(metadata.get_input_texts(column.name)), Counter[str]()
        for text, count in texts.items():
            try:
                parse_input(column, text)
            except InputError as error:
                errors[str(error)] += count
        if not any(map(compute_category_key, texts)):
            warnings.append(
                f"The model's input '{column.name}' has no values here, so it is treated as missing."
            )
        warnings += [
            f"Treated as missing in {count:,} of {texts.total():,} rows: {message}"
            for message, count in errors.items()
        ]
    return warnings


def _count_units(quantities: Iterable[tuple[float, str]]) -> Counter[str]:
    """Count the numbers in `quantities` by unit; "" for those without one. -1 marks a missing value."""
    return Counter(unit for number, unit in quantities if not math.isnan(number) and number != -1)


def _find_header_unit(name: str, unit_counts: Counter[str]) -> str:
    """Return the word of `name` that is a common unit or in `unit_counts`, the most frequent if several."""
    words = [_normalize_unit(word) for word in normalize_words(name).split() if word != "y"]
    units = [word for word in words if word in _UNIT_PATTERNS or word in unit_counts]
    return max(units, key=unit_counts.__getitem__, default="")


def _normalize_unit(word: str) -> str:
    return next((unit for unit, pattern in _UNIT_PATTERNS.items() if re.fullmatch(pattern, word)), word)


def _parse_quantity(text: str) -> tuple[float, str]:
    """Return the number and the unit of `text`, such as `5,5 mm` or `>10`; NaN and "" if it has none."""
    text = unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-")
    match = None if re.search(r"\d\s+\d", text) else _QUANTITY.fullmatch(casefold_text(text))
    number = float(match[1].replace(",", ".")) if match else math.nan
    return (
        (number, _normalize_unit(match[2]) if match[2] else "")
        if match and abs(number) < 1e30
        else (math.nan, "")
    )
