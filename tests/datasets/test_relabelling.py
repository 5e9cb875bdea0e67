import pytest

from lesionlab.datasets.readers.reader import read_dataset
from lesionlab.errors import InputError


@pytest.fixture
def read_rows(tmp_path):
    """Read a table whose rows are separated by `|`, with an image for each row."""

    def write_and_read(text, **options):
        header, *rows = text.split("|")
        lines = [f"image;{header}", *(f"i{index};{row}" for index, row in enumerate(rows))]
        (tmp_path / "t.csv").write_text("\n".join(lines), encoding="utf-8")
        for index in range(len(rows)):
            (tmp_path / f"i{index}.jpg").touch()
        return read_dataset(tmp_path, **options)

    return write_and_read


def test_synonyms_take_the_most_frequent_spelling(read_rows):
    table = "dx|Melanoma|mel|mel|Malignant melanoma|nv|Naevus|Naevus|blue_nevus|Blue nevus|Blue nevus"
    assert read_rows(table).classes == ["Blue nevus", "Naevus", "mel"]
    assert len(read_rows(table, where="dx=melanoma").table) == 4


@pytest.mark.parametrize(
    "labels",
    ["Melanoma|Melanoma in situ|melanoma?", "IEC|SCC|SCCKA|akiec", "lentigo NOS|solar lentigo", "A+|A-"],
)
def test_distinct_diagnoses_stay_separate(read_rows, labels):
    assert read_rows(f"dx|{labels}").classes == labels.split("|")


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ("dx;malignant|mel;True|ak;False|nv;False", ("mel",)),
        ("dx;benign_malignant|mel;malignant|Spitz nevus;malignant|nv;", ("Spitz nevus", "mel")),
        ("dx;malignant|mel;1|mel;0|nv;0", ("mel",)),
        ("dx;benign_malignant|ak;indeterminate|nv;benign", ("ak",)),
        ("dx;target|melanoma;0|nevus;1", ("melanoma",)),
    ],
)
def test_consistent_malignancy_column_overrides_the_vocabulary(read_rows, table, expected):
    assert read_rows(table).malignant == expected


def test_positive_option_overrides_the_malignancy_column(read_rows):
    assert read_rows("dx;malignant|mel;1|ak;0|nv;0", positive="mel,ak").malignant == ("ak", "mel")


@pytest.mark.parametrize("table", ["dx|mel|#NAME?", "Befund|mel|#NAME?", "MEL;NV|1;0|0;1|#NAME?;0"])
def test_error_value_in_a_label_column_is_rejected(read_rows, table):
    with pytest.raises(InputError, match=r"spreadsheet error #NAME\? in 1 of"):
        read_rows(table)


def test_not_available_label_and_error_in_age_are_missing(read_rows):
    dataset = read_rows("dx;age|mel;#VALUE!|#N/A;40")
    assert (dataset.classes, dataset.table["age"].isna().all()) == (["mel"], True)
