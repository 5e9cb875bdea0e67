"""The optimiser and the learning rate of a schedule."""

import numpy as np
import torch
from timm.optim import RMSpropTF
from torch import nn

from lesionlab.networks.backbone import Backbone
from lesionlab.networks.network import Network
from lesionlab.training.plan import Schedule

WARM_UP_FRACTION = 0.08
NEW_LAYER_LEARNING_RATE = 1e-3
REDUCED_RATE_FACTOR = 0.3


def create_optimiser(network: Network, schedule: Schedule, is_pretrained: bool) -> torch.optim.Optimizer:
    """Return the optimiser of `schedule` over `network`, each parameter group with its `peak` learning rate.

    Where the schedule names no learning rate, it depends on `is_pretrained` and the architecture.
    """
    default_rate = _choose_fine_tuning_rate(network) if is_pretrained else NEW_LAYER_LEARNING_RATE
    learning_rate = schedule.learning_rate or default_rate
    factor = REDUCED_RATE_FACTOR if schedule.reduce_learning_rate and not schedule.learning_rate else 1
    rates = dict.fromkeys(network.extractor.parameters(), learning_rate)
    if schedule.first_block_rate_factor < 1 and isinstance(network.extractor, Backbone):
        blocks = network.extractor.list_blocks()
        block_factors = np.geomspace(schedule.first_block_rate_factor, 1, len(blocks))
        for block, block_factor in zip(blocks, block_factors, strict=True):
            rates |= dict.fromkeys(block, learning_rate * float(block_factor))
    rates |= dict.fromkeys(network.output.parameters(), schedule.learning_rate or NEW_LAYER_LEARNING_RATE)
    groups = [
        {"params": [tensor for tensor in rates if rates[tensor] == peak], "lr": peak, "peak": factor * peak}
        for peak in dict.fromkeys(rates.values())
    ]
    if schedule.optimiser == "rmsprop":
        return RMSpropTF(groups, alpha=0.9, momentum=0.9, eps=0.1)
    weight_decay = schedule.weight_decay if schedule.optimiser == "adamw" else 0
    return torch.optim.AdamW(groups, weight_decay=weight_decay, fused=True)


def set_learning_rate(
    optimiser: torch.optim.Optimizer, schedule: Schedule, progress: float, epoch: float
) -> None:
    """Set the learning rates of `optimiser` for `epoch`, with the fraction `progress` of the run complete."""
    factor = {
        "linear": min(0.02 + progress / WARM_UP_FRACTION, (1 - progress) / (1 - WARM_UP_FRACTION), 1),
        "steps": 16.0 ** -(epoch // 30),
        "none": 1,
    }[schedule.decay]
    for group in optimiser.param_groups:
        group["lr"] = group["peak"] * factor


def _choose_fine_tuning_rate(network: Network) -> float:
    """Networks with batch normalization tolerate a high rate, which destroys the features of others."""
    layers = list(getattr(network.extractor, "body", network.extractor).modules())
    if any(isinstance(layer, nn.BatchNorm2d) for layer in layers):
        return 1e-3
    return 3e-5 if any(hasattr(layer, "qkv") for layer in layers) else 1.5e-4
