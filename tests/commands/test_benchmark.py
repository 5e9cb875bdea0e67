import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import lesionlab
from lesionlab.commands.method_specs import plan_method_runs
from lesionlab.errors import InputError


def test_methods_use_the_same_splits_and_a_second_call_resumes(lesions, tmp_path):
    options = {"out": tmp_path, "split": "81/9/10", "task": "malignancy"}
    lesionlab.benchmark(lesions, methods="knn,metadata", repeats=2, **options)

    def read_split(method, repeat):
        return (tmp_path / "runs" / method / repeat / "split.csv").read_text()

    assert (
        read_split("knn", "repeat-1") == read_split("metadata", "repeat-1") != read_split("knn", "repeat-2")
    )
    metrics_path = tmp_path / "runs" / "knn" / "repeat-1" / "metrics.json"
    modified_time = metrics_path.stat().st_mtime_ns
    shutil.rmtree(tmp_path / "runs" / "knn" / "repeat-2")
    results = lesionlab.benchmark(lesions, methods="knn", repeats=3, leaky_split=True, **options).results
    assert metrics_path.stat().st_mtime_ns == modified_time
    assert results.groupby("method")["repeat"].nunique().to_dict() == {
        "knn": 3,
        "knn (leaky split)": 3,
        "metadata": 2,
    }
    assert {"macro_auc", "auc_pr", "f1", "tuned_f1", "train_seconds"} <= set(results["metric"])
    leaky_directory = tmp_path / "runs" / "knn" / "leaky-repeat-1"
    assert pd.read_csv(leaky_directory / "split.csv")["group"].is_unique
    assert "Leaky split" in (leaky_directory / "report.html").read_text()

    for change, name in (({"seed": 1}, "seed"), ({"minutes": 2}, "minutes"), ({"where": "sex=male"}, "data")):
        with pytest.raises(InputError, match=rf"other settings \({name}\)"):
            lesionlab.benchmark(lesions, methods="knn", **options, **change)


def test_options_are_passed_only_to_methods_that_accept_them():
    methods = "svm,attention-fusion:without=kpca+attention:size=64"
    svm, fusion = plan_method_runs(
        methods, {"backbones": "resnet18"}, {}, SimpleNamespace(predefined_splits=np.full(100, ""))
    )
    assert svm.config.method.options == {}
    assert fusion.config.method.options == {
        "backbones": "resnet18",
        "without": ["kpca", "attention"],
        "size": 64,
    }
    with pytest.raises(InputError, match="takes --backbones"):
        plan_method_runs(
            "svm", {"backbones": "resnet18"}, {}, SimpleNamespace(predefined_splits=np.full(100, ""))
        )
    with pytest.raises(InputError, match="is not a setting"):
        plan_method_runs("svm:fast", {}, {}, SimpleNamespace(predefined_splits=np.full(100, "")))


def test_failed_overwrite_keeps_the_previous_results(lesions, tmp_path):
    out = tmp_path / "out"
    previous_results = lesionlab.benchmark(lesions, methods="metadata", repeats=1, out=out).results
    (tmp_path / "costs.csv").write_text(",mel,nv\nmel,0,5\nnv,1,0\n")
    for invalid_options in ({"costs": tmp_path / "costs.csv"}, {"auxiliary": tmp_path / "typo"}):
        with pytest.raises(InputError):
            lesionlab.benchmark(
                lesions, methods="metadata,multiscale-svm", out=out, overwrite=True, **invalid_options
            )
        assert pd.read_csv(out / "results.csv").equals(previous_results)
        assert (out / "runs/metadata/repeat-1/model/model.json").exists()


def test_leaky_split_has_the_classes_of_the_grouped_split(lesions, read_synthetic_table, tmp_path):
    table = read_synthetic_table(lesions)
    table = table.drop(table.index[table["dx"] == "vasc"][3:])
    table.loc[table["dx"] == "vasc", "lesion_id"] = "SYN_L999999"
    lesionlab.benchmark(table, methods="metadata", repeats=1, leaky_split=True, out=tmp_path)
    assert "p_vasc" not in pd.read_csv(tmp_path / "runs/metadata/leaky-repeat-1/predictions.csv")
