import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageOps
from sklearn.metrics import balanced_accuracy_score

import lesionlab
from lesionlab.errors import InputError
from lesionlab.training import members


def test_run_learns_and_writes_its_files(run):
    names = {path.name for path in run.out.iterdir()}
    assert {"plan.json", "split.csv", "predictions.csv", "metrics.json", "report.html", "model"} <= names
    split, predictions = (pd.read_csv(run.out / name) for name in ("split.csv", "predictions.csv"))
    metrics = json.loads((run.out / "metrics.json").read_text())
    assert list(split) == ["image", "group", "part"]
    assert ",".join(predictions) == (
        "image,prediction,p_bcc,p_mel,p_nv,p_vasc,status,reason,p_malignant,flagged,most_probable,label,lesion"
    )
    assert list(predictions["image"]) == list(split["image"][split["part"] == "test"])
    assert np.allclose(predictions["p_malignant"], predictions["p_bcc"] + predictions["p_mel"])
    recomputed = balanced_accuracy_score(predictions["label"], predictions["prediction"])
    assert metrics["balanced_accuracy"]["value"] == pytest.approx(recomputed)
    assert metrics["macro_auc"]["value"] > 0.85
    assert "synthetic" in (run.out / "report.html").read_text()


def test_model_files_contain_no_id_and_no_path(run, lesions):
    for path in (run.out / "model").iterdir():
        assert not re.search(b"SYN_|site-packages|" + re.escape(bytes(lesions.parent)), path.read_bytes())


def test_fixed_epochs_and_seed_are_deterministic(lesions, tiny_options, tmp_path):
    def train_and_read_predictions(name, seed):
        lesionlab.train(lesions, out=tmp_path / name, epochs=2, seed=seed, cache=False, **tiny_options)
        return (tmp_path / name / "predictions.csv").read_bytes()

    first, repeated, reseeded = map(train_and_read_predictions, "abc", (3, 3, 4), strict=True)
    assert first == repeated != reseeded


@pytest.mark.parametrize("method", ["finetune", "knn"])
def test_shuffled_labels_give_chance_auc_although_lesions_repeat(
    method, lesions, read_synthetic_table, tiny_options, tmp_path
):
    table = read_synthetic_table(lesions)
    lesion_ids = table["lesion_id"].unique()
    shuffled = dict(zip(lesion_ids, np.random.default_rng(0).permutation(["a", "b"] * 100), strict=True))
    table["dx"] = table["lesion_id"].map(shuffled)
    options = tiny_options if method == "finetune" else {}
    run = lesionlab.train(table, out=tmp_path, method=method, epochs=15, split="50/10/40", **options)
    assert run.metrics["macro_auc"]["low"] < 0.5 < run.metrics["macro_auc"]["high"]


def test_test_labels_do_not_affect_the_model(lesions, read_synthetic_table, tiny_options, tmp_path):
    table = (
        read_synthetic_table(lesions)
        .drop_duplicates("lesion_id")
        .assign(split=["train"] * 160 + ["test"] * 40)
    )
    changed = table.copy()
    changed.loc[changed["split"] == "test", "dx"] = np.roll(table["dx"].tail(40), 1)
    for name, data in (("a", table), ("b", changed)):
        lesionlab.train(data, out=tmp_path / name, epochs=1, cache=False, **tiny_options)
    for path in (tmp_path / "a" / "model").glob("[!c]*"):  # Skips card.md, which has test metrics.
        assert path.read_bytes() == (tmp_path / "b" / "model" / path.name).read_bytes()


def test_class_directories_with_leakage_a_rare_class_and_a_corrupt_file(
    lesions, read_synthetic_table, tiny_options, tmp_path
):
    table = read_synthetic_table(lesions).drop_duplicates("lesion_id").head(80)
    for index, row in enumerate(table.itertuples()):
        directory = tmp_path / "data" / ("train" if index < 60 else "test") / row.dx
        directory.mkdir(parents=True, exist_ok=True)
        shutil.copy(row.path, directory)
    train_directory, leaked = tmp_path / "data" / "train", table.iloc[-1]
    ImageOps.mirror(Image.open(leaked["path"])).save(train_directory / leaked["dx"] / "copy.png")
    (train_directory / "nv" / "broken.jpg").write_text("not an image")
    (train_directory / "df").mkdir()
    shutil.copy(read_synthetic_table(lesions)["path"].iloc[-1], train_directory / "df" / "only.jpg")

    run = lesionlab.train(tmp_path / "data", out=tmp_path / "run", epochs=1, **tiny_options)
    reasons = dict(pd.read_csv(run.out / "left_out.csv").to_numpy())
    assert "given test part" in reasons[f"train/{leaked['dx']}/copy.png"]
    assert "too few groups" in reasons["train/df/only.jpg"]
    assert run.predictions.set_index("image")["status"]["train/nv/broken.jpg"] == "unreadable"
    assert (run.metrics["images"], run.metrics["unreadable"]) == (20, 1)
    assert "may be too high" in (run.out / "report.html").read_text()


def test_head_ablation_reuses_cached_networks(lesions, tmp_path, monkeypatch):
    options = {"method": "attention-fusion", "backbones": "test_resnet", "size": 32, "pretrained": False}
    lesionlab.train(lesions, out=tmp_path / "full", epochs=1, **options)
    fit_log, fit_network = [], members.fit_network
    monkeypatch.setattr(members, "fit_network", lambda *a, **k: fit_log.append(1) or fit_network(*a, **k))
    lesionlab.train(lesions, out=tmp_path / "no-kpca", epochs=1, without="kpca", **options)
    assert not fit_log
    lesionlab.train(lesions, out=tmp_path / "other-split", epochs=1, seed=1, **options)
    assert fit_log


