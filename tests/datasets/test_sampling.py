import json

import numpy as np
import pandas as pd
import pytest

import lesionlab
from lesionlab.datasets import sampling
from lesionlab.datasets.dataset import COLUMNS, Dataset
from lesionlab.datasets.groups import assign_groups
from lesionlab.datasets.sampling import subsample_dataset
from lesionlab.pipeline import subsampling

FRACTIONS = (0.8, 0.1, 0.1)


@pytest.fixture
def large_dataset():
    rng, count = np.random.default_rng(0), 40_000
    table = pd.DataFrame("", range(count), list(COLUMNS)).assign(
        image=np.arange(count).astype(str),
        label=rng.choice(["nv", "bkl", "mel"], count, p=[0.9, 0.095, 0.005]),
        # Chains of rows, in which each is linked to the next by a different id type.
        patient=(np.arange(count) // 2).astype(str),
        link=[f"{row // 8}-{(row % 8 + 1) // 2}" for row in range(count)],
    )
    return Dataset(table, table[[]])


def test_rare_classes_are_kept_and_the_test_split_is_stratified(large_dataset):
    table = subsample_dataset(large_dataset, FRACTIONS, 2000, 3000, 0).table
    is_test = table["part"] == "test"
    test_labels, fit_labels = table["label"][is_test], table["label"][~is_test]
    assert (table["label"] == "mel").sum() == (large_dataset.table["label"] == "mel").sum()
    assert len(test_labels) == pytest.approx(2000, rel=0.05) and len(fit_labels) == pytest.approx(
        3000, abs=10
    )
    assert (test_labels == "nv").mean() == pytest.approx(0.9, abs=0.01)
    expected_groups = table["image"].astype(int).to_numpy() // 8
    assert np.array_equal(pd.factorize(assign_groups(table))[0], pd.factorize(expected_groups)[0])
    assert table.groupby(expected_groups)["part"].nunique().max() == 1


def test_a_predefined_test_split_is_not_subsampled(large_dataset):
    large_dataset.table["part"] = np.where(large_dataset.table.index < 8000, "validation", "train")
    table = subsample_dataset(large_dataset, FRACTIONS, 2000, 3000, 0).table
    assert (table["part"] == "validation").sum() == 8000 and len(table) < 11_020
    assert (
        sum(subsample_dataset(large_dataset, FRACTIONS, 2000, 3000, 0).population_counts.values()) == 32_000
    )


def test_an_identical_file_links_two_patients_even_if_it_is_dropped(large_dataset, tmp_path):
    for row in range(0, 4000, 8):
        (path := tmp_path / f"{row}.jpg").write_text(f"{row // 16:04}")
        large_dataset.table.loc[row, "path"] = str(path)
    table = subsample_dataset(large_dataset, FRACTIONS, 4000, 3000, 0).table
    table = table[table["image"].astype(int) < 4000]
    assert table.groupby(table["image"].astype(int) // 16)[["part", "link"]].nunique().max(axis=None) == 1


def test_a_file_without_ids_stays_linked_to_the_patient_of_its_dropped_copy(large_dataset, tmp_path):
    table, originals = large_dataset.table, np.arange(0, 4000, 8)
    for row in originals:
        (tmp_path / f"{row}.jpg").write_text(f"{row:04}")
    table.loc[[*originals, *originals + 4007], "path"] = [
        str(tmp_path / f"{row}.jpg") for row in originals
    ] * 2
    table.loc[originals + 4007, ["patient", "link", "label"]] = ["", "", "mel"]
    sample = subsample_dataset(large_dataset, FRACTIONS, 4000, 3000, 0).table
    groups = pd.Series(assign_groups(sample), sample["image"].astype(int))
    rows = [row for row in range(0, 4000, 8) if row not in groups and row + 1 in groups]
    assert rows and all(groups[row + 1] == groups[row + 4007] for row in rows)


def test_a_single_class_group_is_kept_or_dropped_entirely(large_dataset):
    large_dataset.table["label"] = large_dataset.table["label"].to_numpy()[::8].repeat(8)
    table = subsample_dataset(large_dataset, FRACTIONS, 2000, 3000, 0).table
    assert len(table) < 5100 and set(table["link"].value_counts()) == {8}


def test_a_short_run_subsamples_warns_and_keeps_the_prevalence(
    lesions, read_synthetic_table, tiny_options, tmp_path, monkeypatch
):
    for module, name in (
        (sampling, "MIN_IMAGES_PER_CLASS"),
        (subsampling, "MIN_IMAGES_PER_CLASS"),
        (subsampling, "MIN_TEST_IMAGES"),
    ):
        monkeypatch.setattr(module, name, 40)
    monkeypatch.setattr(subsampling, "_measure_decode_seconds", lambda *_: 1.0)
    table = read_synthetic_table(lesions)
    table["dx"] = np.where(pd.factorize(table["lesion_id"])[0] % 6, "nv", "mel")
    run = lesionlab.train(table, out=tmp_path, minutes=0.1, **tiny_options)
    assert any(f"of the {len(table)} images" in warning for warning in run.warnings)
    assert (pd.read_csv(tmp_path / "left_out.csv")["reason"] == sampling.UNSAMPLED_REASON).sum() > 100
    prevalence = (table["dx"] == "mel").mean()
    assert json.loads((tmp_path / "model/model.json").read_text())["prior"][0] == pytest.approx(
        prevalence, abs=0.02
    )
    assert run.predictions["p_mel"].mean() == pytest.approx(prevalence, abs=0.1)
