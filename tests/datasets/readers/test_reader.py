import csv
from collections import Counter

import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from lesionlab.datasets.dataset import COLUMNS
from lesionlab.datasets.readers.reader import read_dataset
from lesionlab.errors import InputError
from lesionlab.tables.writing import write_csv

THREE_IMAGES = "a.jpg b.jpg c.jpg"


@pytest.fixture
def write_dataset(tmp_path):
    """Write placeholder files with image names, and tables whose rows are separated by `|`."""

    def write_files(images, **tables):
        files = {name: name for name in images.split()}
        files |= {f"{name.replace('__', '/')}.csv": text.replace("|", "\n") for name, text in tables.items()}
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path

    return write_files


def get_column(data, name="label"):
    return data.table[name].tolist()


def test_clinic_spreadsheet_is_normalized(write_dataset):
    table = (
        "Skin clinic||Photo ID;Patient No.;DIAGNOSIS;Age (years);Sex;Location"
        "|9; p 1;melanoma ;85+;M;Back|007.JPG;P1;Melanoma;45,5;female;|8;n/a;Odd one;;;ear"
        "|10;-;Melanoma;old;;|11;P2;;;;|12;P2;Melanoma;;;"
    )
    root = write_dataset(
        "x/007.jpg x/008.jpg y/009.png 010.jpg 011.jpg extra.jpg 007_segmentation.png", t=table
    )
    data = read_dataset(root)
    assert tuple(data.table) == COLUMNS
    assert get_column(data, "image") == ["007.JPG", "10", "8", "9"]
    assert get_column(data, "path")[0] == str(root / "x/007.jpg")
    assert get_column(data) == ["Melanoma", "Melanoma", "Odd one", "Melanoma"]
    assert get_column(data, "patient") == ["P1", "", "", "P1"]
    assert data.table["age"].fillna(-1).tolist() == [45.5, -1, -1, 85]
    assert get_column(data, "sex") == ["female", "", "", "male"]
    assert data.columns["Location"].tolist() == ["", "", "ear", "Back"]
    assert dict(data.excluded.to_numpy()) == {
        "12": "row without an image file",
        "extra.jpg": "image without a row",
        "11": "no label",
    }
    assert data.malignant is None
    assert any("'old'" in note for note in data.notes)
    assert len(read_dataset(root, need_labels=False).table) == 5


def test_row_order_changes_nothing(write_dataset):
    rows = ["a,MEL,p1", "b,mel,P1", "c,nv,p2"]
    one, other = (
        read_dataset(write_dataset(THREE_IMAGES, t="|".join(["image,dx,patient", *r])))
        for r in (rows, rows[::-1])
    )
    pd.testing.assert_frame_equal(one.table, other.table)


@pytest.mark.parametrize(
    ("table", "labels"),
    [
        ("a,benign|b,malignant|c,benign", "benign malignant benign"),
        ("image,MEL,NV,UNK|a,1.0,0.0,0.0|b,0.0,1.0,0.0|c,0,1,0", "MEL NV NV"),
        ("image,MEL,NV|a,1e+00,0|b,,x|c,0,1|Total,1,2", "MEL NV NV"),
        ("Made by,Ann|image,Befund|a,Nevus|b,nevus.|c,Nevus", "Nevus Nevus Nevus"),
        ("image,MEL,NV,notes|a,1,0,|b,0,1,|c,0,1,|" + "z,0,1,|" * 9 + "y,1,0,blurred", "MEL NV NV"),
        ("image,red,blue|a,1,0|b,0,1|c,0,1", "red blue blue"),
        ("image,mel,nv,biopsy|a,1,0,1|b,0,1,1|c,0,1,0", "mel nv nv"),
        ("image,melanoma,seborrheic_keratosis|a,1,0|b,0,1|c,0,0", "melanoma seborrheic_keratosis nevus"),
        ("image,diagnosis,target|a,unknown,0|b,melanoma,1|c,nevus,0", "0 1 0"),
        ("nr,Bild,Befund|1,a,BCC|2,b,Naevus|3,c,BCC", "BCC Naevus BCC"),
        (
            "isic_id,diagnosis_1,diagnosis_3|a,Malignant,Melanoma in situ|b,Malignant,Melanoma Invasive"
            "|c,Benign,",
            "Melanoma Melanoma Benign",
        ),
    ],
)
def test_label_formats_are_detected(write_dataset, table, labels):
    assert get_column(read_dataset(write_dataset(THREE_IMAGES, t=table))) == labels.split()


