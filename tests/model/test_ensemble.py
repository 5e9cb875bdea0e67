import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import lesionlab
from lesionlab.errors import InputError
from lesionlab.model.ensemble import Ensemble
from lesionlab.model.head import Head
from lesionlab.model.manifest import HeadLayout
from lesionlab.model.member import apply_view


@pytest.fixture
def model_directory(run, tmp_path):
    return shutil.copytree(run.out / "model", tmp_path / "model")


def test_the_eight_views_are_distinct():
    images = np.arange(27).reshape(1, 3, 3, 3)
    assert len({apply_view(images, index).tobytes() for index in range(8)}) == 8
    assert (apply_view(images, 0) == images).all()


def test_warning_states_the_calibrated_views_only_if_they_are_overridden():
    def list_view_warnings(views):
        model = Ensemble(Path(__file__).with_name("released") / "format-2", views)
        return [warning for warning in model.list_warnings() if "--views" in warning]

    assert list_view_warnings(None) == list_view_warnings(4) == []
    assert "fitted with --views 4" in list_view_warnings(1)[0]


@pytest.mark.parametrize("name", ["model.json", "test_resnet.onnx", "familiarity.onnx"])
def test_error_names_a_truncated_file(model_directory, name):
    (model_directory / name).write_bytes((model_directory / name).read_bytes()[:100])
    with pytest.raises(InputError, match=f"{name} is missing or damaged"):
        Ensemble(model_directory)


@pytest.mark.parametrize(("change", "message"), [({"format": 99}, "Upgrade"), ({"prior": [1]}, "each class")])
def test_newer_or_inconsistent_manifest_is_rejected(model_directory, change, message):
    path = model_directory / "model.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(InputError, match=message):
        Ensemble(model_directory)


def test_head_that_stores_a_function_is_rejected(tmp_path):
    function = {"__class__": "which", "__module__": "shutil", "__loader__": "FunctionNode", "__id__": 2}
    schema = {"__loader__": "DictNode", "__id__": 1, "content": {"combiner": function}}
    with zipfile.ZipFile(tmp_path / "head.skops", "w") as archive:
        archive.writestr("schema.json", json.dumps(schema))
    with pytest.raises(InputError, match=r"head\.skops is missing or damaged"):
        Head.load_estimators(HeadLayout(fitted=True), 2, tmp_path)


JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 300) | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=4,
)


@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(data=st.data())
def test_any_manifest_edit_gives_a_prediction_or_an_input_error(data, run, model_directory, lesions):
    container = manifest = json.loads((run.out / "model/model.json").read_text())
    while True:
        key = data.draw(
            st.sampled_from(list(container) if isinstance(container, dict) else range(len(container)))
        )
        if not (isinstance(container[key], dict | list) and container[key] and data.draw(st.booleans())):
            break
        container = container[key]
    container[key] = data.draw(JSON_VALUES)
    (model_directory / "model.json").write_text(json.dumps(manifest))
    try:
        assert lesionlab.predict(lesions / "images/SYN_0000000.jpg", model=model_directory).images == 1
    except InputError as error:
        assert str(model_directory) in str(error)
