"""Build `src/lesionlab/model/familiarity.onnx`, the out-of-distribution (OOD) detector.

python tools/build_ood_detector.py NON_SKIN_IMAGES LESIONS...

NON_SKIN_IMAGES is an output directory of `collect_non_skin_images.py`. Each of LESIONS is a download from the
ISIC Archive with its `metadata.csv`. The detector is copied into every model, so only CC0 and CC BY images
are used. The authors to credit are printed.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import timm
import torch
from PIL import Image, ImageDraw
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from torch import nn

from lesionlab.datasets.synthetic import APPEARANCES, draw_lesion
from lesionlab.images.corruptions import add_vignette, create_tint
from lesionlab.images.decoding import open_image
from lesionlab.images.discovery import find_images
from lesionlab.images.resizing import resize_to_square
from lesionlab.model import ood
from lesionlab.model.ood import OOD_IMAGE_SIZE
from lesionlab.networks.network import save_onnx

PERMISSIVE_LICENCES = ("CC-0", "CC-BY")
STATISTIC_COUNT, FEATURE_COUNT, HIDDEN_SIZE = 288, 80, 64
NON_SKIN_LOGIT_THRESHOLD = 0.5
"""A higher logit rejects. Chosen on the training sets that are not used here and on one held-out package."""
CLINICAL_LOGIT_THRESHOLD = 1.5
"""About 3% of the dermoscopy in the training sets that are not used here has a higher logit."""
MIN_AUTOCORRELATION = 0.15
"""In dermoscopy, the autocorrelation at 2 px exceeds 0.4."""
DERMOSCOPY_CROP_COUNT, CLINICAL_CROP_COUNT = 3, 12


class OodNetwork(nn.Module):
    def __init__(self):
        super().__init__()
        backbone = timm.create_model("mobilenetv3_large_100.ra_in1k", pretrained=True)
        self.stem = nn.Sequential(backbone.conv_stem, backbone.bn1, backbone.blocks[0])
        # Later blocks separate skin from other images little better, and are slower.
        self.stages = nn.ModuleList([backbone.blocks[1], backbone.blocks[2], backbone.blocks[3][0]])
        mean, std = (
            255 * torch.tensor(backbone.pretrained_cfg[key]).view(1, 3, 1, 1) for key in ("mean", "std")
        )
        self.register_buffer("mean", mean)
        backbone.conv_stem.weight.data /= std
        self.non_skin = nn.Sequential(
            nn.Linear(STATISTIC_COUNT, HIDDEN_SIZE), nn.ReLU(), nn.Linear(HIDDEN_SIZE, 1)
        )
        # `save_ood_detector` disables this with `clinical.bias` unless a model is trained only on dermoscopy.
        self.clinical = nn.Linear(STATISTIC_COUNT, 1)
        # `save_ood_detector` replaces the tensors `own.*` with an ellipsoid around a model's training images.
        # The initial bias puts every image outside the ellipsoid.
        self.own = nn.Linear(FEATURE_COUNT, FEATURE_COUNT)
        nn.init.zeros_(self.own.weight)
        nn.init.constant_(self.own.bias, 100)

    def centre_pixels(self, images):
        return images.permute(0, 3, 1, 2).float() - self.mean

    def compute_statistics(self, pixels):
        """Return the log mean absolute deviation and the mean of each channel of each stage."""
        activations, statistics = self.stem(pixels), []
        for stage in self.stages:
            activations = stage(activations)
            means = nn.functional.adaptive_avg_pool2d(activations, 1)
            deviations = nn.functional.adaptive_avg_pool2d((activations - means).abs(), 1)
            statistics += [(deviations + 0.01).log(), means]
        return torch.cat(statistics, 1).flatten(1)

    def forward(self, images):
        pixels = self.centre_pixels(images)
        statistics = self.compute_statistics(pixels)
        features = statistics[:, -FEATURE_COUNT:]
        grey = pixels.mean(1)
        grey = grey - grey.mean((1, 2), keepdim=True)
        variance = (grey * grey).mean((1, 2))
        autocovariance = (grey[:, 2:] * grey[:, :-2]).mean((1, 2)) + (grey[:, :, 2:] * grey[:, :, :-2]).mean(
            (1, 2)
        )
        is_clinical = self.clinical(statistics)[:, 0] > CLINICAL_LOGIT_THRESHOLD
        is_non_skin = self.non_skin(statistics)[:, 0] > NON_SKIN_LOGIT_THRESHOLD
        is_outside_ellipsoid = self.own(features).square().sum(1) > 1
        code = torch.where(is_clinical, ood.CLINICAL_CODE, ood.ACCEPTED_CODE)
        code = torch.where(is_non_skin & is_outside_ellipsoid, ood.NON_SKIN_CODE, code)
        is_noise = autocovariance < 2 * MIN_AUTOCORRELATION * variance
        return features, torch.where(is_noise, ood.NOISE_CODE, code)


def generate_variants(image, count, min_crop_fraction, rng):
    """Yield `image`, then `count` random crops of it with random lighting."""
    image = image.resize((2 * OOD_IMAGE_SIZE, 2 * OOD_IMAGE_SIZE), Image.Resampling.BILINEAR)
    yield resize_to_square(image, OOD_IMAGE_SIZE)
    for _ in range(count):
        crop_size = rng.uniform(min_crop_fraction, 1) * image.width
        left, top = rng.uniform(0, image.width - crop_size, 2)
        crop = image.resize(
            (OOD_IMAGE_SIZE, OOD_IMAGE_SIZE),
            Image.Resampling.BILINEAR,
            (left, top, left + crop_size, top + crop_size),
        )
        crop = create_tint(*(rng.uniform(0.65, 1.25) * rng.uniform(0.88, 1.12, 3)))(crop)
        yield np.asarray(add_vignette(crop) if rng.random() < 0.2 else crop)


def augment_framing(image, rng):
    """Simulate other programs' output: `image` off-centre on uniform skin, rotated, or padded with black."""
    image = image.resize((2 * OOD_IMAGE_SIZE, 2 * OOD_IMAGE_SIZE), Image.Resampling.BILINEAR)
    pixels = np.asarray(image)
    skin_colour = tuple(
        np.median(np.vstack([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]]), 0).astype(int)
    )
    if rng.random() < 0.15:
        return resize_to_square(image.rotate(rng.uniform(0, 90), Image.Resampling.BILINEAR), OOD_IMAGE_SIZE)
    pad_with_black = rng.random() < 0.15
    canvas_scales = rng.permutation([1, rng.uniform(1.2, 1.6)]) if pad_with_black else rng.uniform(1, 2.5, 2)
    canvas = Image.new(
        "RGB", (image.width * canvas_scales).astype(int).tolist(), 0 if pad_with_black else skin_colour
    )
    canvas.paste(
        image,
        (image.width * (canvas_scales - 1) * (0.5 if pad_with_black else rng.random(2))).astype(int).tolist(),
    )
    return resize_to_square(canvas, OOD_IMAGE_SIZE)