@pytest.mark.parametrize(
    ("images", "labels", "splits"),
    [
        ("mel/1.jpg nv/1.jpg masks/1.png", "mel nv", ["", ""]),
        ("test/mel/1.jpg train/nv/1.jpg val/nv/1.jpg", "mel nv nv", ["test", "train", "validation"]),
        ("red/test/1.jpg tan/train/1.jpg", "red tan", ["test", "train"]),
        ("set/train/red/p1/1.jpg set/train/tan/p2/1.jpg test/2.jpg", "red tan", ["", ""]),
        ("p1/mel/1.jpg p2/nv/1.jpg", "mel nv", ["", ""]),
        ("benign/nv/1.jpg malignant/bcc/1.jpg", "nv bcc", ["", ""]),
    ],
)
def test_class_directories_provide_labels_and_splits(write_dataset, images, labels, splits):
    data = read_dataset(write_dataset(images))
    assert (get_column(data), get_column(data, "part")) == (labels.split(), splits)


def test_directory_without_labels(write_dataset):
    root = write_dataset("images_part_1/a.jpg images_part_2/b.jpg")
    assert get_column(read_dataset(root, need_labels=False)) == ["", ""]
    with pytest.raises(InputError, match="no labels"):
        read_dataset(root)


def test_splits_are_read_from_a_column(write_dataset):
    root = write_dataset(THREE_IMAGES, t="image,dx,split|a,nv,Valid|b,nv,TEST|c,mel,")
    assert get_column(read_dataset(root), "part") == ["validation", "test", "train"]


def test_per_split_tables_may_reuse_ids(write_dataset):
    root = write_dataset("train/1.jpg test/1.jpg", train="image,dx|1,nv", test="image,dx|1,mel")
    rows = read_dataset(root).table[["image", "label", "part"]].to_numpy().tolist()
    assert rows == [["test/1.jpg", "mel", "test"], ["train/1.jpg", "nv", "train"]]


def test_explicit_labels_take_priority_and_other_tables_add_ids(write_dataset):
    root = write_dataset(
        "d/a.jpg d/b.jpg d/c.jpg",
        d__local="image,dx,age|a,nv,30|b,nv,40|c,nv,50",
        t__labels="image,dx|a,mel|b,bcc",
        t__groups="image,lesion_id,dx,sex|a,L1,df,m|b,L1,df,m",
    )
    data = read_dataset(root / "d", labels=root / "t/labels.csv")
    assert data.table[["label", "lesion", "age", "sex"]].to_numpy().tolist() == [
        ["mel", "L1", 30, ""],
        ["bcc", "L1", 40, ""],
    ]
    assert [path.name for path in data.table_paths] == ["labels.csv", "local.csv", "groups.csv"]


def test_links_are_transitive(write_dataset):
    root = write_dataset(
        f"{THREE_IMAGES} d.jpg",
        t="image,dx,visit|a,nv,v1|b,nv,V1|c,nv,|d,nv,unknown",
        duplicates="image_name_1,image_name_2|b,absent|absent,c",
    )
    a, b, c, d = get_column(read_dataset(root, group_column="Visit"), "link")
    assert a == b == c != d == ""


def test_explicit_duplicates_list_keeps_directory_labels(write_dataset):
    root = write_dataset("d/mel/a.jpg d/nv/b.jpg", duplicates="image,duplicate_of|a,b")
    data = read_dataset(root / "d", labels=root / "duplicates.csv")
    assert (get_column(data), get_column(data, "link")) == (["mel", "nv"], ["link 0", "link 0"])


