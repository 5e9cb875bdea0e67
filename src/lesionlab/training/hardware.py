"""Device selection, and the settings that train fastest on each device."""

import ctypes
import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import torch
from pydantic import ConfigDict
from torch import Tensor, nn

from lesionlab.errors import InputError
from lesionlab.model.manifest import Record
from lesionlab.runtime.cluster import Cluster
from lesionlab.runtime.parallel import get_cpu_count
from lesionlab.runtime.progress import log

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4
"""Parameter numbers of glibc's `mallopt`."""


class ComputeResources(Record):
    """The hardware and the cache that a run may use."""

    model_config = ConfigDict(arbitrary_types_allowed=True)

    device: torch.device
    cluster: Cluster | None = None
    use_cache: bool = True
    """Whether trained networks are cached."""
    caches_images: bool = False
    """Whether decoded patient images stay in the cache after the command."""

    @property
    def uses_cuda(self) -> bool:
        """Whether training runs on a CUDA device."""
        return self.device.type == "cuda"


def choose_device(name: str | None, cluster_gpu_count: float | None = None) -> torch.device:
    """Return the device that `--device` names; for None or "auto", an accelerator if one works.

    Args:
        name: The value of `--device`.
        cluster_gpu_count: The number of GPUs in the Ray cluster, or None without a cluster.

    Raises:
        InputError: `name` is invalid, or the device is unavailable.
    """
    if cluster_gpu_count is not None:
        if name not in (None, "auto", "cpu", "cuda"):
            raise InputError(f"With --ray the cluster assigns the GPU; got --device {name}. Use cpu or cuda.")
        return torch.device(name if name in ("cpu", "cuda") else "cuda" if cluster_gpu_count else "cpu")
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if name in (None, "auto"):
        if accelerator and (cause := _find_device_fault(accelerator)):
            log.warning("Training runs on the CPU, because torch cannot use %s: %s", accelerator, cause)
            return torch.device("cpu")
        return accelerator or torch.device("cpu")
    try:
        device = torch.device(name)
    except RuntimeError as error:
        raise InputError(f"--device {name} is not a device. Use auto, cpu, cuda, cuda:1 or mps.") from error
    is_available = (
        accelerator
        and device.type == accelerator.type
        and (device.index or 0) < torch.accelerator.device_count()
    )
    if device.type != "cpu" and not is_available:
        raise InputError(f"--device {name} is not present, or torch cannot use it. Try --device cpu.")
    if device.type != "cpu" and (cause := _find_device_fault(device)):
        raise InputError(
            f"torch {torch.__version__} cannot use --device {name}: {cause} "
            "Install a torch build that supports this GPU, or pass --device cpu."
        )
    return device


def _find_device_fault(device: torch.device) -> str | None:
    """Return the error of a convolution on `device`, or None. torch lists GPUs that it has no kernels for."""
    try:
        pixels = torch.ones(1, 1, 3, 3, device=device)
        torch.conv2d(pixels, pixels).item()
    except RuntimeError as error:
        return str(error).strip().partition("\n")[0].rstrip(".") + "."
    return None


def is_out_of_memory(error: RuntimeError) -> bool:
    """Return whether `error` is a failed allocation. The MPS backend has no specific type for it."""
    return isinstance(error, torch.OutOfMemoryError) or "out of memory" in str(error)


def propagate_thread_count[Result](function: Callable[..., Result]) -> Callable[..., Result]:
    """Wrap `function` so that another machine runs it with this process's thread count, if it has the cores.

    Floating-point sums depend on the thread count, so this keeps results reproducible on a cluster.
    """
    thread_count = torch.get_num_threads()

    def call_function(*arguments: object) -> Result:
        torch.set_num_threads(min(thread_count, get_cpu_count()))
        return function(*arguments)

    return call_function


def has_bfloat16(device: torch.device) -> bool:
    """Return whether `device` has native bfloat16 products; emulation is slower than float32."""
    if device.type == "cuda":
        with torch.cuda.device(device):
            return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def enable_mixed_precision(device: torch.device) -> torch.autocast:
    """Return a context that computes in bfloat16 if `device` supports it natively."""
    return torch.autocast("cuda" if device.type == "cuda" else "cpu", torch.bfloat16, has_bfloat16(device))


@contextmanager
def prepare_for_device(network: nn.Module, device: torch.device) -> Iterator[None]:
    """Move `network` to `device`, and apply that device's fastest settings while the context lasts."""
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    # oneDNN's bfloat16 gradients for strided or wide depthwise convolutions are up to 100 times
    # slower than its float32 ones, and would take over half of a MobileNet's step.
    float32_layers = [
        layer
        for layer in network.modules()
        if device.type == "cpu"
        and isinstance(layer, nn.Conv2d)
        and layer.weight.requires_grad
        and layer.groups == layer.in_channels > 1
        and (layer.stride[0] > 1 or layer.kernel_size[0] > 3)
    ]
    for layer in float32_layers:
        vars(layer)["forward"] = partial(_run_in_float32, layer.forward)
    try:
        with _disable_malloc_trim():
            yield
    finally:
        for layer in float32_layers:
            del vars(layer)["forward"]


def _run_in_float32(forward: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
    with torch.autocast("cpu", enabled=False):
        return forward(inputs.float()).to(inputs.dtype)


@contextmanager
def _disable_malloc_trim() -> Iterator[None]:
    """Stop glibc from returning freed activations to the kernel: the page faults cost a third of a step."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(M_MMAP_MAX, 0)
    libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
    try:
        yield
    finally:
        libc.mallopt(M_MMAP_MAX, 65536)
        libc.mallopt(M_TRIM_THRESHOLD, 2**26)
        libc.malloc_trim(0)
