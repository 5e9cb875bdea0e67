from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import lesionlab
from lesionlab.datasets.subgroups import build_subgroup_table
from lesionlab.errors import InputError
from lesionlab.model.decision import DecisionRule
from lesionlab.model.label_space import LabelSpace
from lesionlab.model.manifest import read_manifest
from lesionlab.model.prediction_rows import OK, Status
from lesionlab.pipeline.clinical_metrics import compute_all_metrics
from lesionlab.pipeline.cohort import build_cohort, load_dataset
from lesionlab.pipeline.result import write_result
from lesionlab.pipeline.scoring import EvaluationSet
from lesionlab.reports.card import write_card
from lesionlab.reports.context import ReportContext


def test_screening_and_subgroup_metrics_match_the_predictions(
    run, other_lesions, read_synthetic_table, tmp_path
):
    table = read_synthetic_table(other_lesions)
    table["Fitzpatrick"] = ["II", "V"] * (len(table) // 2) + [""] * (len(table) % 2)
    table["ward"] = ["<b>east</b>"] * 5 + ["west"] * (len(table) - 5)
    (tmp_path / "empty.jpg").write_bytes(b"")
    table.loc[len(table) - 1, "path"] = str(tmp_path / "empty.jpg")
    result = lesionlab.evaluate(table, model=run, by="Ward", out=tmp_path / "out")
    rows = result.predictions.merge(table, left_on="image", right_on="image_id").query("status == 'ok'")
    malignant_rows = rows[rows["label"].isin(["mel", "bcc"])]
    screening, subgroups = result.metrics["flag"], result.metrics["subgroups"]
    assert screening["per_image"]["sensitivity"]["value"] == pytest.approx(malignant_rows["flagged"].mean())
    assert screening["per_lesion"]["cases"] == rows["lesion_id"].nunique()
    assert subgroups["Fitzpatrick"]["V"]["malignant"] == (malignant_rows["Fitzpatrick"] == "V").sum()
    assert subgroups["ward"]["<b>east</b>"]["too_small"] and {"sex", "age", "site"} <= set(subgroups)
    page = (tmp_path / "out" / "report.html").read_text("utf-8")
    assert "&lt;b&gt;east" in page and "too few to judge" in page and "Partial AUC" in page
    with pytest.raises(InputError, match="no column 'floor' for --by"):
        lesionlab.evaluate(table, model=run, by="floor", out=tmp_path / "other")


def test_report_leads_with_lesions_that_have_several_images(labelled_table, tmp_path):
    table = labelled_table.replace({"dx": {"bcc": "mel", "vasc": "nv"}})
    table["camera"] = np.where(table["lesion_id"].duplicated(), "second", "first")
    scores = simulate_scores(table)
    table["checklist"] = table.index % 5
    result = lesionlab.evaluate(table, predictions=scores, score="checklist", out=tmp_path)
    lesions, metrics = pd.read_csv(tmp_path / "lesions.csv"), result.metrics["per_lesion"]
    assert list(lesions)[:2] == ["lesion", "image_count"] and lesions["image_count"].sum() == len(table)
    assert metrics["images"] == len(lesions) == table["lesion_id"].nunique() < len(table)
    y_true, point = lesions["label"] == "mel", result.metrics["flag"]["per_lesion"]
    assert metrics["macro_auc"]["value"] == pytest.approx(roc_auc_score(y_true, lesions["p_mel"]))
    assert point["specificity"]["value"] == pytest.approx(1 - lesions["flagged"][~y_true].mean())
    assert "camera" in result.metrics["subgroups"] and "camera" not in metrics["subgroups"]
    page = (tmp_path / "report.html").read_text("utf-8")
    assert f"Among {y_true.sum()} malignant lesions" in page[: page.index("<h2")]
    differences = pd.read_csv(tmp_path / "tables/comparison.csv")["difference"]
    assert list(differences) == list(pd.read_csv(tmp_path / "lesion_comparison.csv")["difference"])
    assert "Comparison, per lesion" in page and "Paired differences, per lesion" in result.summary()
    assert result.summary().startswith(f"Tested on {len(lesions)} lesions")
    assert "unit of analysis was the lesion" in (tmp_path / "methods.md").read_text("utf-8")

    result = lesionlab.evaluate(
        table.drop(columns="lesion_id"), predictions=scores, out=tmp_path, overwrite=True
    )
    assert "per_lesion" not in result.metrics and not (tmp_path / "lesions.csv").exists()


def test_lower_target_sensitivity_raises_the_threshold(lesions, tmp_path):
    low, high = (
        lesionlab.train(
            lesions, out=tmp_path / str(target), method="knn", split="50/40/10", sensitivity=target
        )
        for target in (0.5, 0.95)
    )
    assert low.metrics["flag"]["threshold"] > high.metrics["flag"]["threshold"]
    with pytest.raises(InputError, match="between 0 and 1"):
        lesionlab.train(lesions, out=tmp_path / "run", sensitivity=95)


def test_unknown_malignancy_gives_no_screening_metrics(lesions, read_synthetic_table, tmp_path):
    table = read_synthetic_table(lesions).replace({"dx": {"mel": "kind A"}})
    metrics = lesionlab.train(table, out=tmp_path, method="metadata").metrics
    assert "flag" not in metrics and "balanced_accuracy" in metrics["subgroups"]["sex"]["male"]


@pytest.fixture
def labelled_table(other_lesions, read_synthetic_table):
    return read_synthetic_table(other_lesions)


def simulate_scores(table):
    """Return informative `p_mel` and `p_nv` for the images of `table`."""
    risks = 0.6 * np.random.default_rng(0).random(len(table)) + 0.3 * table["dx"].isin(["mel", "bcc"])
    return pd.DataFrame({"image": table["image_id"], "p_mel": risks, "p_nv": 1 - risks})


def test_rejections_lower_coverage_and_count_as_referrals(labelled_table, tmp_path):
    table = labelled_table.replace({"dx": {"bcc": "mel", "vasc": "nv"}})
    scores, is_rejected, y_true = simulate_scores(table), table.index % 3 == 0, table["dx"] == "mel"
    scores.loc[is_rejected, ["p_mel", "p_nv"]] = np.nan
    result = lesionlab.evaluate(table, predictions=scores, out=tmp_path)
    metrics, screening = result.metrics, result.metrics["flag"]
    expected_auc = roc_auc_score(y_true[~is_rejected], scores["p_mel"][~is_rejected])
    assert metrics["coverage"]["value"] == pytest.approx(1 - is_rejected.mean())
    assert (metrics["images"], metrics["accepted"]) == (len(table), (~is_rejected).sum())
    assert metrics["macro_auc"]["value"] == pytest.approx(expected_auc)
    assert screening["per_image"]["auc"]["value"] == pytest.approx(expected_auc)
    is_referred = (scores["p_mel"] >= 0.5) | is_rejected
    assert screening["per_image"]["sensitivity"]["value"] == pytest.approx(is_referred[y_true].mean())
    assert screening["per_image"]["specificity"]["value"] == pytest.approx(1 - is_referred[~y_true].mean())
    accepted_sensitivity = screening["per_accepted_image"]["sensitivity"]["value"]
    assert accepted_sensitivity == pytest.approx(is_referred[y_true & ~is_rejected].mean())
    assert "Coverage" in result.summary() and "rejections as referrals" in result.summary()


def test_rejecting_every_image_gives_undefined_metrics(run, non_lesion_images, tmp_path):
    table = pd.DataFrame({"path": list(map(str, non_lesion_images.values())), "dx": ["mel", "nv", "nv"]})
    result = lesionlab.evaluate(table, model=[run, run], prevalence=0.1, out=tmp_path)
    assert (result.metrics["coverage"]["value"], result.metrics["macro_auc"]["value"]) == (0, None)
    assert result.metrics["flag"]["per_image"]["specificity"]["value"] == 0
    assert "Macro AUC: undefined" in result.summary()


def test_class_outside_the_model_is_screened_if_its_malignancy_is_known(labelled_table, tmp_path):
    table = labelled_table.copy()
    table.loc[table["lesion_id"] == table["lesion_id"].iloc[0], "dx"] = "kind A"
    scores = simulate_scores(table)
    metrics = lesionlab.evaluate(table, predictions=scores, out=tmp_path).metrics
    y_true, operating_point = table["dx"].isin(["mel", "bcc"]), metrics["flag"]["per_image"]
    assert metrics["images"] == table["dx"].isin(["mel", "nv"]).sum()
    assert operating_point["cases"] == (table["dx"] != "kind A").sum()
    assert operating_point["sensitivity"]["value"] == pytest.approx((scores["p_mel"][y_true] >= 0.5).mean())
    malignancy = {label: entry["malignant"] for label, entry in metrics["unknown_classes"].items()}
    assert malignancy == {"bcc": True, "vasc": False, "kind A": None}


def test_each_source_has_metrics_in_the_report_and_the_card(run, labelled_table, tmp_path):
    table = labelled_table.replace({"dx": {"bcc": "mel", "vasc": "nv"}})
    sources = np.where(table.index < 25, "north", "south|east")
    table["skin_tone_class"], table["image_type"] = (
        table.index % 2,
        np.where(table.index % 3, "dermoscopic", "clinical"),
    )
    dataset = load_dataset(table, {})
    cohort = build_cohort(replace(dataset, table=dataset.table.assign(source=sources)), "clinics")
    scores = simulate_scores(table)
    predictions = EvaluationSet(cohort, np.arange(len(table)), {}).attach_labels(
        LabelSpace(["mel", "nv"], ["mel"]),
        DecisionRule([0.5, 0.5], None, 0.5, 0.95, 6),
        [Status(OK)] * len(table),
        scores[["p_mel", "p_nv"]].to_numpy(),
    )
    metrics = compute_all_metrics(predictions, build_subgroup_table(dataset, None, "clinics"), None)
    context = ReportContext("Test", {}, counts=table["dx"].value_counts().to_frame("test"))
    write_result(
        tmp_path, predictions, metrics, context, excluded=dataset.excluded, notes=[], include_images=False
    )
    write_card(tmp_path, read_manifest(run.out / "model"), metrics, None, context)

    assert list(pd.read_csv(tmp_path / "predictions.csv")["source"]) == list(sources)
    north, is_north, y_true = metrics["by_source"]["north"], sources == "north", table["dx"] == "mel"
    assert north["macro_auc"]["value"] == pytest.approx(
        roc_auc_score(y_true[is_north], scores["p_mel"][is_north])
    )
    sensitivity = north["flag"]["per_image"]["sensitivity"]
    assert sensitivity["low"] < sensitivity["value"] == (scores["p_mel"][is_north & y_true] >= 0.5).mean()
    page, card = ((tmp_path / name).read_text("utf-8") for name in ("report.html", "card.md"))
    assert page.count("<th>south|east</th>") == 2 and rf"| south\|east | {len(table) - 25} | 0 |" in card
    assert all(f"### By {name}" in card for name in ("source", "image type", "site", "skin_tone_class"))
    for text in (page[: page.index("<h2")], card):
        assert "set on 6 malignant images" in text and "at least 60%" in text and "needs at least 19" in text