def test_an_image_with_two_patient_ids_links_both(write_dataset):
    root = write_dataset(THREE_IMAGES, t="image,dx,patient|a,nv,1|b,nv,2|c,nv,3", u="image,patient|a,x|b,x")
    a, b, c = get_column(read_dataset(root), "link")
    assert a == b != c


def test_lesions_numbered_per_patient_are_scoped(write_dataset):
    root = write_dataset(THREE_IMAGES, t="image,dx,patient,lesion|a,nv,P,1|b,nv,P,1|c,nv,Q,1")
    assert get_column(read_dataset(root), "lesion") == ["P/1", "P/1", "Q/1"]


def test_group_pattern(write_dataset):
    data = read_dataset(write_dataset("P1/red/a.jpg P2/tan/a.jpg"), group_pattern=r"(P\d+)/")
    assert (get_column(data, "patient"), get_column(data)) == (["P1", "P2"], ["red", "tan"])


def test_dicom_tags_fill_blanks_only(write_dataset, monkeypatch):
    tags = {"patient": "P9", "age": "70", "sex": "F", "site": "CHEST"}
    monkeypatch.setattr("lesionlab.datasets.vocabulary.attributes.read_tags", lambda path: tags)
    data = read_dataset(write_dataset("a.dcm b.dcm b.jpg", t="image,dx,age|a,nv,30|b,mel,40"))
    assert data.table[list(tags)].to_numpy().tolist() == [["P9", 30, "female", "torso"], ["", 40, "", ""]]


@pytest.mark.parametrize("prefix", ["..\\d\\", "../d/", "{root}/d/"])
def test_table_of_paths_anywhere(write_dataset, prefix):
    root = write_dataset("d/p1/a.jpg d/p2/a.jpg")
    prefix = prefix.format(root=root)
    write_dataset("", t__t=f"file,dx|{prefix}p1/a.jpg,mel|{prefix}p2/a.jpg,nv")
    assert get_column(read_dataset(root / "t/t.csv"), "path") == [str(root / f"d/p{i}/a.jpg") for i in (1, 2)]


def test_paths_of_another_machine(write_dataset):
    root = write_dataset(
        "p1/a.jpg p2/a.jpg p4/b.jpg", t=r"path,dx|C:\x\p1\a.jpg,mel|C:\x\p2\a.jpg,nv|C:\x\p3\b.jpg,df"
    )
    assert get_column(read_dataset(root)) == ["mel", "nv"]


def test_a_missing_file_does_not_match_another_directory(write_dataset):
    root = write_dataset("p1/a.jpg p2/b.jpg", t="path,dx|p1/a.jpg,mel|p3/b.jpg,nv")
    assert get_column(read_dataset(root)) == ["mel"]


def test_dataframe(write_dataset, monkeypatch):
    root = write_dataset(THREE_IMAGES)
    data = read_dataset(pd.DataFrame({"path": [root / "a.jpg", root / "b.jpg"], "target": [1.0, 0.0]}))
    assert (get_column(data), data.malignant, len(data.excluded)) == (["1", "0"], ("1",), 0)
    monkeypatch.chdir(root)
    assert get_column(read_dataset(pd.DataFrame({"image": ["c"], "dx": ["nv"]})), "path") == [
        str(root / "c.jpg")
    ]


def test_audit_table_round_trips_and_outputs_are_not_read_as_labels(write_dataset):
    root = write_dataset("-a.jpg b.jpg", t="image,target,patient,age,site|-a,1,=P,4,back|b,0,,,")
    first = read_dataset(root)
    write_dataset(
        "audit/report.html",
        scores="image,label,prediction,status,reason|b,nv,nv,ok,",
        sample_submission="image,target|-a,0",
    )
    audited = first.table.assign(link=["g1", "g2"], case=["g1", "g2"])
    names = ["image", "path", "label", "patient", "lesion", "link", "age", "sex", "site"]
    write_csv(audited[names].rename(columns={"link": "group"}), root / "audit/dataset.csv")
    again = read_dataset(root / "audit/dataset.csv")
    pd.testing.assert_frame_equal(again.table, audited)
    assert again.malignant == ("1",)
    assert read_dataset(root).table_paths == first.table_paths


