from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from lesionlab.errors import InputError
from lesionlab.model.input_columns import (
    apply_metadata,
    create_input_column,
    list_input_warnings,
    parse_input,
    parse_input_values,
)
from lesionlab.model.metadata import Metadata
from lesionlab.model.metadata_likelihood import LabelledMetadata
from lesionlab.pipeline.input_checks import check_inputs
from lesionlab.pipeline.input_stage import fit_inputs

NAMES = ["diameter", "colour", "depth"]


def create_metadata(**columns):
    rows = pd.DataFrame(columns).astype(str).to_dict("records")
    return Metadata.create_unknown(len(rows))._replace(inputs=np.array(rows))


def simulate_cases(count, effect, seed):
    """`diameter` has `effect`, `colour` is noise, and `depth` is noise that benign cases mostly lack."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(2, size=count)
    risks = expit(rng.normal(labels - 0.5))
    metadata = create_metadata(
        diameter=rng.normal(8 + 2 * effect * labels, 2).round(1),
        colour=rng.choice(list("abcdef"), count),
        depth=np.where(rng.random(count) < 0.3 + 0.6 * labels, rng.integers(1, 9, count).astype(str), ""),
    )
    return LabelledMetadata(metadata, labels, seed * 10**6 + np.arange(count)), np.column_stack(
        [1 - risks, risks]
    )


@pytest.mark.parametrize("is_out_of_fold", [True, False])
@pytest.mark.parametrize(("effect", "low", "high"), [(0, -0.025, 0.01), (1.5, 0.1, 0.2)])
def test_inputs_add_their_information_but_not_that_of_missingness(effect, low, high, is_out_of_fold):
    train, probabilities = simulate_cases(200, effect, 1)
    held_out, probabilities = (train, probabilities) if is_out_of_fold else simulate_cases(25, effect, 2)
    fitted = fit_inputs(NAMES, train, held_out, probabilities, 0)
    manifest = SimpleNamespace(inputs=fitted.columns, metadata_likelihood=None)
    test, image_only = simulate_cases(2000, effect, 3)
    updated = apply_metadata(image_only, manifest, test.metadata)
    assert (
        low < roc_auc_score(test.labels, updated[:, 1]) - roc_auc_score(test.labels, image_only[:, 1]) < high
    )
    assert np.allclose(apply_metadata(image_only, manifest, Metadata.create_unknown(2000)), image_only)


@pytest.mark.parametrize(
    ("texts", "queries", "expected"),
    [
        (
            ["5 mm", "7,5", "12mm", ">20", "n/a"],
            ["6", "6.5 MM", "1 cm", "-1", "none"],
            [6, 6.5, None, None, None],
        ),
        (["-1", "0", "1"], ["-1", "", "1 2"], [-1, None, None]),
        (["Yes", "no", "unknown"], ["TRUE", "0", "n", "maybe"], ["Yes", "no", "no", None]),
        (["none", "Family", "Family", "family "], ["None", "FAMILY", "?"], ["none", "Family", None]),
        (["1a", "1b", "2a", "3c"], ["2A"], ["2a"]),
    ],
)
def test_values_are_parsed_as_clinics_type_them(texts, queries, expected):
    column = create_input_column("value", texts * 5, np.arange(len(texts) * 5))
    assert parse_input_values(column, queries) == expected


@pytest.mark.parametrize(
    ("name", "minority", "expected"),
    [
        ("diameter_mm", "1.2 cm", [7, 12, None]),
        ("Diameter (millimetres)", "1.2 cm", [7, 12, None]),
        ("diameter", "1.2 cm", [7, None, None]),
        ("diameter in cm", "12 mm", [7, None, 1.2]),
    ],
)
def test_minority_unit_does_not_set_the_scale(name, minority, expected):
    texts = [str(3 + index % 9) for index in range(60)] + [minority] * 3
    column = create_input_column(name, texts, np.arange(63))
    assert parse_input_values(column, ["7", "12 mm", "1.2 cm"]) == expected


def test_unit_spellings_are_equivalent():
    column = create_input_column("duration_years", ["1 yr", "2 yrs", "3y", "4"] * 3, np.arange(12))
    assert parse_input_values(column, ["1 year", "2 yrs", "6 months"]) == [1, 2, None]


def test_rare_category_is_neither_stored_nor_quoted():
    texts = ["flat", "raised"] * 5 + ["see letter to the family"] * 4
    column = create_input_column("elevation", texts, np.minimum(np.arange(14), 10))
    assert column.categories == ["flat", "raised"]
    with pytest.raises(InputError, match="elevation must be one of 'flat', 'raised'"):
        parse_input(column, texts[-1])
    (warning,) = list_input_warnings([column], create_metadata(elevation=texts))
    assert "4 of 14 rows" in warning and "letter" not in warning
    assert "no values" in list_input_warnings([column], Metadata.create_unknown(2))[0]


@pytest.fixture(scope="module")
def partition():
    rng, count = np.random.default_rng(0), 300
    labels = rng.choice(["nv", "nv", "bkl", "mel", "bcc"], count)
    is_malignant = np.isin(labels, ["mel", "bcc"])
    columns = {
        "dx": labels,
        "outcome": is_malignant.astype(int),
        "thickness": np.where(labels == "mel", rng.uniform(0.1, 4, count).round(1).astype(str), ""),
        "invasion": np.where(labels == "mel", rng.uniform(0.1, 4, count).round(1), 0),
        "confirmed_by": np.where((labels == "nv") & (rng.random(count) < 0.8), "follow-up", "histology"),
        "biopsed": rng.choice(["yes", "no"], count),
        "MRN": rng.permutation(count) + 70_000,
        "notes": [f"seen again in week {week}" for week in rng.permutation(count)],
        "constant": "a",
        "diameter": rng.normal(6 + 4 * is_malignant, 2).round(1),
        "elevation": np.where(rng.random(count) < 0.1 + 0.75 * is_malignant, "raised", "flat"),
        "history": np.where(rng.random(count) < 0.1 + 0.3 * is_malignant, "yes", ""),
        "age": rng.integers(20, 90, count),
        "width": rng.choice(["4", "6", "9", "1.2 cm", "2 cm"], count),
    }
    dataset = SimpleNamespace(columns=pd.DataFrame(columns).astype(str).astype(object))
    cohort = SimpleNamespace(
        name="clinic", dataset=dataset, labels=labels.astype(object), groups=np.arange(count)
    )
    return SimpleNamespace(cohort=cohort, splits=np.full(count, "train"), malignant_classes=["bcc", "mel"])


@pytest.mark.parametrize(
    ("name", "message"),
    [
        *(
            (name, "gives the label away")
            for name in ("dx", "outcome", "thickness", "invasion", "confirmed_by", "biopsed")
        ),
        ("MRN", "is an identifier"),
        ("notes", "is free text"),
        ("constant", "has the same value"),
        ("width", "mixes units: .* 'cm'"),
        ("absent", "for --inputs"),
    ],
)
def test_unsuitable_column_is_rejected_by_name(partition, name, message):
    with pytest.raises(InputError, match=f"column '{name}' {message}"):
        check_inputs(partition, ["diameter", name])


def test_strong_clinical_predictors_are_accepted(partition, caplog):
    with caplog.at_level("INFO", "lesionlab"):
        check_inputs(partition, ["Diameter", "elevation", "history", "age"])
    assert [record.args[0] for record in caplog.records if record.args] == [
        "diameter",
        "elevation",
        "history",
    ]
