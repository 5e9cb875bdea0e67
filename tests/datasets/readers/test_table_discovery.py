import pandas as pd
import pytest

from lesionlab.datasets.readers.reader import read_dataset
from lesionlab.errors import InputError

IMAGES = dict.fromkeys(["a.jpg", "b.jpg", "c.jpg", "d.jpg"], "")
LABELS = {"meta.csv": "image,dx,patient|a,mel,P1|b,nv,P2|c,mel,P3|d,nv,P4"}
SPLITS = ["train", "test", "validation", "train"]


@pytest.fixture
def write_files(tmp_path):
    """Write files whose lines are separated by `|`. An image contains its own name."""

    def write_to_directory(files, directory=""):
        for name, text in files.items():
            path = tmp_path / directory / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text.replace("|", "\n") or str(path), encoding="utf-8")
        return tmp_path / directory

    return write_to_directory


def read_column(root, name="label", **options):
    return read_dataset(root, **options).table[name].tolist()


@pytest.mark.parametrize(
    "files",
    [
        {
            "train_indexes.csv": "indexes|0|3",
            "valid_indexes.csv": "indexes|2",
            "test_indexes.csv": "indexes|1",
        },
        {"train_idx.txt": "1|4", "val_idx.txt": "3", "test_idx.txt": "2"},
        {"splits/train.txt": "a.jpg|d.jpg", "splits/val.txt": "c.jpg", "splits/test.txt": "b.jpg"},
        {"val.csv": "image|c", "test.csv": "image|b", "test_log.txt": "loss, 1|accuracy, 2"},
        {"train.txt": "p1|p4", "val.txt": "p3", "test.txt": "p2"},
        {"val.csv": "patient_id|P3", "test.csv": "patient_id|P2"},
    ],
)
def test_split_files_define_the_splits(write_files, files):
    root = write_files(IMAGES | LABELS | files)
    assert read_column(root, "part") == SPLITS
    assert read_column(root) == ["mel", "nv", "mel", "nv"]


@pytest.mark.parametrize(("train", "test"), [(",0|0,0|1,3", ",0|0,1|1,2"), ("0|0|3", "0|1|2")])
def test_row_numbers_saved_from_a_pandas_series(write_files, train, test):
    root = write_files(IMAGES | LABELS | {"train_idx.csv": train, "test_idx.csv": test})
    assert read_column(root, "part") == ["train", "test", "test", "train"]


def test_split_files_beside_a_table_and_with_class_directories(write_files):
    lists = {"val.txt": "c", "test.txt": "b"}
    assert read_column(write_files(IMAGES | LABELS | lists, "table") / "meta.csv", "part") == SPLITS
    root = write_files(
        dict.fromkeys(["mel/a.jpg", "mel/b.jpg", "nv/c.jpg", "nv/d.jpg"], "") | lists, "classes"
    )
    assert read_column(root, "part") == SPLITS
    assert read_column(root, "part", labels=[root / name for name in lists]) == SPLITS


@pytest.mark.parametrize(
    "files",
    [
        {"train_1.txt": "a|b", "test_1.txt": "c|d", "train_2.txt": "c|d", "test_2.txt": "a|b"},
        {"test_notes.txt": "To do|Check the lighting"},
    ],
)
def test_folds_and_unrelated_text_files_define_no_splits(write_files, files):
    assert read_column(write_files(IMAGES | LABELS | files), "part") == [""] * 4


def test_row_numbers_with_an_unknown_start_are_rejected(write_files):
    with pytest.raises(InputError, match="from 0 or 1"):
        read_dataset(write_files(IMAGES | LABELS | {"test_indexes.csv": "indexes|1|2"}))


def test_numbers_that_may_be_rows_or_image_ids_are_rejected(write_files):
    files = {"0.jpg": "", "1.jpg": "", "t.csv": "image,dx|1,mel|0,nv", "test_index.txt": "0"}
    with pytest.raises(InputError, match="image ids or rows"):
        read_dataset(write_files(files))


