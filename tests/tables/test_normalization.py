import pytest

from lesionlab.tables.normalization import is_error_value, normalize_cell, parse_boolean


@pytest.mark.parametrize(
    "text", ["#NAME?", "#DIV/0!", "#WERT!", "#¡VALOR!", "#¿NOMBRE?", "#SPILL!", "Err:502"]
)
def test_error_values_are_never_text(text):
    assert is_error_value(text)
    assert normalize_cell(text) == ""


@pytest.mark.parametrize(("text", "expected"), [("#N/A", ""), ("#NV", ""), ("#12", "#12"), ("#A7", "#A7")])
def test_missing_markers_and_ids_are_not_error_values(text, expected):
    assert not is_error_value(text)
    assert normalize_cell(text) == expected


@pytest.mark.parametrize(
    ("expected", "texts"),
    [(True, ["1", "Yes", " TRUE "]), (False, ["0", "no", "False"]), (None, ["", "2", "maybe"])],
)
def test_booleans_are_parsed_in_any_case(expected, texts):
    assert all(parse_boolean(text) is expected for text in texts)
