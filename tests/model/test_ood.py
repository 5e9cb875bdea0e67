import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image

import lesionlab
from lesionlab.errors import InputError
from lesionlab.images.resizing import resize_to_square
from lesionlab.model import ood


@pytest.fixture(scope="module")
def lesion_arrays(lesions):
    files = sorted((lesions / "images").iterdir())
    return np.stack([np.asarray(Image.open(file).resize((64, 64))) for file in files])


@pytest.fixture(scope="module")
def clinical_array():
    """A small lesion on textured skin with specular highlights, which dermoscopy removes."""
    rng = np.random.default_rng(0)
    radii = np.hypot(*np.mgrid[-32:32, -32:32])[..., None]
    pixels = np.array([200, 145, 110]) * (1 - 0.5 * np.exp(-((radii / 6) ** 4)) - 0.002 * radii)
    texture = np.asarray(Image.fromarray(rng.standard_normal((40, 32), np.float32)).resize((64, 64)))
    return (pixels + (4 * texture + 20 * (texture - 1.2).clip(0))[..., None]).clip(0, 255).astype(np.uint8)


def compute_rejection_rate(model_directory, images):
    statuses = ood.OodDetector(model_directory).compute_statuses(images)
    return np.mean([status.name == "unfamiliar" for status in statuses])


def test_ood_image_gets_a_reason_and_no_prediction(run, non_lesion_images, other_lesions):
    table = lesionlab.predict([*non_lesion_images.values(), other_lesions], model=run).table
    assert list(table["reason"][:3]) == [status.reason for status in ood.OOD_STATUSES[1:4]]
    assert list(table["status"]) == ["unfamiliar"] * 3 + ["ok"] * (len(table) - 3)
    assert table[["prediction", "p_mel", "flagged"]][:3].isna().all(axis=None)
    assert set(lesionlab.predict(non_lesion_images.values(), model=run, refuse=False).table["status"]) == {
        "ok"
    }


def test_images_like_the_training_data_are_accepted(lesion_arrays, tmp_path):
    inverted = 255 - lesion_arrays
    assert compute_rejection_rate(ood.OOD_TEMPLATE_PATH.parent, inverted) > 0.5
    ood.save_ood_detector(tmp_path, inverted[:150], np.arange(150))
    assert compute_rejection_rate(tmp_path, inverted[150:]) < 0.05


def test_one_non_skin_training_image_does_not_widen_the_accepted_region(lesion_arrays, tmp_path):
    ood.save_ood_detector(tmp_path, np.stack([*lesion_arrays[:150], 255 - lesion_arrays[0]]), np.arange(151))
    assert onnx.load(tmp_path / ood.OOD_FILE).graph == onnx.load(ood.OOD_TEMPLATE_PATH).graph


def test_random_textures_are_accepted_after_training_on_them(tmp_path):
    grids = np.random.default_rng(0).integers(60, 220, (60, 24, 24, 3), dtype=np.uint8)
    textures = np.stack([resize_to_square(Image.fromarray(grid).resize((128, 128)), 64) for grid in grids])
    ood.save_ood_detector(tmp_path, textures[:20], np.arange(20))
    assert compute_rejection_rate(tmp_path, textures[20:]) == 0


def test_size_limit_follows_the_training_images(lesion_arrays, tmp_path):
    ood.save_ood_detector(tmp_path, lesion_arrays[:40], np.arange(40), short_sides=np.full(40, 28))
    assert 16 < ood.OodDetector(tmp_path).read_quality_limits().short_side <= 28


def test_invalid_stored_limits_are_reported(tmp_path):
    network = onnx.load(ood.OOD_TEMPLATE_PATH)
    onnx.helper.set_model_props(network, {ood.QUALITY_LIMITS_KEY: '{"brightness": "high"}'})
    onnx.save(network, tmp_path / ood.OOD_FILE)
    with pytest.raises(InputError, match="quality_limits entry is invalid"):
        ood.OodDetector(tmp_path).read_quality_limits()


@pytest.mark.parametrize(
    ("image_type", "clinical_count", "is_marked"),
    [
        ("", 0, True),
        ("dermoscopic", 0, True),
        ("clinical: close-up", 0, False),
        ("Macro", 0, False),
        ("", 20, False),
    ],
)
def test_clinical_photograph_is_marked_only_after_training_on_dermoscopy(
    image_type, clinical_count, is_marked, lesion_arrays, clinical_array, tmp_path
):
    images = np.stack([*lesion_arrays[:40], *[clinical_array] * clinical_count])
    ood.save_ood_detector(
        tmp_path, images, np.arange(len(images)), image_types=np.full(len(images), image_type)
    )
    (status,) = ood.OodDetector(tmp_path).compute_statuses(clinical_array[None])
    assert status.name == "ok" and ("clinical photograph" in status.reason) == is_marked


def test_marked_photograph_keeps_its_prediction_in_predict_and_export(run, clinical_array, tmp_path):
    row = lesionlab.predict(clinical_array, model=run).table.iloc[0]
    assert (row["status"], row["reason"]) == ood.OOD_STATUSES[ood.CLINICAL_CODE]
    session = onnxruntime.InferenceSession(lesionlab.export(model=run, out=tmp_path / "model.onnx").out)
    outputs = session.run(["unfamiliar", "reason", "prediction"], {"image": clinical_array})
    assert [output[0] for output in outputs] == [False, row["reason"], row["prediction"]]


def test_rejected_melanoma_lowers_coverage_and_counts_as_a_referral(
    run, non_lesion_images, other_lesions, read_synthetic_table, tmp_path
):
    table = read_synthetic_table(other_lesions)
    row = table.index[table["dx"] == "mel"][0]
    dropped = lesionlab.evaluate(table.drop(row), model=run, out=tmp_path / "dropped").metrics
    table.loc[row, ["path", "lesion_id"]] = str(non_lesion_images["window"]), "unique_lesion"
    metrics = lesionlab.evaluate(table, model=run, out=tmp_path / "kept").metrics
    assert metrics["images"] == len(table)
    assert metrics["unfamiliar"] == metrics["per_class"]["mel"]["unfamiliar"] == 1
    assert metrics["coverage"]["value"] == pytest.approx(1 - 1 / len(table))
    assert metrics["macro_auc"]["value"] == pytest.approx(dropped["macro_auc"]["value"])
    assert (
        metrics["flag"]["per_image"]["sensitivity"]["value"]
        >= dropped["flag"]["per_image"]["sensitivity"]["value"]
    )
    page = (tmp_path / "kept" / "report.html").read_text()
    assert "Rejected" in page[: page.index("<h2")]


def test_balanced_accuracy_is_undefined_if_every_image_is_rejected(
    run, non_lesion_images, other_lesions, read_synthetic_table, tmp_path
):
    table = (
        read_synthetic_table(other_lesions)
        .drop_duplicates("dx")
        .head(3)
        .assign(path=list(map(str, non_lesion_images.values())))
    )
    metrics = lesionlab.evaluate(table, model=run, out=tmp_path).metrics
    assert (metrics["coverage"]["value"], metrics["balanced_accuracy"]["value"]) == (0, None)


def test_real_dermoscopy_is_accepted(real_data, run):
    table = lesionlab.predict(real_data / "isic2018-validation", model=run).table
    assert (table["status"] == "ok").mean() >= 0.99
