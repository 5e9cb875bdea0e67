import numpy as np
import pytest

from lesionlab.model.metadata import Metadata
from lesionlab.model.metadata_likelihood import (
    apply_metadata_likelihood,
    fit_metadata_likelihood,
    fit_tuned_likelihood,
)

PATIENT_COUNT = 600
GROUPS = np.arange(PATIENT_COUNT)
UNIFORM_PROBABILITIES = np.full((PATIENT_COUNT, 2), 0.5)


def generate_patients(seed, age_gap):
    rng = np.random.default_rng(seed)
    labels = rng.integers(2, size=PATIENT_COUNT)
    sex, site = rng.choice(["male", "female", ""], PATIENT_COUNT), rng.choice(["back", "face"], PATIENT_COUNT)
    return Metadata(rng.normal(45 + age_gap * labels, 12), sex, site), labels


def test_informative_age_is_used_and_unknown_values_have_no_effect():
    likelihood = fit_tuned_likelihood(
        (*generate_patients(0, 20), GROUPS),
        (*generate_patients(1, 20), GROUPS + PATIENT_COUNT),
        UNIFORM_PROBABILITIES,
    )
    queries = Metadata(np.array([25, 80, np.nan]), np.array(["", "", ""]), np.array(["", "", "a new site"]))
    young, old, unknown = apply_metadata_likelihood(np.tile([0.7, 0.3], (3, 1)), likelihood, queries)[:, 1]
    assert young < 0.2 and old > 0.5 and np.isclose(unknown, 0.3)


def test_likelihood_is_dropped_without_validation_gain():
    train, held_out = (*generate_patients(0, 20), GROUPS), (*generate_patients(1, 0), GROUPS + PATIENT_COUNT)
    assert fit_tuned_likelihood(train, held_out, UNIFORM_PROBABILITIES) is None


@pytest.mark.parametrize(("age_gap", "is_used"), [(0, False), (20, True)])
def test_weight_is_cross_fitted_if_the_training_rows_are_also_held_out(age_gap, is_used):
    metadata, labels = generate_patients(0, age_gap)
    rows = metadata._replace(site=(GROUPS % 100).astype(str)), labels, GROUPS
    assert (fit_tuned_likelihood(rows, rows, UNIFORM_PROBABILITIES) is not None) == is_used


def test_missingness_does_not_change_probabilities():
    labels = np.arange(PATIENT_COUNT) % 2
    metadata = Metadata(
        np.where(labels, 60, np.nan), np.where(labels, "male", ""), np.full(PATIENT_COUNT, "")
    )
    assert np.allclose(
        apply_metadata_likelihood(
            UNIFORM_PROBABILITIES, fit_metadata_likelihood(metadata, labels, GROUPS, 2), metadata
        ),
        UNIFORM_PROBABILITIES,
    )


def test_site_of_a_single_patient_is_not_stored():
    metadata = Metadata.create_unknown(PATIENT_COUNT)._replace(
        site=np.where(GROUPS < 10, "scar of 1998", "back")
    )
    assert list(fit_metadata_likelihood(metadata, GROUPS % 2, GROUPS // 10, 2).site) == ["back"]
