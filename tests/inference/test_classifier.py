import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import lesionlab
from lesionlab.errors import InputError

RELEASED = Path(__file__).parents[1] / "model/released"
MODEL, PATHS = RELEASED / "format-3", sorted((RELEASED / "images").iterdir())


@pytest.fixture(scope="module")
def classifier():
    return lesionlab.load_model(MODEL)


@pytest.fixture
def broken_path(tmp_path):
    (tmp_path / "broken.jpg").write_bytes(b"no image")
    return tmp_path / "broken.jpg"


def test_predict_equals_the_command(classifier, broken_path):
    images = [*PATHS, broken_path]
    metadata = pd.DataFrame({"image": [path.name for path in PATHS], "age": range(20, 80, 10)})
    assert isinstance(classifier, lesionlab.LesionClassifier)
    pd.testing.assert_frame_equal(
        classifier.predict(images, metadata), lesionlab.predict(images, model=MODEL, metadata=metadata).table
    )


def test_threshold_sets_the_flags(classifier):
    threshold = classifier.predict(PATHS)["p_malignant"].median()
    loaded = lesionlab.load_model(MODEL, threshold=threshold).predict(PATHS)
    for table in (loaded, lesionlab.predict(PATHS, model=MODEL, threshold=threshold).table):
        assert list(table["flagged"]) == list(table["p_malignant"] >= threshold)
        assert table["flagged"].sum() == len(PATHS) // 2


def test_calls_open_no_session(classifier, monkeypatch):
    monkeypatch.delattr("onnxruntime.InferenceSession")
    assert classifier.predict(PATHS[0])["status"][0] == "ok"
    assert len(classifier.embed(PATHS[0])) == len(classifier.explain(PATHS[0])) == 1


def test_concurrent_calls_equal_sequential_calls(classifier):
    def compute_results(path):
        return classifier.predict(path).to_dict(), classifier.embed(path).tolist()

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(compute_results, PATHS * 3)) == list(map(compute_results, PATHS)) * 3


def test_embed_has_one_row_per_input(classifier, broken_path, non_lesion_images):
    path = PATHS[0]
    inputs = [
        path,
        broken_path,
        path,
        path.read_bytes(),
        Image.open(path),
        non_lesion_images["blank"],
        PATHS[1],
    ]
    embeddings = classifier.embed(inputs)
    assert embeddings.dtype == np.float32
    assert list(np.isnan(embeddings).any(axis=1)) == [item is broken_path for item in inputs]
    assert np.allclose(embeddings[2:5], embeddings[0], atol=1e-4)
    assert not np.allclose(embeddings[6], embeddings[0], atol=1e-4)
    assert classifier.embed(broken_path).shape == (1, embeddings.shape[1])
    assert np.allclose(classifier.embed(np.array([str(path)])), embeddings[:1], atol=1e-4)


def test_embeddings_file_equals_embed(classifier, broken_path, non_lesion_images, tmp_path):
    images, path = [broken_path, non_lesion_images["blank"], *PATHS], tmp_path / "features.npz"
    table = lesionlab.predict(images, model=MODEL, embeddings=path).table
    with np.load(path) as arrays:
        assert list(arrays["image"]) == list(table["image"])
        assert np.allclose(arrays["embeddings"], classifier.embed(images), atol=1e-4, equal_nan=True)
    with pytest.raises(InputError, match="another --embeddings, or add --overwrite"):
        lesionlab.predict(images, model=MODEL, embeddings=path, out=tmp_path / "out.csv")
    assert not (tmp_path / "out.csv").exists()
    with pytest.raises(InputError, match="other than --out"):
        lesionlab.predict(images, model=MODEL, embeddings=path, out=path, overwrite=True)


def test_explain_returns_one_explanation_per_image(classifier, broken_path):
    missing, explanation = classifier.explain([broken_path, PATHS[0]])
    assert (missing.status, missing.prediction, missing.overlay) == ("unreadable", None, None)
    assert explanation.prediction == classifier.predict(PATHS[0])["prediction"][0]
    assert explanation.overlay.size == Image.open(PATHS[0]).size
    assert explanation.saliency.max() > 0


def test_unknown_option_is_rejected(classifier):
    with pytest.raises(InputError, match="no option views"):
        classifier.predict(PATHS, views=2)


