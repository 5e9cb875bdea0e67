"""The contract of every method in `METHODS`."""

import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch

import lesionlab
from lesionlab.errors import InputError
from lesionlab.methods import attention_fusion
from lesionlab.methods.method import PlanningContext
from lesionlab.methods.registry import METHODS, build_recipe, get_accepted_options

CONTEXT = PlanningContext(100, None, torch.device("cpu"))
SMALL_OPTIONS = {"backbone": "test_resnet", "backbones": "test_resnet,test_convnext", "size": 80}
CASES = [*((name, False) for name in METHODS), ("multiscale-svm", True), ("attention-fusion", True)]
PREDICT_SCRIPT = """
import sys, lesionlab
lesionlab.predict(sys.argv[1], model=sys.argv[2], metadata=sys.argv[3], out=sys.argv[4])
assert "torch" not in sys.modules
"""


@pytest.mark.parametrize(("method", "as_published"), CASES)
def test_conformance(method, as_published, lesions, other_lesions, read_synthetic_table, tmp_path):
    # The 256 px network is too slow for a test; its layers are those of the others.
    candidates = {
        **SMALL_OPTIONS,
        "auxiliary": other_lesions,
        "without": "cnn256" if "svm" in method else None,
    }
    options = {name: value for name, value in candidates.items() if name in get_accepted_options(method)}
    table = read_synthetic_table(lesions).head(100)
    run = lesionlab.train(
        table,
        out=tmp_path / "run",
        method=method,
        epochs=1,
        pretrained=False,
        as_published=as_published,
        **options,
    )
    columns = ["p_bcc", "p_mel", "p_nv", "p_vasc"]
    expected = run.predictions[columns].to_numpy(float)
    assert np.allclose(expected.sum(axis=1), 1)

    model_directory = shutil.move(tmp_path / "run" / "model", tmp_path / "moved")
    assert {path.suffix for path in model_directory.iterdir()} <= {
        ".json",
        ".safetensors",
        ".onnx",
        ".md",
    }
    (tmp_path / "test").mkdir()
    paths = [
        shutil.copy(lesions / "images" / f"{image}.jpg", tmp_path / "test")
        for image in run.predictions["image"]
    ]
    metadata = table.drop(columns="path")
    metadata.to_csv(tmp_path / "metadata.csv", index=False)
    arguments = [tmp_path / "test", model_directory, tmp_path / "metadata.csv", tmp_path / "out.csv"]
    subprocess.run([sys.executable, "-c", PREDICT_SCRIPT, *arguments], check=True)
    assert np.allclose(pd.read_csv(tmp_path / "out.csv")[columns], expected, atol=1e-4)

    single_row = lesionlab.predict(paths[3], model=model_directory, metadata=metadata).table
    assert np.allclose(single_row[columns], expected[3], atol=1e-4)
    assert np.allclose(lesionlab.predict(paths, model=model_directory).table[columns].sum(axis=1), 1)
    assert lesionlab.export(model=model_directory, out=tmp_path / "model.onnx").difference < 0.02


def test_ablations_remove_their_component():
    def build_fusion_recipe(component):
        return build_recipe("attention-fusion", {"without": component}, CONTEXT)

    assert build_fusion_recipe("").members[0].architecture.attention
    assert not build_fusion_recipe("attention").members[0].architecture.attention
    assert build_fusion_recipe("costs").members[0].schedule.cost_weights == "none"
    assert build_fusion_recipe("stack").head.learners is None
    assert build_fusion_recipe("kpca").members == build_fusion_recipe("").members
    assert build_recipe("multiscale-svm", {"without": "metadata"}, CONTEXT).head.metadata is None


def test_without_auxiliary_data_four_members_are_planned_with_a_note():
    recipe = build_recipe("multiscale-svm", {}, CONTEXT)
    assert len(recipe.members) == 4 and "four members" in recipe.notes[0]
    assert len(build_recipe("multiscale-svm", {"auxiliary": "other"}, CONTEXT).members) == 6


def test_kernel_pca_uses_landmarks_for_many_images(monkeypatch):
    monkeypatch.setattr(attention_fusion, "LANDMARKS", 150)
    features = np.random.default_rng(0).normal(size=(200, 30))
    for image_count in (200, 20_000):
        reducer = attention_fusion.create_kernel_pca([10, 20], image_count)
        assert reducer.fit_transform(features).shape == (200, 256)
        assert ("Nystroem" in repr(reducer)) == (image_count > 10_000)


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("magic", {}, "The methods are: auto, finetune"),
        ("knn", {"backbone": "resnet18"}, "knn does not take --backbone"),
        ("attention-fusion", {"without": "pca"}, "Use: attention, costs, kpca, stack"),
        ("finetune", {"backbone": "resnet_18"}, "Did you mean resnet18"),
        ("finetune", {"views": 0}, "between 1 and 8"),
    ],
)
def test_invalid_option_error_lists_the_valid_values(method, options, message):
    with pytest.raises(InputError, match=message):
        build_recipe(method, options, CONTEXT)
