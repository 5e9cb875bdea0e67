"""Finding the labels in a table: a single column, the ISIC Archive's hierarchy, or one-hot columns."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from lesionlab.datasets.vocabulary.diagnoses import (
    VOCABULARY,
    get_diagnosis_code,
    is_indeterminate,
    is_malignant,
)
from lesionlab.errors import InputError
from lesionlab.tables.cell_errors import reject_error_values
from lesionlab.tables.columns import (
    find_column,
    find_level_columns,
    find_role_columns,
    get_column_role,
    normalize_column_name,
)
from lesionlab.tables.headers import UNNAMED_PREFIX
from lesionlab.tables.normalization import (
    casefold_text,
    format_values,
    map_distinct,
    normalize_cell,
    parse_boolean,
)

_CODES_WITH_MERGED_SUBTYPES = ("mel", "bcc", "scc", "nv")
_MIN_COVERAGE = 0.9
_SAMPLE_SIZE = 500


class Labels(NamedTuple):
    """Each row's label, and a description of the source columns for notes and errors."""

    values: pd.Series
    origin: str


def find_labels(
    table: pd.DataFrame, image_column: str, label_column: str | None, source_name: str
) -> Labels | None:
    """Find the most specific labels that cover nearly all labelled rows.

    Args:
        table: A table of text.
        image_column: The column of image ids.
        label_column: The value of `--label-column`, which disables detection.
        source_name: The table's name, for error messages.

    Returns:
        The labels, or None if the table has none or lacks `label_column`.

    Raises:
        InputError: Label columns conflict, are ambiguous or contain spreadsheet errors, or one-hot columns
            are invalid.
    """
    if label_column:
        name = find_column(table, label_column)
        reject_error_values(table, [name] if name else [], source_name)
        return _read_label_column(table, name) if name else None
    candidates = list(_find_labels_by_header(table, image_column, source_name))
    candidates = candidates or _find_labels_by_content(table, image_column, source_name)
    counts = [(labels.values != "").sum() for labels in candidates]
    return next(
        (
            labels
            for labels, count in zip(candidates, counts, strict=True)
            if count >= _MIN_COVERAGE * max(counts)
        ),
        None,
    )


def find_malignancy(table: pd.DataFrame) -> pd.Series | None:
    """Return `benign`, `malignant`, `indeterminate` or `""` for each row, as `table` itself states it.

    The result is None if the table has no malignancy column.
    """
    malignancy = None
    for name in find_role_columns(table, "malignancy"):
        # A lesion that is not a melanoma may still be a carcinoma.
        if normalize_column_name(name) == "melanoma" and (
            len(_find_one_hot_columns(table)) > 1 or find_role_columns(table, "label")
        ):
            continue
        cells = map_distinct(table[name], lambda cell: casefold_text(normalize_cell(cell)))
        is_boolean = all(parse_boolean(cell) is not None for cell in cells.unique() if cell)
        values = map_distinct(cells, _parse_boolean_malignancy if is_boolean else _parse_text_malignancy)
        if normalize_column_name(name) == "target" and _is_class_index(table, values):
            continue
        if malignancy is not None:
            values = values.where((values == "indeterminate") | (malignancy == ""), malignancy)
        malignancy = values
    return malignancy


def _is_class_index(table: pd.DataFrame, malignancy: pd.Series) -> bool:
    """Return whether `malignancy` reverses the table's diagnoses, as melanoma 0 and nevus 1 do."""
    for name in find_role_columns(table, "label"):
        defaults = map_distinct(table[name], is_malignant)
        is_comparable = defaults.notna() & (malignancy != "")
        if is_comparable.any() and (defaults != (malignancy == "malignant"))[is_comparable].all():
            return True
    return False


def _parse_boolean_malignancy(cell: str) -> str:
    return cell and ("malignant" if parse_boolean(cell) else "benign")


def _parse_text_malignancy(cell: str) -> str:
    return "indeterminate" if is_indeterminate(cell) else cell if cell in ("benign", "malignant") else ""


def _read_label_column(table: pd.DataFrame, name: str) -> Labels:
    return Labels(map_distinct(table[name], lambda cell: " ".join(normalize_cell(cell).split())), f"'{name}'")


def _find_labels_by_header(table: pd.DataFrame, image_column: str, source_name: str) -> Iterator[Labels]:
    """Yield the candidate labels, most specific first."""
    names = find_level_columns(table, "diagnosis", 3)
    reject_error_values(
        table,
        [*names, *find_role_columns(table, "label"), *find_role_columns(table, "malignancy")],
        source_name,
    )
    if names:
        yield _read_hierarchy_labels(table, names)
    candidates = [
        _read_label_column(table, name) for name in find_role_columns(table, "label") if name != image_column
    ]
    for other in candidates[1:]:
        _reject_conflicting_labels(candidates[0], other, source_name)
    yield from candidates
    if len(names := [name for name in _find_one_hot_columns(table) if name != image_column]) > 1:
        yield _decode_one_hot_labels(table, names, image_column, source_name)
    yield from (_read_label_column(table, name) for name in find_role_columns(table, "malignancy"))


