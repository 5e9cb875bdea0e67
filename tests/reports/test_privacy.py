"""`report.html` holds no patient data; `review.html` does."""

import re

import numpy as np
import pandas as pd
import pytest

import lesionlab
from lesionlab.auditing.findings import audit_dataset
from lesionlab.datasets.subgroups import OTHER_CATEGORY, pool_identifying_values
from lesionlab.pipeline.cohort import load_dataset, scan_dataset
from lesionlab.reports.audit import write_audit_report
from lesionlab.reports.privacy import redact_warnings

PATIENT_DATA = re.compile(r"data:image/jpeg|SYN_|OTHER_L|Smith|\.jpg")


@pytest.fixture
def table(other_lesions, read_synthetic_table):
    """A table with identifying text in the columns that a report breaks down."""
    table = read_synthetic_table(other_lesions)
    return table.assign(
        patient_id="Smith" + table["lesion_id"].str[-3:],
        source_file=table["path"],
        localization=np.where(table.index == 0, "scar of Mr Smith", "back"),
    )


def assert_only_review_has_patient_data(directory, expected_text):
    report, review = ((directory / name).read_text("utf-8") for name in ("report.html", "review.html"))
    assert not PATIENT_DATA.findall(re.sub(r"svg\+xml;base64,[^\"]+", "", report))
    assert "This page contains patient data" in review and all(text in review for text in expected_text)


@pytest.mark.slow
def test_run_review_is_separate_and_removed_by_no_images(table, tmp_path):
    options = {
        "method": "metadata",
        "split": "40/20/40",
        "by": "patient_id,lesion_id,image_id",
        "where": f"patient_id!={table['patient_id'].iloc[-1]}",
        "out": tmp_path,
    }
    result = lesionlab.train(table, **options)
    assert_only_review_has_patient_data(tmp_path, ["data:image/jpeg", "SYN_", "How the data was read"])
    assert not PATIENT_DATA.findall((tmp_path / "model/card.md").read_text("utf-8"))
    paths = [tmp_path / "methods.md", *tmp_path.glob("tables/*.csv"), *tmp_path.glob("figures/*.svg")]
    assert len(paths) > 10 and not any(PATIENT_DATA.findall(path.read_text("utf-8")) for path in paths)
    assert "review.html" in result.summary()
    result = lesionlab.train(table, images=False, overwrite=True, **options)
    assert not (tmp_path / "review.html").exists() and "review.html" not in result.summary()


def test_audit_review_is_separate(table, tmp_path):
    table.loc[0, "dx"] = "Smith, Jane"
    dataset = load_dataset(table, {"where": "patient_id=" + ",".join(table["patient_id"].unique()[:-1])})
    findings = audit_dataset(dataset, scan_dataset(dataset, "clinic", sharpness=True))
    write_audit_report(tmp_path / "report.html", "clinic", findings, None)
    assert_only_review_has_patient_data(tmp_path, ["data:image/jpeg", "SYN_", "--where patient_id=Smith"])


def test_quotations_in_warnings_are_redacted():
    warning = "The model's data has 'O'Brien', 'P 1' in 12 patients' rows."
    assert redact_warnings([warning]) == ["The model's data has [redacted], [redacted] in 12 patients' rows."]


@pytest.mark.parametrize(
    ("values", "group_size", "expected"),
    [
        (["north"] * 6 + ["south"] * 6, 1, {"north", "south"}),
        (["P1"] * 6 + ["P2"] * 6, 6, {OTHER_CATEGORY}),
        ([f"name {number // 3}" for number in range(60)] + [""], 1, {OTHER_CATEGORY, ""}),
    ],
)
def test_values_of_few_groups_are_pooled(values, group_size, expected):
    assert set(pool_identifying_values(pd.Series(values), np.arange(len(values)) // group_size)) == expected
