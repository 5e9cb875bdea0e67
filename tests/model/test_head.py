"""Stored heads of every kind. Never regenerate the files in `released/heads`.

Each `head.skops` was fitted by release 0.4.0 under scikit-learn 1.9.1 on Gaussian features, with few trees,
hidden units and landmarks. `expected.json` holds that release's probabilities, and `head.onnx` is format 4.
"""

import json
import pickle
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

from lesionlab.errors import InputError
from lesionlab.model.calibration import apply_calibration
from lesionlab.model.head import HEAD_FILE, LEGACY_HEAD_FILE, Head
from lesionlab.model.manifest import Calibration, HeadLayout
from lesionlab.model.member import MemberOutputs
from lesionlab.model.metadata import Metadata

HEADS_DIRECTORY = Path(__file__).with_name("released") / "heads"
FITTED_LAYOUT = HeadLayout(reads="features", fitted=True)


def read_case(kind):
    return json.loads((HEADS_DIRECTORY / kind / "expected.json").read_text())


def load_head(case, directory):
    return Head.load_estimators(HeadLayout(**case["layout"]), len(case["probabilities"][0]), directory)


def assert_recorded_probabilities(head, case):
    outputs = [
        MemberOutputs(np.float32(item["features"]), np.float32(item["logits"])) for item in case["outputs"]
    ]
    age, sex, site = (case["metadata"][name] for name in ("age", "sex", "site"))
    scores = head.compute_scores(outputs, Metadata(np.array(age, float), np.array(sex), np.array(site)))
    probabilities = apply_calibration(scores, Calibration(**case["calibration"]))
    np.testing.assert_allclose(probabilities, case["probabilities"], atol=2e-5)


@pytest.mark.parametrize("name", [LEGACY_HEAD_FILE, HEAD_FILE])
@pytest.mark.parametrize("kind", sorted(path.name for path in HEADS_DIRECTORY.iterdir()))
def test_stored_head_gives_its_recorded_probabilities(kind, name, tmp_path):
    shutil.copy(HEADS_DIRECTORY / kind / name, tmp_path)
    case = read_case(kind)
    assert_recorded_probabilities(load_head(case, tmp_path), case)
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_saving_replaces_the_legacy_file(tmp_path):
    shutil.copy(HEADS_DIRECTORY / "random-forest" / LEGACY_HEAD_FILE, tmp_path)
    case = read_case("random-forest")
    load_head(case, tmp_path).save_estimators(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == [HEAD_FILE]
    assert_recorded_probabilities(load_head(case, tmp_path), case)


def test_head_can_be_pickled_for_a_cluster():
    case = read_case("svm")
    assert_recorded_probabilities(pickle.loads(pickle.dumps(load_head(case, HEADS_DIRECTORY / "svm"))), case)


def test_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"head\.onnx is missing or damaged"):
        Head.load_estimators(FITTED_LAYOUT, 3, tmp_path)


def test_unknown_class_in_a_legacy_file_is_rejected(tmp_path):
    with (
        zipfile.ZipFile(HEADS_DIRECTORY / "knn" / LEGACY_HEAD_FILE) as source,
        zipfile.ZipFile(tmp_path / LEGACY_HEAD_FILE, "w") as archive,
    ):
        for name in source.namelist():
            archive.writestr(name, source.read(name).replace(b"KNeighborsClassifier", b"Popen"))
    with pytest.raises(InputError, match=r"head\.skops is missing or damaged \(Popen has no ONNX conversion"):
        Head.load_estimators(FITTED_LAYOUT, 3, tmp_path)


def test_inputs_of_another_width_are_rejected():
    head = Head.load_estimators(FITTED_LAYOUT, 3, HEADS_DIRECTORY / "random-forest")
    with pytest.raises(ValueError, match="cannot run the head"):
        head.session.compute_output(np.zeros((1, 50)))


@pytest.mark.slow
def test_prediction_with_a_legacy_head_imports_no_training_library():
    code = (
        "import sys, lesionlab; assert lesionlab.predict(sys.argv[1], model=sys.argv[2]).images == 6;"
        "print(*{'sklearn', 'skops', 'torch'} & set(sys.modules), end='')"
    )
    arguments = [HEADS_DIRECTORY.with_name(name) for name in ("images", "format-3-attention-fusion")]
    assert subprocess.check_output([sys.executable, "-c", code, *arguments]) == b""
