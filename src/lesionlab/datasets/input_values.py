"""The cells of the user's columns that are model inputs."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from lesionlab.tables.normalization import normalize_words


def find_input_columns(user_columns: pd.DataFrame, name: str) -> list[str]:
    """Return the columns of `user_columns` that spell the input `name`, the exact spelling first.

    Unlike `find_column`, this keeps bracketed text: `diameter (cm)` is not `diameter (mm)`.
    """

    def compute_key(text: str) -> str:
        return normalize_words(text).replace(" ", "") or text

    matches = [column for column in user_columns if compute_key(column) == compute_key(name)]
    return sorted(matches, key=lambda column: column != name)


def collect_input_values(user_columns: pd.DataFrame, names: Sequence[str]) -> np.ndarray:
    """Return one dict per row of `user_columns`, with the text of each of `names` that is not empty."""
    rows: list[dict[str, str]] = [{} for _ in range(len(user_columns))]
    for name in names:
        for column in find_input_columns(user_columns, name):
            for row, text in zip(rows, user_columns[column].tolist(), strict=True):
                if text:
                    row.setdefault(name, text)
    return np.array(rows, dtype=object)
