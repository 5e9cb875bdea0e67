"""Files with replaced, inserted or truncated bytes give a result or an `InputError`, never a traceback."""

import io
import json
import shutil
import zipfile
import zlib
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import lesionlab
from lesionlab.datasets.readers.reader import read_dataset
from lesionlab.errors import InputError
from lesionlab.images.scan import scan_images
from lesionlab.model.training_index import TRAINING_INDEX_FILE, find_training_overlap

IMAGE_FILE = "images/SYN_0000000.jpg"
LEGACY_MODEL = Path(__file__).parent / "model/released/format-3-attention-fusion"
CHECKSUM_ERROR = "its checksum differs"
TABLE = pd.DataFrame({"image": ["a", "b", "c"], "dx": ["mel", "nv", "nv"], "age": [50, 60, None]})
REPLACEMENTS = st.binary(max_size=6) | st.sampled_from(
    [b'"', b"\0", b"\n", b"\r", b";", b",", b"\xff\xfe", b"9" * 30]
)
fuzz_settings = settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])


@cache
def serialize_table(suffix):
    file = io.BytesIO()
    (TABLE.to_csv if suffix == "csv" else TABLE.to_excel)(file, index=False)
    return file.getvalue()


def corrupt_bytes(data, content):
    for _ in range(data.draw(st.integers(1, 3))):
        # Headers and indexes are at the start or the end of a file, so favour offsets there.
        offset = data.draw(st.integers(0, len(content)) | st.integers(-400, 400)) % (len(content) + 1)
        replacement = data.draw(REPLACEMENTS)
        removed_count = data.draw(st.sampled_from([len(replacement)] * 3 + [0, 10**9]))
        content = content[:offset] + replacement + content[offset + removed_count :]
    return content


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
@fuzz_settings
@given(data=st.data())
def test_corrupt_label_table(suffix, data, tmp_path):
    for name in TABLE["image"]:
        (tmp_path / f"{name}.jpg").touch()
    (tmp_path / f"labels.{suffix}").write_bytes(corrupt_bytes(data, serialize_table(suffix)))
    with suppress(InputError):
        assert 0 < len(read_dataset(tmp_path).table) <= 3


@pytest.fixture(scope="module")
def stacked_model(lesions, tmp_path_factory):
    """The directory of a model that has a network and a fitted head."""
    options = {"backbones": "test_resnet", "size": 32, "pretrained": False, "epochs": 1}
    run = lesionlab.train(lesions, out=tmp_path_factory.mktemp("stack"), method="mahbod", **options)
    return run.out / "model"


@pytest.fixture(scope="module")
def table_and_scan(lesions):
    table = read_dataset(lesions).table.head(4)
    return table, scan_images(list(table["path"]))


def copy_model_with_file(source, destination, name, content):
    """Copy a model, replace the file `name`, and update its checksum so that `content` gets parsed."""
    shutil.copytree(source, destination, dirs_exist_ok=True)
    manifest = json.loads((source / "model.json").read_text())
    if name in manifest["checksums"]:
        manifest["checksums"][name] = zlib.crc32(content)
        (destination / "model.json").write_text(json.dumps(manifest))
    (destination / name).write_bytes(content)


@contextmanager
def allow_model_error(model_directory, allow_checksum_error=False):
    """Suppress an `InputError` that names `model_directory`. By default it must not come from a checksum."""
    try:
        yield
    except InputError as error:
        assert str(model_directory) in str(error)
        assert allow_checksum_error or CHECKSUM_ERROR not in str(error)


@pytest.mark.parametrize("name", ["head.onnx", "test_resnet.onnx", TRAINING_INDEX_FILE])
def test_checksum_detects_a_flipped_bit(name, stacked_model, lesions, tmp_path):
    shutil.copytree(stacked_model, tmp_path, dirs_exist_ok=True)
    content = bytearray((tmp_path / name).read_bytes())
    content[len(content) // 2] ^= 1
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}.*{CHECKSUM_ERROR}"):
        lesionlab.predict(lesions / IMAGE_FILE, model=tmp_path)


