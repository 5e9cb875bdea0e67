"""Reading any tool's predictions table and aligning it with a data set's images."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from lesionlab.datasets.dataset import Dataset
from lesionlab.datasets.readers.file_index import FileIndex
from lesionlab.datasets.readers.prediction_columns import (
    find_predicted_class_column,
    find_score_columns,
    parse_numbers,
)
from lesionlab.datasets.readers.row_matching import find_image_columns, match_rows
from lesionlab.datasets.readers.table_source import TableSource, open_table
from lesionlab.datasets.vocabulary.diagnoses import get_diagnosis_code, match_classes
from lesionlab.errors import InputError
from lesionlab.tables.columns import get_column_role, normalize_column_name
from lesionlab.tables.normalization import (
    format_values,
    map_distinct,
    normalize_cell,
    parse_boolean,
    unify_spelling,
)

type PredictionSource = str | Path | pd.DataFrame


@dataclass(frozen=True)
class PredictionTable:
    """Predictions with one row per image of the data set. Missing values are null or `""`."""

    name: str
    has_row: np.ndarray
    """Whether the input table has a row for each image."""
    probabilities: pd.DataFrame
    """One column per class, under the input table's class names. Rows sum to 1."""
    predicted_classes: pd.Series | None
    flagged: pd.Series | None
    flagged_risks: pd.Series | None
    """The table's own `p_malignant`, which `flagged` refers to."""
    columns: list[str]
    """The input columns from which the predictions were read."""


def read_prediction_table(table: PredictionSource, dataset: Dataset) -> PredictionTable:
    """Read predictions for the images of a data set.

    Args:
        table: A file or DataFrame with one score column per class, a single score column for a two-class
            problem, or a column of predicted classes.
        dataset: Provides the images and the classes.

    Returns:
        The predictions, in the row order of `dataset`.

    Raises:
        InputError: The table matches no image, or its predictions are missing, ambiguous or invalid.
    """
    source = open_table(table)
    rows, image_columns = _align_rows(source, dataset)
    has_row = rows >= 0
    cells = source.table.drop(columns=image_columns).iloc[rows[has_row]].set_axis(np.flatnonzero(has_row))
    cells = cells.apply(lambda column: map_distinct(column, normalize_cell))
    score_columns = find_score_columns(cells, dataset, source.name)
    class_column = find_predicted_class_column(cells)
    if class_column:
        cells[class_column] = unify_spelling(cells[class_column])
    if len(score_columns) > 1:
        scores = pd.DataFrame(
            {label: _parse_scores(cells[name], source) for label, name in score_columns.items()}
        )
    elif score_columns:
        ((label, name),) = score_columns.items()
        scores = _expand_binary_scores(_parse_scores(cells[name], source), label, dataset, source)
    elif class_column:
        scores = pd.get_dummies(cells[class_column].replace("", None), dtype=float)
        predicted = set(match_classes(list(scores), dataset.classes).values())
        scores = scores.assign(**{label: 0.0 for label in dataset.classes if label not in predicted})
    else:
        raise InputError(
            f"{source.name} has no predictions among the columns {format_values(cells)}. Add a column for "
            f"each class, such as p_{dataset.classes[0]}, or one named p_malignant or prediction."
        )
    if (is_partial := scores.isna().any(axis=1) & scores.notna().any(axis=1)).any():
        images = format_values(dataset.table["image"].iloc[scores.index[is_partial]], 3)
        raise InputError(f"{source.name} has scores for only some classes for {images}. Fill in all or none.")
    all_rows = pd.RangeIndex(len(rows))
    flag_column = next((name for name in cells if normalize_column_name(name) == "flagged"), None)
    risks = parse_numbers(cells["p_malignant"]) if flag_column and "p_malignant" in cells else None
    return PredictionTable(
        name=source.short_name,
        has_row=has_row,
        probabilities=scores.div(scores.sum(axis=1), axis=0).reindex(all_rows),
        predicted_classes=cells[class_column].reindex(all_rows, fill_value="") if class_column else None,
        flagged=cells[flag_column].map(parse_boolean).reindex(all_rows) if flag_column else None,
        flagged_risks=None if risks is None else risks.reindex(all_rows),
        columns=[*score_columns.values(), *filter(None, [class_column])],
    )


def _align_rows(source: TableSource, dataset: Dataset) -> tuple[np.ndarray, list[str]]:
    """Return the table's row index for each image (-1 if none), and the columns that identify images."""
    paths, ids = list(dataset.table["path"]), dataset.table["image"]
    index = FileIndex(paths, exclusive=True)
    image_columns = find_image_columns(source, index, None) if len(source.table) else []
    # The data set's image ids take priority: they are unique where file names are not.
    id_columns = [name for name in source.table if get_column_role(name) == "image"]
    row_paths, path_by_id = pd.Series("", source.table.index, object), dict(zip(ids, paths, strict=True))
    for name in id_columns:
        row_paths = source.table[name].map(path_by_id).fillna(row_paths)
    is_unmatched = (row_paths == "").to_numpy()
    unmatched = replace(source, table=source.table[is_unmatched].reset_index(drop=True))
    row_paths[is_unmatched] = match_rows(unmatched, image_columns, index).to_numpy()
    image_columns += id_columns
    # The paths go into a column named "", which cannot collide with a column of the table.
    matched = source.table.drop(columns=image_columns).assign(**{"": row_paths})[row_paths != ""]
    matched_paths = matched.drop_duplicates()[""]
    if matched_paths.empty:
        raise InputError(
            f"{source.name} names none of the images, such as {format_values(ids, 1)}. "
            "Add a column 'image' with their ids."
        )
    if len(repeated := matched_paths[matched_paths.duplicated()]):
        raise InputError(
            f"{source.name} has different rows for {Path(repeated.iloc[0]).name}. Keep one of them."
        )
    rows = pd.Series(matched_paths.index, matched_paths).reindex(paths, fill_value=-1)
    return rows.to_numpy(), image_columns


def _parse_scores(column: pd.Series, source: TableSource) -> pd.Series:
    scores = parse_numbers(column)
    if scores is None or (scores < 0).any() or np.isinf(scores).any():
        raise InputError(
            f"{source.name}: column '{column.name}' contains text, infinity or numbers under 0. "
            "Provide probabilities from 0 to 1."
        )
    return scores


def _expand_binary_scores(
    scores: pd.Series, label: str, dataset: Dataset, source: TableSource
) -> pd.DataFrame:
    """Return two class columns from `scores`: the probability of `label`, or of malignancy if it is `""`."""
    if (scores > 1).any():
        raise InputError(
            f"{source.name}: column '{scores.name}' has values up to {scores.max()}. "
            "Provide probabilities from 0 to 1."
        )
    classes, malignant = dataset.classes, dataset.malignant or ()
    is_malignancy_risk = get_diagnosis_code(label) == "malignant"
    if label and not is_malignancy_risk:
        positive_class = match_classes([label], classes)[label]
    else:
        positive_class = malignant[0] if len(malignant) == 1 else None
    if positive_class and len(classes) == 2:
        return pd.DataFrame({name: scores if name == positive_class else 1 - scores for name in classes})
    if malignant == (positive_class,) or (is_malignancy_risk and dataset.malignant is not None):
        return pd.DataFrame({"benign": 1 - scores, "malignant": scores})
    raise InputError(
        f"{source.name} has one score per image, in column '{scores.name}', but the classes are "
        f"{format_values(classes)}. Pass --task malignancy, with --positive if needed, "
        "or add a column for each class."
    )