@pytest.mark.parametrize(
    "supplement",
    [
        "image,lesion_id,iddx_1,iddx_3|a,L1,Malignant,Melanoma in situ|b,L2,Benign,Nevus",
        "image,lesion_id,diagnosis|a,L1,Melanoma in situ|b,L2,Blue nevus",
    ],
)
@pytest.mark.parametrize("name", ["A_Supplement.csv", "metadata.csv"])
def test_supplement_adds_ids_but_no_labels(write_files, name, supplement):
    root = write_files(IMAGES | {"GroundTruth.csv": "image,malignant|a,1|b,0", name: supplement})
    assert (read_column(root), read_column(root, "lesion")) == (["1", "0"], ["L1", "L2"])


def test_conflict_in_the_classes_of_the_ground_truth_is_rejected(write_files):
    files = {"labels.csv": "image,dx|a,mel|b,nv", "reviewed.csv": "image,dx|a,nv|b,nv"}
    with pytest.raises(InputError, match="two labels"):
        read_dataset(write_files(IMAGES | files))


def test_table_of_other_images_keeps_its_labels(write_files):
    files = {"labels.csv": "image,dx|a,mel|b,nv", "more.csv": "image,dx|c,bcc|d,df"}
    assert read_column(write_files(IMAGES | files)) == ["mel", "nv", "bcc", "df"]


@pytest.mark.parametrize("column", ["Clinical Diagnosis", "Kategorie"])
def test_discovered_labels_never_replace_an_unrecognized_explicit_column(write_files, column):
    root = write_files(IMAGES | LABELS | {"coded.txt": f"image\t{column}|a\t0|b\t1|c\t2|d\t2"})
    with pytest.raises(InputError, match=f"--label-column, such as '{column}'"):
        read_dataset(root, labels=root / "coded.txt")
    assert read_column(root, labels=root / "coded.txt", label_column=column) == ["0", "1", "2", "2"]


def test_explicit_ids_and_splits_combine_with_discovered_labels(write_files):
    files = {
        "meta.csv": "image,dx,split|a,mel,test|b,nv,train|c,nv,train",
        "ids.csv": "image,patient,clinic,split|a,P1,x,train|b,P2,x,test|c,P3,y,val",
    }
    root = write_files(IMAGES | files)
    assert read_column(root, "part", labels=root / "ids.csv") == SPLITS[:3]


def test_linked_directories_keep_their_tables(write_files, tmp_path):
    (tmp_path / "data").mkdir()
    for clinic, label in {"graz": "mel", "wien": "nv"}.items():
        target = write_files({"1.jpg": "", "labels.csv": f"file,dx|1.jpg,{label}"}, f"store/{label}_images")
        (tmp_path / "data" / clinic).symlink_to(target)
    assert read_column(tmp_path / "data") == ["mel", "nv"]


@pytest.mark.parametrize(("column", "options"), [("MRN", {}), ("ward", {"group_column": "ward"})])
def test_error_value_in_an_id_column_is_rejected(write_files, column, options):
    root = write_files(IMAGES | {"t.csv": f"image,dx,{column}|a,mel,7|b,nv,#REF!"})
    with pytest.raises(InputError, match=f"'{column}' contains the spreadsheet error #REF!"):
        read_dataset(root, **options)


def test_uncalculated_column_is_rejected_only_if_it_may_be_the_patient_id(write_files):
    root = write_files(IMAGES)
    table = pd.DataFrame({"image": ["a", "b"], "dx": ["mel", "nv"], "xyz": ["=A2", "=A3"]})
    table.to_excel(root / "t.xlsx", index=False)
    with pytest.raises(InputError, match="'xyz' contains formulas"):
        read_dataset(root)
    table.assign(patient_id=["P1", "P2"]).to_excel(root / "t.xlsx", index=False)
    assert read_column(root) == ["mel", "nv"]
