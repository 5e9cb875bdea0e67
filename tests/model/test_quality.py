import io
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from PIL import Image, ImageFilter

import lesionlab
from lesionlab.datasets.synthetic import draw_lesion
from lesionlab.images.corruptions import add_vignette, create_tint
from lesionlab.images.resizing import resize_to_square
from lesionlab.model.quality import QUALITY_IMAGE_SIZE, QUALITY_REASONS, QualityLimits

RELEASED_DIRECTORY = Path(__file__).with_name("released")
DEGRADATIONS = {
    "short_side": lambda image: image.resize((16, 12)),
    "brightness": create_tint(0.15, 0.15, 0.15),
    "unclipped_fraction": create_tint(4, 4, 4),
    "contrast": lambda image: Image.new("RGB", image.size, image.getpixel((0, 0))),
    "sharpness": lambda image: image.filter(ImageFilter.GaussianBlur(0.03 * min(image.size))),
}


@pytest.fixture(scope="module")
def lesion_images():
    rng = np.random.default_rng(0)
    return [draw_lesion(label, rng, (128, 96)) for label in ["mel", "nv"] * 20]


@pytest.fixture(scope="module")
def degraded_images(lesion_images):
    return [degrade_image(lesion_images[0]) for degrade_image in DEGRADATIONS.values()]


def prepare_images(images):
    resized_images = np.stack([resize_to_square(image, QUALITY_IMAGE_SIZE) for image in images])
    return resized_images, np.array([min(image.size) for image in images])


@pytest.mark.parametrize("model", [None, RELEASED_DIRECTORY / "format-1", RELEASED_DIRECTORY / "format-3"])
def test_degraded_image_gets_its_reason_and_no_prediction(model, degraded_images):
    table = lesionlab.predict(degraded_images, model=model).table
    assert list(table["reason"]) == [QUALITY_REASONS[name] for name in DEGRADATIONS]
    assert set(table["status"]) == {"unfamiliar"} and table["prediction"].isna().all()
    assert set(lesionlab.predict(degraded_images, model=model, refuse=False).table["status"]) == {"ok"}


@pytest.mark.parametrize("model_format", ["format-1", "format-3"])
def test_exported_graph_gives_the_statuses_of_predict(model_format, lesion_images, degraded_images, tmp_path):
    model, source = RELEASED_DIRECTORY / model_format, lesion_images[1]
    images = [
        *degraded_images,
        *(create_tint(gain, gain, gain)(source) for gain in np.geomspace(0.15, 4, 20)),
        *(source.filter(ImageFilter.GaussianBlur(radius)) for radius in np.linspace(0, 2.5, 12).tolist()),
        *(source.resize((100, height)) for height in (31, 32, 63, 64)),
    ]
    table = lesionlab.predict(images, model=model).table
    session = onnxruntime.InferenceSession(lesionlab.export(model=model, out=tmp_path / "model.onnx").out)
    outputs = [session.run(["unfamiliar", "reason"], {"image": np.asarray(image)}) for image in images]
    assert [(is_rejected[0], reason[0]) for is_rejected, reason in outputs] == list(
        zip(table["status"] == "unfamiliar", table["reason"].fillna(""), strict=True)
    )


@pytest.mark.parametrize(
    "transform",
    [
        add_vignette,
        create_tint(0.6, 0.6, 0.6),
        create_tint(1.1, 1.1, 1.1),
        lambda image: image.resize((48, 48)),
    ],
)
def test_ordinary_variation_is_accepted(transform, lesion_images):
    assert not any(
        QualityLimits().find_rejection_reasons(*prepare_images(list(map(transform, lesion_images))))
    )


@pytest.mark.parametrize("name", ["short_side", "brightness", "sharpness"])
def test_limits_accept_images_like_the_training_images(name, lesion_images):
    images, short_sides = prepare_images(list(map(DEGRADATIONS[name], lesion_images)))
    assert all(QualityLimits().find_rejection_reasons(images, short_sides))
    limits = QualityLimits().adapt_limits(images[:30], short_sides[:30])
    assert not any(limits.find_rejection_reasons(images[30:], short_sides[30:]))


def test_jpeg_artefacts_do_not_hide_blur(lesion_images):
    images = []
    for image in lesion_images[:8]:
        image.resize((600, 450)).filter(ImageFilter.GaussianBlur(40)).save(
            file := io.BytesIO(), "JPEG", quality=50
        )
        images.append(Image.open(file))
    assert set(QualityLimits().find_rejection_reasons(*prepare_images(images))) == {
        QUALITY_REASONS["sharpness"]
    }


def test_one_degraded_training_image_does_not_lower_a_limit(lesion_images, degraded_images):
    training_images = prepare_images([*lesion_images * 3, *degraded_images])
    assert QualityLimits().adapt_limits(*training_images) == QualityLimits()