def draw_synthetic_image(rng):
    """Draw a random gradient, optionally with rectangles, lines of text or noise."""
    gradient_colours = rng.integers(0, 256, (*rng.permutation([1, 2]), 3), dtype=np.uint8)
    image = Image.fromarray(gradient_colours[:1, :1] if rng.random() < 0.5 else gradient_colours).resize(
        (256, 256)
    )
    draw, text_colour = ImageDraw.Draw(image), tuple(rng.integers(0, 256, 3).tolist())
    for _ in range(rng.integers(0, 4)):
        (left, right), (top, bottom) = np.sort(rng.integers(0, 256, (2, 2)))
        draw.rectangle((left, top, right, bottom), tuple(rng.integers(0, 256, 3).tolist()))
    for line in range(rng.choice([0, 2, 20])):
        draw.text((8, 12 * line), "".join(map(chr, rng.integers(97, 123, rng.integers(5, 45)))), text_colour)
    noise = rng.normal(0, rng.choice([0, 0, 60]), (256, 256, 3))
    return Image.fromarray((np.asarray(image) + noise).clip(0, 255).astype(np.uint8))


def read_permissive_rows(directory):
    """Return the rows of `directory`'s table whose licence allows commercial use, with their `path`."""
    table = pd.read_csv(directory / "metadata.csv")
    # The table of UDA-1 predates these columns. The whole collection is CC0 dermoscopy.
    if directory.name == "uda":
        table = table.assign(copyright_license="CC-0", attribution="UDA-1", image_type="dermoscopic")
    table["path"] = table["isic_id"].map({path.stem: path for path in find_images(directory)})
    return table[table["copyright_license"].isin(PERMISSIVE_LICENCES) & table["path"].notna()]


