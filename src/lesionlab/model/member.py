"""One saved network of an ensemble, which maps images to features and logits."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import onnxruntime

from lesionlab.errors import InputError
from lesionlab.model.manifest import PIXELS, Architecture, create_damaged_error
from lesionlab.runtime.parallel import map_in_threads

if TYPE_CHECKING:
    from lesionlab.images.store import ImageArray

INPUT_NAME = "pictures"
"""The name of the image input in every stored ONNX network."""
ATTENTION = "attention"
"""The name of the optional output that holds the attention weights."""
CHUNK_SIZE = 4
"""Images per ONNX Runtime call; small enough for the activations to fit in the CPU cache."""
CPU_PROVIDER, CUDA_PROVIDER = "CPUExecutionProvider", "CUDAExecutionProvider"


class MemberOutputs(NamedTuple):
    """A member's features and logits, one row per image."""

    features: np.ndarray
    logits: np.ndarray

    def select_rows(self, rows: np.ndarray | slice) -> MemberOutputs:
        """Return the outputs of the images at `rows`."""
        return MemberOutputs(self.features[rows], self.logits[rows])


def concatenate_outputs(chunks: Sequence[MemberOutputs]) -> MemberOutputs:
    """Concatenate the outputs of consecutive `chunks` along the image axis."""
    return MemberOutputs(*(np.concatenate(arrays) for arrays in zip(*chunks, strict=True)))


def apply_view(images: np.ndarray, index: int) -> np.ndarray:
    """Return NHWC `images` under test-time augmentation `index`, one of 8 flips and 90° rotations."""
    rotated = np.rot90(images, (0, 2, 1, 3)[index % 4], axes=(1, 2))
    return np.ascontiguousarray(rotated[:, ::-1] if index % 2 != index // 4 else rotated)


def parse_device(device: str | None) -> int | None:
    """Return the GPU index of `device`, such as `cuda` or `cuda:1`, or None for `cpu` and None.

    Raises:
        InputError: `device` is invalid, or the installed ONNX Runtime has no CUDA provider.
    """
    if device in (None, "cpu"):
        return None
    if not (match := re.fullmatch(r"cuda(?::(\d+))?", str(device))):
        raise InputError(f"--device must be cpu, cuda or cuda:INDEX for prediction; got {device!r}.")
    if CUDA_PROVIDER not in onnxruntime.get_available_providers():
        raise InputError(
            f"--device {device} needs ONNX Runtime's CUDA provider, which is not installed. Replace the "
            "package onnxruntime with onnxruntime-gpu, or omit --device."
        )
    return int(match[1] or 0)


def open_session(path: Path, gpu_index: int | None = None) -> onnxruntime.InferenceSession:
    """Open a single-threaded session for the ONNX file `path`, on the CPU or on the GPU `gpu_index`.

    Raises:
        InputError: The file cannot be loaded, or the GPU cannot be used.
    """
    options = onnxruntime.SessionOptions()
    # One chunk per core is faster than parallelising each layer across cores.
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    try:
        session = onnxruntime.InferenceSession(path, options, [CPU_PROVIDER], enable_fallback=False)
    except Exception as error:  # ONNX Runtime's errors share no base class.
        raise create_damaged_error(path, "ONNX Runtime cannot load it") from error
    if gpu_index is not None:
        _move_to_gpu(session, gpu_index)
    return session


def _move_to_gpu(session: onnxruntime.InferenceSession, gpu_index: int) -> None:
    message = (
        f"ONNX Runtime cannot use cuda:{gpu_index}. Check that this GPU exists and that the CUDA and cuDNN "
        "libraries of onnxruntime-gpu are installed, or omit --device."
    )
    try:
        session.set_providers([(CUDA_PROVIDER, {"device_id": gpu_index}), CPU_PROVIDER])
    except Exception as error:  # ONNX Runtime's errors share no base class.
        raise InputError(message) from error
    # If the provider's libraries fail to load, ONNX Runtime only logs a warning and uses the CPU.
    if CUDA_PROVIDER not in session.get_providers():
        raise InputError(message)


def run_session(
    session: onnxruntime.InferenceSession, path: Path, output_names: Sequence[str], images: np.ndarray
) -> list[np.ndarray]:
    """Run a stored network.

    Args:
        session: The result of `open_session(path)`.
        path: The ONNX file, for the error message.
        output_names: The outputs to compute.
        images: (n_images, size, size, 3) uint8 array.

    Returns:
        One array per output name.

    Raises:
        InputError: The run fails. A corrupt file can load and still have wrong names or shapes.
    """
    try:
        return session.run(output_names, {INPUT_NAME: images})
    except Exception as error:  # ONNX Runtime's errors share no base class.
        # Include the cause, since it could also be a failed allocation.
        cause = str(error).partition("\n")[0]
        raise create_damaged_error(path, f"ONNX Runtime cannot run it: {cause}") from error


class Member:
    """A member's ONNX session."""

    def __init__(self, architecture: Architecture, directory: Path, gpu_index: int | None = None) -> None:
        """Load `architecture`'s network from `directory`. `gpu_index` and the errors are `open_session`'s."""
        self.architecture = architecture
        self._path = directory / f"{architecture.name}.onnx"
        self._session = None
        if architecture.network != PIXELS:
            self._session = open_session(self._path, gpu_index)
            input_shapes = [node.shape[1:] for node in self._session.get_inputs()]
            if input_shapes != [[architecture.size, architecture.size, 3]]:
                raise create_damaged_error(self._path, f"its input size is not {architecture.size} px")

    def compute_outputs(self, images: np.ndarray, views: int | None = None) -> MemberOutputs:
        """Run the network on a few images, on the calling thread.

        Args:
            images: (n_images, size, size, 3) uint8 array.
            views: Number of test-time augmentations. None uses the architecture's.

        Returns:
            Features and logits, averaged over the views.

        Raises:
            InputError: The network fails to run.
        """
        if self._session is None:
            features = images.reshape(len(images), -1).astype(np.float32) / 255
            return MemberOutputs(features, features[:, :0])
        results = [
            run_session(self._session, self._path, MemberOutputs._fields, apply_view(images, index))
            for index in range(views or self.architecture.views)
        ]
        return MemberOutputs(*(np.mean(arrays, axis=0) for arrays in zip(*results, strict=True)))

    @property
    def logit_count(self) -> int:
        """The number of logits per image."""
        size = self.architecture.size
        return self.compute_outputs(np.zeros((1, size, size, 3), np.uint8), views=1).logits.shape[1]

    def compute_attention(self, image: np.ndarray) -> np.ndarray | None:
        """Return the attention weights for one HWC `image` as a square grid, or None if there are none."""
        if self._session is None or ATTENTION not in [node.name for node in self._session.get_outputs()]:
            return None
        weights = run_session(self._session, self._path, [ATTENTION], image[None])[0]
        grid_size = math.isqrt(weights.size)
        return weights.reshape(grid_size, grid_size) if grid_size**2 == weights.size else None

    def compute_row_outputs(self, images: ImageArray, rows: np.ndarray) -> MemberOutputs:
        """Return the outputs for any number of `rows` of the stored `images`, computed on all cores."""
        chunks = (rows[start : start + CHUNK_SIZE] for start in range(0, len(rows), CHUNK_SIZE))
        return concatenate_outputs(
            list(map_in_threads(lambda chunk: self.compute_outputs(images[chunk]), chunks))
        )
