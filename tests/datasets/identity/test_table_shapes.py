import os

import pandas as pd
import pytest

from lesionlab.datasets.readers.metadata import read_metadata
from lesionlab.datasets.readers.reader import read_dataset
from lesionlab.errors import InputError
from lesionlab.tables.writing import write_csv


@pytest.mark.parametrize("is_explicit", [False, True])
@pytest.mark.parametrize("restarts", [False, True])
def test_tables_of_lesions_and_patients_are_joined(cohort, read_tables, tmp_path, restarts, is_explicit):
    if restarts:
        cohort["lesion_id"] = [1, 1, 2, 2] * 6
    rows = read_tables(
        cohort["image"],
        {"labels": tmp_path / "lesions.csv"} if is_explicit else {},
        images=cohort.drop(columns=["diagnosis"] if restarts else ["diagnosis", "patient_id"]),
        lesions=cohort.drop(columns="image").drop_duplicates(),
        ages={"Patient No": cohort["patient_id"].unique(), "age": range(40, 46)},
    )
    assert list(rows["label"]) == list(cohort["diagnosis"]) and list(rows["image"]) == list(cohort["image"])
    assert list(rows["age"]) == [40 + row // 4 for row in range(24)] and rows["group"].nunique() == 6


def test_lesion_numbers_are_not_taken_for_file_names(read_tables):
    rows = read_tables(
        ["1.jpg", "2.jpg", "3.jpg"],
        images={"image": [1, 2, 3], "lesion_id": [2, 2, 1]},
        truth={"lesion_id": [1, 2], "dx": ["mel", "nv"]},
    )
    assert list(rows["label"]) == ["nv", "nv", "mel"]


@pytest.mark.parametrize(("name", "options"), [("{}/a.jpg", {}), ("{}_a.jpg", {"group_pattern": r"(P\d)_"})])
def test_a_table_of_patients_is_joined_through_paths(read_tables, name, options):
    table = {"patient": ["p2", "p1"], "dx": ["mel", "nv"]}
    assert list(read_tables([name.format("P1"), name.format("P2")], options, t=table)["label"]) == [
        "nv",
        "mel",
    ]


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        ({"clinic": ["a.jpg", "c.jpg"], "derm": ["b.jpg", ""]}, {}),
        ({"image_1": ["a", "c"], "image_2": ["b", "n/a"]}, {}),
        ({"image": ["a", "c"], "photo 2": ["b", ""]}, {}),
        ({"photos": ["a.jpg; b.jpg", "c.jpg"]}, {}),
        ({"left": ["a", "c"], "right": ["b", ""]}, {"image_column": "left,right"}),
    ],
)
def test_several_images_in_a_row(read_tables, columns, options):
    rows = read_tables(["a.jpg", "b.jpg", "c.jpg"], options, t={**columns, "dx": ["mel", "nv"]})
    assert list(rows["label"]) == ["mel", "mel", "nv"]
    assert list(pd.factorize(rows["group"])[0]) == [0, 0, 1]


@pytest.mark.parametrize("numbers", [[1, 2], [2, 1]])
def test_file_names_take_priority_over_row_numbers(read_tables, numbers):
    table = {"DDI_ID": numbers, "DDI_file": ["01.png", "02.png"], "x": 1, "y": 1, "disease": ["mel", "nv"]}
    assert list(read_tables(["01.png", "02.png"], t=table)["label"]) == ["mel", "nv"]


def test_a_shared_prefix_is_ignored(read_tables):
    table = {"my_study_file": ["a.jpg"], "my_study_dx": "nv", "my_study_age": 4, "my_study_sex": "f"}
    assert read_tables(["a.jpg"], t=table)[["label", "age", "sex"]].to_numpy().tolist() == [
        ["nv", 4, "female"]
    ]


def test_attribute_options(read_tables, tmp_path):
    table = {"image": ["a.jpg"], "dx": "nv", "age": 1, "x": 50, "y": "m", "z": "back"}
    options = {"age_column": "x", "sex_column": "Y", "site_column": "z"}
    expected = [[50, "male", "torso"]]
    assert read_tables(["a.jpg"], options, t=table)[["age", "sex", "site"]].to_numpy().tolist() == expected
    assert (
        read_metadata(pd.DataFrame(table), ["a.jpg"], [None], None, options)[["age", "sex", "site"]]
        .to_numpy()
        .tolist()
        == expected
    )
    with pytest.raises(InputError, match="no column 'w' for --sex-column"):
        read_dataset(tmp_path, sex_column="w")


def test_a_non_utf8_file_name_survives_a_table(tmp_path):
    (tmp_path / "data/nv").mkdir(parents=True)
    try:
        (tmp_path / "data/nv" / os.fsdecode(b"n\xe6vus.jpg")).touch()
    except OSError, UnicodeError:
        pytest.skip("the file system requires Unicode names")
    table = read_dataset(tmp_path / "data").table
    write_csv(table[["image", "path", "label"]], tmp_path / "t.csv")
    pd.testing.assert_frame_equal(read_dataset(tmp_path / "t.csv").table, table)
