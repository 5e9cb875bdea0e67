"""Predictions joined with their labels, from a saved model or from a table."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from lesionlab.datasets.input_values import collect_input_values
from lesionlab.datasets.lesions import get_image_types, name_lesions
from lesionlab.evaluation.metrics import compute_metrics
from lesionlab.evaluation.paired import PredictionArrays
from lesionlab.images.corruptions import Corruption
from lesionlab.model.decision import DecisionRule, compute_malignancy_risk, predict_classes
from lesionlab.model.ensemble import Ensemble, PredictionBatch, concatenate_batches
from lesionlab.model.label_space import BINARY_CLASSES, BINARY_LABEL_SPACE, LabelSpace
from lesionlab.model.lesion_rows import LesionBatch, apply_lesion_metadata, fuse_images, select_label_rows
from lesionlab.model.manifest import LesionFusion, Manifest
from lesionlab.model.member import MemberOutputs
from lesionlab.model.metadata import Metadata
from lesionlab.model.prediction_rows import (
    OK,
    P_MALIGNANT,
    UNREADABLE,
    Status,
    build_header,
    build_rows,
    get_probability_columns,
)
from lesionlab.pipeline.cohort import Cohort
from lesionlab.runtime.progress import report_progress


@dataclass(frozen=True)
class LabelledPredictions:
    """Predictions for `rows` of `cohort`. `table` has all of those rows; the arrays have the scored ones."""

    label_space: LabelSpace
    rule: DecisionRule
    cohort: Cohort
    rows: np.ndarray
    table: pd.DataFrame
    """The contents of `predictions.csv`."""
    unmatched_malignancy: Mapping[str, bool] = field(default_factory=dict)
    """Whether each label outside `label_space` is malignant, where that is known."""
    fused_lesions: LabelledPredictions | None = None
    """A model's own predictions for the lesions of these rows, and possibly of others. Read `lesions`."""

    @cached_property
    def lesions(self) -> LabelledPredictions | None:
        """One row per lesion of these images, with `lesions.csv` as `table`; None without lesion ids.

        Each of its `rows` is one image of the lesion. Predictions from a table are fused with equal weights.
        """
        if "lesion" not in self.table or "image_count" in self.table:
            return None
        lesions = replace(self.fused_lesions or self._fuse_table_rows(), label_space=self.label_space)
        return lesions.select_rows(lesions.table["lesion"].isin(self.table["lesion"]).to_numpy())

    @cached_property
    def is_readable(self) -> np.ndarray:
        """The mask of the images that were decoded, rejected or not."""
        return (self.table["status"] != UNREADABLE).to_numpy()

    @cached_property
    def is_accepted(self) -> np.ndarray:
        """The mask of the images that have a prediction."""
        return (self.table["status"] == OK).to_numpy()

    @cached_property
    def is_in_label_space(self) -> np.ndarray:
        """The mask of the readable images whose label is one of the classes."""
        return self.is_readable & self.table["label"].isin(self.label_space.classes).to_numpy()

    @cached_property
    def is_scored(self) -> np.ndarray:
        """The mask of the accepted images whose label is one of the classes."""
        return self.is_accepted & self.is_in_label_space

    @cached_property
    def labels(self) -> np.ndarray:
        """The true class indexes."""
        return self._get_class_indexes("label", self.is_scored)

    @cached_property
    def arrays(self) -> PredictionArrays:
        """The predicted class indexes and the probabilities."""
        return self._get_arrays(self.is_scored)

    @property
    def groups(self) -> np.ndarray:
        """The group name of each row of `table`."""
        return self.cohort.groups[self.rows]

    @property
    def malignancy_by_label(self) -> dict[str, bool]:
        """Whether each label is malignant, where that is known; empty without malignant classes."""
        if not self.label_space.malignant_classes:
            return {}
        by_class = zip(self.label_space.classes, self.label_space.malignant_mask, strict=True)
        return {**self.unmatched_malignancy, **dict(by_class)}

    @property
    def dataset_rows(self) -> pd.DataFrame:
        """`rows` of the data set's table."""
        return self.cohort.dataset.table.iloc[self.rows]

    @property
    def positive_index(self) -> int | None:
        """With two classes, the index of the malignant one, else of the rarer; otherwise None."""
        classes, malignant, prior = (
            self.label_space.classes,
            self.label_space.malignant_classes,
            self.rule.class_prior,
        )
        if len(classes) != 2:
            return None
        return classes.index(malignant[0]) if malignant else int(prior[1] <= prior[0])

    def _get_class_indexes(self, column: str, mask: np.ndarray) -> np.ndarray:
        return pd.Index(self.label_space.classes).get_indexer(self.table[column][mask])

    def _get_arrays(self, mask: np.ndarray) -> PredictionArrays:
        probabilities = self.table[get_probability_columns(self.label_space)][mask].to_numpy(float)
        return PredictionArrays(self._get_class_indexes("prediction", mask), probabilities)

    def _fuse_table_rows(self) -> LabelledPredictions:
        """Fuse the probabilities of `table`. Another tool's own decisions hold where its images agree."""
        table, rule = self.table, self.rule
        evaluation_set = EvaluationSet(
            self.cohort, self.rows, {}, unmatched_malignancy=self.unmatched_malignancy
        )
        batch = fuse_images(
            [*map(Status, table["status"].tolist(), table["reason"].tolist(), strict=True)],
            self._get_arrays(self.is_accepted).probabilities,
            rule.class_prior,
            LesionFusion(),
            table["lesion"].tolist(),
            evaluation_set.image_types,
        )
        lesions = evaluation_set.attach_lesion_labels(self, self.label_space, rule, batch)
        accepted, fused = table[self.is_accepted], lesions.table
        classes = accepted.groupby("lesion")["prediction"]
        unanimous = classes.first()[classes.nunique() == 1]
        fused["prediction"] = fused["lesion"].map(unanimous).astype(object).fillna(fused["most_probable"])
        if "flagged" in table and rule.threshold is None:
            votes = accepted["flagged"].astype(float).groupby(accepted["lesion"]).mean()
            fused["flagged"] = fused["lesion"].map(votes >= 0.5)
        return lesions

    def select_rows(self, mask: np.ndarray) -> Self:
        """Return the predictions for the rows of `table` in the boolean `mask`."""
        return replace(self, rows=self.rows[mask], table=self.table[mask].reset_index(drop=True))

    def apply_threshold(self, threshold: float, lesion_threshold: float | None = None) -> Self:
        """Recompute `flagged` at `threshold`, and that of `lesions` at `lesion_threshold` if it is given."""
        flagged = self.table["flagged"].mask(self.is_accepted, self.table[P_MALIGNANT] >= threshold)
        lesions = self.fused_lesions and self.fused_lesions.apply_threshold(
            threshold if lesion_threshold is None else lesion_threshold
        )
        rule = replace(self.rule, threshold=threshold)
        return replace(self, rule=rule, table=self.table.assign(flagged=flagged), fused_lesions=lesions)

    def compute_metrics(self) -> dict[str, Any]:
        """Return the coverage, and the classification metrics of the scored rows."""
        mask, classes = self.is_in_label_space, self.label_space.classes
        y_true = self._get_class_indexes("label", mask)
        metrics = compute_metrics(
            y_true, *self._get_arrays(mask), self.groups[mask], classes, self.positive_index
        )
        if self.rule.costs and self.is_scored.any():
            costs = np.array(self.rule.costs)[self.labels, self.arrays.predicted]
            metrics["expected_cost"] = float(costs.mean())
        return metrics


