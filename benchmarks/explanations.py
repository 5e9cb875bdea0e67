"""Measure whether saliency maps peak inside the lesion, for a model not trained on the segmented lesions.

python benchmarks/explanations.py DATA RUN [STRIDE]

RUN is trained here if it does not exist. STRIDE n uses each nth segmentation mask.
"""

import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

import lesionlab
from lesionlab.datasets.readers.reader import read_dataset
from lesionlab.inference.occlusion import compute_saliency_maps, find_peak
from lesionlab.model.decision import predict_classes
from lesionlab.model.ensemble import Ensemble
from lesionlab.model.metadata import Metadata


def move_off_centre(masked_image, rng):
    """Scale `masked_image`, whose fourth channel is the mask, to 60% and move it to a random corner."""
    height, width, _ = masked_image.shape
    small = np.asarray(Image.fromarray(masked_image, "CMYK").resize((int(0.6 * width), int(0.6 * height))))
    canvas = np.zeros_like(masked_image)
    canvas[..., :3] = np.median(masked_image[masked_image[..., 3] < 128][:, :3], axis=0)
    top, left = rng.integers(0, 2, 2) * (np.array(masked_image.shape) - small.shape)[:2]
    canvas[top : top + small.shape[0], left : left + small.shape[1]] = small
    return canvas


def measure_saliency(model, masked_image):
    image, mask = Image.fromarray(masked_image[..., :3]), masked_image[..., 3] > 127
    metadata = Metadata.create_unknown(1)
    probabilities = model.predict_batch([image], metadata).probabilities
    if not len(probabilities):
        return {"rejected": True, "peak inside": False}
    maps = compute_saliency_maps(model, image, metadata)
    predicted_class = predict_classes(probabilities, model.manifest.prior)[0]
    x, y = find_peak(maps[predicted_class])
    correlations = np.corrcoef(maps.reshape(len(maps), -1))[predicted_class]
    return {
        "rejected": False,
        "peak inside": mask[int(y * image.height), int(x * image.width)],
        "middle inside": mask[image.height // 2, image.width // 2],
        "mask area": mask.mean(),
        "correlation with other classes": np.delete(correlations, predicted_class).mean(),
    }


def main(data, run, stride=1):
    data, table = Path(data), read_dataset(Path(data) / "ham10000").table.set_index("image", drop=False)
    masks = {path.name[:12]: path for path in sorted((data / "ham10000-masks").rglob("*.png"))}
    if not Path(run).exists():
        dataset = table[["path", "label", "lesion"]].assign(
            split=np.where(table.index.isin(masks), "test", "train")
        )
        lesionlab.train(dataset, out=run, prefer="speed", minutes=2)
    model, rng, rows, started = Ensemble(run), np.random.default_rng(0), [], time.perf_counter()
    for name in list(masks)[:: int(stride)]:
        image = Image.open(table["path"][name]).convert("RGB")
        masked_image = np.dstack([image, Image.open(masks[name]).convert("L").resize(image.size)])
        for kind, variant in (("as taken", masked_image), ("off-centre", move_off_centre(masked_image, rng))):
            rows.append({"kind": kind, "label": table["label"][name], **measure_saliency(model, variant)})
    results = pd.DataFrame(rows).set_index(["kind", "label"]).astype(float)
    print(
        results.groupby("kind").mean().round(3).T,
        results["peak inside"].groupby(level=[0, 1]).mean().unstack().round(2),
        sep="\n",
    )
    print(f"{(time.perf_counter() - started) / len(rows):.2f} s per map")


if __name__ == "__main__":
    main(*sys.argv[1:])
