import numpy as np
import pytest
import torch

from lesionlab.model.metadata import Metadata
from lesionlab.training.imbalance import ClassBalancer
from lesionlab.training.plan import Schedule
from lesionlab.training.samples import Samples

LABELS = np.repeat([0, 1], [900, 100])


def create_samples(labels=LABELS, **fields):
    rows = np.arange(len(labels))
    return Samples({}, rows, labels, rows, Metadata.create_unknown(len(labels)), **fields)


def create_balancer(samples=None, **settings):
    return ClassBalancer(samples or create_samples(), Schedule(**settings), np.random.default_rng(0))


@pytest.mark.parametrize(("balance", "expected_minority_count"), [(0, 100), (0.5, 250), (1, 500)])
def test_classes_are_sampled_by_a_power_of_their_counts(balance, expected_minority_count):
    assert LABELS[create_balancer(balance=balance).sample_epoch()].sum() == expected_minority_count


def test_fixed_cost_weights_follow_the_published_formula():
    assert np.allclose(create_balancer(balance=0, cost_weights="fixed").weights, [1000 / 1800, 1000 / 200])


@pytest.mark.parametrize("costs", ["none", "fixed"])
def test_uniform_logits_minimize_the_loss_without_features(costs):
    balancer, logits = create_balancer(cost_weights=costs), torch.zeros(2, requires_grad=True)
    batch = create_samples().select_rows(balancer.sample_epoch())
    balancer.compute_loss(logits.expand(len(batch), 2), batch).backward()
    assert logits.grad.abs().max() < 1e-5


def test_adaptive_weight_rises_within_bounds_for_the_class_with_low_recall():
    balancer = create_balancer(balance=0, cost_weights="adaptive")
    for _ in range(50):
        balancer.adapt_weights(np.array([1.0, 0.0]))
    assert 9 * 2 < balancer.weights[1] / balancer.weights[0] <= 9 * 9
    assert balancer.weights @ [0.9, 0.1] == pytest.approx(1)


def test_loss_of_a_partial_label_is_that_of_the_summed_probabilities():
    samples = create_samples(np.array([0, 1, 2, 3]), partial_label_sets=np.array([[True, True, False]]))
    balancer, batch = create_balancer(samples, balance=0), samples.select_rows(slice(3, 4))
    probabilities = torch.tensor([[0.5, 0.3, 0.2]])
    # The partial sample counts half towards each of its candidates.
    logits = (probabilities / torch.tensor([1.5, 1.5, 1])).log()
    assert balancer.compute_loss(logits, batch).item() == pytest.approx(-np.log(0.8))


def test_source_priors_remove_the_reward_for_recognizing_a_source():
    samples = create_samples(np.repeat([0, 1, 0, 1], [90, 10, 10, 90]), sources=np.repeat([0, 1], 100))
    gradients = []
    for weight in (0, 1):
        balancer = create_balancer(samples, balance=0, source_prior_weight=weight)
        logits_by_source = torch.zeros(2, 2, requires_grad=True)
        balancer.compute_loss(logits_by_source[samples.sources], samples).backward()
        gradients.append(logits_by_source.grad.abs().max())
    assert gradients[1] < 0.15 * gradients[0]
