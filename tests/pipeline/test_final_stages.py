"""Lesion fusion and `--inputs`, from `train` to `evaluate` and `export`."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from PIL import Image
from scipy.special import expit, logit

import lesionlab
from lesionlab.datasets.lesions import name_lesions
from lesionlab.datasets.readers.metadata import read_metadata
from lesionlab.model.ensemble import Ensemble
from lesionlab.model.metadata import Metadata
from lesionlab.pipeline.cohort import build_cohort, load_dataset
from lesionlab.pipeline.scoring import EvaluationSet, concatenate_predictions

INPUTS = ["diameter (mm)", "reason"]


def create_pairs(table, prefix):
    """Pair images as lesions. A third of the labels are redrawn, so that the inputs add information."""
    rng = np.random.default_rng(0)
    table = table.drop_duplicates("lesion_id").sort_values("dx", kind="stable", ignore_index=True)
    codes = table.index.to_numpy() // 2
    is_malignant = table["dx"].isin(["mel", "bcc"]).to_numpy()[::2]
    is_malignant = np.where(
        rng.random(len(is_malignant)) < 1 / 3, rng.random(len(is_malignant)) < 0.5, is_malignant
    )
    return table[["path", "image_id"]].assign(
        lesion_id=[f"{prefix}{code}" for code in codes],
        image_type=np.where(table.index % 2, "clinical: close-up", "dermoscopic"),
        dx=np.where(is_malignant, "mel", "nv")[codes],
        reason=rng.choice(["itch", "growth", ""], len(is_malignant))[codes],
        **{"diameter (mm)": rng.normal(7 + 4 * is_malignant, 2).round(1)[codes]},
    )


@pytest.fixture(scope="module")
def paired_run(lesions, read_synthetic_table, tmp_path_factory):
    table = create_pairs(read_synthetic_table(lesions), "SEEN")
    return lesionlab.train(table, out=tmp_path_factory.mktemp("paired"), method="knn", folds=2, inputs=INPUTS)


@pytest.fixture(scope="module")
def external_table(other_lesions, read_synthetic_table):
    return create_pairs(read_synthetic_table(other_lesions), "NEW")


@pytest.fixture(scope="module")
def evaluation_set(external_table):
    cohort = build_cohort(load_dataset(external_table, {}), "external")
    return EvaluationSet(cohort, np.arange(len(external_table)), {})


def test_run_stores_both_stages_and_compares_with_image_only_predictions(paired_run):
    metrics, manifest = paired_run.metrics, Ensemble(paired_run).manifest
    assert metrics["macro_auc"]["value"] > metrics["without_metadata"]["macro_auc"]["value"] + 0.03
    assert [(column.name, column.categories) for column in manifest.inputs] == [
        ("diameter (mm)", []),
        ("reason", ["growth", "itch"]),
    ]
    assert manifest.image_types == ["clinical", "dermoscopic"]
    positives = paired_run.predictions.query("label == 'mel' and status == 'ok'")
    assert manifest.lesion_rule.threshold_positive_count == positives["lesion"].nunique()
    assert "SEEN" not in (paired_run.out / "model/model.json").read_text()
    assert Ensemble(paired_run, sensitivity=0.6).manifest.lesion_threshold > manifest.lesion_threshold
    assert Ensemble(paired_run, threshold=0.3).manifest.lesion_rule.threshold == 0.3


@pytest.mark.parametrize("prevalence", [None, 0.02])
def test_evaluation_equals_prediction_with_a_metadata_table(
    paired_run, external_table, evaluation_set, prevalence
):
    model, paths = Ensemble(paired_run, prevalence=prevalence), [*map(Path, external_table["path"])]
    table = read_metadata(external_table, list(external_table["path"]), paths, inputs=INPUTS)
    metadata = Metadata.from_table(table)
    batch = model.fuse_lesions(
        model.predict_batch(paths, metadata), metadata, name_lesions(table), table["image_type"]
    )
    lesions = evaluation_set.test_model(model).lesions.table.set_index("lesion").loc[batch.names]
    assert np.allclose(lesions["p_mel"].dropna().astype(float), batch.probabilities[:, 0])
    assert not np.allclose(batch.probabilities, batch.image_only_probabilities)
    baseline = evaluation_set.test_model(Ensemble(paired_run)).lesions.table.set_index("lesion")
    assert lesions["flagged"].equals(baseline["flagged"][batch.names])


def test_lesions_follow_selection_and_concatenation(paired_run, evaluation_set):
    predictions = evaluation_set.test_model(Ensemble(paired_run))
    assert list(predictions.lesions.table)[:4] == ["lesion", "image_count", "image", "prediction"]
    assert predictions.lesions.table["image_count"].sum() == len(predictions.rows)
    assert predictions.lesions.lesions is None
    is_first = predictions.table["lesion"].str.endswith(("1", "2")).to_numpy()
    halves = [predictions.select_rows(mask) for mask in (is_first, ~is_first)]
    assert set(halves[0].lesions.table["lesion"]) == set(halves[0].table["lesion"])
    pd.testing.assert_frame_equal(concatenate_predictions(halves).lesions.table, predictions.lesions.table)
    assert predictions.apply_threshold(1, 0).lesions.table["flagged"].dropna().all()


def test_table_predictions_are_fused_equally_and_keep_unanimous_decisions(paired_run, evaluation_set):
    model = Ensemble(paired_run, reject_ood=False)
    batch, manifest = evaluation_set.predict_images(model)[0], model.manifest
    rule = replace(manifest.decision_rule, threshold=None)
    predictions = evaluation_set.attach_labels(
        manifest.label_space, rule, batch.statuses, batch.probabilities
    )
    table = predictions.table
    table["prediction"], table["flagged"] = (
        "nv",
        predictions.dataset_rows["image_type"].eq("dermoscopic").to_numpy(),
    )
    lesions = predictions.lesions.table.set_index("lesion")
    expected = expit(logit(table["p_mel"]).groupby(table["lesion"]).mean())
    assert np.allclose(lesions["p_mel"], expected[lesions.index])
    assert (lesions["prediction"] == "nv").all() and lesions["flagged"].all()


def test_recalibration_resets_the_lesion_scores(paired_run, external_table, tmp_path):
    lesionlab.evaluate(external_table, model=paired_run, recalibrate=True, out=tmp_path)
    split = pd.read_csv(tmp_path / "split.csv").merge(external_table, left_on="image", right_on="image_id")
    positives = split.query("part == 'validation' and dx == 'mel'")
    stored, reset = Ensemble(tmp_path).manifest, Ensemble(tmp_path, sensitivity=0.95).manifest
    assert stored.lesion_rule.threshold_positive_count == positives["lesion_id"].nunique()
    assert (reset.flag_threshold, reset.lesion_threshold) == (stored.flag_threshold, stored.lesion_threshold)


def test_exported_graph_takes_the_inputs(paired_run, external_table, tmp_path):
    result = lesionlab.export(model=paired_run, out=tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(result.out)
    assert result.difference < 1e-3
    assert list(json.loads(session.get_modelmeta().custom_metadata_map["inputs"])) == [
        INPUTS[0],
        "input_reason",
    ]
    image = {"image": np.asarray(Image.open(external_table["path"][0]))}
    small, missing, large = (
        session.run(["p_malignant"], image | {INPUTS[0]: np.float32([value])})[0] for value in (3, np.nan, 15)
    )
    assert small < missing < large and missing == session.run(["p_malignant"], image)[0]
