"""`train` under a time limit, with a simulated clock that only work advances."""

import json
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import onnxruntime
import pandas as pd
import pytest
import timm
import torch
from PIL import Image

import lesionlab
from lesionlab.model.ensemble import Ensemble

DEFAULT_LIMIT_SECONDS = 600
MIN_USED_FRACTION = 0.8
DECODE_SECONDS, INFERENCE_SECONDS, TRAINING_SECONDS = 0.02, 0.01, 0.2
"""The simulated cost of one image."""


@dataclass
class SimulatedMachine:
    """A clock, and the pretrained weights that were requested."""

    elapsed_seconds: float = 0.0
    get_slowdown: Callable[[float], float] = lambda _: 1
    """Maps the elapsed seconds to the factor by which other processes slow the work down."""
    downloads: set[str] = field(default_factory=set)
    lock: threading.Lock = field(default_factory=threading.Lock)

    def advance_time(self, seconds):
        with self.lock:
            self.elapsed_seconds += seconds * self.get_slowdown(self.elapsed_seconds)

    def read_time(self):
        self.advance_time(1e-6)  # No measured duration is zero.
        return 1000 + self.elapsed_seconds


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """Replace the clocks, and every timm network by a small one that needs no download."""
    machine = SimulatedMachine()
    create_model, run_session, open_image = timm.create_model, onnxruntime.InferenceSession.run, Image.open

    def start_forward(_, inputs):
        (images,) = inputs
        image_seconds = TRAINING_SECONDS if torch.is_grad_enabled() else INFERENCE_SECONDS
        machine.advance_time(len(images) * image_seconds)
        return torch.nn.functional.interpolate(images, 32)  # Saves real time.

    def create_small_model(name, pretrained, **options):
        if pretrained:
            machine.downloads.add(name)
        model = create_model("test_resnet", **options)
        model.conv1.register_forward_pre_hook(start_forward)
        return model

    def run_timed_session(session, output_names, inputs):
        (images,) = inputs.values()
        machine.advance_time(len(images) * INFERENCE_SECONDS)
        return run_session(session, output_names, inputs)

    def open_timed_image(*arguments, **options):
        machine.advance_time(DECODE_SECONDS)
        return open_image(*arguments, **options)

    monkeypatch.setenv("LESIONLAB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(timm, "create_model", create_small_model)
    monkeypatch.setattr(onnxruntime.InferenceSession, "run", run_timed_session)
    monkeypatch.setattr(Image, "open", open_timed_image)
    monkeypatch.setattr(time, "monotonic", machine.read_time)
    monkeypatch.setattr(time, "perf_counter", machine.read_time)
    return machine


@pytest.mark.parametrize(
    ("minutes", "options"),
    [
        (1, {}),
        (4, {}),
        (4, {"folds": 3}),
        (4, {"distill": True, "pretrained": True}),
        (2, {"method": "attention-fusion", "backbone": None, "backbones": "test_resnet,test_convnext"}),
    ],
    ids=["short", "long", "folds", "distillation", "ensemble"],
)
def test_run_ends_within_the_time_limit_with_little_unused_time(
    minutes, options, lesions, tiny_options, machine, tmp_path
):
    result = lesionlab.train(lesions, out=tmp_path / "run", minutes=minutes, **tiny_options | options)
    assert MIN_USED_FRACTION <= machine.elapsed_seconds / (60 * minutes) <= 1
    assert result.metrics["train_seconds"] == pytest.approx(machine.elapsed_seconds, abs=1)


@pytest.mark.parametrize(("before", "after"), [(1, 6), (6, 1)], ids=["load_starts", "load_ends"])
def test_run_follows_a_change_of_speed(before, after, lesions, tiny_options, machine, tmp_path):
    machine.get_slowdown = lambda seconds: before if seconds < 120 else after
    lesionlab.train(lesions, out=tmp_path / "run", minutes=4, split="40/30/30", views=8, **tiny_options)
    assert 0.85 <= machine.elapsed_seconds / 240 <= 1.05


def test_one_crop_replaces_two_if_scoring_leaves_too_little_time(run, lesions, machine, tmp_path):
    plan = json.loads((run.out / "plan.json").read_bytes())
    plan["members"][0]["architecture"] |= {"size": 48, "side": 32, "crops": [1, 0.7], "views": 1}
    (tmp_path / "plan.json").write_text(json.dumps(plan))
    options = {"plan": tmp_path / "plan.json", "minutes": 0.18, "split": "20/60/20"}
    for name in ("trained", "cached"):
        result = lesionlab.train(lesions, out=tmp_path / name, **options)
        assert Ensemble(result).manifest.members[0].crops == (0.85,)


def test_imagenet_run_cross_validates_pretrained_networks_within_ten_minutes(
    lesions, default_cross_validation, machine, monkeypatch, tmp_path
):
    # The simulated machine trains so slowly that the folds would otherwise share frozen features.
    monkeypatch.setattr("lesionlab.methods.auto.MIN_FOLD_SAMPLES", 0)
    result = lesionlab.train(lesions, out=tmp_path / "run", from_="imagenet")
    assert MIN_USED_FRACTION <= machine.elapsed_seconds / DEFAULT_LIMIT_SECONDS <= 1

    members = json.loads((result.out / "plan.json").read_text())["members"]
    assert {member["architecture"]["network"] for member in members} == machine.downloads
    split = pd.read_csv(result.out / "split.csv")
    assert result.metrics["folds"] == split["fold"].nunique() == 5
    assert (split.groupby("group")["fold"].nunique() == 1).all()
    assert list(result.predictions["image"]) == list(split["image"])
    assert result.metrics["macro_auc"]["low"] > 0.6
    predictions = lesionlab.predict(lesions, model=result).table
    assert (predictions["status"] == "ok").mean() > 0.95


def test_default_run_fine_tunes_the_starter_within_ten_minutes(
    tiny_starter, other_lesions, machine, monkeypatch, tmp_path
):
    monkeypatch.setattr("lesionlab.methods.transfer.MIN_FINE_TUNING_IMAGES", 0)
    machine.get_slowdown = lambda _: 3
    result = lesionlab.train(other_lesions, out=tmp_path / "run")
    assert MIN_USED_FRACTION <= machine.elapsed_seconds / DEFAULT_LIMIT_SECONDS <= 1
    assert json.loads((result.out / "plan.json").read_text())["initial_weights"] != "imagenet"