@pytest.mark.slow
def test_classifier_imports_no_torch():
    script = (
        "import sys, lesionlab, pandas\n"
        "model, paths = lesionlab.load_model(sys.argv[1]), sys.argv[2:]\n"
        "model.predict(paths), model.embed(paths), model.explain(paths[0])\n"
        "model.find_similar(paths, pandas.DataFrame({'path': paths, 'label': 'nv'}))\n"
        "assert not {'torch', 'timm', 'matplotlib', 'onnx'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script, MODEL, *PATHS], check=True)


@pytest.fixture
def lesion_table():
    """Two patients both have a lesion 1, and the last image has no lesion id."""
    return pd.DataFrame(
        {
            "image": [path.name for path in PATHS],
            "patient_id": ["P1", "P1", "P2", "P2", "P2", "P3"],
            "lesion_id": ["1", "1", "1", "2", "2", ""],
        }
    )


def test_per_lesion_fuses_the_images_of_the_lesion_column(classifier, lesion_table, tmp_path):
    images = classifier.predict(PATHS, lesion_table)
    assert list(pd.factorize(images["lesion"])[0]) == [0, 0, 1, 2, 2, 3]
    lesions = classifier.predict(PATHS, lesion_table, per_lesion=True)
    assert list(lesions)[:3] == ["lesion", "image_count", "image"]
    assert dict(lesions[["lesion", "image_count"]].values) == images["lesion"].value_counts().to_dict()
    assert np.allclose(lesions["p_malignant"][[1, 3]], images["p_malignant"][[2, 5]])
    result = lesionlab.predict(
        PATHS, model=MODEL, metadata=lesion_table, per_lesion=True, out=tmp_path / "out.csv"
    )
    pd.testing.assert_frame_equal(result.table, lesions)


def test_lesion_is_fused_across_batches(classifier, lesion_table, monkeypatch):
    expected = classifier.predict(PATHS, lesion_table, per_lesion=True)
    monkeypatch.setattr("lesionlab.model.ensemble.HEAD_BATCH_SIZE", 4)
    pd.testing.assert_frame_equal(classifier.predict(PATHS, lesion_table, per_lesion=True), expected)


def test_per_lesion_reads_one_column_per_image_type(classifier):
    names = [path.name for path in PATHS]
    table = pd.DataFrame({"dermoscopic": names[:3], "clinical": names[3:], "lesion_id": ["A", "B", "C"]})
    lesions = classifier.predict(PATHS, table, per_lesion=True, image_column="dermoscopic,clinical")
    assert list(lesions["image"]) == list(table["dermoscopic"] + "; " + table["clinical"])


def test_per_lesion_requires_lesion_ids_and_the_table_format(lesion_table):
    with pytest.raises(InputError, match="needs each image's lesion id"):
        lesionlab.predict(
            PATHS, model=MODEL, metadata=lesion_table.drop(columns="lesion_id"), per_lesion=True
        )
    with pytest.raises(InputError, match="Omit it or --per-lesion"):
        lesionlab.predict(PATHS, model=MODEL, metadata=lesion_table, per_lesion=True, format="isic")


def test_inputs_in_the_metadata_reproduce_the_test_predictions(
    lesions, read_synthetic_table, tmp_path, caplog
):
    table = read_synthetic_table(lesions)
    noise = np.random.default_rng(0).normal(size=len(table))
    table["diameter_mm"] = (8 + 2 * (table["dx"] == "mel") + noise).round(1)
    run = lesionlab.train(table, method="metadata", inputs="diameter_mm", out=tmp_path / "run")
    classifier, paths = (
        lesionlab.load_model(run),
        table.set_index("image_id")["path"][run.predictions["image"]],
    )
    assert np.allclose(
        classifier.predict(paths, table)["p_mel"], run.predictions["p_mel"], atol=1e-5, equal_nan=True
    )
    assert "has no values" not in caplog.text
    without = lesionlab.predict(paths, model=run, metadata=table.drop(columns="diameter_mm")).table
    assert not np.allclose(without["p_mel"], run.predictions["p_mel"], atol=1e-3, equal_nan=True)
    assert "input 'diameter_mm' has no values" in caplog.text
