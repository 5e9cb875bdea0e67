import re
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageFilter, ImageOps

from lesionlab.commands.audit import audit
from lesionlab.datasets.groups import find_rows_without_ids
from lesionlab.datasets.lesions import name_lesions
from lesionlab.datasets.synthetic import draw_lesion
from lesionlab.errors import InputError
from lesionlab.pipeline.cohort import build_cohort, load_dataset

MARKUP = "<b onclick=x>odd"


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    """Twelve images: 8 mirrors 0, 9 is 1 under another label, 10 is tiny, 11 blurred. 12 is broken."""
    directory = tmp_path_factory.mktemp("clinic")
    rng = np.random.default_rng(0)
    images = [draw_lesion("mel", rng, size=(200, 150)) for _ in range(10)]
    images[8:] = [
        ImageOps.mirror(images[0]),
        images[1],
        images[8].resize((64, 48)),
        images[9].filter(ImageFilter.GaussianBlur(5)),
    ]
    for number, image in enumerate(images):
        image.save(directory / f"i{number}.jpg", quality=90)
    (directory / "i12.jpg").write_bytes(b"not an image")
    pd.DataFrame(
        {
            "image": [f"i{number}" for number in range(14)],
            "diagnosis": ["nv", "mel"] * 4 + ["nv", MARKUP] + ["nv"] * 4,
            "patient_id": ["=1+1", "B", "C", "C", *"DEFGHIJKLM"],
            "age": [50] * 10 + [None] * 4,
            "hospital": ["north", MARKUP] * 7,
        }
    ).to_csv(directory / "labels.csv", index=False)
    return directory


@pytest.fixture(scope="module")
def result(clinic, tmp_path_factory):
    return audit(clinic, out=tmp_path_factory.mktemp("audit"))


def test_output_tables(result):
    dataset = pd.read_csv(result.out / "dataset.csv", index_col="image")
    assert list(dataset.columns) == ["path", "label", "patient", "lesion", "group", "age", "sex", "site"]
    assert dataset["patient"]["i0"] == "'=1+1"
    images_by_group = dataset.reset_index().groupby("group")["image"].agg(set)
    assert [group for group in images_by_group if len(group) > 1] == [
        {"i0", "i8"},
        {"i1", "i9"},
        {"i2", "i3"},
    ]

    duplicates = pd.read_csv(result.out / "duplicates.csv")
    assert list(duplicates.columns) == ["image", "other", "similarity"]
    assert duplicates[["image", "other"]].to_numpy().tolist() == [["i0", "i8"], ["i1", "i9"]]

    excluded = pd.read_csv(result.out / "left_out.csv", index_col="image")
    assert set(excluded.index) == {"i12", "i13"}
    assert excluded["reason"]["i12"] == "unreadable: not an image in a known format"


def test_findings(result):
    findings = result.findings
    assert list(findings.duplicates["labels_differ"]) == [False, True]
    assert dict(zip(findings.poor["image"], findings.poor["problem"], strict=True)) == {
        "i10": "tiny",
        "i11": "blurred",
    }
    assert findings.random_split == pytest.approx(
        {"patient": 0.8 / 6, "duplicate": 0.8 / 3, "group": 0.8 / 2}
    )
    assert findings.sources["hospital"].loc["north", "nv"] == 6
    assert findings.missing.query("field").set_index("column")["missing"]["age"] == 2
    assert "Duplicate pairs: 2, of which 1 with different labels." in result.summary()


def test_report_is_self_contained_and_escapes_html(result):
    page = (result.out / "report.html").read_text()
    assert MARKUP not in page
    review = (result.out / "review.html").read_text()
    assert MARKUP not in review and "&lt;b onclick=x&gt;odd" in review
    assert "data:image/jpeg" not in page and review.count('src="data:image/jpeg') == 6
    assert not re.findall(r'(?:src|href)="(?!data:|#)', page)
    assert "Labels differ: 1" in page
    assert "may be too high" not in page


def test_against_an_unlabelled_directory(clinic, tmp_path):
    (tmp_path / "other").mkdir()
    with Image.open(clinic / "i4.jpg") as image:
        image.resize((128, 128)).transpose(Image.Transpose.ROTATE_90).save(tmp_path / "other/copy.png")
    result = audit(clinic, against=tmp_path / "other", out=tmp_path / "out")
    assert pd.read_csv(result.out / "duplicates.csv").iloc[:, :2].to_numpy().tolist() == [["i4", "copy.png"]]
    assert "Also in other: 1 of 12 images." in result.summary()
    assert "Images that are also in other" in (result.out / "report.html").read_text()


def test_predefined_split_without_ids(clinic, tmp_path):
    for number, subdirectory in {0: "train/nv", 1: "train/mel", 8: "test/nv", 3: "test/mel"}.items():
        (tmp_path / "data" / subdirectory).mkdir(parents=True)
        shutil.copy(clinic / f"i{number}.jpg", tmp_path / "data" / subdirectory)
    page = (audit(tmp_path / "data", out=tmp_path / "out").out / "report.html").read_text()
    assert "1 of the 2 test images share a group with a training image" in page
    assert "may be too high" in page


def test_one_unlabelled_image_and_no_torch(clinic, tmp_path):
    (tmp_path / "data").mkdir()
    shutil.copy(clinic / "i0.jpg", tmp_path / "data")
    code = (
        "import sys; from lesionlab.commands.audit import audit;"
        "print(len(audit('data', out='out').dataset), 'torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True).split() == [
        "1",
        "False",
    ]


def test_a_finished_result_needs_overwrite(clinic, result):
    with pytest.raises(InputError, match="--overwrite"):
        audit(clinic, out=result.out)


