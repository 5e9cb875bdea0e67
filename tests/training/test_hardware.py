import pytest
import torch

from lesionlab.errors import InputError
from lesionlab.training.hardware import choose_device

MISSING_KERNEL = "CUDA error: no kernel image is available for execution on the device"


@pytest.fixture
def install_gpu(monkeypatch):
    """A function that makes torch list one CUDA device, whose operations raise `error` if it is given."""

    def patch_torch(error=None):
        def create_ones(*shape, device):
            if error:
                raise error
            return torch.full(shape, 1.0)

        monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("cuda"))
        monkeypatch.setattr(torch.accelerator, "device_count", lambda: 1)
        monkeypatch.setattr(torch, "ones", create_ones)

    return patch_torch


@pytest.mark.parametrize("name", [None, "auto", "cuda"])
def test_working_gpu_is_chosen(name, install_gpu):
    install_gpu()
    assert choose_device(name).type == "cuda"


def test_unsupported_gpu_is_skipped_by_default_and_rejected_if_requested(install_gpu, monkeypatch):
    warnings = []
    monkeypatch.setattr("lesionlab.training.hardware.log.warning", lambda *values: warnings.append(values))
    install_gpu(torch.AcceleratorError(f"{MISSING_KERNEL}\nCompile with TORCH_USE_CUDA_DSA."))
    assert choose_device(None).type == choose_device("cpu").type == "cpu"
    assert [values[-1] for values in warnings] == [f"{MISSING_KERNEL}."]
    with pytest.raises(InputError, match=f"--device cuda: {MISSING_KERNEL}. Install"):
        choose_device("cuda")
