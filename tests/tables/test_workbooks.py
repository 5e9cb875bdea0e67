import zipfile

import openpyxl
import pytest
from openpyxl.styles import Font

from lesionlab.errors import InputError
from lesionlab.tables.limits import LIMITS
from lesionlab.tables.reading import read_table

ROWS = [["image", "dx"], ["a", "mel"], ["b", "nv"]]
EXPECTED = {"image": ["a", "b"], "dx": ["mel", "nv"]}


def create_workbook(rows, merged_ranges=""):
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    for merged_range in merged_ranges.split():
        workbook.active.merged_cells.add(merged_range)
    return workbook


@pytest.fixture
def read_workbook(tmp_path):
    """Save a workbook, replace strings in its XML, and read it."""

    def save_and_read(workbook, replacements=None):
        workbook.save(tmp_path / "saved.xlsx")
        with (
            zipfile.ZipFile(tmp_path / "saved.xlsx") as saved,
            zipfile.ZipFile(tmp_path / "t.xlsx", "w") as edited,
        ):
            for name in saved.namelist():
                xml = saved.read(name).decode().replace("<v></v>", "<v/>").replace("<v />", "<v/>")
                for old, new in (replacements or {}).items():
                    xml = xml.replace(old, new)
                edited.writestr(name, xml)
        return read_table(tmp_path / "t.xlsx").to_dict("list")

    return save_and_read


def test_formatted_last_cell_is_ignored(read_workbook):
    workbook = create_workbook(ROWS)
    workbook.active["XFD1048576"].font = Font(bold=True)
    assert read_workbook(workbook) == EXPECTED


def test_merged_range_to_the_end_of_the_sheet_is_clipped(read_workbook):
    workbook = create_workbook([*ROWS, ["c"]], "B3:XFD1048576")
    assert read_workbook(workbook)["dx"] == ["mel", "nv", "nv"]


@pytest.mark.parametrize("unit", ["bytes", "rows", "cells"])
def test_oversized_workbook_is_rejected(read_workbook, monkeypatch, unit):
    monkeypatch.setitem(LIMITS, unit, 2)
    with pytest.raises(InputError, match=rf"t\.xlsx exceeds the limit of 2 {unit}"):
        read_workbook(create_workbook(ROWS))


@pytest.mark.parametrize("cached", ["<v/>", "", "<v>0</v>"])
def test_uncalculated_formula_in_a_recognized_column_is_rejected(read_workbook, cached):
    workbook = create_workbook([["image", "patient_id"], ["a", "=LEFT(A2,1)"]])
    with pytest.raises(InputError, match="'patient_id' contains formulas without a cached value"):
        read_workbook(workbook, {"<v/>": cached})


def test_calculated_zero_and_empty_string_are_values(read_workbook):
    workbook = create_workbook([["image", "target"], ["a", "=1-1"], ["b", '=""']])
    replacements = {"1-1</f><v/>": "1-1</f><v>0</v>", 'r="B3"': 'r="B3" t="str"', 'fullCalcOnLoad="1"': ""}
    assert read_workbook(workbook, replacements)["target"] == ["0", ""]


def test_uncalculated_formulas_in_other_columns_and_in_a_total_are_accepted(read_workbook):
    rows = [["image", "dx", "area"], ["a", "mel", "=2*3"], ["b", "nv", "=3*3"], ["Total", "=COUNTA(B2:B3)"]]
    table = read_workbook(create_workbook(rows))
    assert {name: table[name] for name in EXPECTED} == EXPECTED


def test_merged_title_is_not_repeated_but_a_merged_block_is(read_workbook):
    rows = [["Diagnosis"], ["image", "dx", "histology"], ["a", "mel"], ["b"], ["c", "nv", "nv"]]
    table = read_workbook(create_workbook(rows, "A1:C1 B3:C4"))
    assert table == {"image": ["a", "b", "c"], "dx": ["mel", "mel", "nv"], "histology": ["mel", "mel", "nv"]}


@pytest.mark.parametrize("merged_ranges", ["A1:A2 B1:C1 D1:D2", "B1:C1"])
def test_two_row_header_is_joined(read_workbook, merged_ranges):
    rows = [["Image", "Patient", None, "Diagnosis"], [None, "ID", "Age"], ["a", "P1", 40, "mel"]]
    table = read_workbook(create_workbook(rows, merged_ranges))
    assert table == {"Image": ["a"], "Patient ID": ["P1"], "Age": ["40"], "Diagnosis": ["mel"]}


def test_columns_widened_by_merging_keep_their_header(read_workbook):
    workbook = create_workbook([[image, None, label] for image, label in ROWS], "A1:B1 C1:D1 A2:B2 C2:D2")
    assert read_workbook(workbook) == EXPECTED
