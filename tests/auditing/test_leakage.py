import numpy as np
import pandas as pd
import pytest

from lesionlab.auditing.leakage import (
    count_predefined_split_leaks,
    estimate_random_split_leakage,
    find_label_leakage_columns,
)


def test_expected_leakage_matches_simulated_splits():
    rng = np.random.default_rng(0)
    groups = rng.integers(1500, size=1000)
    simulated = [np.isin(order[:200], order[200:]).mean() for order in map(rng.permutation, [groups] * 200)]
    assert estimate_random_split_leakage(groups) == pytest.approx(np.mean(simulated), abs=0.01)
    assert estimate_random_split_leakage(np.arange(10)) == 0


def test_predefined_split_leaks_are_counted():
    splits = np.array(["train", "train", "validation", "test", "test"])
    leaks = count_predefined_split_leaks(splits, np.array(["a", "b", "c", "a", "c"]))
    assert leaks.to_numpy().tolist() == [["validation", 1, 0], ["test", 2, 1]]


def test_only_leaking_columns_are_reported():
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(400), 6)
    is_melanoma, noise = (rng.random(400) < 0.3)[groups], rng.random((3, 400))[:, groups]
    labels = np.where(is_melanoma, "mel", "nv")
    columns = pd.DataFrame(
        {
            "dx": np.char.upper(labels),
            "lesion": groups,
            "image": np.arange(len(groups)),
            "age": (noise[0] * 90).round(),
            "sex": np.where(noise[1] < 0.5, "m", "f"),
            "empty": "",
            "thickness": np.where(is_melanoma, noise[0].round(3).astype(str), ""),
            "report": np.where(is_melanoma, np.char.add("letter ", groups.astype(str)), ""),
            "score": (noise[0] + 0.7 * is_melanoma).round(3),
            "confirmed": np.where(~is_melanoma & (noise[2] < 0.25), "follow-up", "biopsy"),
        }
    ).astype(str)
    findings = find_label_leakage_columns(columns, labels, groups).set_index("column")
    assert set(findings.index) == {"thickness", "report", "score", "confirmed"}
    assert findings.loc["report", "explained"] > 0.95
    follow_up_count = (columns["confirmed"] == "follow-up").sum()
    assert findings.loc["confirmed", "sure_values"] == [("follow-up", "nv", follow_up_count)]


def test_class_imbalance_is_not_reported_as_leakage():
    rng = np.random.default_rng(0)
    risk = np.repeat([0.008, 0.03], 10_000)
    labels = np.where(rng.random(20_000) < risk, "mel", "nv")
    assert find_label_leakage_columns(
        pd.DataFrame({"sex": risk.astype(str)}), labels, np.arange(20_000)
    ).empty


@pytest.mark.parametrize("label", ["", "nv"])
def test_fewer_than_two_classes_give_no_leakage(label):
    assert find_label_leakage_columns(
        pd.DataFrame({"x": ["a", "b"]}), np.array([label] * 2), np.arange(2)
    ).empty
