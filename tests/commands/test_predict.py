import shutil

import numpy as np
import pytest
from PIL import Image

import lesionlab
from lesionlab.errors import InputError

PROBABILITY_COLUMNS = ["p_bcc", "p_mel", "p_nv", "p_vasc"]


@pytest.fixture
def image_path(lesions):
    return lesions / "images" / "SYN_0000000.jpg"


def test_files_pil_images_and_arrays_give_equal_probabilities(run, image_path):
    image = Image.open(image_path)
    table = lesionlab.predict([image_path, image, np.asarray(image)], model=run).table
    assert list(table["image"]) == [image_path.name, "1", "2"]
    assert np.allclose(table[PROBABILITY_COLUMNS], table[PROBABILITY_COLUMNS].iloc[0])


def test_rows_keep_their_order_around_unreadable_images(run, lesions, tmp_path):
    directory = shutil.copytree(lesions / "images", tmp_path / "images")
    shutil.copytree(lesions / "images", directory / "again")
    broken = sorted(directory.glob("*.jpg"))[5:14]
    for path in broken:
        path.write_bytes(path.read_bytes()[:900])
    table = lesionlab.predict(directory, model=run.out / "model", out=tmp_path / "out.csv").table.set_index(
        "image"
    )
    unreadable_rows = table[table["status"] == "unreadable"]
    assert list(unreadable_rows.index) == [path.name for path in broken]
    assert unreadable_rows["reason"].str.len().all() and unreadable_rows[
        ["prediction", *PROBABILITY_COLUMNS]
    ].isna().all(axis=None)
    intact = lesionlab.predict(lesions / "images", model=run).table.set_index("image")
    for prefix, expected in (("", intact.drop(unreadable_rows.index)), ("again/", intact)):
        assert np.allclose(
            table.loc[prefix + expected.index, PROBABILITY_COLUMNS], expected[PROBABILITY_COLUMNS], atol=1e-5
        )


def test_names_are_unique_and_formulas_are_escaped(run, image_path, tmp_path):
    for name in ("a/1.jpg", "b/1.jpg", "b/=1+1.jpg"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(image_path, tmp_path / name)
    result = lesionlab.predict([tmp_path / "a", tmp_path / "b"], model=run, out=tmp_path / "out.csv")
    assert list(result.table["image"]) == [f"{tmp_path}/a/1.jpg", f"{tmp_path}/b/1.jpg", "=1+1.jpg"]
    assert "\n'=1+1.jpg" in result.out.read_text()


def test_out_requires_overwrite_and_never_replaces_an_input(run, image_path, tmp_path):
    copy_path = shutil.copy(image_path, tmp_path / "copy.jpg")
    with pytest.raises(InputError, match="--overwrite"):
        lesionlab.predict(image_path, model=run, out=copy_path)
    with pytest.raises(InputError, match="is an input"):
        lesionlab.predict(tmp_path, model=run, out=copy_path, overwrite=True)
    assert copy_path.read_bytes() == image_path.read_bytes()


def test_error_names_a_missing_image_or_model(run, image_path, tmp_path):
    with pytest.raises(InputError, match=r"gone\.jpg does not exist"):
        lesionlab.predict(tmp_path / "gone.jpg", model=run)
    with pytest.raises(InputError, match="contains no model"):
        lesionlab.predict(image_path, model=tmp_path)


def test_views_overrides_the_stored_value(run, image_path):
    def predict_risk(image, views):
        return lesionlab.predict(image, model=run, views=views).table["p_mel"][0]

    array = np.array(Image.open(image_path).resize((32, 32)))
    assert np.isclose(predict_risk(array, 8), predict_risk(np.rot90(array), 8), rtol=1e-4)
    assert not np.isclose(predict_risk(array, 1), predict_risk(np.rot90(array), 1), rtol=1e-4)
    with pytest.raises(InputError, match="--views must be between 1 and 8, inclusive; got 9"):
        predict_risk(array, 9)


def test_isic_format_has_its_maximum_on_the_predicted_class(run, lesions, tmp_path):
    table = lesionlab.predict(lesions, model=run).table
    submission = lesionlab.predict(lesions, model=run, format="isic", out=tmp_path / "isic.csv").table
    assert list(submission) == ["image", "MEL", "NV", "BCC", "VASC"]
    assert list("images/" + submission["image"] + ".jpg") == list(table["image"])
    assert list(submission.iloc[:, 1:].idxmax(axis=1).str.lower()) == list(table["prediction"])