def test_costs_determine_predictions_and_metrics_are_reported_by_image_type(
    lesions, read_synthetic_table, tmp_path
):
    costs = pd.DataFrame(1 - np.eye(4), *[["bcc", "mel", "nv", "vasc"]] * 2)
    costs.loc["mel"] *= 1e6
    costs.to_csv(tmp_path / "costs.csv")
    table = read_synthetic_table(lesions).assign(
        image_type=lambda rows: np.where(rows.index % 2, "clinical", "dermoscopic")
    )
    run = lesionlab.train(table, out=tmp_path / "run", method="metadata", costs=tmp_path / "costs.csv")
    assert set(run.predictions["prediction"]) == {"mel"}
    assert run.metrics["expected_cost"] == pytest.approx((run.predictions["label"] != "mel").mean())
    assert sum(group["images"] for group in run.metrics["by_image_type"].values()) == run.metrics["images"]


def test_insufficient_time_limit_gives_a_model_and_a_warning(lesions, tiny_options, tmp_path):
    run = lesionlab.train(lesions, out=tmp_path, minutes=1e-5, **tiny_options)
    assert any("more than --minutes" in warning for warning in run.warnings)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"minutes": 1, "epochs": 1}, "not both"),
        ({"minutes": 0}, "greater than 0"),
        ({"seed": -1}, "must be between"),
        ({"device": "cuda:99"}, "not present"),
        ({"epoch": 1}, "no option epoch"),
    ],
)
def test_invalid_options_create_no_output(options, message, lesions, tmp_path):
    with pytest.raises(InputError, match=message):
        lesionlab.train(lesions, out=tmp_path / "run", **options)
    assert not list(tmp_path.iterdir())


def test_real_images_with_pretrained_weights(real_data, tmp_path):
    options = {"backbone": "mobilenetv3_large_100.ra_in1k", "size": 128}
    run = lesionlab.train(real_data / "isic2020-subset", out=tmp_path / "run", epochs=2, **options)
    assert run.metrics["macro_auc"]["value"] > 0.75
    split = pd.read_csv(run.out / "split.csv")
    table = pd.read_csv(real_data / "isic2020-subset" / "train.csv").merge(
        split, left_on="image_name", right_on="image"
    )
    assert (table.groupby("patient_id")["part"].nunique() == 1).all()
    official = lesionlab.evaluate(real_data / "isic2018-validation", model=run, out=tmp_path / "official")
    assert (official.metrics["images"], official.metrics["excluded_as_seen"]) == (193, 0)


def test_age_is_fused_where_it_helps_and_saved_with_the_model(
    lesions, read_synthetic_table, tiny_options, tmp_path
):
    table = read_synthetic_table(lesions)
    table["age"] = table["dx"].map({"nv": 20, "mel": 80}).fillna(50)
    run = lesionlab.train(table, out=tmp_path / "run", epochs=1, split="60/30/10", **tiny_options)
    paths = [lesions / "images" / f"{image}.jpg" for image in run.predictions["image"]]
    fused = lesionlab.predict(paths, model=run, metadata=table).table["p_mel"]
    assert np.allclose(fused, run.predictions["p_mel"].astype(float), atol=1e-5)
    gain = fused - lesionlab.predict(paths, model=run).table["p_mel"]
    assert (gain[run.predictions["label"] == "mel"] > 0).all()
    assert run.metrics["without_metadata"]["log_loss"]["value"] > run.metrics["log_loss"]["value"]


def test_test_where_holds_out_a_source_and_its_lesions(lesions, read_synthetic_table, tmp_path):
    table = read_synthetic_table(lesions)
    table["clinic"] = np.where(np.arange(len(table)) % 5, "north", "south")
    run = lesionlab.train(table, out=tmp_path / "run", method="metadata", test_where="clinic=South")
    split = pd.read_csv(run.out / "split.csv")
    assert set(split["image"][split["part"] == "test"]) == set(table["image_id"][table["clinic"] == "south"])
    assert split.groupby("group")["part"].nunique().max() == 1
    with pytest.raises(InputError, match="selects every image"):
        lesionlab.train(table, out=tmp_path / "all", method="metadata", test_where="clinic=north,south")


def test_numpy_scalars_are_accepted_and_other_option_types_are_rejected(lesions, tmp_path):
    run = lesionlab.train(
        lesions, out=tmp_path / "run", method="metadata", seed=np.int64(1), epochs=np.int64(1)
    )
    assert json.loads((run.out / "plan.json").read_bytes())["seed"] == 1
    with pytest.raises(InputError, match=r"split is invalid; got tuple \(80, 10, 10\)"):
        lesionlab.train(lesions, out=tmp_path / "other", split=(80, 10, 10))


def test_fitted_head_rejects_a_validation_split_with_one_positive_group(
    lesions, read_synthetic_table, tmp_path
):
    table = read_synthetic_table(lesions).drop_duplicates("lesion_id")
    table = pd.concat([table[table["dx"] == "nv"], table[table["dx"] == "mel"].head(6)])
    with pytest.raises(InputError, match="two groups each"):
        lesionlab.train(table, out=tmp_path, method="multiscale-svm", epochs=1)
