import json

import numpy as np
import pandas as pd
import pytest

import lesionlab
from lesionlab.datasets.splits import assign_fold_splits
from lesionlab.errors import InputError
from lesionlab.model.decision import compute_threshold
from lesionlab.pipeline import cross_validation


def test_small_data_is_cross_validated_by_default(lesions, read_synthetic_table, tmp_path, monkeypatch):
    monkeypatch.setattr("lesionlab.pipeline.partition.MIN_SINGLE_SPLIT_IMAGES", 1000)
    fits, fit = [], cross_validation.fit_model
    monkeypatch.setattr(
        cross_validation, "fit_model", lambda *args, **kwargs: fits.append(fit(*args, **kwargs)) or fits[-1]
    )
    run = lesionlab.train(lesions, out=tmp_path / "run", method="knn")
    split = pd.read_csv(run.out / "split.csv")
    assert (
        list(run.predictions["image"])
        == list(split["image"])
        == list(read_synthetic_table(lesions)["image_id"])
    )
    assert (
        run.metrics["folds"] == 5 and split.groupby("group")[["fold", "part"]].nunique().max(axis=None) == 1
    )
    for number, fold_model in enumerate(fits[:5], start=1):
        is_tested = split["fold"] == number
        assert not {*fold_model.data.train.groups, *fold_model.data.validation.groups} & set(
            split["group"][is_tested]
        )
    assert (
        json.loads((run.out / "model/model.json").read_text())["flag_threshold"]
        == run.metrics["flag"]["threshold"]
    )
    with pytest.raises(InputError, match="overlap with the training data"):
        lesionlab.evaluate(lesions, model=run, out=tmp_path / "evaluation")
    assert (
        lesionlab.train(lesions, out=tmp_path / "single-split", method="metadata", split="80/10/10").metrics[
            "folds"
        ]
        == 1
    )


@pytest.mark.slow
def test_each_fold_is_screened_at_the_pooled_threshold_of_the_others(lesions, read_synthetic_table, tmp_path):
    table = read_synthetic_table(lesions)[["path", "image_id", "lesion_id", "dx"]]
    run = lesionlab.train(table, out=tmp_path, method="knn", folds=3, sensitivity=0.8)
    predictions = run.predictions.assign(fold=pd.read_csv(run.out / "split.csv")["fold"]).query(
        "status == 'ok'"
    )
    positives = predictions[predictions["label"].isin(["mel", "bcc"])]
    for fold, rows in predictions.groupby("fold"):
        threshold = compute_threshold(positives["p_malignant"][positives["fold"] != fold].to_numpy(), 0.8)
        assert list(rows["flagged"]) == list(rows["p_malignant"] >= threshold)
    screening, manifest = run.metrics["flag"], json.loads((run.out / "model/model.json").read_text())
    assert screening["threshold"] == compute_threshold(positives["p_malignant"].to_numpy(), 0.8)
    assert screening["threshold_positive_count"] == manifest["threshold_positive_count"] == len(positives)
    assert f"set on {positives['lesion'].nunique()} malignant lesions" in run.summary()
    assert "without_metadata" not in run.metrics


def test_a_class_of_three_groups_trains_and_calibrates_in_every_fold():
    labels = np.array(["a"] * 40 + ["b"] * 3)
    *fold_splits, final_splits = assign_fold_splits(labels, np.arange(43), 5, (0.8, 0.2), 0)
    assert (np.sum([splits == "test" for splits in fold_splits], axis=0) == 1).all()
    assert all({"train", "validation"} <= set(splits[40:]) for splits in [*fold_splits, final_splits])


@pytest.mark.parametrize(
    ("options", "message"),
    [({"folds": 0}, "between 1 and 20"), ({"folds": 3, "test_where": "sex=male"}, "predefined test split")],
)
def test_invalid_fold_count_raises_input_error(options, message, lesions, tmp_path):
    with pytest.raises(InputError, match=message):
        lesionlab.train(lesions, out=tmp_path, **options)