@pytest.mark.parametrize("name", ["model.json", "head.onnx", "test_resnet.onnx", "familiarity.onnx"])
@settings(fuzz_settings, max_examples=60)
@given(data=st.data())
def test_corrupt_model_file(name, data, stacked_model, lesions, tmp_path):
    content = corrupt_bytes(data, (stacked_model / name).read_bytes())
    copy_model_with_file(stacked_model, tmp_path, name, content)
    # A corrupt manifest may itself contain a wrong checksum.
    with allow_model_error(tmp_path, allow_checksum_error=name == "model.json"):
        assert lesionlab.predict(lesions / IMAGE_FILE, model=tmp_path).images == 1


@settings(fuzz_settings, max_examples=60)
@given(data=st.data())
def test_corrupt_entry_in_a_valid_skops_archive(data, lesions, tmp_path):
    """The ZIP format has checksums too, so only a rewritten archive reaches the JSON and NumPy parsers."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(LEGACY_MODEL / "head.skops") as source, zipfile.ZipFile(buffer, "w") as archive:
        corrupt_name = data.draw(st.sampled_from(source.namelist()))
        for name in source.namelist():
            content = source.read(name)
            archive.writestr(name, corrupt_bytes(data, content) if name == corrupt_name else content)
    copy_model_with_file(LEGACY_MODEL, tmp_path, "head.skops", buffer.getvalue())
    with allow_model_error(tmp_path):
        assert lesionlab.predict(lesions / IMAGE_FILE, model=tmp_path).images == 1


@fuzz_settings
@given(data=st.data())
def test_corrupt_training_index(data, stacked_model, table_and_scan, tmp_path):
    """`predict` never opens the index, so this calls the function that `evaluate` reads it with."""
    content = corrupt_bytes(data, (stacked_model / TRAINING_INDEX_FILE).read_bytes())
    (tmp_path / TRAINING_INDEX_FILE).write_bytes(content)
    table, scan = table_and_scan
    with allow_model_error(tmp_path):
        assert len(find_training_overlap(tmp_path, table, scan, False).overlapping) == len(table)


@pytest.mark.parametrize(
    ("name", "tensor_name"),
    [
        ("test_resnet.onnx", b"pictures"),
        ("test_resnet.onnx", b"logits"),
        ("familiarity.onnx", b"pictures"),
        ("familiarity.onnx", b"verdict"),
    ],
)
def test_valid_onnx_file_with_a_renamed_tensor(name, tensor_name, stacked_model, lesions, tmp_path):
    content = (stacked_model / name).read_bytes().replace(tensor_name, tensor_name.upper())
    copy_model_with_file(stacked_model, tmp_path, name, content)
    with pytest.raises(InputError, match=f"{name} is missing or damaged .ONNX Runtime cannot run it"):
        lesionlab.predict(lesions / IMAGE_FILE, model=tmp_path)


@pytest.mark.parametrize(
    ("original", "replacement"),
    [(b'"U8"', b'"I8"'), (b'"U8"', b'"F8_E4M3"'), (b'"BOOL"', b'"U8"'), (b'"I64"', b'"F64"')],
)
def test_valid_training_index_with_a_wrong_dtype(
    original, replacement, stacked_model, table_and_scan, tmp_path
):
    content = (stacked_model / TRAINING_INDEX_FILE).read_bytes()
    header_end = 8 + int.from_bytes(content[:8], "little")
    header = content[8:header_end].replace(original, replacement)
    (tmp_path / TRAINING_INDEX_FILE).write_bytes(
        len(header).to_bytes(8, "little") + header + content[header_end:]
    )
    with pytest.raises(InputError, match="its fingerprints cannot be read"):
        find_training_overlap(tmp_path, *table_and_scan, False)