def copy_weights(layer, weight, bias, centre=0.0, scale=1.0):
    """Set `layer` to compute `(inputs - centre) / scale @ weight + bias`."""
    layer.weight.copy_(torch.from_numpy(weight.T) / scale)
    layer.bias.copy_(torch.from_numpy(bias) - (layer.weight * centre).sum(1))


@torch.no_grad()
def main(non_skin_directory, *lesion_directories):
    rng, network = np.random.default_rng(0), OodNetwork().eval()
    table = pd.concat(map(read_permissive_rows, lesion_directories)).drop_duplicates("isic_id")
    print(table.groupby(["copyright_license", "attribution"]).size().to_csv())
    images = {"dermoscopy": [], "clinical": [], "reframed": [], "non-skin": []}

    def add_lesion(image, kind):
        crop_count = CLINICAL_CROP_COUNT if kind == "clinical" else DERMOSCOPY_CROP_COUNT
        images[kind] += generate_variants(image, crop_count, 0.4, rng)
        images["reframed"].append(augment_framing(image, rng))

    for row in table.itertuples():
        add_lesion(open_image(row.path, 0), "dermoscopy" if row.image_type == "dermoscopic" else "clinical")
    for label in list(APPEARANCES) * 40:
        add_lesion(draw_lesion(label, rng, (128, 96)), "dermoscopy")
    for path in find_images(non_skin_directory):
        images["non-skin"] += generate_variants(open_image(path, 0), 2, 0.4, rng)
    images["non-skin"] += [resize_to_square(draw_synthetic_image(rng), OOD_IMAGE_SIZE) for _ in range(600)]

    kinds = np.repeat(list(images), [len(arrays) for arrays in images.values()])
    batches = torch.from_numpy(np.concatenate(list(images.values()))).split(32)
    statistics = torch.cat([network.compute_statistics(network.centre_pixels(batch)) for batch in batches])
    centre, scale = statistics.mean(0), statistics.std(0)
    standardized = ((statistics - centre) / scale).numpy()
    mlp = MLPClassifier((HIDDEN_SIZE,), alpha=0.1, max_iter=15, random_state=0)
    mlp.fit(standardized, kinds == "non-skin")
    copy_weights(network.non_skin[0], mlp.coefs_[0], mlp.intercepts_[0], centre, scale)
    copy_weights(network.non_skin[2], mlp.coefs_[1], mlp.intercepts_[1])
    rows = np.isin(kinds, ["dermoscopy", "clinical"])
    linear = LogisticRegression(alpha=50, class_weight="balanced", max_iter=200)
    linear.fit(standardized[rows], kinds[rows] == "clinical")
    copy_weights(network.clinical, linear.coef_.T, linear.intercept_, centre, scale)
    save_onnx(network, OOD_IMAGE_SIZE, ["features", ood.OOD_CODE_OUTPUT], ood.OOD_TEMPLATE_PATH)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
