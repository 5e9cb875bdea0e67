import io

import openpyxl
import pandas as pd
import pytest

from lesionlab.errors import InputError
from lesionlab.tables.limits import LIMITS
from lesionlab.tables.reading import convert_to_text, read_table
from lesionlab.tables.writing import write_csv

EXPECTED = {"image": ["007", "008"], "dx": ["mel", "nv"], "age": ["45", ""]}


def read_csv_text(tmp_path, text):
    (tmp_path / "t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_table(tmp_path / "t.csv").to_dict("list")


@pytest.mark.parametrize(
    "text",
    [
        "image,dx,age\n007,mel,45\n008,nv,\n",
        "\ufeffimage;dx;age\r\n007;mel;45\r\n008;nv;\r\n",
        "image\tdx\tage\r007\tmel\t45\r008\tnv",
        "sep=;\nimage;dx;age\n007;mel;45\n008;nv;\n",
        "Clinic export, 2024\nMade by:;Ann;\n\nimage;dx;age\n007;mel;45\n;;\n\n008;nv;\n",
        ' image , dx ,age\n"007" , "mel",45\xa0\n008,nv, \n',
        ",image,dx,age,\n,007,mel,45,\n,image,dx,age,\n,008,nv,,\n",
    ],
)
def test_csv_dialects_give_the_same_table(tmp_path, text):
    assert read_csv_text(tmp_path, text) == EXPECTED


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
@pytest.mark.parametrize("label", ["Nävus", "nævus", "Mélanome \u2013 45°"])
def test_excel_encodings_give_the_same_text(tmp_path, encoding, label):
    assert read_csv_text(tmp_path, f"image\tdx\r\na\t{label}\r\n".encode(encoding))["dx"] == [label]


def test_space_separates_only_a_list_of_file_names_and_labels(tmp_path):
    assert read_csv_text(tmp_path, "x/1.jpg 0\nx/2.jpg 1\n")["column 2"] == ["0", "1"]
    assert read_csv_text(tmp_path, "IMG 1.jpg\nIMG 2.jpg\n") == {"column 1": ["IMG 1.jpg", "IMG 2.jpg"]}


@pytest.mark.parametrize("unit", LIMITS)
def test_oversized_text_is_rejected(tmp_path, monkeypatch, unit):
    monkeypatch.setitem(LIMITS, unit, 2)
    with pytest.raises(InputError, match=rf"t\.csv exceeds the limit of 2 {unit}"):
        read_csv_text(tmp_path, "image,dx\na,mel\nb,nv\n")


def test_trailing_empty_rows_do_not_count_towards_the_limits(tmp_path, monkeypatch):
    monkeypatch.setitem(LIMITS, "rows", 3)
    assert read_csv_text(tmp_path, "image,dx,age\n007,mel,45\n008,nv,\n" + ",,\n" * 9) == EXPECTED


def test_decimal_commas_are_not_separators(tmp_path):
    assert read_csv_text(tmp_path, "image;age;mm\na;4,5;1,2\nb;5,5;2,2\n")["age"] == ["4,5", "5,5"]


def test_table_without_header_keeps_its_first_row(tmp_path):
    assert read_csv_text(tmp_path, "A_1,benign\nA_22,malignant\n")["column 1"] == ["A_1", "A_22"]


@pytest.mark.parametrize("corner", ["", "truth"])
@pytest.mark.parametrize(("a", "b"), [("mel", "nv"), ("0", "1"), ("melanoma", "nevus")])
def test_matrix_keeps_its_header(tmp_path, corner, a, b):
    table = read_csv_text(tmp_path, f"{corner},{a},{b}\n{a},0,5\n{b},1,0\n")
    assert table == {corner or "column 1": [a, b], a: ["0", "1"], b: ["5", "0"]}


def test_escaped_cells_round_trip(tmp_path):
    write_csv(pd.DataFrame({"image": ["=a", "'=b", "-c", "'d"]}), tmp_path / "t.csv")
    assert read_table(tmp_path / "t.csv")["image"].tolist() == ["=a", "'=b", "-c", "'d"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b"PK\x03\x04\x14\x00", "binary file"),
        ("image,dx\na,Melanoma, NOS\nb,nv\n", "more cells"),
        ('image,dx\na,"mel\nb,nv\n', "quotes"),
    ],
)
def test_malformed_text_is_rejected(tmp_path, text, cause):
    with pytest.raises(InputError, match=rf"t\.csv.*{cause}"):
        read_csv_text(tmp_path, text)


def test_workbook_with_notes_title_and_merged_cells(tmp_path):
    workbook = openpyxl.Workbook()
    for line in ("Notes", "See the next worksheet"):
        workbook.active.append([line])
    worksheet = workbook.create_sheet("Cases")
    for row in (["Study"], [], ["Patient", "Image"], ["P1", 7.0], [None, 8]):
        worksheet.append(row)
    worksheet.merge_cells("A4:A5")
    workbook.save(tmp_path / "t.xlsx")
    assert read_table(tmp_path / "t.xlsx").to_dict("list") == {"Patient": ["P1", "P1"], "Image": ["7", "8"]}

    workbook.copy_worksheet(worksheet)
    workbook.save(tmp_path / "t.xlsx")
    with pytest.raises(InputError, match="'Cases', 'Cases Copy'"):
        read_table(tmp_path / "t.xlsx")


@pytest.mark.parametrize("name", ["t.xlsx", "t.xls", "absent.csv"])
def test_unreadable_file_is_named(tmp_path, name):
    for file_name in ("t.xlsx", "t.xls"):
        (tmp_path / file_name).write_text("junk")
    with pytest.raises(InputError, match=name):
        read_table(tmp_path / name)


def test_dataframe_becomes_text():
    frame = pd.DataFrame({"image": ["007", "008"], "dx": pd.Categorical([" mel", "nv"]), "age": [45, None]})
    assert convert_to_text(frame.set_index("image")).to_dict("list") == EXPECTED


def test_nul_padding_is_stripped(tmp_path):
    assert read_csv_text(tmp_path, "image,dx,age\n007,mel\0\0,45\n008,nv,\n") == EXPECTED


@pytest.mark.parametrize(
    ("name", "write"), [("t.csv", pd.DataFrame.to_csv), ("t.xlsx", pd.DataFrame.to_excel)]
)
def test_contents_are_read_without_opening_the_path(tmp_path, name, write):
    buffer = io.BytesIO()
    write(pd.DataFrame(EXPECTED), buffer, index=False)
    assert read_table(tmp_path / name, buffer.getvalue()).to_dict("list") == EXPECTED
