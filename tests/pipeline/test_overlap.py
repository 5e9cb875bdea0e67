import numpy as np
import pytest

from lesionlab.datasets.readers.reader import read_dataset
from lesionlab.errors import InputError
from lesionlab.model.training_index import _hash_id_columns, add_fingerprint_set
from lesionlab.pipeline.cohort import build_cohort
from lesionlab.pipeline.overlap import find_model_overlap
from lesionlab.tables.normalization import normalize_id


@pytest.fixture(scope="module")
def create_cohort(lesions, read_synthetic_table):
    """Return four unrelated images from index `start`, with the id columns `ids`."""
    table = read_synthetic_table(lesions).drop_duplicates("lesion_id")[["path", "dx"]].sort_values("path")

    def build_four_image_cohort(start, **ids):
        return build_cohort(read_dataset(table.iloc[start : start + 4].assign(**ids)), "clinic")

    return build_four_image_cohort


def index_cohort(cohort):
    return cohort.build_fingerprint_set(np.arange(4), np.ones(4, bool))


@pytest.mark.parametrize("name", ["patient_id", "MRN", "Hospital No"])
def test_equal_short_ids_need_an_option(create_cohort, tmp_path, name):
    training = create_cohort(0, patient_id=[*"ABCD"], mrn=["M01", "M02", "M03", "M04"])
    add_fingerprint_set(tmp_path, index_cohort(training))
    cohort = create_cohort(4, **{name: ["m 1", "M4", "M5", "M6"]})
    with pytest.raises(InputError, match=r"2 images.*--same-collection.*--no-same-collection"):
        find_model_overlap([tmp_path], cohort, None)
    assert list(find_model_overlap([tmp_path], cohort, True).overlapping) == [True, True, False, False]
    assert not find_model_overlap([tmp_path], cohort, False).overlapping.any()


def test_a_shared_image_with_an_equal_id_needs_no_option(create_cohort, tmp_path):
    add_fingerprint_set(tmp_path, index_cohort(create_cohort(0, patient_id=[*"ABCD"])))
    overlap = find_model_overlap([tmp_path], create_cohort(3, patient_id=[*"DAXY"]), None)
    assert list(overlap.overlapping) == [True, True, False, False]


def test_ids_of_formats_1_to_3_are_matched(create_cohort, tmp_path):
    training = create_cohort(0, patient_id=["P-01", "P-02", "IP_0000003", "P-04"])
    index = index_cohort(training)
    ids = _hash_id_columns(training.dataset.table, index.fingerprints, normalize_id)
    add_fingerprint_set(tmp_path, index._replace(ids=ids))
    cohort = create_cohort(4, patient_id=["p-01", "P-05", "IP_0000003", "P-06"])
    assert list(find_model_overlap([tmp_path], cohort, True).overlapping) == [True, False, True, False]
    assert list(find_model_overlap([tmp_path], cohort, False).overlapping) == [False, False, True, False]


def test_index_stores_a_repeated_set_once(create_cohort, tmp_path):
    sizes = []
    for seed in (0, 0, 1):
        add_fingerprint_set(tmp_path, index_cohort(create_cohort(seed, patient_id=[*"ABCD"])))
        sizes.append((tmp_path / "seen.safetensors").stat().st_size)
    assert sizes[0] == sizes[1] < sizes[2]
