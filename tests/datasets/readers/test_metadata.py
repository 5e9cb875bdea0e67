from pathlib import Path

import pandas as pd
import pytest

from lesionlab.datasets.lesions import name_lesions
from lesionlab.datasets.readers.metadata import read_metadata
from lesionlab.errors import InputError

TABLE = pd.DataFrame({"Photo": ["B", "7"], "Age": ["85+", "30"], "Gender": ["F", "m"], "Site": ["ear", ""]})


def test_rows_follow_the_images(tmp_path):
    images = ["sub/007.jpg", "absent.jpg", "b.PNG", "sub/007.jpg"]
    TABLE.to_csv(tmp_path / "m.csv", index=False)
    metadata = read_metadata(tmp_path / "m.csv", images, [tmp_path / "in" / name for name in images])
    assert metadata[["age", "sex", "site"]].fillna(-1).to_dict("list") == {
        "age": [30, -1, 85, 30],
        "sex": ["male", "", "female", "male"],
        "site": ["", "", "head/neck", ""],
    }


def test_images_without_files_match_by_id():
    assert read_metadata(TABLE, ["7", "b"], [None, None])["age"].tolist() == [30, 85]


def test_a_path_beside_the_table_does_not_hide_the_image(tmp_path):
    (tmp_path / "old").mkdir()
    (tmp_path / "old/a.jpg").touch()
    (tmp_path / "m.csv").write_text("image,path,age\na,old/a.jpg,50\n")
    assert read_metadata(tmp_path / "m.csv", ["a.jpg"], [tmp_path / "new/a.jpg"])["age"].tolist() == [50]


def test_tables_without_matching_images_or_attributes_are_rejected():
    with pytest.raises(InputError, match=r"none of the images, such as 'x\.jpg'"):
        read_metadata(TABLE, ["x.jpg"], [Path("x.jpg")])
    with pytest.raises(InputError, match="no age, sex or site"):
        read_metadata(TABLE[["Photo"]], ["b.jpg"], [None])


def test_ids_image_types_and_inputs_are_read_without_attributes():
    table = pd.DataFrame(
        {
            "patient_id": ["p1", "p2"],
            "lesion_id": "1",
            "dermoscopy": ["a.jpg", "c.jpg"],
            "close-up": ["b.jpg", ""],
        }
    ).assign(**{"Diameter MM": ["5", ""], "depth (cm)": "1"})
    images = ["c.jpg", "b.jpg", "absent.jpg", "a.jpg"]
    metadata = read_metadata(
        table, images, [None] * 4, "dermoscopy,close-up", inputs=["diameter_mm", "depth (mm)"]
    )
    assert name_lesions(metadata).tolist() == ["p2/1", "p1/1", "absent.jpg", "p1/1"]
    assert metadata["image_type"].tolist() == ["dermoscopy", "close-up", "", "dermoscopy"]
    assert metadata["inputs"].tolist() == [{}, {"diameter_mm": "5"}, {}, {"diameter_mm": "5"}]


@pytest.mark.parametrize(
    ("columns", "expected"), [({}, ["north/1", "south/1"]), ({"collection": "north"}, ["1", "1"])]
)
def test_lesion_ids_of_an_audit_table_are_scoped_by_collection(columns, expected):
    images = ["a.jpg", "b.jpg"]
    table = pd.DataFrame({"image": images, "path": images, "source": ["north", "south"]})
    table = table.assign(label="nv", patient="", lesion="1", group=["g00001", "g00002"], **columns)
    assert name_lesions(read_metadata(table, images, [None] * 2)).tolist() == expected


def test_a_table_may_list_a_single_lesion():
    images = [f"{number}.jpg" for number in range(6)]
    metadata = read_metadata(pd.DataFrame({"image": images, "lesion": "A"}), images, [None] * 6)
    assert set(name_lesions(metadata)) == {"A"}


def test_conflicting_input_values_are_rejected():
    table = pd.DataFrame({"image": "a.jpg", "diameter": ["5", "9"]})
    with pytest.raises(InputError, match="several values of 'diameter'"):
        read_metadata(table, ["a.jpg"], [None], inputs=["diameter"])


def test_equal_file_names_are_matched_by_patient_directory(tmp_path):
    table = pd.DataFrame({"patient": ["p1", "p2"], "image": "1.jpg", "age": [20, 80]})
    assert read_metadata(table, ["1.jpg"], [tmp_path / "p2" / "1.jpg"])["age"].tolist() == [80]
    with pytest.raises(InputError, match=r"'1\.jpg' has two ages"):
        read_metadata(table, ["1.jpg"], [tmp_path / "new" / "1.jpg"])


def test_options_name_columns_with_unrecognized_headers():
    table = pd.DataFrame({"image": ["a.jpg"], "A": [40], "B": ["f"], "C": ["back"]})
    options = {"age_column": "A", "sex_column": "B", "site_column": "C"}
    assert read_metadata(table, ["a.jpg"], [None], options=options).loc[
        0, ["age", "sex", "site"]
    ].tolist() == [
        40,
        "female",
        "torso",
    ]
