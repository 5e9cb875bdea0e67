"""Another tool's table of predictions, evaluated instead of a model."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from lesionlab.datasets.dataset import Dataset
from lesionlab.datasets.readers.predictions import PredictionTable
from lesionlab.datasets.vocabulary.diagnoses import is_indeterminate, match_classes, select_malignant_classes
from lesionlab.errors import InputError
from lesionlab.model.decision import DecisionRule
from lesionlab.model.label_space import BINARY_CLASSES, BINARY_LABEL_SPACE, LabelSpace
from lesionlab.model.prediction_rows import OK, UNFAMILIAR, UNREADABLE, Status
from lesionlab.options import Names
from lesionlab.pipeline.cohort import Cohort
from lesionlab.pipeline.label_mapping import LabelMatch, map_labels_to_model, select_positive_classes
from lesionlab.pipeline.scoring import LabelledPredictions
from lesionlab.runtime.progress import log
from lesionlab.tables.normalization import format_count, format_values

OVERLAP_WARNING = "lesionlab cannot tell whether the tool that made these predictions had seen the images."
DEFAULT_THRESHOLD = 0.5
ROUNDING_TOLERANCE = 0.03
"""The largest error in a sum of a few probabilities that were saved with two decimals."""


@dataclass(frozen=True)
class ExternalPredictions:
    """A table of predictions whose classes have the data set's spelling."""

    table: PredictionTable
    label_space: LabelSpace
    match: LabelMatch
    threshold: float
    """The lowest `p_malignant` that is flagged, unless the table has its own `flagged`."""

    @property
    def warnings(self) -> list[str]:
        """What a report must state about this table."""
        warning = f"{self.table.name} has no probabilities, so its AUC, log loss and calibration say little."
        return [
            OVERLAP_WARNING,
            *[warning] * bool(self.table.probabilities.dropna().isin([0, 1]).all(axis=None)),
        ]

    def attach_labels(self, cohort: Cohort, rows: np.ndarray) -> LabelledPredictions:
        """Return the predictions for `rows` of `cohort`, with the table's decisions where it has them.

        Raises:
            InputError: A predicted class has no probability column, or `flagged` is not boolean.
        """
        source, label_space = self.table, self.label_space
        probabilities = source.probabilities.to_numpy(float)[rows]
        # A readable file without a prediction is the tool's failure, so it counts as rejected.
        is_predicted = cohort.scan.readable[rows] & ~np.isnan(probabilities).any(axis=1)
        statuses = [
            Status(OK) if ok else Status(UNREADABLE, reason) if reason else Status(UNFAMILIAR, "no answer")
            for ok, reason in zip(is_predicted, cohort.scan.reasons[rows], strict=True)
        ]
        # A uniform prior makes the most probable class the predicted one.
        prior = [1 / len(label_space.classes)] * len(label_space.classes)
        rule = DecisionRule(prior, threshold=self.threshold if label_space.malignant_classes else None)
        evaluation_set = self.match.build_evaluation_set(cohort, rows)
        predictions = evaluation_set.attach_labels(label_space, rule, statuses, probabilities[is_predicted])
        table, predicted_rows = predictions.table, rows[is_predicted]
        if self.match.is_binary:
            # Without a column of predicted classes, the sum decides, not the most probable class.
            is_malignant = table["p_malignant"][is_predicted] >= DEFAULT_THRESHOLD
            table.loc[is_predicted, "prediction"] = np.where(is_malignant, *BINARY_CLASSES[::-1])
        if source.predicted_classes is not None:
            table.loc[is_predicted, "prediction"] = self._match_predicted(
                source.predicted_classes.iloc[predicted_rows]
            )
        if label_space.malignant_classes and source.flagged is not None:
            if (y_pred := source.flagged.iloc[predicted_rows]).isna().any():
                raise InputError(
                    f"{source.name}: 'flagged' must be true or false in every row with a prediction; got "
                    f"another value in {format_count(y_pred.isna().sum(), 'row')}. "
                    "Correct those cells, or remove the column."
                )
            table.loc[is_predicted, "flagged"] = y_pred.to_numpy(bool)
            predictions = replace(predictions, rule=replace(predictions.rule, threshold=None))
        return predictions

    def _match_predicted(self, y_pred: pd.Series) -> np.ndarray:
        classes = y_pred.map(match_classes(list(y_pred), self.label_space.classes))
        if classes.isna().any():
            raise InputError(
                f"{self.table.name} predicts '{y_pred[classes.isna()].iloc[0]}', which has no column of "
                "probabilities. Correct that cell, or remove the column of predicted classes."
            )
        if self.match.is_binary:
            return np.where(classes.isin(self.label_space.malignant_classes), *BINARY_CLASSES[::-1])
        return classes.to_numpy(object)


