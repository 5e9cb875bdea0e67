"""`evaluate` with several systems: tables of predictions, scores and readers."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import lesionlab
from lesionlab.errors import InputError
from lesionlab.pipeline.systems import NamedSource, assign_names, parse_sources


@pytest.fixture(scope="module")
def cases(other_lesions, read_synthetic_table):
    """The labelled data, with a checklist score and a reader's decisions."""
    table, rng = read_synthetic_table(other_lesions), np.random.default_rng(0)
    is_malignant = table["dx"].isin(["mel", "bcc"])
    return table.assign(
        checklist=rng.integers(0, 4, len(table)) + 2 * is_malignant,
        management=np.where(is_malignant ^ (rng.random(len(table)) < 0.2), "Excision", "none"),
    )


@pytest.fixture(scope="module")
def diagnoses(cases):
    """A table of predictions for the four classes."""
    scores = pd.get_dummies("p_" + cases["dx"], dtype=float)
    scores += 2 * np.random.default_rng(1).random(scores.shape)
    return scores.div(scores.sum(axis=1), axis=0).assign(image=cases["image_id"])


@pytest.fixture
def evaluate_cases(cases, diagnoses, tmp_path):
    def run_evaluation(data=cases, **options):
        options = {"predictions": {"ours": diagnoses}, "overwrite": True, "images": False} | options
        return lesionlab.evaluate(data, out=tmp_path / "out", **options)

    return run_evaluation


def read_comparison(result):
    return pd.read_csv(result.out / "comparison.csv").set_index(["first", "second", "metric"]).sort_index()


def test_every_kind_of_system_is_compared_on_the_same_cases(run, cases, diagnoses, evaluate_cases, tmp_path):
    data = cases.astype({"checklist": object})
    data.loc[[0, 1], "management"], data.loc[[1, 2], "checklist"] = "", "n/a"
    risks = diagnoses["p_mel"] + diagnoses["p_bcc"]
    diagnoses[["image"]].assign(p_malignant=risks).iloc[:-1].to_csv(tmp_path / "binary.csv", index=False)
    result = evaluate_cases(
        data,
        model=f"network={run.out}",
        predictions=[f"vendor={tmp_path / 'binary.csv'}"],
        score="checklist",
        reader="management=excision",
    )
    metrics, table, kept = result.metrics, read_comparison(result), cases.iloc[3:-1]
    assert [metrics[f"without_{noun}"] for noun in ("prediction", "score", "decision")] == [1, 2, 1]
    assert metrics["images"] == metrics["comparison"]["cases"] == len(kept)
    assert len(pd.read_csv(result.out / "left_out.csv")) == 4
    assert list(metrics["systems"]) == ["network", "vendor", "checklist", "management"]
    assert metrics["systems"]["network"]["auc"] == metrics["flag"]["per_image"]["auc"]
    assert list(table.loc["network", "vendor"].index) == ["auc", "sensitivity", "specificity"]
    assert list(table.loc["checklist", "management"].index) == ["specificity_at_reader_sensitivity"]
    y_true = kept["dx"].isin(["mel", "bcc"])
    expected = roc_auc_score(y_true, risks[kept.index]) - roc_auc_score(y_true, kept["checklist"])
    assert table.loc[("vendor", "checklist", "auc"), "difference"] == pytest.approx(expected)
    expected = (kept["management"] == "Excision")[y_true].mean()
    assert table.loc[("vendor", "management", "sensitivity"), "second_value"] == pytest.approx(expected)
    lesions = kept.assign(y_true=y_true).groupby("lesion_id")[["y_true", "checklist"]].max()
    lesion_row = pd.read_csv(result.out / "lesion_comparison.csv").query("second == 'checklist'").iloc[0]
    assert lesion_row["cases"] == len(lesions) == len(pd.read_csv(result.out / "lesions.csv"))
    assert lesion_row["second_value"] == pytest.approx(roc_auc_score(lesions["y_true"], lesions["checklist"]))
    assert (table["p_holm"] >= table["p_value"]).all()
    assert ((table["low"] <= table["difference"]) & (table["difference"] <= table["high"])).all()
    assert "management" in result.summary() and "management" in (result.out / "report.html").read_text()


def test_reversed_score_and_perfect_reader_give_warnings(cases, evaluate_cases):
    data = cases.assign(a=-cases["checklist"], b=-cases["checklist"])
    result = evaluate_cases(data, score=["a", "-b"], reader="dx=mel,bcc")
    assert any("dx agrees with every label" in warning for warning in result.warnings)
    aucs = [result.metrics["systems"][name]["auc"]["value"] for name in "ab"]
    assert aucs[0] == pytest.approx(1 - aucs[1]) and aucs[1] > 0.7
    assert [name for name in "ab" if any(f"--score=-{name}" in text for text in result.warnings)] == ["a"]


