import pytest
from pydicom.sr.codedict import codes

from lesionlab.datasets.vocabulary.sites import SITES, parse_site


def test_every_located_term_of_cid_4029_has_a_site():
    sites = {code.meaning: parse_site(code.meaning) for code in codes.cid4029.concepts.values()}
    assert {term: site for term, site in sites.items() if site not in SITES} == {"Skin": "", "Hair": ""}


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("SKIN", ""),
        ("Skin of popliteal fossa", "lower extremity"),
        ("Skin of antecubital fossa", "upper extremity"),
        ("Skin of paraspinal area of the neck", "head/neck"),
        ("Skin of mid paraspinal region", "torso"),
        ("Skin of nasolabial fold", "head/neck"),
        ("Skin of labium majus", "oral/genital"),
    ],
)
def test_dicom_terms_map_to_their_region(term, expected):
    assert parse_site(term) == expected


def test_an_unknown_site_is_independent_of_the_unicode_normal_form():
    assert parse_site("Ru\u0308cken") == parse_site("R\xfccken")
