import numpy as np
import pandas as pd
import pytest
from numpy import nan

from lesionlab.datasets.dataset import Dataset
from lesionlab.datasets.readers.assessments import read_readers, read_scores
from lesionlab.errors import InputError


def build_dataset(cells):
    return Dataset(pd.DataFrame(), pd.DataFrame({"Value": cells}, dtype=str))


@pytest.mark.parametrize(
    ("cells", "condition", "expected"),
    [
        (["Excision", "excision.", "follow-up", "", "N/A", "-"], "value=excision", [1, 1, 0, nan, nan, nan]),
        (["excision", "biopsy", "None", "?"], "value=excision, biopsy", [1, 1, 0, nan]),
        (["excision", "discharge", ""], "value!=discharge", [1, 0, nan]),
        (["TRUE", "yes", "1.0", "0"], "value=1", [1, 1, 1, 0]),
        (["Melanoma", "MEL", "nevus"], "value=mel", [1, 1, 0]),
        (["Melanoma, in situ", "in situ"], "value=Melanoma, in situ", [1, 0]),
        (["+", "-", ""], "value=+", [1, 0, nan]),
        (["x", ""], "value!=", [1, 0]),
        (["excision", "excision"], "value=excision", [1, 1]),
    ],
)
def test_reader_decisions_are_parsed(cells, condition, expected):
    (reader,) = read_readers(condition, build_dataset(cells), "data")
    np.testing.assert_array_equal(reader.values, expected)
    assert (reader.name, reader.warnings) == ("Value", ())


def test_readers_of_one_column_get_distinct_names_and_a_warning_for_an_unused_value():
    first, second = read_readers(["Value=a", "Value=a,typo"], build_dataset(["a", "b"]), "data")
    assert (first.name, second.name) == ("Value=a", "Value=a,typo") and "'typo'" in second.warnings[0]


@pytest.mark.parametrize(
    ("cells", "argument", "expected"),
    [
        (["3", "2,5", "n/a", "", "-1"], "value", [3, 2.5, nan, nan, nan]),
        (["-1", "\N{MINUS SIGN}2", "4"], "value", [-1, -2, 4]),
        (["-1", "0", "1.0"], "-value", [1, 0, -1]),
        (["50%", "5 %"], "value", [0.5, 0.05]),
    ],
)
def test_scores_are_parsed(cells, argument, expected):
    (score,) = read_scores(argument, build_dataset(cells), "data")
    np.testing.assert_array_equal(score.values, expected)


@pytest.mark.parametrize(
    ("read", "cells", "argument", "message"),
    [
        (read_readers, ["x", ""], "value=x", "--reader 'Value!='"),
        (read_readers, ["a", "b"], "value=c", "values are 'a', 'b'"),
        (read_readers, ["a", "b"], "value", "COLUMN=VALUE"),
        (read_readers, ["a", "b"], "other=a", "no column 'other'"),
        (read_scores, ["1", ">5"], "value", "contains '>5'"),
        (read_scores, ["1", "inf"], "value", "contains 'inf'"),
        (read_scores, ["", "n/a"], "value", "is empty"),
        (read_scores, ["1"], "-", "name of a column"),
    ],
)
def test_invalid_column_raises_input_error(read, cells, argument, message):
    with pytest.raises(InputError, match=message):
        read(argument, build_dataset(cells), "data")
