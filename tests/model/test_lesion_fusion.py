import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from lesionlab.datasets.lesions import name_lesions
from lesionlab.datasets.vocabulary.image_types import parse_image_type
from lesionlab.model.calibration import adjust_prior
from lesionlab.model.lesion_fusion import LesionLogRatios
from lesionlab.model.lesion_rows import fuse_images
from lesionlab.model.manifest import LesionFusion
from lesionlab.model.prediction_rows import OK, UNFAMILIAR, UNREADABLE, Status

FUSION = LesionFusion(weights={"dermoscopic": 2, "clinical": 0.5}, same_type_scale=1.1, mixed_type_scale=1.4)


def create_probabilities(risks):
    return np.column_stack([1 - np.array(risks), risks])


def simulate_pairs(count, clinical_shift, seed):
    """Return the log ratios and the labels of lesions whose two images have scores of the same variance."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(2, size=count)
    scores = rng.normal(size=(count, 2)) + np.outer(labels - 0.5, [1.6, clinical_shift])
    probabilities, types = (
        create_probabilities(expit(1.3 * scores.ravel())),
        ["Dermoscopy", "close-up"] * count,
    )
    return LesionLogRatios(probabilities, [0.5, 0.5], np.arange(count).repeat(2), types), labels


@pytest.mark.parametrize(("clinical_shift", "min_gain"), [(0.0, 0.04), (1.6, -0.005)])
def test_weights_from_200_lesions_gain_if_types_differ_and_cost_little_otherwise(clinical_shift, min_gain):
    test_log_ratios, test_labels = simulate_pairs(5000, clinical_shift, 99)

    def compute_auc(fusion):
        return roc_auc_score(test_labels, test_log_ratios.compute_probabilities(fusion)[:, 1])

    for seed in range(3):
        log_ratios, labels = simulate_pairs(200, clinical_shift, seed)
        fusion = log_ratios.fit_fusion(labels, np.arange(200))
        assert sorted(fusion.weights) == ["clinical", "dermoscopic"]
        assert compute_auc(fusion) - compute_auc(LesionFusion()) > min_gain


def test_type_of_a_single_patient_is_not_stored():
    types = ["dermoscopic", "left arm of case 7"] + ["dermoscopic", "clinical"] * 9
    log_ratios = LesionLogRatios(create_probabilities([0.3] * 20), [0.5, 0.5], np.arange(20) // 2, types)
    assert sorted(log_ratios.fit_fusion(np.arange(10) % 2, np.arange(10)).weights) == [
        "clinical",
        "dermoscopic",
    ]


def test_repeated_images_do_not_outweigh_another_type_and_the_prior_commutes():
    def fuse_risks(probabilities, prior, types):
        return LesionLogRatios(probabilities, prior, np.zeros(len(types)), types).compute_probabilities(
            FUSION
        )

    pair = fuse_risks(create_probabilities([0.9, 0.2]), [0.5, 0.5], ["dermoscopic", "clinical"])
    assert pair[0, 1] == pytest.approx(expit(1.4 * (0.8 * np.log(9) + 0.2 * np.log(0.25))))
    probabilities, types = create_probabilities([0.2, 0.2, 0.9, 0.2]), ["macro", "macro", "DSC", "Clinical"]
    assert np.allclose(fuse_risks(probabilities, [0.5, 0.5], types), pair)
    assert np.allclose(
        fuse_risks(adjust_prior(probabilities, 0.5, [0.98, 0.02]), [0.98, 0.02], types),
        adjust_prior(pair, 0.5, [0.98, 0.02]),
    )


def test_lesion_is_answered_from_its_accepted_images():
    blurred, broken = Status(UNFAMILIAR, "blurred"), Status(UNREADABLE, "truncated")
    statuses, types = [blurred, broken, Status(OK), blurred, Status(OK)], ["dermoscopic"] * 5
    batch = fuse_images(statuses, create_probabilities([0.1, 0.7]), [0.5, 0.5], FUSION, list("abcba"), types)
    assert batch.statuses == [Status(OK, "1 of 2 images not used: blurred"), blurred, Status(OK)]
    assert batch.probabilities[:, 1].tolist() == [0.7, 0.1]
    assert fuse_images([blurred], np.empty((0, 2)), [0.5, 0.5], FUSION, ["a"], [""]).probabilities.shape == (
        0,
        2,
    )


def test_image_types_have_one_spelling():
    texts = [
        "Dermatoskopie",
        "clinical: close-up",
        "non-dermoscopic",
        "clinical: overview",
        "N/A",
        "TBP tile",
    ]
    assert [*map(parse_image_type, texts)] == [
        "dermoscopic",
        "clinical",
        "clinical",
        "overview",
        "",
        "tbp tile",
    ]


def test_lesion_names_are_unique():
    rows = [("a", "p1", "1", "x"), ("b", "p1", "1", "x"), ("c", "p2", "1", "x"), ("d", "p2", "1", "y")]
    rows += [("e", "p1", "2", "x"), ("f", "", "", "x"), ("f", "", "", "x")]
    table = pd.DataFrame(rows, columns=["image", "patient", "lesion", "source"], dtype=object)
    assert name_lesions(table).tolist() == ["p1/1", "p1/1", "x/p2/1", "y/p2/1", "2", "x/f", "x/f (2)"]