def test_one_class_data_leaves_the_other_metrics_undefined(evaluate_cases):
    result = evaluate_cases(where="dx=nv", score="checklist", reader="management=excision")
    p_values = read_comparison(result)["p_value"].dropna()
    assert list(p_values.index) == [("ours", "management", "specificity")]
    assert any("No compared image is malignant" in warning for warning in result.warnings)


def test_rejection_is_a_referral_and_leaves_every_auc(cases, diagnoses, evaluate_cases):
    abstaining, is_benign = diagnoses.copy(), cases["dx"].isin(["nv", "vasc"])
    abstaining.loc[cases.index[is_benign][:5], list(diagnoses.filter(like="p_"))] = np.nan
    table = read_comparison(
        evaluate_cases(predictions={"a": diagnoses, "b": abstaining, "c": diagnoses}, threshold=1)
    )
    assert set(table.xs("auc", level="metric")["cases"]) == {len(cases) - 5}
    assert table.loc[("a", "b", "specificity"), "difference"] == pytest.approx(5 / is_benign.sum())


def test_positive_gives_a_melanoma_only_analysis_of_tables(cases, diagnoses, evaluate_cases):
    risks = diagnoses["p_mel"] + diagnoses["p_bcc"]
    predictions = {
        "classes": diagnoses.assign(p_malignant=risks, flagged=True),
        "single": diagnoses[["image", "p_mel"]],
    }
    # The table has a class, bcc, that the data lacks.
    data = cases[cases["dx"] != "bcc"]
    result = evaluate_cases(data, predictions=predictions, positive="mel")
    assert result.metrics["flag"]["malignant"] == ["mel"]
    expected = roc_auc_score(data["dx"] == "mel", diagnoses["p_mel"][data.index])
    for system in result.metrics["systems"].values():
        assert system["auc"]["value"] == pytest.approx(expected)
    assert set(read_comparison(result)["difference"]) == {0}


def test_threshold_replaces_the_flags_of_a_table(diagnoses, evaluate_cases):
    stale = evaluate_cases(score="checklist").out / "comparison.csv"
    table = evaluate_cases(predictions=diagnoses.assign(flagged=False), threshold=0.4).predictions
    assert list(table["flagged"]) == list(table["p_malignant"] >= 0.4) and table["flagged"].any()
    assert not stale.exists()


def test_undecoded_images_give_the_same_result(cases, diagnoses, evaluate_cases, tmp_path, monkeypatch):
    data, table = cases.copy(), diagnoses.copy()
    data.loc[0, "path"] = str(tmp_path / f"{data['image_id'][0]}.jpg")
    Path(data["path"][0]).write_bytes(b"damaged")
    table.loc[[0, 1], list(table.filter(like="p_"))] = np.nan
    expected = evaluate_cases(data, predictions=table, score="checklist").metrics
    monkeypatch.setattr("lesionlab.commands.evaluate.MAX_DECODED_IMAGES", 0)
    result = evaluate_cases(data, predictions=table, score="checklist")
    assert result.metrics == expected and (expected["unreadable"], expected["unfamiliar"]) == (1, 1)
    assert any("near-duplicates" in warning for warning in result.warnings)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sensitivity": 0.9}, "chosen on the test data"),
        ({"threshold": 50}, "between 0 and 1"),
        ({"robustness": True}, "need a model"),
        ({"score": ["ours", "ours"]}, "no column 'ours'"),
        ({"score": ["checklist", "checklist"]}, "Two systems are named checklist"),
    ],
)
def test_invalid_options_raise_input_error(options, message, evaluate_cases):
    with pytest.raises(InputError, match=message):
        evaluate_cases(**options)


def test_systems_without_a_common_image_raise_input_error(diagnoses, evaluate_cases):
    with pytest.raises(InputError, match=r"no image .* in common"):
        evaluate_cases(predictions=[diagnoses.iloc[:20], diagnoses.iloc[20:]])


def test_equal_default_names_are_made_unique(tmp_path):
    paths = ["a/predictions.csv", "b/predictions.csv", "c/x.csv", "c/x.csv", "run/model", "age"]
    sources = [NamedSource("", tmp_path / path) for path in paths]
    expected = [*paths[:2], "x.csv (3)", "x.csv (4)", "run", f"{tmp_path.name}/age"]
    assert assign_names(sources, ["age"]) == expected


def test_existing_path_with_an_equals_sign_is_not_split(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "lr=0.1").mkdir()
    assert parse_sources(["lr=0.1", "fast=lr=0.1"]) == [("", "lr=0.1"), ("fast", "lr=0.1")]
