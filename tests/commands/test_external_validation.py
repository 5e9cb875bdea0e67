"""External validation: prevalence adjustment, recalibration, robustness, `--from` and the model card."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

import lesionlab
from lesionlab.errors import InputError
from lesionlab.images.corruptions import CORRUPTIONS


def compute_odds(probability):
    return probability / (1 - probability)


def test_prevalence_adjustment_follows_bayes_rule_and_keeps_decisions(run, other_lesions, tmp_path):
    unadjusted, adjusted = (
        lesionlab.evaluate(other_lesions, model=run, prevalence=prevalence, out=tmp_path / str(prevalence))
        for prevalence in (None, 0.02)
    )
    assert adjusted.predictions[["prediction", "flagged"]].equals(
        unadjusted.predictions[["prediction", "flagged"]]
    )
    training_prevalence = sum(json.loads((run.out / "model/model.json").read_text())["prior"][:2])
    assert np.allclose(
        compute_odds(adjusted.predictions["p_malignant"])
        / compute_odds(unadjusted.predictions["p_malignant"]),
        compute_odds(0.02) / compute_odds(training_prevalence),
    )
    point = {
        key: estimate["value"]
        for key, estimate in adjusted.metrics["flag"]["per_image"].items()
        if isinstance(estimate, dict)
    }
    true_positives, false_positives = 0.02 * point["sensitivity"], 0.98 * (1 - point["specificity"])
    assert point["ppv"] == pytest.approx(true_positives / (true_positives + false_positives))
    assert point["npv"] == pytest.approx((0.98 - false_positives) / (1 - true_positives - false_positives))
    with pytest.raises(InputError, match="between 0 and 1"):
        lesionlab.predict(other_lesions, model=run, prevalence=2)


@pytest.mark.parametrize("task", ["diagnosis", "malignancy"])
def test_recalibration_corrects_a_biased_model_on_held_out_groups(
    task, run, other_lesions, read_synthetic_table, tmp_path
):
    shifted = shutil.copytree(run.out / "model", tmp_path / "shifted")
    manifest = json.loads((shifted / "model.json").read_text())
    manifest["calibration"]["bias"][1] += 6
    (shifted / "model.json").write_text(json.dumps(manifest))
    result = lesionlab.evaluate(
        other_lesions, model=shifted, recalibrate=True, task=task, out=tmp_path / "new"
    )
    assert (
        result.metrics["log_loss"]["value"] < 0.7 * result.metrics["comparison"]["other"]["log_loss"]["value"]
    )
    split = pd.read_csv(result.out / "split.csv")
    assert split.groupby("group")["part"].nunique().max() == 1
    repeated = lesionlab.evaluate(other_lesions, model=result, task=task, out=tmp_path / "repeated")
    assert repeated.predictions.equals(result.predictions)
    assert list(repeated.predictions["image"]) == list(split["image"][split["part"] == "test"])
    calibration_labels = read_synthetic_table(other_lesions).set_index("image_id")["dx"][
        split["image"][split["part"] != "test"]
    ]
    assert result.metrics["flag"]["threshold_positive_count"] == calibration_labels.isin(["mel", "bcc"]).sum()
    assert "> # Model card: auto on" in (result.out / "model/card.md").read_text()
    with pytest.raises(InputError, match="larger sample"):
        lesionlab.evaluate(
            read_synthetic_table(other_lesions).head(12), model=run, recalibrate=True, out=tmp_path / "few"
        )


def test_robustness_measures_each_corruption(run, other_lesions, tmp_path):
    metrics = lesionlab.evaluate(other_lesions, model=run, robustness=True, out=tmp_path).metrics
    assert list(metrics["robustness"]) == list(CORRUPTIONS)
    for corrupted in metrics["robustness"].values():
        difference = corrupted["macro_auc"]["value"] - metrics["macro_auc"]["value"]
        assert corrupted["difference"]["macro_auc"]["value"] == pytest.approx(difference)
        assert corrupted["log_loss"]["value"] != metrics["log_loss"]["value"]
    assert "dark corners" in (tmp_path / "report.html").read_text()


def test_card_has_metrics_and_escapes_markdown(lesions, read_synthetic_table, tmp_path):
    table = read_synthetic_table(lesions).replace({"dx": {"vasc": "[a](b) | <i>"}})
    run = lesionlab.train(table, method="metadata", out=tmp_path)
    card = (tmp_path / "model/card.md").read_text()
    assert f"{run.metrics['balanced_accuracy']['value']:.3f}" in card and "not a medical device" in card
    assert r"| \[a\](b) \| \<i\> |" in card


def test_fine_tuning_never_tests_on_the_parent_training_data(
    run, lesions, other_lesions, read_synthetic_table, tmp_path
):
    both = pd.concat(
        [
            read_synthetic_table(lesions),
            read_synthetic_table(other_lesions).assign(image_id=lambda table: "O" + table["image_id"]),
        ]
    )
    child = lesionlab.train(
        both, from_=run, epochs=1, seed=5, split="40/20/40", task="malignancy", out=tmp_path / "child"
    )
    split = pd.read_csv(run.out / "split.csv")
    overlapping = set(split["image"][split["part"] != "test"])
    splits = pd.read_csv(child.out / "split.csv").set_index("image")["part"]
    assert set(splits[list(overlapping)]) == {"train"} and child.metrics["macro_auc"]["value"] > 0.85

    second_child = lesionlab.train(other_lesions, from_=run, epochs=1, out=tmp_path / "other")
    assert lesionlab.evaluate(lesions, model=second_child, out=tmp_path / "test").metrics[
        "excluded_as_seen"
    ] == len(overlapping)
    with pytest.raises(InputError, match="no test image remains"):
        lesionlab.train(both[both["image_id"].isin(overlapping)], from_=run, epochs=1, out=tmp_path / "none")


def test_parent_overlap_cannot_change_predefined_or_benchmark_splits(
    run, lesions, read_synthetic_table, tmp_path
):
    table = read_synthetic_table(lesions)
    is_tested = table["image_id"].isin(run.predictions["image"])
    table["centre"] = np.where(~is_tested & (table["sex"] == "male"), "A", "B")
    with pytest.raises(InputError, match="in the predefined test split"):
        lesionlab.train(table, from_=run, test_where="centre=A", epochs=1, out=tmp_path / "run")
    lesionlab.benchmark(table, methods="metadata", repeats=1, epochs=1, out=tmp_path / "all")
    with pytest.raises(InputError, match="what --from has seen"):
        lesionlab.benchmark(table, methods="finetune", from_=run, repeats=1, epochs=1, out=tmp_path / "all")