def test_where_merge_and_positive(write_dataset):
    root = write_dataset(THREE_IMAGES, t="image,dx,sex,clinic|a,mel,M,x|b,bcc,F,y|c,nv,M,z")
    assert get_column(read_dataset(root, where=["Clinic=X,y", "sex=male"]), "image") == ["a"]
    assert get_column(read_dataset(root, where="clinic!=x"), "image") == ["b", "c"]
    merged = read_dataset(root, merge="bad=melanoma,BCC")
    assert (get_column(merged), merged.malignant) == (["bad", "bad", "nv"], ("bad",))
    assert get_column(read_dataset(root, task="malignancy", positive="mel")) == [
        "malignant",
        "benign",
        "benign",
    ]


def test_malignancy_task_fills_blanks_and_excludes_indeterminate_rows(write_dataset):
    root = write_dataset(
        THREE_IMAGES, t="image,diagnosis,benign_malignant|a,odd,benign|b,bcc,|c,nevus,indeterminate/benign"
    )
    data = read_dataset(root, task="malignancy")
    assert (get_column(data), data.excluded["image"].tolist()) == (["benign", "malignant"], ["c"])


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        ("image,dx|a,mel|a.jpg,nv", {}, r"t\.csv: 'a' has two labels, 'mel' and 'nv'"),
        ("image,MEL,NV|a,1,1", {}, "'a' is marked as 'MEL', 'NV'"),
        ("image,MEL,NV|a,l,0" + "|b,0,1" * 9, {}, "'a' has 'l' in column 'MEL'"),
        ("image,dx,label|a,mel,nv|b,mel,mel|c,nv,nv", {}, "--label-column"),
        ("image,first,second|a,mel,nv|b,nv,nv", {}, "--label-column"),
        ("image,notes|a,hello", {}, "--label-column"),
        ("image,dx|twin,mel", {}, "matches several files"),
        ("image,dx|zzz,mel", {}, "names none of the images"),
        ("image,dx", {}, "no rows"),
        ("", {}, "no rows"),
        ("image,dx,split|a,nv,train|b,nv,tset", {}, "'tset'"),
        ("image,dx|a,odd", {"task": "malignancy"}, "--positive"),
        ("image,dx|a,Indeterminate", {"task": "malignancy"}, "every image is indeterminate"),
        ("image,dx|a,nv", {"task": "cancer"}, "'malignancy'"),
        ("image,dx|a,nv", {"label": "dx"}, "'label_column'"),
        ("image,dx|a,nv", {"group_column": "ward"}, "no column 'ward'"),
        ("image,dx|a,nv", {"group_pattern": "("}, "not a valid regular expression"),
        ("image,dx|a,nv", {"group_pattern": "zz"}, "matches no path"),
        ("image,dx|a,nv", {"where": "dx"}, "COLUMN=VALUE"),
        ("image,dx|a,nv", {"where": "dx=mel"}, "values are 'nv'"),
        ("image,dx|a,nv", {"merge": "x=odd"}, "'odd'"),
    ],
)
def test_errors_name_the_invalid_input(write_dataset, table, options, message):
    with pytest.raises(InputError, match=message):
        read_dataset(write_dataset(f"{THREE_IMAGES} twin.jpg twin.png", t=table), **options)


HEADERS = "image path dx label target diagnosis_1 MEL NV patient lesion group age site anatom_site_1 split x"
CELLS = [
    "",
    "a",
    "b.jpg",
    "c",
    "0",
    "1",
    "mel",
    "Nevus",
    "Indeterminate",
    "test",
    "n/a",
    "85+",
    '"',
    "x/a",
    "\0",
]
OPTIONS = [{}, {"task": "malignancy"}, {"need_labels": False}, {"where": "label=mel"}, {"merge": "m=mel"}]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    header=st.lists(st.sampled_from(HEADERS.split()), min_size=3, max_size=3),
    rows=st.lists(st.lists(st.sampled_from(CELLS), min_size=2, max_size=3), max_size=3),
    options=st.sampled_from(OPTIONS),
)
def test_any_table_is_read_or_raises_input_error(write_dataset, header, rows, options):
    lines = [["image", *header], *([image, *row] for image, row in zip("abc", rows, strict=False))]
    root = write_dataset(THREE_IMAGES, t="|".join(map(",".join, lines)))
    try:
        data = read_dataset(root, **options)
    except InputError as error:
        assert str(error).endswith(".")
    else:
        assert data.table["image"].is_unique and data.table["path"].is_unique
        assert data.table.drop(columns="age").notna().all(axis=None)
        assert data.columns.index.equals(data.table.index)


