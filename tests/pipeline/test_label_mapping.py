import pandas as pd
import pytest

from lesionlab.model.label_space import LabelSpace
from lesionlab.pipeline.cohort import load_dataset
from lesionlab.pipeline.label_mapping import map_labels_to_model


@pytest.mark.parametrize("malignant", [["mel"], ["bcc", "mel"]])
def test_diagnoses_beside_a_binary_label_follow_the_malignant_classes(malignant, lesions):
    paths = sorted(lesions.rglob("*.jpg"))[:3]
    dataset = load_dataset(pd.DataFrame({"path": paths, "label": ["mel", "bcc", "benign"]}), {})
    label_space = LabelSpace(["bcc", "mel", "nv"], malignant)
    match = map_labels_to_model(dataset, "clinic", label_space)
    assert match.is_binary
    assert match.map_malignancy(label_space) == {"mel": True, "bcc": "bcc" in malignant, "benign": False}
