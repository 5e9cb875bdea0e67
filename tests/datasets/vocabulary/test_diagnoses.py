import subprocess
import sys

import pytest

from lesionlab.datasets.vocabulary.diagnoses import (
    get_display_name,
    has_binary_label,
    infer_malignant_classes,
    match_classes,
    resolve_class_names,
)
from lesionlab.errors import InputError

HAM_CLASSES = ["akiec", "bcc", "bkl", "df", "mel", "nv", "vasc"]


def test_other_spellings_match_the_seven_classes():
    expected = {
        **dict.fromkeys(["MEL", "melanoma", "Melanoma, NOS", "Melanoma in situ"], "mel"),
        **dict.fromkeys(["AK", "SCC", "Solar or actinic keratosis", "Bowen's disease"], "akiec"),
        **dict.fromkeys(["seborrheic_keratosis", "Pigmented benign keratosis", "lentigo NOS"], "bkl"),
        **dict.fromkeys(["Naevus", "Nævus", "blue nevus"], "nv"),
        "Benign soft tissue proliferations - Vascular": "vasc",
        **dict.fromkeys(["scar", "UNK", "non-melanoma", "nevus or melanoma", "benign", "0"], None),
    }
    assert match_classes(list(expected), HAM_CLASSES) == expected


def test_the_most_specific_class_is_matched():
    model = ["Solar or actinic keratosis", "Squamous cell carcinoma, NOS", "blue nevus"]
    assert list(match_classes(["AK", "SCC", "akiec", "nv"], model).values()) == [*model[:2], None, None]
    assert match_classes(["SCC", "AK"], ["akiec", "scc"]) == {"SCC": "scc", "AK": "akiec"}


@pytest.mark.parametrize("model", [["benign", "malignant"], ["0", "1"]])
def test_two_class_models_match_by_malignancy(model):
    assert match_classes(["bcc", "nv", "odd"], model) == {"bcc": model[1], "nv": model[0], "odd": None}
    assert match_classes(["1", "0"], model) == {"1": model[1], "0": model[0]}


def test_numbered_classes_are_not_booleans():
    assert set(match_classes(["0", "1", "2"], ["benign", "malignant"]).values()) == {None}


def test_malignant_classes_are_inferred_from_names():
    assert infer_malignant_classes(HAM_CLASSES) == ("akiec", "bcc", "mel")
    assert infer_malignant_classes(["0", "1"]) == ("1",)
    assert infer_malignant_classes(["mel", "odd"]) is None


def test_class_names_resolve_by_synonym_and_may_contain_commas():
    assert resolve_class_names("Melanoma, BCC", HAM_CLASSES, "--positive") == ["bcc", "mel"]
    classes = ["Melanoma, NOS", "odd", "nv"]
    assert resolve_class_names("melanoma, nos,ODD", classes, "--positive") == classes[:2]
    with pytest.raises(InputError, match=r"'mle'.*'mel'"):
        resolve_class_names("mle", HAM_CLASSES, "--positive")


def test_display_names_expand_only_exact_synonyms():
    assert [get_display_name(name) for name in ("MEL", "blue nevus", "odd")] == [
        "Melanoma",
        "blue nevus",
        "odd",
    ]


def test_import_does_not_load_pandas():
    code = "import sys, lesionlab.datasets.vocabulary.diagnoses; sys.exit('pandas' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


MILK10K_CLASSES = ["AKIEC", "BCC", "BEN_OTH", "BKL", "DF", "INF", "MAL_OTH", "MEL", "NV", "SCCKA", "VASC"]


def test_every_milk10k_class_has_a_known_malignancy():
    assert infer_malignant_classes(MILK10K_CLASSES) == ("AKIEC", "BCC", "MAL_OTH", "MEL", "SCCKA")


@pytest.mark.parametrize("label", ["SCCKA", "SCC/KA", "Keratoacanthoma"])
def test_sccka_matches_scc_else_akiec(label):
    assert match_classes([label], [*HAM_CLASSES, "scc"]) == {label: "scc"}
    assert match_classes([label], HAM_CLASSES) == {label: "akiec"}


def test_milk10k_model_separates_invasive_carcinoma_from_carcinoma_in_situ():
    labels = [
        "SCC",
        "Squamous cell carcinoma, Invasive",
        "Squamous cell carcinoma in situ",
        "Bowen's disease",
    ]
    assert list(match_classes(labels, MILK10K_CLASSES).values()) == ["SCCKA", "SCCKA", "AKIEC", "AKIEC"]


def test_residual_classes_are_not_binary_labels():
    assert not has_binary_label(["BEN_OTH", "MAL_OTH", "INF"])
    assert match_classes(["nv", "scar"], ["BEN_OTH", "MEL"]) == {"nv": None, "scar": None}
