import json

import pytest
import torch

from lesionlab.errors import InputError
from lesionlab.model.manifest import Architecture
from lesionlab.training import device_profile
from lesionlab.training.device_profile import DeviceProfile, NetworkTimings
from lesionlab.training.plan import MIN_BATCH_SIZE, Schedule

CPU, CUDA = torch.device("cpu"), torch.device("cuda")
ARCHITECTURE = Architecture(name="small", network="test_resnet", size=48, input_size=32)


def test_resumed_run_reuses_the_stored_timings(monkeypatch):
    monkeypatch.setattr("lesionlab.training.time_limit.MAX_TIMED_CALLS", 1)
    profile, random_state = DeviceProfile(CPU), torch.get_rng_state()
    expected = profile.measure_timings(ARCHITECTURE, Schedule(frozen_fraction=0.3))
    assert torch.equal(random_state, torch.get_rng_state())
    monkeypatch.delattr(device_profile, "time_network")
    resumed = DeviceProfile(CPU, json.loads(json.dumps(profile.timings)))
    assert resumed.measure_timings(ARCHITECTURE, Schedule(frozen_fraction=0.3)) == expected


def test_scoring_cost_covers_all_crops_and_views(monkeypatch):
    monkeypatch.setattr(device_profile, "time_network", lambda *_: NetworkTimings(3, 1, 5))
    architecture = ARCHITECTURE.model_copy(update={"crops": (1, 0.7), "views": 4})
    assert DeviceProfile(CPU).measure_timings(architecture, Schedule()) == (3, 8, 5)


def test_cluster_gpu_is_assumed_to_accelerate_only_training(monkeypatch):
    def time_network(architecture, schedule, device, weights_path):
        assert device == CPU
        return NetworkTimings(device_profile.CLUSTER_GPU_SPEEDUP, 2, 5)

    monkeypatch.setattr(device_profile, "time_network", time_network)
    assert DeviceProfile(CUDA, is_remote=True).measure_timings(ARCHITECTURE, Schedule()) == (1, 2, 5)


def test_gpu_with_little_memory_is_timed_at_a_smaller_batch_size(monkeypatch):
    def time_training_step(network, schedule, batch_size, device):
        if batch_size > max_batch_size:
            raise torch.OutOfMemoryError
        return 2 * batch_size

    monkeypatch.setattr(device_profile, "_time_training_step", time_training_step)
    max_batch_size = MIN_BATCH_SIZE
    assert DeviceProfile(CUDA).measure_timings(ARCHITECTURE, Schedule()).training_seconds == 2
    max_batch_size = 0
    with pytest.raises(InputError, match="too little free memory"):
        DeviceProfile(CUDA).measure_timings(ARCHITECTURE, Schedule())
