"""Columns and cells that resemble ids but are not, and ids that resemble something else."""

import numpy as np
import pandas as pd
import pytest

from lesionlab.errors import InputError

ROWS = np.arange(120)
PATIENTS, LESIONS = ROWS // 6, ROWS // 2
PATIENT_IDS = pd.Series(PATIENTS).map("P{:03}".format)
IS_REPEATED = PATIENT_IDS.duplicated()
TABLE = pd.DataFrame(
    {"image": [f"img{row:03}.jpg" for row in ROWS], "dx": np.where(LESIONS % 2, "nevus", "melanoma")}
)


@pytest.fixture
def assert_grouping(read_tables):
    """Check that the groups of `TABLE` with additional `columns` are the `expected` ids."""

    def assert_equal(expected, columns, **tables):
        rows = read_tables(TABLE["image"], **{"t": TABLE.assign(**columns)} | tables)
        assert list(pd.factorize(rows["group"])[0]) == list(pd.factorize(expected)[0])
        return rows

    return assert_equal


@pytest.mark.parametrize("header", ["File No", "Hospital ID", "Clinic No", "Account No", "환자번호", "Teiln"])
def test_patient_numbers_under_other_headers(assert_grouping, header):
    assert_grouping(PATIENTS, {header: PATIENTS * 3 + 100, "lesion_id": LESIONS})


def test_an_unrecognized_id_that_rarely_repeats(assert_grouping):
    patients = np.where(ROWS % 40 == 1, ROWS - 1, ROWS)
    assert_grouping(patients, {"Kürzel": [f"K{patient}" for patient in patients]})


@pytest.mark.parametrize(
    ("header", "values"),
    [
        ("Yaş", 30 + LESIONS % 25),
        ("rok", 2005 + LESIONS % 18),
        ("birth_year", 1950 + LESIONS % 25),
        ("visit_date", 45000 + LESIONS % 25),
        ("lääkäri", np.array([*"ABCDEFGH"])[LESIONS % 8]),
        ("visit", LESIONS % 8),
        ("pT", np.array(["1a", "1b", "2a", "3", "4"])[LESIONS % 5]),
        ("has_mrn", np.where(LESIONS % 2, "yes", "no")),
        ("NHS", np.where(LESIONS % 2, "NHS", "private")),
    ],
)
def test_attributes_are_not_ids(assert_grouping, header, values):
    assert_grouping(LESIONS, {header: values, "lesion_id": LESIONS})


@pytest.mark.parametrize(
    ("header", "values"),
    [
        ("Surname", np.array(["Kim", "Lee", "Park", "Choi", "Jung", "Kang"])[PATIENTS % 6]),
        ("Case No", LESIONS % 25),
        ("mrn", np.where(PATIENTS % 3, PATIENTS + 700, 0)),
        ("mrn", np.where(PATIENTS % 3, PATIENTS + 700, 9999)),
        ("accession", np.where(PATIENTS % 3, (PATIENTS + 700).astype(str), "TBC")),
        ("visit", np.where(ROWS == 3, "#VALUE!", "1")),
    ],
)
def test_a_second_column_does_not_join_known_patients(assert_grouping, header, values):
    assert_grouping(PATIENTS, {"patient_id": PATIENT_IDS, header: values})


@pytest.mark.parametrize("header", ["case_id", "study_id", "lesion_id", "Kürzel"])
def test_a_record_number_per_row_does_not_hide_another_id(assert_grouping, header):
    assert_grouping(PATIENTS, {"record_id": ROWS, header: PATIENT_IDS})


@pytest.mark.parametrize("mark", ["-||-", "Ídem", "zie boven", "то же", "sama", "=", "…"])
def test_repeat_marks_in_an_id_column(assert_grouping, mark):
    assert_grouping(PATIENTS, {"patient_id": PATIENT_IDS.mask(IS_REPEATED, mark)})


