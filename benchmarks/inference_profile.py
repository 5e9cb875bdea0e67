"""Profile the stages of `predict` for a one-member model, and compare its network in int8 and bfloat16.

python benchmarks/inference_profile.py IMAGE_DIRECTORY MODEL

Times are CPU milliseconds per image on one thread. Agreement is with the float32 network's most probable
class under a uniform prior, on the images that did not calibrate the quantization.
"""

import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnxruntime
import timm
import torch
from onnxruntime.quantization import QuantType, quantize_static
from peers.harness import BACKBONE
from PIL import Image

from lesionlab.images.decoding import open_image
from lesionlab.images.resizing import resize_to_square
from lesionlab.model.ensemble import Ensemble
from lesionlab.model.member import CHUNK_SIZE, INPUT_NAME, open_session
from lesionlab.model.ood import OOD_IMAGE_SIZE
from lesionlab.training.hardware import has_bfloat16
from lesionlab.training.parent import ParentModel

MAX_IMAGES, CALIBRATION_IMAGES, TORCH_BATCH_SIZE = 192, 32, 32


def time_stage(title, function, items, image_count):
    function(items[0])
    start_time = time.process_time()
    results = [function(item) for item in items]
    print(f"{title:<40}{1000 * (time.process_time() - start_time) / image_count:7.2f} ms", flush=True)
    return results


def split_chunks(images):
    return [np.stack(images[start : start + CHUNK_SIZE]) for start in range(0, len(images), CHUNK_SIZE)]


def quantize_network(path, chunks, directory):
    """Return a session of `path` with int8 weights per channel, and activations calibrated on `chunks`."""
    options = onnxruntime.SessionOptions()
    # This folds the float16 casts and the batch normalization into the weights.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(directory / "folded.onnx")
    onnxruntime.InferenceSession(path, options)
    reader = SimpleNamespace(get_next=partial(next, ({INPUT_NAME: chunk} for chunk in chunks), None))
    quantize_static(
        directory / "folded.onnx",
        directory / "int8.onnx",
        reader,
        per_channel=True,
        activation_type=QuantType.QUInt8,
    )
    return open_session(directory / "int8.onnx")


@torch.inference_mode()
def time_torch_networks(model, paths, images):
    parent = ParentModel.from_path(model.directory).replace_classes(model.manifest.classes)
    network = parent.build_network(parent.members[0], torch.tensor(model.manifest.prior)).eval()
    network.to(memory_format=torch.channels_last)
    batch = torch.from_numpy(np.stack(images))
    time_stage("Network, torch float32", network, [batch], len(batch))
    kind = "native" if has_bfloat16(torch.device("cpu")) else "emulated"
    with torch.autocast("cpu", torch.bfloat16):
        time_stage(f"Network, torch bfloat16 ({kind})", network, [batch[:CHUNK_SIZE]], CHUNK_SIZE)
    timm_model = timm.create_model(BACKBONE).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(timm_model))

    def predict_files(files):
        return timm_model(torch.stack([transform(Image.open(file).convert("RGB")) for file in files]))

    time_stage("Plain torch loop at 224 px, from files", predict_files, [paths], len(paths))


def main(image_directory, model_path):
    torch.set_num_threads(1)
    paths, model = sorted(image_directory.rglob("*.jpg"))[:MAX_IMAGES], Ensemble(model_path)
    (architecture,), measure = model.manifest.members, partial(time_stage, image_count=len(paths))
    size, network_path = architecture.size, model.directory / f"{architecture.name}.onnx"
    decoded = measure("Decoding", lambda path: model.downsample_image(open_image(path, size)), paths)
    images = measure("Resizing for the network", partial(resize_to_square, size=size), decoded)
    thumbnails = measure("Resizing for the checks", partial(resize_to_square, size=OOD_IMAGE_SIZE), decoded)
    measure(
        "Quality and OOD checks",
        lambda chunk: model.check_images(chunk, np.full(len(chunk), size)),
        split_chunks(thumbnails),
    )
    chunks = split_chunks(images)

    def predict_classes(title, session):
        logits = measure(title, lambda chunk: session.run(["logits"], {INPUT_NAME: chunk})[0], chunks)
        return (np.concatenate(logits) - np.log(model.manifest.prior)).argmax(1)[CALIBRATION_IMAGES:]

    expected = predict_classes("Network, ONNX float32", open_session(network_path))
    with tempfile.TemporaryDirectory() as directory:
        session = quantize_network(network_path, split_chunks(images[:CALIBRATION_IMAGES]), Path(directory))
    print(f"int8 agreement: {np.mean(predict_classes('Network, ONNX int8', session) == expected):.3f}")
    time_torch_networks(model, paths[:TORCH_BATCH_SIZE], images[:TORCH_BATCH_SIZE])


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
