"""Normalization of manually entered text: case, spacing, missing values, booleans and ids."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from itertools import islice
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

_MISSING_VALUES = frozenset(
    {"", "na", "n/a", "n.a.", "nan", "<na>", "nat", "null", "none", "nil", "unknown", "missing", "tbd"}
    | {"notavailable", "notknown", "notrecorded", "unspecified", "pending", "(blank)", "\\n"}
    | {"#n/a", "#na", "#nv", "#n/d", "#n/b", "#\u043d/\u0434"}  # Excel's "not available", by language.
)
ABSENCE_WORDS = ("none", "nil")
"""Missing-value markers that are valid values in a reader's decisions and in categorical model inputs."""
_ERROR_VALUE = re.compile(r"#[\xa1\xbf]?[^\W\d_][\w/ .]*[!?]|#GETTING_DATA|Err:\d{3}", re.IGNORECASE)
UNCALCULATED_FORMULA = "#FORMULA WITHOUT A CACHED VALUE!"
"""The error value that represents a workbook's formula that was never calculated."""
_BOOLEAN_VALUES = {"0": False, "no": False, "false": False, "1": True, "yes": True, "true": True}
_NON_ALPHANUMERIC = re.compile(r"[\W_]+")
_INTEGRAL_FLOAT = re.compile(r"(\d+)[.,]0+")


def casefold_text(text: str) -> str:
    """Return `text` casefolded and without whitespace."""
    return "".join(unicodedata.normalize("NFKC", text).casefold().split())


def normalize_words(text: str) -> str:
    """Return `text` as lower-case words without accents or punctuation, for vocabulary lookups."""
    decomposed = unicodedata.normalize("NFKD", text.casefold().replace("æ", "ae"))
    unaccented = "".join(character for character in decomposed if not unicodedata.combining(character))
    return _NON_ALPHANUMERIC.sub(" ", unaccented).strip()


def format_cell(value: object) -> str:
    """Return the text of a typed cell: `""` for None, and `12` for the float 12.0."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None else str(value)


def is_error_value(text: str) -> bool:
    """Return whether `text` is a spreadsheet error in any language, such as `#REF!`. `#N/A` is not one."""
    return bool(_ERROR_VALUE.fullmatch(text))


def normalize_cell(text: str) -> str:
    """Return `""` if `text` is a missing-value marker or an error value, `12` for `12.0`, else `text`.

    An integer column with missing values is often saved as floats, which adds the `.0`.
    """
    if text.casefold().replace(" ", "").strip("-\u2013\u2014?_") in _MISSING_VALUES or text in (".", "-1"):
        return ""
    if is_error_value(text) or not text.strip("#"):
        return ""
    match = _INTEGRAL_FLOAT.fullmatch(text)
    return match[1] if match else text


def parse_boolean(text: str) -> bool | None:
    """Parse `text` as 1/0, yes/no or true/false in any case. Return None for any other value."""
    return _BOOLEAN_VALUES.get(casefold_text(text))


def map_distinct(column: pd.Series, convert: Callable[[str], object]) -> pd.Series:
    """Return `column` mapped through `convert`, which is called once per distinct value."""
    import numpy as np
    import pandas as pd

    codes, values = pd.factorize(np.asarray(column, dtype=object))
    converted = np.array([convert(value) for value in values], dtype=object)
    return pd.Series(converted[codes], index=column.index, dtype=object)


def strip_zero_padding(text: str) -> str:
    """Return `text` without leading zeros if it is all digits, because spreadsheets drop them."""
    return text.lstrip("0") or "0" if text.isdigit() else text


def normalize_id(text: str) -> str:
    """Return the comparison key of the id `text`: no case, whitespace or zero padding."""
    return strip_zero_padding(casefold_text(text))


def unify_spelling(column: pd.Series, key: Callable[[str], str] = casefold_text) -> pd.Series:
    """Return `column` with equivalent values replaced by their most frequent spelling.

    Values are equivalent if their `key` is equal, ignoring trailing full stops.
    """
    counts = column.value_counts(sort=False)
    canonical: dict[str, str] = {}
    ranked = sorted(zip((-counts).tolist(), counts.index.tolist(), strict=True))
    spellings = {value: canonical.setdefault(key(value).rstrip(".") or value, value) for _, value in ranked}
    return column if len(canonical) == len(spellings) else map_distinct(column, spellings.__getitem__)


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by `noun`, which takes an "s" unless `count` is 1."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def format_values(values: Iterable[object], max_count: int = 12) -> str:
    """Return up to `max_count` of `values`, quoted and comma-separated, for a message."""
    quoted = [f"'{value}'" for value in islice(values, max_count + 1)]
    return ", ".join(quoted[:max_count]) + (", ..." if len(quoted) > max_count else "")
