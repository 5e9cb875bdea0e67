"""A minimal torch loop for MobileNetV3 at 224 px. It is only timed, so its output layer is untrained."""

import timm
import torch
from harness import BACKBONE, run_command, save_predictions
from PIL import Image


def load_predictor(_):
    network = timm.create_model(BACKBONE, pretrained=True, num_classes=7).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))

    @torch.inference_mode()
    def predict_files(files, out):
        batches = (files[start : start + 32] for start in range(0, len(files), 32))
        pixels = (
            torch.stack([transform(Image.open(file).convert("RGB")) for file in batch]) for batch in batches
        )
        save_predictions(
            torch.cat([network(batch).softmax(1) for batch in pixels]).numpy(), range(7), files, out
        )

    return predict_files


if __name__ == "__main__":
    run_command(load_predictor=load_predictor)
