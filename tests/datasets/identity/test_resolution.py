import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from lesionlab.datasets.groups import assign_groups, find_rows_without_ids
from lesionlab.datasets.identity.headers import parse_id_header
from lesionlab.datasets.identity.keys import compute_id_key
from lesionlab.datasets.readers.reader import read_dataset
from lesionlab.datasets.splits import assign_splits


def assert_groups(table, expected_ids):
    assert list(pd.factorize(table["group"])[0]) == list(pd.Series(expected_ids).factorize()[0])


@pytest.mark.parametrize(
    ("kind", "headers"),
    [
        (
            "patient",
            "Patient Name|Pt ID|Pat.-Nr.|Patientennummer|N° patient|ID del paciente|NHS Number|MRN #",
        ),
        (
            "patient",
            "Medical Record No|midas_record_id|Nachname|PatientID|ID (patient)|Patient's name|患者ID",
        ),
        ("lesion", "lesion|Läsion Nr|LesionID|ID lesão|mole_id"),
        ("case", "Fallnummer|Study ID|visit|StudyInstanceUID|Accession No.|Histo-Nr|family_id|group"),
        (None, "patient_age|new patient|number of lesions|file name|doctor name|lesion type|hospital_id"),
        (None, "age group|visit date|pathology code|study|biopsy|image_id|lesion_size"),
    ],
)
def test_id_headers(kind, headers):
    for name in headers.split("|"):
        assert getattr(parse_id_header(name), "kind", None) == kind, name


@pytest.mark.parametrize(
    ("first", "second", "is_equal"),
    [
        ("P007", "p 7", True),
        ("P-07", "P_7", True),
        ("123 056 7890", "123-056-7890", True),
        ("Quell, Tomo", "tomo quell", True),
        ("Müller", "MULLER", True),
        ("1-12", "11-2", False),
        ("P10", "P1", False),
        ("P100", "P10", False),
    ],
)
def test_id_spellings(first, second, is_equal):
    assert (compute_id_key(first) == compute_id_key(second)) == is_equal


@pytest.mark.parametrize("owner", ["patient_id", "case_id", "Study ID", "Kürzel"])
@pytest.mark.parametrize("number", ["lesion_id", "Lesion No", "visit", "Case No"])
def test_numbers_that_restart_join_no_patients(cohort, read_tables, owner, number):
    table = cohort[["image", "diagnosis"]].assign(**{owner: cohort["patient_id"], number: [1, 1, 2, 2] * 6})
    assert_groups(read_tables(cohort["image"], t=table), cohort["patient_id"])


def test_lesion_numbers_are_scoped_by_any_patient_column(cohort, read_tables):
    patients = cohort["patient_id"]
    table = cohort.assign(
        patient_id=patients.where(patients > "P02", ""), mrn="7" + patients, lesion_id=[1, 1, 2, 2] * 6
    )
    rows = read_tables(cohort["image"], t=table)
    assert_groups(rows, patients)
    assert rows["lesion"].nunique() == 12


def test_a_lesion_number_without_a_patient_is_excluded(cohort, read_tables):
    table = cohort.assign(lesion_id=[1, 1, 2, 2] * 6)
    table.loc[8, "patient_id"] = ""
    assert list(np.flatnonzero(read_tables(cohort["image"], t=table)["group"].isna())) == [8]


def test_a_lesion_joins_a_mistyped_patient_id(cohort, read_tables):
    table = cohort.copy()
    table.loc[3, "patient_id"] = "PO0"
    assert_groups(read_tables(cohort["image"], t=table), cohort["patient_id"])


def test_given_and_family_names_are_one_id(cohort, read_tables):
    names = {
        "First name": np.repeat([*"ABABAB"], 4),
        "Surname": np.repeat(["Xa", "Xa", "Yo", "Yo", "Zu", "Zu"], 4),
    }
    rows = read_tables(cohort["image"], t=cohort.drop(columns="patient_id").assign(**names))
    assert_groups(rows, cohort["patient_id"])


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("taken", np.repeat([f"2024-01-0{day}" for day in range(1, 7)], 4)),
        ("extent", np.repeat(np.arange(6) + 0.5, 4)),
        ("doctor", np.repeat([*"ABCDEF"], 4)),
        ("token", [*"ABCDEF"] * 4),
        ("study_id", ["S1"] * 24),
        ("visit", [1, 1, 2, 2] * 6),
        ("mrn", ["anonymous"] * 24),
    ],
)
def test_other_columns_join_nothing(cohort, read_tables, name, values):
    rows = read_tables(cohort["image"], t=cohort.drop(columns="patient_id").assign(**{name: values}))
    assert_groups(rows, cohort["lesion_id"])