def test_overwrite_never_replaces_an_input_table(clinic, tmp_path):
    shutil.copy(clinic / "labels.csv", tmp_path / "dataset.csv")
    with pytest.raises(InputError, match="is an input"):
        audit(clinic, labels=tmp_path / "dataset.csv", out=tmp_path, overwrite=True)


def test_no_readable_image_raises_input_error(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/x.jpg").touch()
    with pytest.raises(InputError, match=r"x\.jpg: the file is empty"):
        audit(tmp_path / "data", out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_labels_of_two_sets_are_compared_after_class_matching(clinic, tmp_path):
    for number, label in {2: "benign", 3: "malignant", 5: "benign"}.items():
        (tmp_path / "other" / label).mkdir(parents=True, exist_ok=True)
        shutil.copy(clinic / f"i{number}.jpg", tmp_path / "other" / label)
    pairs = audit(clinic, against=tmp_path / "other", out=tmp_path / "out").overlap.duplicates
    assert pairs.set_index("image")["labels_differ"].to_dict() == {"i2": False, "i3": False, "i5": True}


def test_report_limits_thumbnails_and_lists_every_name(clinic, tmp_path):
    (tmp_path / "data").mkdir()
    for number in range(60):
        shutil.copy(clinic / "i10.jpg", tmp_path / f"data/{number}.jpg")
    page = (audit(tmp_path / "data", out=tmp_path / "out").out / "report.html").read_text()
    review = (tmp_path / "out/review.html").read_text()
    assert review.count("<img") == 2 * 24 + 18
    assert all(f"{number}.jpg" in review for number in range(60))
    assert "One group contains 60 of the 60 images" in page


def test_dataset_csv_keeps_every_id(clinic, tmp_path):
    table = pd.DataFrame(
        {
            "path": [str(clinic / f"i{number}.jpg") for number in range(2, 7)],
            "patient_id": ["A", "n/a", "n/a", "B", "n/a"],
            "MRN": ["71", "71", "n/a", "72", "n/a"],
            "case_id": ["n/a", "c1", "c1", "c2", "n/a"],
        }
    )
    first = audit(table, out=tmp_path / "first")
    assert list(first.dataset["other_ids"]) == ["patient.mrn=71"] * 2 + ["", "patient.mrn=72", ""]
    assert list(first.dataset["group"]) == ["g00001"] * 3 + ["g00002", "g00003"]
    second = audit(first.out / "dataset.csv", out=tmp_path / "second")
    pd.testing.assert_frame_equal(second.dataset, first.dataset)
    assert list(find_rows_without_ids(second.findings.dataset)) == [False] * 4 + [True]


@pytest.fixture
def modalities(clinic):
    """Two sources with the same two lesions, whose ids differ in zero padding."""
    return {
        name: pd.DataFrame(
            {"path": [str(clinic / f"i{number}.jpg") for number in numbers], "lesion_id": lesion_ids}
        ).assign(dx=["mel", "nv"], image_type=name)
        for name, numbers, lesion_ids in (
            ("derm", (2, 3), ["L1", "L2"]),
            ("clinical", (4, 5), ["L01", "L02"]),
        )
    }


@pytest.mark.parametrize(("same_collection", "expected"), [(True, [0, 1, 0, 1]), (False, [0, 1, 2, 3])])
def test_sources_of_one_collection_share_lesions(modalities, same_collection, expected, tmp_path):
    result = audit(modalities, out=tmp_path, same_collection=same_collection)
    assert list(pd.factorize(result.dataset["group"])[0]) == expected
    for cohort in (
        build_cohort(load_dataset(modalities, {}), "sources", same_collection=same_collection),
        build_cohort(load_dataset(tmp_path / "dataset.csv", {}), "audited"),
        build_cohort(load_dataset({"named": tmp_path / "dataset.csv"}, {}), "renamed"),
    ):
        table = cohort.dataset.table
        assert list(pd.factorize(name_lesions(table))[0]) == expected
        assert list(pd.factorize(cohort.groups)[0]) == expected
        assert list(table["image_type"]) == ["derm", "derm", "clinical", "clinical"]


def test_audit_table_keeps_its_collections_beside_another_source(clinic, modalities, tmp_path):
    modalities["clinical"]["lesion_id"] = ["L1", "L2"]
    audit(modalities, out=tmp_path)
    other = pd.DataFrame({"path": [str(clinic / "i6.jpg")], "lesion_id": "L1", "dx": "nv"})
    dataset = load_dataset({"pooled": tmp_path / "dataset.csv", "derm": other}, {})
    assert len(set(name_lesions(build_cohort(dataset, "nested").dataset.table))) == 5


def test_duplicates_with_equal_ids_imply_one_collection(modalities):
    modalities["clinical"].loc[0, "path"] = modalities["derm"].loc[0, "path"]
    cohort = build_cohort(load_dataset(modalities, {}), "sources")
    assert list(name_lesions(cohort.dataset.table)) == ["L1", "L2", "L1", "L2"]


def test_dataset_csv_keeps_image_columns_as_types_and_the_predefined_split(clinic, tmp_path):
    paths = [str(clinic / f"i{number}.jpg") for number in range(2, 6)]
    table = pd.DataFrame({"dermoscopy": paths[::2], "macro": paths[1::2], "split": ["train", "test"]})
    audit(table.assign(dx=["mel", "nv"]), image_column="dermoscopy,macro", out=tmp_path)
    table = load_dataset(tmp_path / "dataset.csv", {}).table
    assert list(table["image_type"]) == ["dermoscopy", "macro"] * 2
    assert list(table["part"]) == ["train", "train", "test", "test"]
