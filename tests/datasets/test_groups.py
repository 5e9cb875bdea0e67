import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lesionlab.datasets.groups import assign_groups
from lesionlab.datasets.identifiers import scope_lesion_ids
from lesionlab.errors import InputError


def get_group_numbers(rows, pairs=()):
    table = pd.DataFrame(rows, columns=["patient", "lesion", "link"], dtype=str)
    return [int(name[1:]) for name in assign_groups(table, pd.DataFrame(pairs, columns=["left", "right"]))]


def test_every_id_type_links_rows_transitively():
    rows = [("Z", "", ""), ("", "", ""), ("Z", "a", ""), ("", "a", "k"), ("", "", "k"), ("Y", "", "")]
    assert get_group_numbers(rows) == [1, 2, 1, 1, 1, 3]
    assert get_group_numbers(rows, [(4, 5)]) == [1, 2, 1, 1, 1, 1]


def test_empty_ids_and_equal_values_in_different_columns_link_nothing():
    assert get_group_numbers([("", "", ""), ("", "", ""), ("1", "", ""), ("", "1", ""), ("", "", "1")]) == [
        1,
        2,
        3,
        4,
        5,
    ]


def test_lesions_numbered_within_a_patient_do_not_chain_patients():
    rows = [("A", "1", ""), ("B", "1", ""), ("A", "2", ""), ("", "1", ""), ("", "1", "")]
    assert get_group_numbers(rows) == [1, 2, 1, 3, 3]


def test_group_names_are_numbered_by_first_row():
    table = pd.DataFrame({"patient": ["Smith", "Jones"], "lesion": "", "link": ""})
    assert list(assign_groups(table)) == ["g00001", "g00002"]
    assert len(assign_groups(table[:0])) == 0


@given(st.lists(st.tuples(*[st.sampled_from(["", "a", "b", "c"])] * 3), min_size=1, max_size=10))
def test_rows_with_equal_ids_are_in_one_group(rows):
    table = pd.DataFrame(rows, columns=["patient", "lesion", "link"]).assign(group=get_group_numbers(rows))
    for key in (["patient"], ["link"], ["lesion", "patient"]):
        assert (table[table[key[0]] != ""].groupby(key)["group"].nunique() == 1).all()


def test_lesion_ids_are_scoped_by_patient():
    rows = [("A", "1"), ("B", "1"), ("", "1"), ("A", "2"), ("", "2"), ("", "3"), ("A", "")]
    table = pd.DataFrame(rows, columns=["patient", "lesion"])
    assert scope_lesion_ids(table).tolist() == ["A/1", "B/1", "1", "A/2", "A/2", "3", ""]


def test_ids_are_scoped_by_source():
    rows = [("01", "1", "a"), ("1", "1", "b"), ("IP_1234567", "", "a"), ("IP_1234567", "", "b")]
    rows += [("2", "", "a"), ("2", "", "b")]
    table = pd.DataFrame(rows, columns=["patient", "lesion", "source"]).assign(
        link="", case="", other_ids="", image="x", sex="", age=float("nan")
    )
    duplicates = pd.DataFrame({"left": [4], "right": [5]})
    assert pd.factorize(assign_groups(table))[0].tolist() == [0, 1, 2, 2, 3, 4]
    assert pd.factorize(assign_groups(table, same_collection=True))[0].tolist() == [0, 0, 1, 1, 2, 2]
    assert pd.factorize(assign_groups(table, duplicates))[0].tolist() == [0, 0, 1, 1, 2, 2]
    assert list(assign_groups(table, duplicates, None)) == list(assign_groups(table, duplicates))


def test_equal_ids_in_two_sources_are_unclear_if_sex_and_age_agree():
    table = pd.DataFrame({"patient": ["1", "2", "3"] * 2, "source": ["a"] * 3 + ["b"] * 3, "sex": "male"})
    table = table.assign(lesion="", link="", case="", other_ids="", image="x")
    assert len(set(assign_groups(table.assign(age=[30, 50, 70, 65, 25, 71]), same_collection=None))) == 6
    with pytest.raises(InputError, match=r"--same-collection.*--no-same-collection"):
        assign_groups(table.assign(age=[30, 50, 70, 31, 52, 71]), same_collection=None)
