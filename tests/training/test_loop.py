import itertools

import numpy as np
import pytest
import torch

from lesionlab.model.manifest import Architecture
from lesionlab.model.metadata import Metadata
from lesionlab.networks.network import Network
from lesionlab.training import loop
from lesionlab.training.checkpoint import Checkpoint
from lesionlab.training.plan import MemberPlan, Schedule
from lesionlab.training.samples import Samples

PLAN = MemberPlan(architecture=Architecture(name="cnn32", network="cnn32", size=32), pretrained=False)


def fit_small_network(schedule, seconds, directory, update_reserve=None):
    images = np.random.default_rng(0).integers(0, 256, (16, 32, 32, 3), dtype=np.uint8)
    rows = np.arange(16)
    samples = Samples({32: images}, rows, rows % 2, rows, Metadata.create_unknown(16))
    torch.manual_seed(0)
    network = Network(PLAN.architecture, torch.tensor([0.5, 0.5]), pretrained=False)
    inverted_labels = Samples({32: images}, rows, 1 - rows % 2, rows, samples.metadata)
    device = torch.device("cpu")
    return loop.fit_network(
        network,
        PLAN,
        schedule,
        samples,
        inverted_labels,
        seconds,
        device,
        0,
        Checkpoint(directory / "checkpoint"),
        update_reserve=update_reserve,
    )


@pytest.fixture
def step_clock(monkeypatch):
    """Make each step of the loop take one second."""

    class FakeTime:
        monotonic = itertools.count().__next__

    monkeypatch.setattr(loop, "time", FakeTime)


def test_schedule_ends_at_a_deadline_that_moves(step_clock, monkeypatch, tmp_path):
    fractions = []
    monkeypatch.setattr(loop, "set_learning_rate", lambda _, __, progress, ___: fractions.append(progress))
    fit_small_network(Schedule(epochs=1000), 20, tmp_path, lambda remaining: 0 if remaining >= 15 else 10)
    assert fractions == pytest.approx([0, 0.05, 0.1, 0.15, 0.2, 0.25, 0.4, 0.55, 0.7, 0.85])


def test_time_limit_shortens_a_long_schedule(step_clock, tmp_path):
    assert fit_small_network(Schedule(epochs=1000), 12, tmp_path)["epochs"] == pytest.approx(12, abs=1)


def test_training_stops_early_when_validation_does_not_improve(tmp_path):
    curves = fit_small_network(
        Schedule(epochs=500, augmentation="none", early_stop=True), float("inf"), tmp_path
    )
    assert loop.EARLY_STOPPING_EPOCHS < curves["epochs"] < 200


def test_balanced_sample_keeps_the_rare_class_and_the_validation_loss():
    labels, rows = (np.arange(500) % 50 == 49).astype(int), np.arange(500)
    images = {32: np.zeros((500, 32, 32, 3), np.uint8)}
    samples = Samples(images, rows, labels, rows, Metadata.create_unknown(500))
    assert np.bincount(samples.select_balanced(12).labels).tolist() == [6, 6]
    assert np.bincount(samples.select_balanced(64).labels).tolist() == [54, 10]
    assert samples.select_balanced(1000).rows.tolist() == rows.tolist()

    network, device = Network(PLAN.architecture, torch.tensor(samples.prior), False), torch.device("cpu")
    point, _, _ = loop._validate_network(network, samples.select_balanced(12), device)
    probabilities = torch.tensor(loop.compute_logits(network, samples, device)).softmax(1).numpy()
    assert point["loss"] == pytest.approx(-np.log(probabilities[rows, labels]).mean(), rel=1e-4)