def match_external_predictions(
    table: PredictionTable, dataset: Dataset, name: str, positive: Names | None, threshold: float | None
) -> ExternalPredictions:
    """Match the classes of a table to those of a data set.

    Args:
        table: The predictions.
        dataset: The data set.
        name: The name of the data, for error messages.
        positive: The value of `--positive` that `dataset` was read with.
        threshold: The lowest `p_malignant` to flag. It replaces the table's own `flagged`.

    Raises:
        InputError: The table has fewer than two classes or none of the data set's, or `positive` or
            `threshold` does not fit its classes.
    """
    columns = list(table.probabilities)
    matches = match_classes(columns, dataset.classes)
    # Rename a column only to another spelling of the same class, never to a wider class.
    renames = {
        column: label
        for column, label in matches.items()
        if label
        and list(matches.values()).count(label) == 1
        and match_classes([label], columns)[label] == column
    }
    probabilities = table.probabilities.rename(columns=renames).sort_index(axis=1)
    classes = list(probabilities)
    if len(classes) < 2:
        raise InputError(f"{table.name} predicts fewer than two classes. Add a column for each class.")
    label_space = _build_label_space(classes, dataset, positive, table.name)
    if threshold is not None and not label_space.malignant_classes:
        raise InputError(
            f"--threshold requires malignant classes in {table.name}. List them with --positive."
        )
    match = map_labels_to_model(dataset, name, label_space)
    match.notes.insert(0, f"{table.name}: predictions from {format_values(table.columns)}.")
    table = replace(table, probabilities=probabilities)
    if table.flagged is not None and (
        threshold is not None or (positive and _has_other_malignant_classes(table, label_space))
    ):
        table = replace(table, flagged=None)
        option = "--positive" if threshold is None else "--threshold"
        match.notes.append(f"{table.name}: the column 'flagged' is not used, because of {option}.")
    for note in match.notes:
        log.info("%s", note)
    return ExternalPredictions(
        table, label_space, match, DEFAULT_THRESHOLD if threshold is None else threshold
    )


def _build_label_space(
    classes: list[str], dataset: Dataset, positive: Names | None, table_name: str
) -> LabelSpace:
    if classes == BINARY_CLASSES and dataset.malignant is not None:
        # A table does not record which diagnoses its class "malignant" covers, so the data set decides.
        mapping = {
            label: BINARY_CLASSES[label in dataset.malignant]
            for label in dataset.classes
            if not is_indeterminate(label)
        }
        return replace(BINARY_LABEL_SPACE, label_mapping=mapping)
    labels = match_classes(classes, [*dataset.label_mapping, *dataset.classes]).values()
    dataset_classes = [dataset.label_mapping.get(label or "", label) for label in labels]
    malignant = None
    if dataset.malignant is not None and None not in dataset_classes:
        pairs = zip(classes, dataset_classes, strict=True)
        malignant = [column for column, label in pairs if label in dataset.malignant]
    label_space = LabelSpace(classes, select_malignant_classes(classes, malignant) or ())
    if positive and malignant is None:
        return LabelSpace(classes, select_positive_classes(dataset, label_space, positive, table_name))
    return label_space


def _has_other_malignant_classes(table: PredictionTable, label_space: LabelSpace) -> bool:
    """Return whether the table's own `p_malignant` differs from the sum of the malignant classes."""
    if table.flagged_risks is None:
        return False
    risks = table.probabilities[list(label_space.malignant_classes)].sum(axis=1)
    return bool(((risks - table.flagged_risks).abs() > ROUNDING_TOLERANCE).any())
