import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto
from PIL import Image

import lesionlab
from lesionlab.commands import export
from lesionlab.datasets.vocabulary.sites import parse_site
from lesionlab.errors import InputError
from lesionlab.exporting import resizing
from lesionlab.images.resizing import downsample_image, resize_to_square
from lesionlab.model.graph import Graph


def test_documented_example_matches_predict(run, lesions, tmp_path, monkeypatch):
    manual = (Path(__file__).parents[2] / "docs/export.md").read_text()
    monkeypatch.chdir(tmp_path)
    Image.open(lesions / "images/SYN_0000000.jpg").resize((1200, 900)).save("photo.jpg")
    lesionlab.export(model=run, out="model.onnx")
    namespace, example = {}, re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1]
    before_import, import_statement, after_import = example.partition("import onnxruntime")
    with monkeypatch.context() as patch:
        patch.setattr(os, "environ", {})
        exec(before_import, namespace)
        assert os.environ == {"ORT_DISABLE_TELEMETRY": "1"}
    exec(import_statement + after_import, namespace)
    row = lesionlab.predict("photo.jpg", model=run).table.iloc[0]
    assert np.allclose(
        namespace["probabilities"], [row[f"p_{name}"] for name in namespace["classes"]], atol=0.002
    )
    assert list(namespace["prediction"]) == [row["prediction"]]


def test_graph_includes_metadata_threshold_and_ood_detector(
    lesions, read_synthetic_table, non_lesion_images, tiny_options, tmp_path
):
    table = read_synthetic_table(lesions)
    table["dx"] = np.where(table["age"] > 50, "mel", "nv")
    run = lesionlab.train(
        table, out=tmp_path / "run", epochs=1, split="60/30/10", task="malignancy", **tiny_options
    )
    session = onnxruntime.InferenceSession(lesionlab.export(model=run, out=tmp_path / "m.onnx").out)
    assert (
        json.loads(session.get_modelmeta().custom_metadata_map["flag_threshold"])
        == run.metrics["flag"]["threshold"]
    )
    for row in run.predictions.merge(table, left_on="image", right_on="image_id").itertuples():
        metadata = {
            "age": np.float32([row.age]),
            "sex": [row.sex],
            "site": [parse_site(row.localization)],
        }
        risk, prediction = session.run(
            ["p_malignant", "prediction"], {"image": np.asarray(Image.open(row.path)), **metadata}
        )
        assert (risk[0], prediction[0]) == (pytest.approx(row.p_malignant, abs=0.002), row.prediction)
    outputs = session.run(
        ["prediction", "unfamiliar", "flagged"],
        {"image": np.asarray(Image.open(non_lesion_images["window"]))},
    )
    assert [output[0] for output in outputs] == ["", True, False]


@pytest.mark.parametrize(
    "shape", [(450, 600), (600, 450), (1001, 897), (96, 128), (32, 32), (1, 1), (1800, 2400)]
)
def test_resizing_matches_pillow_exactly(shape):
    graph, pixels = Graph(), np.random.default_rng(0).integers(0, 256, (*shape, 3), dtype=np.uint8)
    downsampled = resizing.build_downsample(
        graph, graph.add_input("image", TensorProto.UINT8, ["height", "width", 3]), 224
    )
    graph.add_output(
        "out", resizing.build_resize_to_square(graph, downsampled, 160), TensorProto.UINT8, [160, 160, 3]
    )
    (result,) = onnxruntime.InferenceSession(graph.build_model({}).SerializeToString()).run(
        None, {"image": pixels}
    )
    assert (result == resize_to_square(downsample_image(Image.fromarray(pixels), 224), 160)).all()


@pytest.mark.slow
@pytest.mark.parametrize("method", ["knn", "random-forest", "mlp", "svm", "metadata"])
def test_fitted_head_is_exported(method, other_lesions, tmp_path):
    run = lesionlab.train(other_lesions, out=tmp_path / "run", method=method, epochs=1, split="50/30/20")
    assert lesionlab.export(model=run, out=tmp_path / "m.onnx").difference < 1e-3


def test_graph_that_differs_from_predict_is_not_written(run, tmp_path, monkeypatch):
    other = shutil.copytree(run.out / "model", tmp_path / "other")
    manifest = json.loads((other / "model.json").read_text())
    manifest["calibration"]["bias"][0] += 3
    (other / "model.json").write_text(json.dumps(manifest))
    build = export.build_model_graph
    monkeypatch.setattr(export, "build_model_graph", lambda _: build(export.Ensemble(other)))
    with pytest.raises(InputError, match="nothing was written"):
        lesionlab.export(model=run, out=tmp_path / "m.onnx")
    assert [path.name for path in tmp_path.iterdir()] == ["other"]
