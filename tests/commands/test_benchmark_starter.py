import json
from unittest.mock import Mock

import pytest

import lesionlab
from lesionlab.commands.method_specs import plan_method_runs
from lesionlab.pipeline import initial_weights
from lesionlab.pipeline.cohort import load_dataset


@pytest.fixture(autouse=True)
def tiny_starter(run, monkeypatch):
    """Use the model of `run` as the starter model."""
    for module in ("initial_weights", "planning"):
        monkeypatch.setattr(f"lesionlab.pipeline.{module}.STARTER_DIRECTORY", run.out / "model")


def test_benchmark_starts_auto_from_the_starter(run, other_lesions, tmp_path):
    lesionlab.benchmark(other_lesions, methods="auto", repeats=2, out=tmp_path)
    plans = [json.loads(path.read_bytes()) for path in tmp_path.rglob("plan.json")]
    assert [plan["initial_weights"] for plan in plans] == [run.out.name] * 2


def test_one_scan_finds_the_overlap_for_all_methods(lesions, monkeypatch):
    monkeypatch.setattr(initial_weights, "scan_images", scan := Mock(wraps=initial_weights.scan_images))
    plans = plan_method_runs("auto,auto:prefer=speed", {}, {"epochs": 1}, load_dataset(lesions, {}))
    assert [plan.initial_weights for plan in plans] == ["imagenet"] * 2
    assert scan.call_count == 1


@pytest.mark.parametrize("methods", ["svm", "svm,auto", "svm:from=imagenet"])
def test_every_method_accepts_from_imagenet(methods, other_lesions):
    plans = plan_method_runs(methods, {"from_": "imagenet"}, {"epochs": 1}, load_dataset(other_lesions, {}))
    assert {plan.parent_model for plan in plans} == {None}
