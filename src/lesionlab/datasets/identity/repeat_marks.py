"""Cells that are not values: repeat marks such as `ditto`, and the placeholders of an id column."""

import re

import numpy as np
import pandas as pd

from lesionlab.datasets.identity.distribution import count_runs
from lesionlab.datasets.identity.keys import clean_id, compute_id_key
from lesionlab.tables.normalization import casefold_text, normalize_words

_SYMBOL_MARK = re.compile(
    r"""[-\u2013\u2014]*(["“”„″〃«»^↑⇡⬆]+|['\u2018\u2019\u2032`,/|]{2})[-\u2013\u2014]*"""
)
_WORD_MARKS = frozenset(
    normalize_words(mark)
    for mark in [
        "ditto",
        "dito",
        "dto",
        "idem",
        "ibid",
        "same",
        "same as above",
        "same as before",
        "same as previous",
        "as above",
        "as before",
        "see above",
        "see previous",
        "same patient",
        "same pt",
        "same lesion",
        "cont'd",
        "continued",
        "s.o.",
        "siehe oben",
        "wie oben",
        "dgl",
        "desgl",
        "ebd",
        "même",
        "igual",
        "mesmo",
        "stesso",
        "come sopra",
        "zie boven",
        "то же",
        "同上",
        "同",
        "상동",
        "동일",
    ]
)
_ABBREVIATED_MARKS = frozenset({"cont.", "do.", "id.", "jw.", "s/a"})
"""Without their punctuation, these could be a patient's initials, or a label such as `cont` for control."""
_MAX_MARK_LENGTH = 20
_MIN_PLACEHOLDER_RUN_COUNT = 3
_MIN_NUMBERED_FRACTION = 0.6


def is_repeat_mark(text: str) -> bool:
    """Return whether the cell `text` stands for the value above it."""
    if len(text) > _MAX_MARK_LENGTH or text[-1:].isdigit():
        return False
    compact = casefold_text(text)
    return bool(
        _SYMBOL_MARK.fullmatch(compact)
        or compact in _ABBREVIATED_MARKS
        or normalize_words(text) in _WORD_MARKS
    )


def find_placeholders(cells: pd.Series) -> np.ndarray:
    """Return a mask of the `cells` of an id column that are neither an id nor a known missing value.

    A placeholder, such as `no consent`, `9999` or an unknown repeat mark, differs in form from the
    column's ids and recurs throughout the table far more often than any of them.
    """
    codes, values = pd.factorize(cells.to_numpy(object))
    run_counts = count_runs(codes)
    ids = [*map(clean_id, values)]
    is_id = np.array(ids, dtype=object) != ""
    if run_counts[is_id].max(initial=0) < _MIN_PLACEHOLDER_RUN_COUNT:
        return np.zeros(len(cells), bool)
    has_digit = np.array([any(map(str.isdigit, text)) for text in ids])
    is_numbered = has_digit[is_id].mean() >= _MIN_NUMBERED_FRACTION

    def is_filler_number(text: str) -> bool:
        # A patient 0 or 999 exists if the adjacent number does.
        adjacent = {"0": "1", "9": text[:-1] + "8"}[text[0]]
        return adjacent not in map(compute_id_key, ids)

    is_candidate = is_id & np.array(
        [
            is_filler_number(text)
            if re.fullmatch("0+|9{3,}", text)
            else not any(map(str.isdigit if is_numbered else str.isalnum, text))
            for text in ids
        ]
    )
    max_run_count = run_counts[is_id & ~is_candidate].max(initial=0)
    return (is_candidate & (run_counts >= max(_MIN_PLACEHOLDER_RUN_COUNT, 2 * max_run_count)))[codes]
