"""Models written by earlier releases, trained on synthetic lesions. Never regenerate these files."""

import json
from pathlib import Path

import pandas as pd
import pytest

import lesionlab
from lesionlab.datasets.lesions import name_lesions
from lesionlab.datasets.readers.metadata import read_metadata
from lesionlab.model import lesion_rows
from lesionlab.model.ensemble import Ensemble
from lesionlab.model.metadata import Metadata

RELEASED_DIRECTORY = Path(__file__).with_name("released")
STACKED_MODEL = RELEASED_DIRECTORY / "format-3-attention-fusion"
"""Its head includes a forest, and was saved under scikit-learn 1.9.1."""


@pytest.mark.parametrize("model", sorted(path.stem for path in RELEASED_DIRECTORY.glob("format-?.csv")))
def test_released_model_predicts_exports_and_detects_training_overlap(model, tmp_path):
    model_directory, expected = RELEASED_DIRECTORY / model, pd.read_csv(RELEASED_DIRECTORY / f"{model}.csv")
    lesionlab.predict(RELEASED_DIRECTORY / "images", model=model_directory, out=tmp_path / "now.csv")
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "now.csv")[expected.columns], expected, atol=1e-4)
    assert lesionlab.export(model=model_directory, out=tmp_path / "model.onnx").difference < 0.02
    table = pd.DataFrame(
        {
            "path": [RELEASED_DIRECTORY / "images" / name for name in expected["image"]],
            "dx": expected["prediction"],
        }
    )
    assert (
        lesionlab.evaluate(table, model=model_directory, out=tmp_path / "test").metrics["excluded_as_seen"]
        == 2
    )


def predict_lesions(model_name, **options):
    """Return the table of lesions that a released model gives for the images of `lesion-metadata.csv`."""
    model, paths = (
        Ensemble(RELEASED_DIRECTORY / model_name, **options),
        sorted(RELEASED_DIRECTORY.glob("images/*")),
    )
    names, manifest = [path.name for path in paths], model.manifest
    input_names = [column.name for column in manifest.inputs]
    table = read_metadata(RELEASED_DIRECTORY / "lesion-metadata.csv", names, paths, inputs=input_names)
    metadata = Metadata.from_table(table)
    batch = model.fuse_lesions(
        model.predict_batch(paths, metadata), metadata, name_lesions(table), table["image_type"]
    )
    rows = lesion_rows.build_rows(manifest.label_space, manifest.lesion_rule, names, batch)
    return pd.DataFrame(rows, columns=lesion_rows.build_header(manifest.label_space))


def test_format_4_fuses_lesions_with_inputs_at_a_chosen_sensitivity():
    expected = pd.read_csv(RELEASED_DIRECTORY / "format-4-lesions.csv", keep_default_na=False)
    pd.testing.assert_frame_equal(
        predict_lesions("format-4", sensitivity=0.8)[expected.columns], expected, atol=1e-4
    )


def test_earlier_format_fuses_with_equal_weights():
    columns = ["p_bcc", "p_mel", "p_nv", "p_vasc"]
    geometric_means = pd.read_csv(RELEASED_DIRECTORY / "format-3.csv")[columns][:2].prod() ** 0.5
    actual = predict_lesions("format-3").loc[0, columns]
    assert list(actual) == pytest.approx(list(geometric_means / geometric_means.sum()), abs=1e-4)


def test_released_model_with_a_fitted_head_predicts_and_exports(tmp_path):
    expected = pd.read_csv(STACKED_MODEL.with_suffix(".csv"))
    lesionlab.predict(RELEASED_DIRECTORY / "images", model=STACKED_MODEL, out=tmp_path / "now.csv")
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "now.csv")[expected.columns], expected, atol=1e-4)
    assert lesionlab.export(model=STACKED_MODEL, out=tmp_path / "model.onnx").difference < 1e-3


@pytest.mark.slow
def test_released_model_with_a_fitted_head_is_recalibrated(other_lesions, tmp_path):
    lesionlab.evaluate(other_lesions, model=STACKED_MODEL, recalibrate=True, out=tmp_path)
    before, after = (
        json.loads((path / "model.json").read_text()) for path in (STACKED_MODEL, tmp_path / "model")
    )
    assert after["format"] > before["format"] and after["calibration"] != before["calibration"]
    assert lesionlab.predict(RELEASED_DIRECTORY / "images", model=tmp_path).table["prediction"].notna().all()


@pytest.mark.slow
def test_training_starts_from_a_released_model_with_a_fitted_head(other_lesions, tmp_path):
    run = lesionlab.train(other_lesions, from_=STACKED_MODEL, epochs=1, split="50/20/30", out=tmp_path)
    assert run.metrics["macro_auc"]["value"] > 0.8


def test_training_starts_from_format_1(other_lesions, tmp_path):
    run = lesionlab.train(
        other_lesions, from_=RELEASED_DIRECTORY / "format-1", epochs=1, split="50/20/30", out=tmp_path
    )
    assert run.metrics["macro_auc"]["value"] > 0.85