def test_blank_ids_are_missing_if_other_columns_disagree(cohort, read_tables):
    table = cohort[["image", "diagnosis"]].assign(
        patient_id=[f"P{row}" * (row % 2 == 0) for row in range(24)]
    )
    rows = read_tables(cohort["image"], t=table.assign(sex=["f", "m"] * 12))
    assert rows["group"].is_unique and find_rows_without_ids(rows).sum() == 12


def test_an_occasional_blank_id_stays_with_the_row_above_and_is_missing(cohort, read_tables):
    table = cohort[["image", "diagnosis"]].assign(patient_id=[f"P{row}" * (row != 5) for row in range(24)])
    rows = read_tables(cohort["image"], t=table)
    assert_groups(rows, [4 if row == 5 else row for row in range(24)])
    assert list(np.flatnonzero(find_rows_without_ids(rows))) == [5]


def test_headings_in_the_image_column_are_ids(cohort, read_tables):
    blocks = [
        pd.concat([pd.DataFrame({"image": [name]}), rows]) for name, rows in cohort.groupby("patient_id")
    ]
    assert_groups(
        read_tables(cohort["image"], t=pd.concat(blocks)[["image", "diagnosis"]]), cohort["patient_id"]
    )


def generate_cohort(rng):
    """Return a row per image, with `patient` and `lesion` numbered from 1 and `number` restarting."""
    rows, lesion = [], 0
    for patient in range(1, rng.integers(25, 40)):
        sex = rng.choice(["f", "m"])
        for number in range(1, rng.integers(2, 5)):
            lesion, label = lesion + 1, rng.choice(["melanoma", "nevus"])
            rows += [(patient, lesion, number, label, sex)] * rng.integers(1, 4)
    cohort = pd.DataFrame(rows, columns=["patient", "lesion", "number", "diagnosis", "sex"])
    return cohort.assign(image=[f"img{number}.jpg" for number in rng.permutation(len(cohort))])


def apply_table_style(cohort, rng, header, lesion_style, layout, has_record_numbers, varies_spelling):
    """Return `cohort` as a clinic might type it."""
    spellings = ["P{:03}", "p{}", "P {:02}", "P-{}"] if varies_spelling else ["P{:03}"]
    table = cohort[["image", "diagnosis", "sex"]].copy()
    table[header] = [rng.choice(spellings).format(patient) for patient in cohort["patient"]]
    patient_columns = [header, "sex"]
    if has_record_numbers:
        table[header] = table[header].mask(cohort["patient"] % 3 == 0, "")
        table["Hospital No"] = (cohort["patient"] + 7000).astype(str)
        patient_columns.append("Hospital No")
    if lesion_style:
        table["Lesion No"] = cohort[lesion_style].astype(str)
    is_repeated = cohort["patient"].duplicated()
    if layout == "shuffled":
        return table.sample(frac=1, random_state=rng)
    if layout == "parent rows":
        parents = table.loc[~is_repeated, patient_columns]
        return pd.concat([parents, table.drop(columns=patient_columns)]).sort_index(kind="stable")
    if layout != "complete":
        table.loc[is_repeated, patient_columns] = layout
    return table


@settings(max_examples=30, phases=[Phase.generate])
@given(
    seed=st.integers(0, 1000),
    header=st.sampled_from(["patient_id", "Pat.-Nr.", "Patient Name", "Study ID", "case_id", "NHS no", "ID"]),
    lesion_style=st.sampled_from([None, "lesion", "number"]),
    layout=st.sampled_from(["complete", "shuffled", "parent rows", "", '"', "ditto"]),
    has_record_numbers=st.booleans(),
    varies_spelling=st.booleans(),
)
def test_no_patient_crosses_splits(tmp_path_factory, seed, **table_style):
    rng, directory = np.random.default_rng(seed), tmp_path_factory.mktemp("cohort")
    cohort = generate_cohort(rng)
    for name in cohort["image"]:
        (directory / name).touch()
    apply_table_style(cohort, rng, **table_style).to_csv(directory / "labels.csv", index=False)

    dataset = read_dataset(directory)
    table, expected = dataset.table, cohort.set_index("image").loc[dataset.table["image"]]
    assert len(table) == len(cohort) and dataset.excluded.empty
    assert list(table["label"]) == list(expected["diagnosis"])
    assert list(table["sex"].str[0]) == list(expected["sex"])
    groups = assign_groups(table)
    assert_groups({"group": groups}, expected["patient"])
    labels = table["label"].to_numpy(object)
    splits = assign_splits(labels, groups, dataset.predefined_splits, (0.6, 0.2, 0.2), seed).splits
    assert pd.Series(splits).groupby(expected["patient"].to_numpy()).nunique().max() == 1
