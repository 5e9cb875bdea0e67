import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from scipy.special import expit, logit, ndtr

import lesionlab
from lesionlab.errors import InputError
from lesionlab.model.decision import compute_threshold
from lesionlab.model.ensemble import Ensemble
from lesionlab.model.label_space import BINARY_LABEL_SPACE
from lesionlab.model.manifest import MAX_STORED_RISKS
from lesionlab.model.validation_scores import (
    compute_expected_fraction,
    compute_operating_threshold,
    summarize_risks,
)

OLD_MODEL = Path(__file__).with_name("released") / "format-2"


def summarize_binary(variants, is_positive, sources):
    probabilities = [np.column_stack([1 - risks, risks]) for risks in variants]
    return summarize_risks(probabilities, BINARY_LABEL_SPACE, is_positive, is_positive, sources)


def simulate_threshold(rng, source_means, positive_count, deviation=1.0):
    """Return the threshold in standard units. Benign cases have mean 0, and two variants are correlated."""
    means = np.r_[np.repeat(source_means, positive_count), np.zeros(100)]
    sources = np.r_[np.repeat(np.arange(len(source_means)), positive_count), np.zeros(100)]
    shared = rng.normal(size=len(means))
    variants = [means + 0.98 * shared + 0.199 * rng.normal(size=len(means)) for _ in range(2)]
    summary = summarize_binary([expit(deviation * values - 2) for values in variants], means > 0, sources)
    return (logit(compute_operating_threshold(summary, 0.95)) + 2) / deviation


@pytest.mark.parametrize("deviation", [0.3, 2.0])
@pytest.mark.parametrize(("source_count", "positive_count"), [(1, 5), (1, 10), (1, 20), (1, 60), (5, 20)])
def test_threshold_reaches_the_target_in_expectation_without_flagging_everything(
    source_count, positive_count, deviation
):
    rng = np.random.default_rng(0)
    thresholds = np.array(
        [simulate_threshold(rng, [1.8] * source_count, positive_count, deviation) for _ in range(300)]
    )
    assert ndtr(1.8 - thresholds).mean() == pytest.approx(0.955, abs=0.015)
    assert ndtr(thresholds).mean() > 0.38


def test_a_difficult_source_reaches_the_target_by_itself():
    rng = np.random.default_rng(0)
    thresholds = np.array([simulate_threshold(rng, [3, 3, 3, 1.5], 60) for _ in range(100)])
    assert ndtr(1.5 - thresholds).mean() == pytest.approx(0.95, abs=0.025)


def test_one_outlier_of_a_small_source_does_not_set_the_threshold():
    risks = np.r_[0.001, np.linspace(0.1, 0.9, 23), np.linspace(0.6, 1, 400)]
    summaries = summarize_binary([risks], np.ones(len(risks), bool), np.repeat([0, 1], [24, 400]))
    assert 0.1 <= compute_operating_threshold(summaries, 0.95) < 0.2


def test_large_samples_are_stored_as_quantiles():
    risks = np.random.default_rng(0).beta(2, 2, 20_000)
    (summary,) = summarize_binary([risks, risks], np.ones(len(risks), bool), np.zeros(len(risks)))
    assert len(summary.positives.risks) == MAX_STORED_RISKS
    for sensitivity in (0.5, 0.9, 0.99):
        threshold = compute_operating_threshold([summary], sensitivity)
        assert np.mean(risks >= threshold) == pytest.approx(sensitivity, abs=0.001)


@pytest.mark.parametrize("prevalence", [None, 0.02])
def test_sensitivity_resets_the_threshold_by_the_rule_of_training(run, prevalence):
    stored = Ensemble(run, prevalence=prevalence).manifest
    low, same, high = (
        Ensemble(run, prevalence=prevalence, sensitivity=target).manifest for target in (0.6, 0.95, 0.99)
    )
    assert same.flag_threshold == pytest.approx(stored.flag_threshold)
    assert high.flag_threshold < same.flag_threshold < low.flag_threshold
    assert low.decision_rule.target_sensitivity == 0.6
    assert compute_expected_fraction(stored, 0) == pytest.approx(1)
    assert 0 < compute_expected_fraction(stored, low.flag_threshold) < 1
    assert stored.validation_scores.rejection_rate == 0


def test_threshold_for_one_malignant_class_comes_from_its_validation_images(
    run, read_synthetic_table, lesions
):
    split, table = pd.read_csv(run.out / "split.csv"), read_synthetic_table(lesions)
    table = table[
        table["image_id"].isin(split["image"][split["part"] == "validation"]) & (table["dx"] == "mel")
    ]
    variants = [
        lesionlab.predict(list(table["path"]), model=run, metadata=metadata).table["p_mel"].to_numpy()
        for metadata in (table, None)
    ]
    expected_threshold = min(compute_threshold(risks, 0.6) for risks in variants)
    manifest = Ensemble(run, malignant=["mel"], sensitivity=0.6).manifest
    assert (manifest.malignant, manifest.threshold_positive_count) == (["mel"], len(table))
    assert manifest.flag_threshold == pytest.approx(expected_threshold, rel=1e-4)


def test_export_uses_the_chosen_threshold(run, tmp_path):
    path = lesionlab.export(model=run, out=tmp_path / "model.onnx", threshold=0.3).out
    properties = onnxruntime.InferenceSession(path).get_modelmeta().custom_metadata_map
    assert [json.loads(properties[name]) for name in ("flag_threshold", "sensitivity", "model_id")] == [
        0.3,
        None,
        Ensemble(run).model_id,
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sensitivity": 0.9}, "predates format 4"),
        ({"sensitivity": 90}, "between 0 and 1"),
        ({"threshold": -1}, "between 0 and 1"),
        ({"threshold": 0.1, "sensitivity": 0.9}, "Pass one of them"),
        ({"malignant": ["mel"]}, "Add --threshold"),
        ({"malignant": ["other"]}, "some, but not all"),
        ({"device": "tpu"}, "cpu, cuda or cuda:INDEX"),
    ],
)
def test_invalid_option_raises_input_error(options, message):
    with pytest.raises(InputError, match=message):
        Ensemble(OLD_MODEL, **options)


@pytest.mark.skipif("CUDAExecutionProvider" in onnxruntime.get_available_providers(), reason="has CUDA")
@pytest.mark.filterwarnings("ignore:Specified provider")
def test_cuda_never_falls_back_to_the_cpu(monkeypatch):
    with pytest.raises(InputError, match="onnxruntime-gpu"):
        Ensemble(OLD_MODEL, device="cuda")
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    with pytest.raises(InputError, match="cannot use cuda:1"):
        Ensemble(OLD_MODEL, device="cuda:1")


def test_model_id_depends_only_on_the_stored_model(tmp_path):
    copy = shutil.copytree(OLD_MODEL, tmp_path / "copy")
    manifest = json.loads((copy / "model.json").read_text())
    (copy / "model.json").write_text(json.dumps(manifest))
    assert Ensemble(copy, threshold=0.2, prevalence=0.1).model_id == Ensemble(OLD_MODEL).model_id
    (copy / "model.json").write_text(json.dumps(manifest | {"flag_threshold": 0.5}))
    assert Ensemble(copy).model_id != Ensemble(OLD_MODEL).model_id
