"""A teacher ensemble that scores the same augmented images as its student."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from lesionlab.networks.network import Network
from lesionlab.training.augmentation import resize_pixels


@dataclass(frozen=True)
class TeacherEnsemble:
    """Trained networks, for online distillation."""

    networks: Sequence[Network]
    image_size: int
    """The size of the decoded images that both the teachers and the student are shown crops of."""
    input_size: int
    """The largest input size of `networks`."""
    digest: str
    """A hash of the weights, for cache keys."""

    @torch.no_grad()
    def compute_logits(self, pixels: Tensor) -> Tensor:
        """Return the mean class-balanced logits for (N, 3, H, W) `pixels`, on the networks' device."""
        logits = [
            network.classify_pixels(resize_pixels(pixels, network.input_size)) for network in self.networks
        ]
        return torch.stack(logits).mean(0)
