import numpy as np

from lesionlab.reports.cohort import build_cohort_tables, list_flow_steps
from lesionlab.reports.flow import OTHER_EXCLUSION


def test_cohort_tables_count_by_split_and_by_source(create_cohort):
    cohort = create_cohort(
        ["mel", "nv"] * 5,
        ["train"] * 6 + ["test"] * 3 + [""],
        patient=list("1122331122"),
        source=["north"] * 6 + ["All"] * 4,
        age=np.arange(30.0, 40),
    )
    tables = build_cohort_tables(cohort)
    by_split = tables["cohort"].values
    assert list(by_split) == ["Characteristic", "Category", "All", "Training", "Test"]
    rows = by_split.to_numpy().tolist()
    assert ["Patients", "", "5", "3", "2"] in rows
    assert ["Source", "north", "6 (66.7%)", "6 (100.0%)", "0 (0.0%)"] in rows
    assert ["Diagnosis", "mel", "5 (55.6%)", "3 (50.0%)", "2 (66.7%)"] in rows
    assert ["Age, years", "median (IQR)", "34 (32 to 36)", "32 (31 to 34)", "\N{EN DASH}"] in rows
    assert "Lesions" not in set(by_split["Characteristic"])
    assert list(tables["cohort-by-source"].values)[2:] == ["All", "north", "All"]


def test_sample_size_is_a_lower_bound_where_ids_are_missing(create_cohort):
    cohort = create_cohort("abc", patient=["1", "1", ""], lesion=["x", "y", "z"])
    assert cohort.count_sample().describe_counts() == "3 images of 3 lesions from at least 1 patient"


def test_flow_accounts_for_every_image_and_quotes_no_reason(create_cohort):
    reasons = [
        "not selected by --where name=Smith",
        "unreadable (truncated)",
        "unreadable (empty)",
        "Jones left",
    ]
    cohort = create_cohort("abcde", ["train", "Fold 1", "Fold 1", "Fold 2", ""], reasons)
    steps = list_flow_steps(cohort, {"Rejected": 1, "Unknown": 0})
    assert [step.image_count for step in steps] == [8, 4, 4, 1, 3, 1, 2]
    assert steps[1].details == {
        "Unreadable image": 2,
        "Outside the selection criteria": 1,
        OTHER_EXCLUSION: 1,
    }
    assert "2-fold" in steps[4].name and steps[5].details == {"Rejected": 1}
