import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lesionlab.datasets.splits import (
    MAX_CLASS_COUNT,
    assign_splits,
    check_class_count,
    create_folds,
    parse_split_fractions,
)
from lesionlab.errors import InputError

FRACTIONS = (0.8, 0.1, 0.1)


def split_rows(labels, groups, splits=None, seed=0):
    splits = [""] * len(labels) if splits is None else splits
    return assign_splits(
        *(np.array(values, dtype=object) for values in (labels, groups, splits)), FRACTIONS, seed
    )


@st.composite
def generate_cohorts(draw):
    """Each class has at least three single-class groups; further groups mix classes, as patients do."""
    classes = "abcde"[: draw(st.integers(2, 5))]
    groups = [[name] * draw(st.integers(1, 9)) for name in classes for _ in range(3)]
    groups += draw(st.lists(st.lists(st.sampled_from(classes), min_size=1, max_size=30), max_size=40))
    return [label for group in groups for label in group], [
        index for index, group in enumerate(groups) for _ in group
    ]


@given(generate_cohorts(), st.integers(0, 99))
def test_no_group_crosses_splits_and_every_class_is_in_every_split(cohort, seed):
    labels, groups = cohort
    table = pd.DataFrame(
        {"label": labels, "group": groups, "part": split_rows(labels, groups, seed=seed).splits}
    )
    assert (table.groupby("group")["part"].nunique() == 1).all()
    assert all(set(splits) == {"train", "validation", "test"} for _, splits in table.groupby("label")["part"])
    assert list(table["part"]) == list(split_rows(labels, groups, seed=seed).splits)


@given(generate_cohorts())
def test_folds_hold_out_each_row_once_and_keep_groups_whole(cohort):
    labels, groups = map(np.array, cohort)
    pairs = create_folds(labels, groups, 5, seed=0)
    assert sorted(np.concatenate([held_out for _, held_out in pairs])) == list(range(len(labels)))
    assert not any(set(groups[fit]) & set(groups[held_out]) for fit, held_out in pairs)


def test_splits_are_stratified_and_depend_on_the_seed():
    rng = np.random.default_rng(0)
    groups = rng.integers(0, 1000, 8000)
    labels = rng.choice(["nv", "mel", "df"], 8000, p=[0.88, 0.1, 0.02])
    splits = split_rows(labels, groups).splits
    fractions = pd.crosstab(labels, splits, normalize="index")[["train", "validation", "test"]]
    assert np.abs(fractions - list(FRACTIONS)).max(axis=None) < 0.015
    assert (splits != split_rows(labels, groups, seed=1).splits).mean() > 0.2


@pytest.mark.parametrize("seed", range(5))
def test_a_patient_with_half_the_images_is_assigned_to_training(seed):
    splits = split_rows(["a", "b"] * 100, [0] * 100 + list(range(1, 101)), seed=seed).splits
    assert set(splits[:100]) == {"train"}
    assert (splits == "test").sum() == (splits == "validation").sum() == 20


def test_a_class_with_two_groups_is_excluded():
    result = split_rows(["a", "b"] * 10 + ["rare"] * 3, [*range(20), 20, 20, 21])
    assert list(result.splits[20:]) == [""] * 3
    assert "class rare has too few groups to split (2;" in result.reasons[-1]


def test_error_names_the_rare_class_if_fewer_than_two_remain():
    with pytest.raises(InputError, match="class mel has too few groups"):
        split_rows(["nv"] * 10 + ["mel"], range(11))


@pytest.mark.parametrize("name", ["test", "validation"])
def test_a_predefined_split_is_kept_and_leaking_rows_are_excluded(name):
    result = split_rows(["a", "b"] * 12, [*range(20), 0, 21, 22, 23], ["train"] * 20 + [name] * 4)
    assert list(result.splits[20:]) == ["test"] * 4
    assert result.splits[0] == "" and "given" in result.reasons[0]
    assert set(result.splits[1:20]) == {"train", "validation"}


@pytest.mark.parametrize("text", ["80/20", "80/20/0", "80/10/20", "a/b/c"])
def test_invalid_fractions_are_rejected(text):
    with pytest.raises(InputError, match="three percentages"):
        parse_split_fractions(text)


def test_a_predefined_validation_split_gets_its_missing_class():
    labels = np.array(["nv"] * 30 + ["mel"] * 12, dtype=object)
    predefined = np.array(["validation"] * 5 + ["train"] * 20 + ["test"] * 7 + ["train"] * 10, dtype=object)
    splits = assign_splits(labels, np.arange(42), predefined, FRACTIONS, 0).splits
    assert list(splits[splits != predefined]) == ["validation"] and list(labels[splits != predefined]) == [
        "mel"
    ]
    with pytest.raises(InputError, match="Class mel has too few groups"):
        assign_splits(labels, np.minimum(np.arange(42), 32), predefined, FRACTIONS, 0)


def test_class_limit_counts_only_classes_that_can_be_split():
    names = np.array([f"S{index}" for index in range(MAX_CLASS_COUNT + 1)], dtype=object)
    check_class_count(names)
    labels = names.repeat(3)
    with pytest.raises(InputError, match=r"1,001 classes.*--label-column"):
        assign_splits(labels, np.arange(len(labels)), np.full(len(labels), ""), (0.8, 0.1, 0.1), 0)
