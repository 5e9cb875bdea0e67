import pandas as pd
import pytest
from PIL import Image

from lesionlab.datasets.concatenation import match_source_classes, name_sources, read_sources
from lesionlab.datasets.groups import assign_groups
from lesionlab.errors import InputError
from lesionlab.model.label_space import LabelSpace
from lesionlab.pipeline.label_mapping import infer_unmatched_malignancy

BENIGN, MALIGNANT = "benign, no diagnosis", "malignant, no diagnosis"


@pytest.fixture
def write_source(tmp_path):
    def write_directory(name, **columns):
        directory = tmp_path / name
        directory.mkdir(parents=True)
        table = pd.DataFrame(columns)
        if "image" not in table:
            table.insert(0, "image", [f"{index}.png" for index in range(len(table))])
        for image in table["image"]:
            Image.new("RGB", (8, 8)).save(directory / image)
        table.to_csv(directory / "labels.csv", index=False)
        return directory

    return write_directory


def read_data(data, **options):
    return read_sources(name_sources(data), options, need_labels=True)


@pytest.mark.parametrize(
    ("class_lists", "expected"),
    [
        ([["mel", "nv"], ["Melanoma", "NEV"]], {"Melanoma": "mel", "NEV": "nv"}),
        ([["seborrheic keratosis"], ["bkl"]], {"seborrheic keratosis": "bkl"}),
        ([["mel"], ["Melanoma in situ"]], {"Melanoma in situ": "mel"}),
        ([["akiec"], ["SCC", "ACK"]], {"SCC": "akiec", "ACK": "akiec"}),
        ([["akiec"], ["AKIEC", "SCC"]], {"AKIEC": "akiec"}),
        ([["nv", "benign"], ["bkl"]], {}),
        ([["Scar"], ["scar", "cyst"]], {"scar": "Scar"}),
        ([["mel", "melanoma?"], ["Melanoma", "Melanoma?"]], {"Melanoma": "mel", "Melanoma?": "melanoma?"}),
        ([["melanoma?", "A+"], ["mel", "A-"]], {}),
        ([["melanoma?"], ["Melanoma in situ"]], {}),
    ],
)
def test_classes_are_matched_through_the_vocabulary(class_lists, expected):
    assert match_source_classes(class_lists) == expected


def test_sources_are_named_and_their_ids_are_scoped(write_source):
    first = write_source("north", dx=["mel", "nv"], patient_id=["01", "01"])
    second = write_source("south", diagnosis=["Melanoma", "nevus"], patient_id=["01", "02"])
    dataset = read_data([first, f"partner={second}"])
    assert list(dataset.table["source"]) == ["north", "north", "partner", "partner"]
    assert list(dataset.table["label"]) == ["mel", "nv", "mel", "nv"]
    assert dataset.table["image"].is_unique and dataset.malignant == ("mel",)
    assert list(pd.factorize(assign_groups(dataset.table))[0]) == [0, 0, 1, 2]
    assert list(read_data([first, second], where="source=south").table["patient"]) == ["01", "02"]


def test_a_binary_source_gives_partial_labels_and_keeps_its_diagnoses(write_source):
    first = write_source("north", dx=["mel", "nv", "bkl", "bcc"])
    second = write_source("south", diagnosis=["unknown", "unknown", "melanoma", ""], target=[0, 0, 1, 1])
    dataset = read_data({"a": first, "b": second})
    assert list(dataset.table["label"][4:]) == [
        *["benign, no diagnosis"] * 2,
        "mel",
        "malignant, no diagnosis",
    ]
    assert dataset.partial_labels == {
        "benign, no diagnosis": ["bkl", "nv"],
        "malignant, no diagnosis": ["bcc", "mel"],
    }
    assert read_data([first, second], task="malignancy").classes == ["benign", "malignant"]


def test_qualified_labels_are_neither_partial_labels_nor_confirmed_diagnoses(write_source):
    first = write_source("north", dx=["mel", "nv", "malignant?"])
    second = write_source("south", diagnosis=["", "", "", "melanoma?"], target=[0, 0, 0, 1])
    assert read_data([first, second]).classes == [BENIGN, MALIGNANT, "malignant?", "mel", "nv"]


@pytest.fixture
def conflicting_sources(write_source):
    """`akiec` matches squamous cell carcinoma, and an actinic keratosis that its table marks benign."""
    return [
        write_source("a", dx=["mel", "nv", "akiec"]),
        write_source("b", dx=["scc", "nv"]),
        write_source("c", dx=["actinic keratosis", "mel"], benign_malignant=["benign", "malignant"]),
    ]


@pytest.mark.parametrize("task", ["diagnosis", "malignancy"])
def test_conflicting_malignancy_across_sources_is_rejected(conflicting_sources, task):
    with pytest.raises(InputError, match=r"'actinic keratosis' is benign in c.*--positive"):
        read_data(conflicting_sources, task=task)