def concatenate_predictions(folds: Sequence[LabelledPredictions]) -> LabelledPredictions:
    """Return the rows of all `folds` in cohort order, with the classes and the rule of the first."""
    rows = np.concatenate([fold.rows for fold in folds])
    table = pd.concat([fold.table for fold in folds]).iloc[np.argsort(rows)]
    lesions = [fold.lesions for fold in folds if fold.fused_lesions and fold.lesions]
    return replace(
        folds[0],
        rows=np.sort(rows),
        table=table.reset_index(drop=True),
        fused_lesions=concatenate_predictions(lesions) if lesions else None,
    )


@dataclass(frozen=True)
class EvaluationSet:
    """Rows of a cohort to test on."""

    cohort: Cohort
    rows: np.ndarray
    label_mapping: Mapping[str, str | None]
    """The model's class for each label that differs from it."""
    is_binary: bool = False
    """Whether the labels are only benign or malignant, so that the model's classes are summed."""
    unmatched_malignancy: Mapping[str, bool] = field(default_factory=dict)
    """Whether each label without a class is malignant, where that is known."""

    @property
    def labels(self) -> list[str]:
        """Each row's label, as the model's class where it has one."""
        return [self.label_mapping.get(label) or label for label in self.cohort.labels[self.rows]]

    @cached_property
    def lesion_names(self) -> np.ndarray | None:
        """The name of each row's lesion; None if the data has no lesion ids."""
        table = self.cohort.dataset.table
        return name_lesions(table)[self.rows] if (table["lesion"] != "").any() else None

    @property
    def image_types(self) -> np.ndarray:
        """Each row's image type as typed, or ""."""
        return get_image_types(self.cohort.dataset.table, self.cohort.dataset.columns)[self.rows]

    def collect_metadata(self, manifest: Manifest) -> Metadata:
        """Return each row's age, sex and site, and its values of the inputs of `manifest`."""
        dataset, names = self.cohort.dataset, [column.name for column in manifest.inputs]
        inputs = collect_input_values(dataset.columns.iloc[self.rows], names)
        return Metadata.from_table(dataset.table.iloc[self.rows])._replace(inputs=inputs)

    def predict_images(
        self, model: Ensemble, corruption: Corruption | None = None
    ) -> tuple[PredictionBatch, float]:
        """Score the files with `model` as `predict` does, after any `corruption`.

        Returns:
            The predictions, without features, and the seconds that they took.
        """
        table, start_time = self.cohort.dataset.table.iloc[self.rows], time.monotonic()
        paths, batches, image_count = [Path(path) for path in table["path"]], [], 0
        with report_progress(f"Testing on {len(table):,} images") as update_progress:
            for batch in model.predict_batches(paths, self.collect_metadata(model.manifest), corruption):
                image_count += len(batch.statuses)
                logits = [MemberOutputs(output.logits[:, :0], output.logits) for output in batch.outputs]
                batches.append(batch._replace(outputs=logits))
                update_progress(image_count / len(table))
        return concatenate_batches(batches), time.monotonic() - start_time

    def attach_labels(
        self,
        label_space: LabelSpace,
        rule: DecisionRule,
        statuses: Sequence[Status],
        probabilities: np.ndarray,
    ) -> LabelledPredictions:
        """Apply `rule` to `probabilities` over `label_space`, one row for each "ok" in `statuses`.

        With binary labels, `prediction` is the malignancy of the class that `predict` would write.
        """
        predictions = self._label_rows(label_space, rule, statuses, probabilities)
        if self.lesion_names is not None:
            predictions.table["lesion"] = self.lesion_names
        return predictions

    def attach_lesion_labels(
        self, images: LabelledPredictions, label_space: LabelSpace, rule: DecisionRule, batch: LesionBatch
    ) -> LabelledPredictions:
        """Apply `rule` to `batch`, the lesions of `images` with probabilities over `label_space`."""
        labels = images.table["label"]
        indexes = select_label_rows(
            batch.image_rows, labels.map(images.malignancy_by_label).eq(True).to_numpy()
        )
        lesion_set = replace(self, rows=self.rows[indexes])
        lesions = lesion_set._label_rows(label_space, rule, batch.statuses, batch.probabilities)
        table = lesions.table.assign(
            image=batch.list_images(images.table["image"].tolist()), label=labels.to_numpy()[indexes]
        )
        table.insert(0, "lesion", batch.names)
        table.insert(1, "image_count", [*map(len, batch.image_rows)])
        return replace(lesions, table=table)

    def attach_batch(
        self, manifest: Manifest, batch: PredictionBatch, uses_metadata: bool = True
    ) -> LabelledPredictions:
        """Label a model's `batch` by image and by lesion, from the images alone unless `uses_metadata`."""
        probabilities = batch.probabilities if uses_metadata else batch.image_only_probabilities
        images = self.attach_labels(
            manifest.label_space, manifest.decision_rule, batch.statuses, probabilities
        )
        if self.lesion_names is None:
            return images
        fused = fuse_images(
            batch.statuses,
            batch.image_only_probabilities,
            manifest.prior,
            manifest.lesion_fusion,
            self.lesion_names,
            self.image_types,
        )
        if uses_metadata:
            fused = apply_lesion_metadata(fused, manifest, self.collect_metadata(manifest))
        lesions = self.attach_lesion_labels(images, manifest.label_space, manifest.lesion_rule, fused)
        return replace(images, fused_lesions=lesions)

    def test_model(self, model: Ensemble, corruption: Corruption | None = None) -> LabelledPredictions:
        """Return the labelled predictions of `model`, after any `corruption` of the images."""
        return self.attach_batch(model.manifest, self.predict_images(model, corruption)[0])

    def _label_rows(
        self,
        label_space: LabelSpace,
        rule: DecisionRule,
        statuses: Sequence[Status],
        probabilities: np.ndarray,
    ) -> LabelledPredictions:
        binary_predictions = None
        if self.is_binary:
            y_pred = predict_classes(probabilities, rule.class_prior, rule.costs)
            binary_predictions = np.take(BINARY_CLASSES, np.array(label_space.malignant_mask, int)[y_pred])
            risks = compute_malignancy_risk(probabilities, label_space.classes, label_space.malignant_classes)
            prevalence = float(np.dot(rule.class_prior, label_space.malignant_mask))
            label_space, probabilities = BINARY_LABEL_SPACE, np.column_stack([1 - risks, risks])
            rule = replace(rule, class_prior=[1 - prevalence, prevalence], costs=None)
        dataset_rows = self.cohort.dataset.table.iloc[self.rows]
        rows = build_rows(label_space, rule, list(dataset_rows["image"]), statuses, probabilities)
        table = pd.DataFrame(rows, columns=build_header(label_space)).assign(label=self.labels)
        if binary_predictions is not None:
            table.loc[table["status"] == OK, "prediction"] = binary_predictions
        if (self.cohort.dataset.table["source"] != "").any():
            table["source"] = dataset_rows["source"].to_numpy()
        return LabelledPredictions(
            label_space, rule, self.cohort, self.rows, table, self.unmatched_malignancy
        )
