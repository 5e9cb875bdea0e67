"""Image types, under one name for the spellings that clinics use."""

import re

from lesionlab.tables.normalization import normalize_cell, normalize_words

_TYPE_BY_PATTERN = {
    r"overview|ubersicht": "overview",
    r"\bnon ?derm": "clinical",
    r"derm(at)?os[ck]op|\b(derm|dermo|dsc|dscope)\b": "dermoscopic",
    r"[ck]lini[cksq]|close ?up|\b(clin|macro)": "clinical",
}
"""The first match counts."""


def parse_image_type(text: str) -> str:
    """Return `dermoscopic`, `clinical` or `overview` for `text`, else its lower-case words; "" if missing."""
    words = normalize_words(normalize_cell(text))
    return next((name for pattern, name in _TYPE_BY_PATTERN.items() if re.search(pattern, words)), words)