def count_labels(path, name):
    with path.open(newline="") as file:
        rows = list(csv.DictReader(file))
    return Counter(row[name] if name else next(key for key in row if row[key] == "1.0") for row in rows)


@pytest.mark.parametrize(
    ("directory", "table", "name", "lesions"),
    [
        ("ham10000", "ham10000/HAM10000_metadata.csv", "dx", 7470),
        ("ham10000/images", "label-files/ham10000-kaggle/HAM10000_metadata.csv", "dx", 7470),
        ("ham10000/images", "label-files/archive-2024/metadata.csv", "diagnosis", 7470),
        ("ham10000/images", "label-files/isic2018/ISIC2018_Task3_Training_GroundTruth.csv", None, 7470),
        ("isic2018-validation", "isic2018-validation/ISIC2018_Task3_Validation_GroundTruth.csv", None, 0),
        ("isic2020-subset", "isic2020-subset/train.csv", "target", 1141),
    ],
)
def test_public_tables(real_data, directory, table, name, lesions):
    data = read_dataset(
        real_data / directory, labels=None if table.startswith(directory) else real_data / table
    )
    assert Counter(get_column(data)) == count_labels(real_data / table, name)
    assert len(set(get_column(data, "lesion")) - {""}) == lesions
    assert set(get_column(data, "part")) == {""}


@pytest.mark.parametrize(
    ("directory", "labels", "benign", "malignant"),
    [
        ("benign-malignant", None, 1800, 1497),
        ("ham10000/images", "archive-2024", 8061, 1954),
        ("ham10000/images", "archive-2025", 8061, 1824),
        ("ham10000/images", "isic2019", 8061, 1954),
        ("isic2020-subset/train", "isic2020", 560, 584),
        ("isic2020-subset/train", "isic2020-kaggle", 560, 584),
    ],
)
def test_public_sets_by_malignancy(real_data, directory, labels, benign, malignant):
    tables = labels and real_data / "label-files" / labels
    data = read_dataset(real_data / directory, labels=tables, task="malignancy")
    assert Counter(get_column(data)) == {"benign": benign, "malignant": malignant}


@pytest.mark.parametrize(
    ("year", "counts"),
    [
        (2016, {"benign": 727, "malignant": 173}),
        (2017, {"melanoma": 374, "nevus": 1372, "seborrheic_keratosis": 254}),
    ],
)
def test_early_challenges(real_data, write_dataset, year, counts):
    tables = real_data / f"label-files/isic{year}"
    rows = next(tables.glob("*GroundTruth.csv")).read_text().splitlines()
    root = write_dataset(" ".join(row.split(",")[0] + ".jpg" for row in rows))
    assert Counter(get_column(read_dataset(root, labels=tables))) == counts


def test_a_data_directory_restricts_the_images(write_dataset):
    root = write_dataset("one/a.jpg two/b.jpg", t="path,dx|one/a.jpg,mel|two/b.jpg,nv")
    assert get_column(read_dataset(root / "two", labels=root / "t.csv")) == ["nv"]


def test_a_site_column_of_clinic_names_is_ignored(write_dataset):
    data = read_dataset(
        write_dataset(THREE_IMAGES, t="image,dx,site|a,nv,Graz|b,mel,Vienna oncology|c,nv,Graz")
    )
    assert get_column(data, "site") == ["", "", ""]


def test_patient_ids_match_without_leading_zeros(write_dataset):
    data = read_dataset(write_dataset(THREE_IMAGES, t="image,dx,patient|a,nv,0012|b,mel,12|c,nv,120"))
    assert get_column(data, "patient") == ["0012", "0012", "120"]
