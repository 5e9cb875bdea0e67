"""`evaluate --predictions`."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

import lesionlab
from lesionlab.errors import InputError

COLUMNS = ["p_bcc", "p_mel", "p_nv", "p_vasc"]


@pytest.fixture(scope="module")
def model_result(run, other_lesions, tmp_path_factory):
    return lesionlab.evaluate(other_lesions, model=run, out=tmp_path_factory.mktemp("model_result"))


@pytest.fixture
def evaluate_table(other_lesions, tmp_path):
    return lambda table, **options: lesionlab.evaluate(
        other_lesions, predictions=table, out=tmp_path / "out", overwrite=True, **options
    )


def test_predictions_file_reproduces_the_model_metrics(model_result, evaluate_table):
    metrics = evaluate_table(model_result.out / "predictions.csv").metrics
    for key in ("balanced_accuracy", "macro_auc", "confusion"):
        assert metrics[key] == model_result.metrics[key]
    assert metrics["flag"]["per_image"] == model_result.metrics["flag"]["per_image"]


def test_isic_submission_is_read_in_any_order_with_decimal_commas(
    model_result, other_lesions, run, read_synthetic_table, evaluate_table, tmp_path
):
    table = lesionlab.predict(
        other_lesions, model=run, format="isic", metadata=read_synthetic_table(other_lesions)
    ).table
    table[::-1].to_csv(tmp_path / "submission.csv", sep=";", decimal=",", index=False)
    assert (
        evaluate_table(tmp_path / "submission.csv").metrics["confusion"] == model_result.metrics["confusion"]
    )


def test_predictions_in_the_data_directory_are_not_read_as_labels(model_result, other_lesions, tmp_path):
    data = shutil.copytree(other_lesions, tmp_path / "data")
    model_result.predictions[["image", "p_malignant"]].rename(columns={"p_malignant": "target"}).to_csv(
        data / "a.csv", index=False
    )
    result = lesionlab.evaluate(data, predictions=data / "a.csv", task="malignancy", out=tmp_path / "out")
    assert result.metrics["macro_auc"]["value"] == model_result.metrics["flag"]["per_image"]["auc"]["value"]


def test_class_probabilities_are_summed_for_binary_labels(model_result, evaluate_table):
    metrics = evaluate_table(model_result.out / "predictions.csv", task="malignancy").metrics
    assert metrics["macro_auc"]["value"] == model_result.metrics["flag"]["per_image"]["auc"]["value"]


def test_empty_rows_are_rejections_and_missing_rows_are_counted(model_result, evaluate_table):
    table = model_result.predictions[["image", *COLUMNS]].iloc[5:].copy()
    table.iloc[0, 1:] = np.nan
    result = evaluate_table(table)
    assert (result.metrics["without_prediction"], result.metrics["unfamiliar"]) == (5, 1)
    assert any("lack a row" in warning for warning in result.warnings)


def test_two_tables_are_compared_on_the_same_images(model_result, evaluate_table):
    table = model_result.predictions[["image", *COLUMNS]]
    random_scores = table.assign(
        **dict(zip(COLUMNS, np.random.default_rng(0).random((4, len(table))), strict=True))
    )
    result = evaluate_table([table, random_scores.iloc[3:]])
    comparison = result.metrics["comparison"]
    difference = comparison["difference"]["macro_auc"]
    assert difference["value"] == pytest.approx(
        result.metrics["macro_auc"]["value"] - comparison["other"]["macro_auc"]["value"]
    )
    assert difference["low"] > 0 and result.metrics["images"] == len(table) - 3
    assert set(evaluate_table([table, table]).metrics["comparison"]["difference"]["macro_auc"].values()) == {
        0
    }


@pytest.mark.parametrize(
    ("label_column", "score_column"), [("target", "probability"), ("malignant", "score"), ("target", "pred")]
)
def test_label_column_is_not_read_as_scores(label_column, score_column, model_result, evaluate_table):
    table = model_result.predictions
    columns = {
        label_column: table["label"].isin(["mel", "bcc"]).astype(int),
        score_column: 1 - table["p_malignant"],
    }
    assert (
        evaluate_table(table[["image"]].assign(**columns), task="malignancy").metrics["macro_auc"]["value"]
        < 0.2
    )


def test_similarly_named_columns_are_not_classes(model_result, evaluate_table):
    table = model_result.predictions[["image", *COLUMNS]].rename(
        columns=lambda name: name.replace("p_", "prob_")
    )
    table = table.assign(pred_idx=2, prob_max=0.9, pred_class=model_result.predictions["prediction"])
    assert evaluate_table(table).metrics["confusion"] == model_result.metrics["confusion"]


def test_predicted_classes_without_probabilities_give_a_warning(model_result, evaluate_table):
    result = evaluate_table(model_result.predictions[["image", "prediction"]])
    assert result.metrics["confusion"] == model_result.metrics["confusion"]
    assert any("no probabilities" in warning for warning in result.warnings)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda table: table.assign(p_mel=-0.5), "numbers under 0"),
        (lambda table: table.assign(image="x" + table["image"]), "names none"),
        (lambda table: pd.concat([table, table.head(1).assign(p_nv=0.5)]), "different rows"),
        (lambda table: table[["image"]].assign(score=0.1, risk=0.2), "several sets"),
        (lambda table: table[["image", "p_mel"]], "one score per image"),
        (lambda table: table[["image"]].assign(remark="fine"), "no predictions"),
    ],
)
def test_invalid_table_raises_input_error(edit, message, model_result, evaluate_table):
    with pytest.raises(InputError, match=message):
        evaluate_table(edit(model_result.predictions[["image", *COLUMNS]]))


def test_model_and_its_file_agree_on_binary_labels(run, other_lesions, evaluate_table, tmp_path):
    # Flat probabilities separate the predicted class's malignancy from a decision on their sum.
    model = shutil.copytree(run.out / "model", tmp_path / "model")
    manifest = json.loads((model / "model.json").read_text())
    manifest["calibration"]["scale"] *= 0.05
    (model / "model.json").write_text(json.dumps(manifest))
    diagnoses = lesionlab.evaluate(other_lesions, model=model, out=tmp_path / "diagnoses")
    expected = lesionlab.evaluate(other_lesions, model=model, task="malignancy", out=tmp_path / "binary")
    for result in (diagnoses, expected):
        metrics = evaluate_table(result.out / "predictions.csv", task="malignancy").metrics
        for key in ("sensitivity", "specificity", "confusion"):
            assert metrics[key] == expected.metrics[key]


def test_paired_difference_uses_the_images_that_both_accept(model_result, evaluate_table):
    table = model_result.predictions[["image", *COLUMNS]]
    abstaining = table.copy()
    abstaining.iloc[:10, 1:] = np.nan
    comparison = evaluate_table([table, abstaining]).metrics["comparison"]
    assert (comparison["images"], comparison["other"]["unfamiliar"]) == (len(table) - 10, 10)
    assert comparison["own"]["macro_auc"] == comparison["other"]["macro_auc"]
    assert comparison["difference"]["macro_auc"]["value"] == 0
