import pytest

from lesionlab.datasets.readers.costs import read_costs
from lesionlab.errors import InputError


@pytest.mark.parametrize(
    "text",
    [
        ",mel,nv\nmel,0,10\nnv,1.5,0\n",
        "truth;Nevus;MEL;bcc\n\nNV;0;1,5;2\nMelanoma;10;0;2\n",
        "Costs of mistakes\n\n\tmel\tnv\nmel\t0\t10\nnv\t1.5\t0\n",
    ],
)
def test_costs_follow_names_not_positions(tmp_path, text):
    (tmp_path / "costs.csv").write_text(text)
    assert read_costs(tmp_path / "costs.csv", ["mel", "nv"]) == [[0, 10], [1.5, 0]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (",mel,nv\nmel,0,10\n", "no row for class nv"),
        (",mel,nv\nmel,0,high\nnv,1,0\n", "'high'"),
        (";mel;nv\nmel;0;1,000\nnv;1;0\n", "decimal or thousands"),
        (";mel;nv\nmel;0;1.200\nnv;1,5;0\n", "Write 1200 or 1.2000"),
        ("", "contains no costs"),
        (",mel,nv\nmel,1,1\nnv,1,1\n", "costs the same"),
    ],
)
def test_invalid_costs_are_rejected(tmp_path, text, message):
    (tmp_path / "costs.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_costs(tmp_path / "costs.csv", ["mel", "nv"])


def test_true_classes_may_be_in_any_column_and_digits_may_be_grouped(tmp_path):
    (tmp_path / "costs.csv").write_text("nv,mel,truth\n1\u202f500,0,mel\n0,\uff12,nv\n", encoding="utf-8")
    assert read_costs(tmp_path / "costs.csv", ["mel", "nv"]) == [[0, 1500], [2, 0]]