def test_same_is_a_category_in_a_table_without_repeat_marks(read_tables):
    table = TABLE.assign(patient_id=PATIENT_IDS, change=np.where(ROWS % 2, "same", "larger"))
    rows = read_tables(TABLE["image"], {"where": "change=same"}, t=table)
    assert rows["group"].notna().sum() == 60


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("Ann{} Müller", "MUELLER Ann{}"),
        ("Ann{} Quell", "Mrs Ann{} Quell"),
        ("P0{}", "{}"),
        ("1,0{}", "10{}"),
    ],
)
def test_variants_of_one_id(assert_grouping, first, second):
    tokens = [chr(98 + patient) * 2 if "Ann" in first else patient + 10 for patient in PATIENTS]
    names = [(first, second)[row % 2].format(token) for row, token in enumerate(tokens)]
    assert_grouping(PATIENTS, {"patient": names})


@pytest.mark.parametrize("header", ["Histo No", "Anmerkung"])
def test_sparse_columns_are_not_filled_down(assert_grouping, header):
    text = "H{}" if header == "Histo No" else "see {}"
    values = [text.format(chr(0x4E00 + row)) if row % 4 == 0 else "" for row in ROWS]
    assert_grouping(ROWS, {header: values})


def test_tables_with_different_id_headers(assert_grouping):
    first, second = TABLE.assign(patient_id=PATIENT_IDS)[::2], TABLE.assign(case_id=PATIENT_IDS)[1::2]
    assert_grouping(PATIENTS, {}, t=first, u=second)


@pytest.mark.parametrize("column", ["melanoma", "diagnosis"])
def test_a_table_of_patients_does_not_replace_labels(assert_grouping, column):
    history = {
        "patient_id": PATIENT_IDS.unique(),
        column: "1" if column == "melanoma" else "nevus",
        "age": 50,
    }
    rows = assert_grouping(PATIENTS, {"patient_id": PATIENT_IDS}, patients=history)
    assert list(rows["label"]) == list(TABLE["dx"]) and set(rows["age"]) == {50}


def test_patient_ids_on_another_worksheet(read_tables, tmp_path):
    table = TABLE.assign(lesion_id=LESIONS, patient_id=PATIENT_IDS)
    with pd.ExcelWriter(tmp_path / "t.xlsx") as writer:
        table.drop(columns="patient_id").to_excel(writer, sheet_name="images", index=False)
        table[["lesion_id", "patient_id"]][::2].to_excel(writer, sheet_name="lesions", index=False)
    assert list(read_tables(TABLE["image"])["patient"]) == list(PATIENT_IDS)


def test_an_error_value_in_an_unrecognized_id_column(read_tables):
    with pytest.raises(InputError, match="'Kürzel' contains the spreadsheet error #REF!"):
        read_tables(TABLE["image"], t=TABLE.assign(Kürzel=PATIENT_IDS.mask(ROWS == 7, "#REF!")))


@pytest.mark.parametrize(
    ("header", "other", "expected"),
    [("sexo", "H", "female"), ("sexo", "V", "female"), ("geslacht", "V", "male")],
)
def test_the_sex_initial_m(read_tables, header, other, expected):
    rows = read_tables(TABLE["image"], t=TABLE.assign(**{header: np.where(ROWS % 2, other, "M")}))
    assert set(rows["sex"][::2]) == {expected}
    assert set(rows["sex"][1::2]) == {"male", "female"} - {expected}


def test_an_unrecognized_sex_does_not_change_the_meaning_of_m(read_tables):
    rows = read_tables(TABLE["image"], t=TABLE.assign(sexo=np.array(["H", "M", "otro"])[ROWS % 3]))
    assert list(rows["sex"][:3]) == ["male", "female", ""]


def test_the_label_cont_is_not_a_repeat_mark(read_tables):
    labels = np.where(ROWS % 2, "cont", "case")
    assert list(read_tables(TABLE["image"], t=TABLE.assign(dx=labels))["label"]) == list(labels)


def test_a_frequent_patient_with_an_unusual_id_stays_in_one_group(read_tables):
    ids = ["Quell" if row % 10 == 0 else f"P{row:03}" for row in range(60)]
    images = [f"{row}.jpg" for row in range(60)]
    table = read_tables(images, labels={"image": images, "diagnosis": ["mel", "nv"] * 30, "patient_id": ids})
    assert table["group"].iloc[::10].nunique() == 1 and table["group"].nunique() > 40