def _reject_conflicting_labels(first: Labels, second: Labels, source_name: str) -> None:
    """Raise InputError unless one column only renames or coarsens the classes of the other."""
    pairs = pd.DataFrame(
        {0: map_distinct(first.values, casefold_text), 1: map_distinct(second.values, casefold_text)}
    ).drop_duplicates()
    pairs = pairs[(pairs != "").all(axis=1)]
    if not pairs[0].is_unique and not pairs[1].is_unique:
        raise InputError(
            f"{source_name}: the columns {first.origin} and {second.origin} contain conflicting labels. "
            "Choose one with --label-column."
        )


def _find_labels_by_content(table: pd.DataFrame, image_column: str, source_name: str) -> list[Labels]:
    """Return the column that contains known diagnoses, or the second column of a headerless pair, if any."""

    def contains_diagnoses(name: str) -> bool:
        sample = [cell for cell in table[name].head(_SAMPLE_SIZE) if normalize_cell(cell)]
        return sum(is_malignant(cell) is not None for cell in sample) > len(sample) / 2

    is_headerless_pair = table.shape[1] == 2 and all(name.startswith(UNNAMED_PREFIX) for name in table)
    names = [
        name
        for name in table
        if name != image_column
        and get_column_role(name) in (None, "lesion", "link")
        and (is_headerless_pair or contains_diagnoses(name))
    ]
    if len(names) > 1:
        raise InputError(
            f"{source_name}: the columns {format_values(names)} all contain diagnoses. "
            "Choose one with --label-column."
        )
    reject_error_values(table, names, source_name)
    return [_read_label_column(table, name) for name in names]


def _read_hierarchy_labels(table: pd.DataFrame, names: list[str]) -> Labels:
    """Return each row's deepest non-empty level, with the subtypes of the common diagnoses merged."""
    labels = _read_label_column(table, names[0]).values
    for name in names[1:]:
        deeper = _read_label_column(table, name).values
        labels = deeper.where(deeper != "", labels)
    for code in _CODES_WITH_MERGED_SUBTYPES:
        subtypes = [label for label in labels.unique() if get_diagnosis_code(label) == code]
        if len(subtypes) > 1:
            labels = labels.mask(labels.isin(subtypes), VOCABULARY[code].name)
    fallback = " or the deepest non-empty level above it" if len(names) > 1 else ""
    return Labels(labels, f"'{names[-1]}'{fallback}")


def _parse_indicator(cell: str) -> bool | None:
    """Parse a one-hot cell: a boolean, 0 or 1 in any notation, `x` or empty. Return None if invalid."""
    text = casefold_text(normalize_cell(cell))
    if text in ("", "x"):
        return text == "x"
    try:
        return {0.0: False, 1.0: True}.get(float(text.replace(",", ".")))
    except ValueError:
        return parse_boolean(text)


def _parse_indicator_matrix(table: pd.DataFrame, names: list[str]) -> np.ndarray:
    return np.column_stack([map_distinct(table[name], _parse_indicator) for name in names]).astype(bool)


def _contains_indicators(column: pd.Series) -> bool:
    """Return whether over 80% of the non-empty cells are valid indicators.

    Not all need to be: a typing error must be reported, and must not silently remove its whole class.
    """
    sample = column[column.to_numpy() != ""].head(_SAMPLE_SIZE)
    return map_distinct(sample, _parse_indicator).notna().mean() > 0.8


def _find_one_hot_columns(table: pd.DataFrame) -> list[str]:
    """Return the indicator columns that each represent a class."""
    indicators = [
        name
        for name in table
        if (get_column_role(name) is None or get_diagnosis_code(name)) and _contains_indicators(table[name])
    ]
    diagnoses = [name for name in indicators if get_diagnosis_code(name)]
    if len(indicators) > max(len(diagnoses), 1):
        counts = _parse_indicator_matrix(table, indicators).sum(axis=1)
        if (counts == 1).mean() >= _MIN_COVERAGE and (diagnoses or counts.max() == 1):
            return indicators
    specific = [name for name in diagnoses if get_diagnosis_code(name) not in ("benign", "malignant")]
    return specific if len(specific) > 1 else diagnoses


def _decode_one_hot_labels(
    table: pd.DataFrame, names: list[str], image_column: str, source_name: str
) -> Labels:
    reject_error_values(table, names, source_name)
    for name in names:
        if len(invalid := table[map_distinct(table[name], _parse_indicator).isna()]):
            raise InputError(
                f"{source_name}: '{invalid[image_column].iloc[0]}' has '{invalid[name].iloc[0]}' "
                f"in column '{name}'. Use 0 or 1."
            )
    indicators = _parse_indicator_matrix(table, names)
    counts = indicators.sum(axis=1)
    if counts.max() > 1:
        row = counts.argmax()
        raise InputError(
            f"{source_name}: '{table[image_column].iloc[row]}' is marked as "
            f"{format_values(np.array(names)[indicators[row]])}. "
            "Mark one class per row, or choose one column with --label-column."
        )
    origin, default_label = f"the columns {format_values(names)}", ""
    # ISIC 2017 has columns for only two of its three classes.
    if sorted(str(get_diagnosis_code(name)) for name in names) == ["mel", "sk"]:
        origin, default_label = f"{origin} (neither means nevus)", "nevus"
    labels = np.array([*names, default_label], dtype=object)[np.where(counts, indicators.argmax(axis=1), -1)]
    is_empty = (table[names] == "").all(axis=1)
    return Labels(pd.Series(labels, index=table.index, dtype=object).mask(is_empty, ""), origin)
