import json
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.numpy import save_file

import lesionlab
from lesionlab.model.manifest import read_manifest
from lesionlab.networks.network import HUB_CONFIG_KEY, read_hub_config
from lesionlab.training.embedding import ParentEmbedder
from lesionlab.training.parent import ParentModel
from lesionlab.training.transfer import _copy_member


def read_plan(result):
    return json.loads((result.out / "plan.json").read_text())


def test_default_run_adapts_the_starter_and_embeds_each_image_once(
    tiny_starter, other_lesions, default_cross_validation, tmp_path
):
    result = lesionlab.train(other_lesions, out=tmp_path)
    (member,) = read_manifest(tmp_path / "model").members
    assert result.metrics["folds"] == 5 and read_plan(result)["members"][0]["schedule"] is None
    onnx_files = (out / "model" / f"{member.name}.onnx" for out in (tmp_path, tiny_starter.out))
    assert len({path.read_bytes() for path in onnx_files}) == 1
    assert result.metrics["macro_auc"]["value"] > 0.7


def test_default_run_avoids_a_starter_that_overlaps_by_one_image(
    tiny_starter, lesions, other_lesions, read_synthetic_table, monkeypatch, tmp_path
):
    trained = pd.read_csv(tiny_starter.out / "split.csv").query("part == 'train'")["image"]
    overlapping = read_synthetic_table(lesions).set_index("image_id").loc[trained[:1]].reset_index()
    table = pd.concat([read_synthetic_table(other_lesions), overlapping.assign(lesion_id="renamed")])
    execute_run = Mock(side_effect=InterruptedError)
    monkeypatch.setattr("lesionlab.pipeline.training_run.execute_run", execute_run)
    with pytest.raises(InterruptedError):
        lesionlab.train(table, out=tmp_path, epochs=1)
    plan = execute_run.call_args.args[0].plan
    assert plan.initial_weights == "imagenet" and "starts from ImageNet" in plan.recipe.notes[0]


def test_new_classes_are_learnt_exported_and_inherited(run, other_lesions, read_synthetic_table, tmp_path):
    table = read_synthetic_table(other_lesions)
    table["dx"] = np.where(table["dx"] == "nv", "pattern a", "pattern b")
    child = lesionlab.train(table, from_=run.out, split="50/20/30", out=tmp_path / "child")
    assert child.metrics["macro_auc"]["value"] > 0.7
    assert lesionlab.export(model=child.out, out=tmp_path / "child.onnx").out.is_file()
    # The output layer that a later run starts from must agree with the head.
    parent, classifier = ParentModel.from_path(child.out), lesionlab.load_model(child.out, refuse=False)
    ((weights, bias),) = ParentEmbedder(parent, parent.members).output_layers
    paths = list(table["path"])
    logits = (classifier.embed(paths) @ weights + bias) @ [-1, 1]
    assert (
        np.corrcoef(logits, torch.logit(torch.tensor(classifier.predict(paths)["p_pattern b"])))[0, 1] > 0.95
    )


def test_head_on_a_frozen_backbone_is_cross_validated_exported_and_inherited(other_lesions, tmp_path):
    architecture = {"name": "backbone", "network": "test_resnet", "size": 32}
    plan = {"members": [{"architecture": architecture, "pretrained": False}], "head": {"reads": "features"}}
    (plan_path := tmp_path / "plan.json").write_text(json.dumps(plan))
    result = lesionlab.train(other_lesions, plan=plan_path, folds=2, out=tmp_path / "frozen")
    assert result.metrics["macro_auc"]["value"] > 0.6
    assert lesionlab.export(model=result.out, out=tmp_path / "frozen.onnx").out.is_file()
    parent = ParentModel.from_path(result.out)
    ((weights, _),) = ParentEmbedder(parent, parent.members).output_layers
    assert weights.shape[1] == len(parent.manifest.classes) and weights.any()


def test_frozen_member_keeps_the_hub_configuration(tmp_path):
    (tmp_path / "child").mkdir()
    (tmp_path / "hub.onnx").touch()
    save_file({}, tmp_path / "hub.safetensors", {HUB_CONFIG_KEY: "{}"})
    _copy_member(tmp_path / "hub", tmp_path / "child", np.ones((4, 3)), np.ones(3))
    assert read_hub_config(tmp_path / "child/hub.safetensors") == "{}"


def test_validation_rejects_fine_tuning_that_does_not_help(run, other_lesions, monkeypatch, tmp_path):
    monkeypatch.setattr("lesionlab.training.transfer._is_significantly_better", lambda *_: False)
    frozen = lesionlab.train(other_lesions, from_=run.out, epochs=1, out=tmp_path / "frozen")
    monkeypatch.setattr("lesionlab.training.transfer._is_significantly_better", lambda *_: True)
    tuned = lesionlab.train(other_lesions, from_=run.out, epochs=1, out=tmp_path / "tuned")
    assert [read_manifest(result.out / "model").head.fitted for result in (frozen, tuned)] == [True, False]
    assert not (tuned.out / "model/head.onnx").exists()
