"""Timings of real networks on this machine, from which methods plan."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch

from lesionlab.errors import InputError
from lesionlab.model.manifest import Architecture
from lesionlab.networks.backbone import Backbone
from lesionlab.networks.network import Network, convert_to_pixels, read_hub_config
from lesionlab.training.augmentation import augment_batch
from lesionlab.training.hardware import enable_mixed_precision, is_out_of_memory, prepare_for_device
from lesionlab.training.optimiser import create_optimiser
from lesionlab.training.plan import MIN_BATCH_SIZE, Schedule
from lesionlab.training.time_limit import time_calls

SETUP_SECONDS_PER_BUILD_SECOND = 10
"""Loading, exporting twice and saving a network takes this multiple of the time to construct it."""
CLUSTER_GPU_SPEEDUP = 50
"""Assumed of a cluster's GPU relative to this machine's CPU, since only the CPU can be timed."""

type StoredTimings = dict[str, list[float]]
"""The fields of `NetworkTimings` for one crop, by device type and network, as JSON values."""


class NetworkTimings(NamedTuple):
    """The wall-clock cost of a network, under the machine's load at the time of measurement."""

    training_seconds: float
    """Per image, on the training device."""
    scoring_seconds: float
    """Per image, over all crops and views. Held-out images are scored on the CPU, whatever the device.

    It is timed with torch, which needs no export. ONNX Runtime is faster, most of all for small networks.
    """
    setup_seconds: float
    """Per fit, to load, export and save the network."""


class DeviceProfile:
    """Times each network once, and keeps the results."""

    def __init__(
        self, device: torch.device, timings: StoredTimings | None = None, is_remote: bool = False
    ) -> None:
        """Create a profile without measuring anything.

        Args:
            device: The training device.
            timings: Earlier results, with which a resumed run plans as before. New ones are added in place.
            is_remote: Whether `device` belongs to a cluster.
        """
        self.timings = {} if timings is None else timings
        self._device, self._is_remote_gpu = device, is_remote and device.type != "cpu"

    def measure_timings(
        self, architecture: Architecture, schedule: Schedule, weights_path: Path | None = None
    ) -> NetworkTimings:
        """Return the timings of `architecture` under `schedule`. A first call takes a few training steps.

        The network gets random weights. `weights_path` is its file in a saved model, if it has one.

        Raises:
            InputError: The network cannot be built, or does not fit in the device's memory.
        """
        key = (
            f"{self._device.type} {architecture.network} {architecture.input_size or architecture.size} px, "
            f"batch {schedule.batch_size}, frozen {schedule.frozen_fraction:g}"
        )
        if key not in self.timings:
            device = torch.device("cpu") if self._is_remote_gpu else self._device
            with torch.random.fork_rng(devices=[]):
                training, scoring, setup = time_network(architecture, schedule, device, weights_path)
            self.timings[key] = [
                training / (CLUSTER_GPU_SPEEDUP if self._is_remote_gpu else 1),
                scoring,
                setup,
            ]
        training, scoring, setup = self.timings[key]
        return NetworkTimings(training, scoring * len(architecture.crops) * architecture.views, setup)


def time_network(
    architecture: Architecture, schedule: Schedule, device: torch.device, weights_path: Path | None = None
) -> NetworkTimings:
    """Return the timings for one crop. The parameters and errors are those of `measure_timings`."""
    start_time, hub_config = time.perf_counter(), read_hub_config(weights_path) if weights_path else None
    network = Network(architecture, torch.ones(2) / 2, pretrained=False, hub_config=hub_config)
    setup_seconds = SETUP_SECONDS_PER_BUILD_SECOND * (time.perf_counter() - start_time)
    # A CPU's time per image is nearly constant from a few images per thread.
    cpu_batch_size = min(MIN_BATCH_SIZE * torch.get_num_threads(), schedule.batch_size)
    pixels = torch.rand(cpu_batch_size, 3, network.input_size, network.input_size)
    with prepare_for_device(network, torch.device("cpu")), torch.no_grad():
        scoring_seconds = _time_warm_calls(partial(network.classify_pixels, pixels)) / len(pixels)
    if schedule.frozen_fraction and isinstance(network.extractor, Backbone):
        network.extractor.freeze_blocks(schedule.frozen_fraction)
    for batch_size in (cpu_batch_size if device.type == "cpu" else schedule.batch_size, MIN_BATCH_SIZE):
        try:
            training_seconds = _time_training_step(network, schedule, batch_size, device) / batch_size
            return NetworkTimings(training_seconds, scoring_seconds, setup_seconds)
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
    raise InputError(f"{device} has too little free memory for {architecture.name}. Pass --device cpu.")


def _time_training_step(network: Network, schedule: Schedule, batch_size: int, device: torch.device) -> float:
    with prepare_for_device(network.train(), device):
        optimiser = create_optimiser(network, schedule, is_pretrained=True)
        shape = (batch_size, network.size, network.size, 3)
        images = torch.randint(256, shape, dtype=torch.uint8, device=device)

        def run_step() -> float:
            optimiser.zero_grad()
            pixels = augment_batch(convert_to_pixels(images), schedule.augmentation, network.input_size)
            with enable_mixed_precision(device):
                loss = network.classify_pixels(pixels).square().mean()
            loss.backward()
            optimiser.step()
            return loss.item()  # Reading a value synchronizes with a GPU.

        return _time_warm_calls(run_step)


def _time_warm_calls(function: Callable[[], object]) -> float:
    """Return `time_calls(function)`, after a first call that allocates memory and selects kernels."""
    function()
    return time_calls(function)
