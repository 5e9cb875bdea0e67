"""The comparison of single ids: which spellings are equal, and which ids are globally unique."""

import re
from collections.abc import Sequence

from lesionlab.tables.normalization import casefold_text, normalize_cell, normalize_words

_ARCHIVE_ID = re.compile(r"(?:ham|ip|il|bcn)_\d{7}|msk\d+_\d{7}", re.IGNORECASE)
_EMBEDDED_ARCHIVE_ID = re.compile(rf"(?<![a-z\d])(?:isic_\d{{7}}|{_ARCHIVE_ID.pattern})(?!\d)")
_NINE_DIGITS = re.compile(r"\D*[1-9](\D*\d){8}")
_DATE = re.compile(r"(\d{4}([-/.])\d\d?\2\d\d?|\d\d?([-/. ])(\d\d?|[a-z]{3,9})\3(\d\d){1,2})([ T].*)?", re.I)
_PLACEHOLDER = re.compile(
    r"anon(ym(e|o|ous|i[sz]ed|isiert)?)?|de-?identified|redacted|removed|withheld|xxx+|\*+|no ?id|unk"
    r"|unbekannt|k\.a\.|inconnue?|desconocid[oa]|desconhecid[oa]|sconosciut[oa]|onbekend"
    r"|not (given|provided|stated|assigned|applicable)|no (consent|name|number)|(unknown|anonymous) patient"
    r"|keine( angabe)?|n\.v\.t\.?|n/[dk]|s/n",
    re.IGNORECASE,
)
_SEPARATOR_OR_PADDING = re.compile(r"(?<!\d) | (?!\d)|(?<!\d)0+(?=\d)")
_LONG_NUMBER = re.compile(r"\d{2,}( \d{2,})+")
_MIN_LONG_NUMBER_LENGTH = 11
_GROUPED_NUMBER = re.compile(r"[1-9]\d{0,2}([,.' ]\d{3})+")
_PREFIXED_NUMBER = re.compile(r"([a-z]*)(\d+)")
_TITLE = re.compile(r"^((mrs?|ms|miss|dr|prof|herr|frau|mme|sra?) )+(?=\w+ \w)")
_MIN_NAME_LENGTH = 5


def clean_id(text: str) -> str:
    """Return the id in the cell `text`, or `""` for a missing value or a placeholder such as `anonymous`."""
    return "" if _PLACEHOLDER.fullmatch(text) else normalize_cell(text)


def compute_id_key(text: str) -> str:
    """Return the comparison key of the id `text`: no case, accents, spacing, punctuation or zero padding.

    `P-007` equals `p 7`, and `Quell, Tomo` equals `Tomo Quell`. Punctuation between digits is significant
    in a short id, so `1-12` differs from `11-2`.
    """
    family_name, comma, given_name = text.partition(",")
    if comma and not any(map(str.isdigit, text)):
        text = given_name + family_name
    compact = casefold_text(text)
    words = compact if compact.isascii() and compact.isalnum() else normalize_words(compact)
    if len(words) >= _MIN_LONG_NUMBER_LENGTH and _LONG_NUMBER.fullmatch(words):
        words = words.replace(" ", "")
    return _SEPARATOR_OR_PADDING.sub("", words) or compact


def compute_variant_keys(ids: Sequence[str]) -> list[str]:
    """Return a second key for each of `ids`, the distinct values of one column.

    It equates what `compute_id_key` does not: names with another word order, title or transliteration of
    an umlaut, numbers with thousands separators, and numbers that lack the column's only prefix.
    """
    keys = [*map(_compute_variant_key, ids)]
    matches = [_PREFIXED_NUMBER.fullmatch(key) for key in keys]
    prefixes = {match[1] for match in matches if match}
    # A clinic's patient 1 is not the archive's IP_0000001.
    if len(prefixes) == 2 and "" in prefixes and not any(map(is_archive_id, ids)):
        return [match[2] if match else key for key, match in zip(keys, matches, strict=True)]
    return keys


def _compute_variant_key(text: str) -> str:
    if _GROUPED_NUMBER.fullmatch(text):
        return re.sub(r"\D", "", text)
    if len(text) < _MIN_NAME_LENGTH or any(map(str.isdigit, text)):
        return compute_id_key(text)
    words = _TITLE.sub("", normalize_words(text))
    return " ".join(sorted(re.sub("(?<=[aou])e+", "", words).split())) or text


def is_date(text: str) -> bool:
    """Return whether `text` is a date, with or without a time."""
    return bool(_DATE.fullmatch(text))


def is_archive_id(text: str) -> bool:
    """Return whether `text` is a patient or lesion id of a public archive."""
    return bool(_ARCHIVE_ID.fullmatch(text))


def find_archive_ids(text: str) -> list[str]:
    """Return, in lower case, the image, lesion and patient ids of public archives that `text` contains."""
    return _EMBEDDED_ARCHIVE_ID.findall(text.lower())


def is_global_id(text: str) -> bool:
    """Return whether the id `text` is unique across data sets: an archive's, or one of 9 or more digits."""
    return is_archive_id(text) or (bool(_NINE_DIGITS.match(text)) and not is_date(text))
