import math

import pytest

from lesionlab.datasets.vocabulary.attributes import parse_age, parse_sex
from lesionlab.datasets.vocabulary.sites import parse_site


def test_age_formats_are_parsed_as_years():
    ages = {"85+": 85, "45,5": 45.5, "40-49": 44.5, ">90": 90, "62 years": 62, "6 months": 0.5, "0": 0}
    ages |= {"006M": 0.5, "18 mths": 1.5, "45 M": 45, "045 M": 45, "45W": 45, "3 dogs": 3}
    ages |= {"approx. 30": 30, "ca. 45": 45, "about 70": 70}
    assert {text: parse_age(text) for text in ages} == ages


@pytest.mark.parametrize("text", ["", "unknown", "-1", "999", "1980-02-01"])
def test_an_invalid_age_is_missing(text):
    assert math.isnan(parse_age(text))


def test_number_codes_for_sex_are_not_guessed():
    assert [parse_sex(text) for text in ("M", "Female", "1")] == ["male", "female", ""]


def test_sites_are_normalized():
    sites = {
        "back": "torso",
        "Posterior trunk": "torso",
        "Back of left hand": "upper extremity",
        "Lower extremity Foot Sole": "palms/soles",
        "Head and neck": "head/neck",
        "unknown": "",
        "Stump": "stump",
    }
    assert {text: parse_site(text) for text in sites} == sites
