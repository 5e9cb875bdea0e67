"""`train`, `audit` and `benchmark` on several data sets."""

import json

import pandas as pd
import pytest

import lesionlab
from lesionlab.errors import InputError
from lesionlab.pipeline import cross_validation


@pytest.fixture
def sources(lesions, other_lesions, read_synthetic_table):
    """Two sources with different class spellings. The second has a copy of an image of the first."""
    north, south = read_synthetic_table(lesions), read_synthetic_table(other_lesions)
    south.loc[0, ["path", "dx"]] = north.loc[0, ["path", "dx"]]
    return {"north": north, "south": south.assign(dx=south["dx"].replace({"mel": "Melanoma"}))}


@pytest.fixture
def partial_sources(sources):
    """`sources`, where the second is labelled only benign or malignant."""
    south = sources["south"]
    labels = south["dx"].isin(["Melanoma", "bcc"]).map({True: "malignant", False: "benign"})
    return sources | {"south": south.assign(dx=labels)}


def test_audit_finds_duplicates_across_sources(sources, tmp_path):
    dataset = lesionlab.audit(sources, out=tmp_path).dataset
    assert set(dataset["label"]) == {"bcc", "mel", "nv", "vasc"}
    assert (dataset.groupby("group")["source"].nunique() > 1).sum() == 1


def test_each_source_is_tested_by_a_model_trained_without_it(sources, tmp_path, monkeypatch):
    models, fit_model = [], cross_validation.fit_model

    def record_model(*args, **kwargs):
        models.append(fit_model(*args, **kwargs))
        return models[-1]

    monkeypatch.setattr(cross_validation, "fit_model", record_model)
    run = lesionlab.train(sources, out=tmp_path, method="knn", leave_one_source_out=True)
    assert len(run.predictions) == sum(map(len, sources.values())) and run.metrics["folds"] == 2
    for model, source in zip(models[:2], sources, strict=True):
        cohort, fitted_rows = model.partition.cohort, model.partition.get_rows("train", "validation")
        assert set(cohort.sources[model.partition.get_rows("test")]) == {source}
        assert not set(cohort.groups[fitted_rows]) & set(cohort.groups[cohort.sources == source])
    assert set(pd.read_csv(tmp_path / "split.csv")["source"]) == set(sources)
    for name in ("report.html", "model/card.md"):
        assert "trained on the other sources only" in (tmp_path / name).read_text("utf-8")


def test_leaving_a_source_out_excludes_a_class_that_only_it_has(sources, tmp_path):
    sources["south"] = sources["south"].query("dx != 'vasc'")
    run = lesionlab.train(sources, out=tmp_path, method="knn", leave_one_source_out=True)
    assert set(run.predictions["label"]) == {"bcc", "mel", "nv"}
    assert "once a source is left out" in (tmp_path / "left_out.csv").read_text()


def test_leaving_a_source_out_needs_several_and_no_other_split(sources, tmp_path):
    with pytest.raises(InputError, match="needs several DATA"):
        lesionlab.train(sources["north"], out=tmp_path, leave_one_source_out=True)
    with pytest.raises(InputError, match="conflicts with --folds"):
        lesionlab.train(sources, out=tmp_path, leave_one_source_out=True, folds=3)


def test_partial_labels_train_the_network_and_are_no_class(partial_sources, tiny_options, tmp_path):
    run = lesionlab.train(partial_sources, out=tmp_path, epochs=20, **tiny_options)
    assert json.loads((tmp_path / "model/model.json").read_text())["classes"] == ["bcc", "mel", "nv", "vasc"]
    assert run.metrics["macro_auc"]["value"] > 0.8
    assert "train" in set(pd.read_csv(tmp_path / "split.csv").query("source == 'south'")["part"])


def test_screening_counts_of_partial_labels_are_reported(partial_sources, tmp_path):
    run = lesionlab.train(partial_sources, out=tmp_path, method="metadata", folds=2)
    north_count, south_count = map(len, partial_sources.values())
    assert run.metrics["images"] == north_count
    assert f"specificity describe {run.metrics['flag']['per_lesion']['cases']} lesions" in run.summary()
    lines = (tmp_path / "model/card.md").read_text("utf-8").splitlines()
    header, row = (
        next(line.split(" | ") for line in lines if line.startswith(f"| {name} |"))
        for name in ("source", "south")
    )
    assert len(header) == len(row) and row[header.index("Images screened")] == str(south_count)


@pytest.mark.parametrize("options", [{"leave_one_source_out": True}, {"test_where": "source=south"}])
def test_holding_out_without_diagnoses_names_an_option_that_works(partial_sources, options, tmp_path):
    options = {"out": tmp_path, "method": "metadata", **options}
    with pytest.raises(InputError, match="Add --task malignancy"):
        lesionlab.train(partial_sources, **options)
    run = lesionlab.train(partial_sources, task="malignancy", **options)
    assert run.metrics["by_source"]["south"]["images"] == len(partial_sources["south"])


def test_a_source_without_diagnoses_is_screened_when_left_out(partial_sources, tmp_path):
    north, south = partial_sources.values()
    is_east = north["lesion_id"].str[-1].astype(int) < 5
    data = {"east": north[is_east], "west": north[~is_east], "south": south}
    run = lesionlab.train(data, out=tmp_path, method="metadata", leave_one_source_out=True)
    assert run.metrics["by_source"]["south"]["flag"]["per_image"]["cases"] == len(south)


def test_leaky_split_keeps_partial_labels(partial_sources, tmp_path):
    lesionlab.benchmark(partial_sources, methods="metadata", repeats=1, leaky_split=True, out=tmp_path)
    grouped, leaky = (
        pd.read_csv(tmp_path / "runs/metadata" / name / "split.csv")
        for name in ("repeat-1", "leaky-repeat-1")
    )
    assert list(leaky["image"]) == list(grouped["image"])


def test_benchmark_takes_named_paths(lesions, other_lesions, tmp_path):
    lesionlab.benchmark([f"a={lesions}", f"b={other_lesions}"], methods="metadata", repeats=1, out=tmp_path)
    assert set(pd.read_csv(tmp_path / "runs/metadata/repeat-1/split.csv")["source"]) == {"a", "b"}


def test_benchmark_does_not_pool_runs_of_two_releases(lesions, tmp_path):
    lesionlab.benchmark(lesions, methods="metadata", repeats=1, out=tmp_path)
    path = tmp_path / "runs/metadata/repeat-1/plan.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"lesionlab": "0.4.0"}))
    assert len(lesionlab.benchmark(lesions, methods="metadata", repeats=1, out=tmp_path).results)
    with pytest.raises(InputError, match=r"runs of lesionlab 0\.4\.0"):
        lesionlab.benchmark(lesions, methods="metadata", repeats=2, out=tmp_path)
    with pytest.raises(InputError, match=r"runs of lesionlab 0\.4\.0"):
        lesionlab.benchmark(lesions, methods="metadata", repeats=1, out=tmp_path, where="sex=male")