def test_positive_or_where_resolves_a_malignancy_conflict(conflicting_sources):
    assert read_data(conflicting_sources, positive="mel,akiec").malignant == ("akiec", "mel")
    assert read_data(conflicting_sources, positive="mel").malignant == ("mel",)
    assert read_data(conflicting_sources, where="dx!=actinic keratosis").malignant == ("akiec", "mel")


def test_positive_rejects_a_label_that_joined_an_unlisted_class(conflicting_sources):
    with pytest.raises(InputError, match=r"--positive: 'scc'.*class 'akiec'"):
        read_data(conflicting_sources, positive="mel,scc")


@pytest.fixture
def partial_sources(write_source):
    return [
        write_source("north", dx=["mel", "bcc", "nv", "bkl"]),
        write_source("south", diagnosis=["", "", "", "melanoma"], target=[0, 0, 1, 1]),
    ]


@pytest.mark.parametrize(
    ("options", "candidates", "expected"),
    [
        ({}, ["bcc", "mel"], True),
        ({"positive": "mel"}, ["bcc", "mel"], None),
        ({"positive": "mel,bcc"}, ["bcc", "mel"], True),
        ({"positive": "mel,malignant"}, ["mel"], True),
        ({"merge": "keratinocyte=bcc"}, ["keratinocyte", "mel"], True),
        ({"merge": "keratinocyte=bcc", "positive": "mel"}, ["keratinocyte", "mel"], None),
        ({"merge": "other=bcc,bkl", "positive": "mel"}, ["mel", "other"], None),
        ({"merge": "other=bcc,bkl", "positive": "mel,other"}, ["mel", "other"], True),
    ],
)
def test_partial_label_takes_the_malignancy_of_its_candidates(partial_sources, options, candidates, expected):
    dataset = read_data(partial_sources, **options)
    assert dataset.partial_labels[MALIGNANT] == candidates
    classes = [name for name in dataset.classes if name not in dataset.partial_labels]
    label_space = LabelSpace(classes, [name for name in classes if name in dataset.malignant])
    malignancy = infer_unmatched_malignancy([BENIGN, MALIGNANT], dataset, label_space)
    assert (malignancy[BENIGN], malignancy.get(MALIGNANT)) == (False, expected)


def test_binarizing_excludes_a_partial_label_of_unknown_malignancy(partial_sources):
    dataset = read_data(partial_sources, positive="mel", task="malignancy")
    assert list(dataset.table["label"][4:]) == ["benign", "benign", "malignant"]
    assert list(dataset.excluded["image"]) == ["south/2.png"] and not dataset.partial_labels


def test_partial_label_candidates_follow_the_malignancy_column(write_source):
    first = write_source("north", dx=["mel", "ak", "nv"], malignant=[1, 0, 0])
    dataset = read_data([first, write_source("south", target=[0, 1])])
    assert dataset.partial_labels == {BENIGN: ["ak", "nv"], MALIGNANT: ["mel"]}


def test_a_directory_whose_name_has_an_equals_sign_is_a_path(write_source):
    directory = write_source("year=2024", dx=["mel", "nv"])
    assert name_sources(str(directory)) == {"": str(directory)}


def test_ambiguous_sources_are_rejected(write_source):
    first, second = write_source("a/data", dx=["mel"]), write_source("b/data", dx=["nv"])
    with pytest.raises(InputError, match="NAME=DATA"):
        read_data([first, second])
    with pytest.raises(InputError, match="--labels is ambiguous"):
        read_data({"a": first, "b": second}, labels=first / "labels.csv")


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"image": ["ISIC_0000001.png", "ISIC_0000002.png"]}, {"image": ["ISIC_0000001.png", "x.png"]}),
        ({"image": ["ISIC_0000001.png", "x.png"]}, {"image": ["isic_0000001_downsampled.jpg", "x.png"]}),
        ({"lesion_id": ["IL_0000001", "1"], "patient_id": ["1", "2"]}, {"lesion_id": ["IL_0000001", "1"]}),
        ({"patient_id": ["IP_0000001", "1"]}, {"subject": ["ip_0000001", "1"]}),
        (
            {"lesion_id": ["IL_0000001", "1"], "case_id": ["3", "4"]},
            {"lesion_id": ["5", "6"], "case_id": ["IL_0000001", "1"]},
        ),
    ],
)
def test_archive_ids_join_rows_of_different_sources(write_source, first, second):
    data = [
        write_source(name, dx=["mel", "nv"], **columns) for name, columns in (("a", first), ("b", second))
    ]
    table = read_data(data).table
    group_counts = table.assign(group=assign_groups(table)).groupby("label")["group"].nunique()
    assert group_counts.to_dict() == {"mel": 1, "nv": 2}
