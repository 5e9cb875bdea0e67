"""Attention pooling: a learnt, weighted mean of a feature map."""

from torch import Tensor, nn
from torch.nn import functional as F


class AttentionPool(nn.Module):
    """A weighted mean over the positions of a feature map."""

    weights: Tensor
    """Those of the last call, as (N, 1, positions)."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.norm = nn.BatchNorm2d(channels)
        last = nn.Conv2d(16, 1, 1)
        # A constant mask is average pooling, which is what the pretrained features were made for.
        nn.init.zeros_(last.weight)
        self.mask = nn.Sequential(
            nn.Conv2d(channels, 64, 1), nn.ReLU(), nn.Conv2d(64, 16, 1), nn.ReLU(), last
        )

    def forward(self, grid: Tensor) -> Tensor:
        """Pool `grid` from (N, channels, H, W) to (N, channels)."""
        grid = self.norm(grid)
        # sum(a F) / sum(a) with a = sigmoid(mask), in a form that is stable when every a is near 0.
        weights = (-F.softplus(-self.mask(grid).float())).flatten(2).softmax(2)
        self.weights = weights.detach()
        return (grid.flatten(2) * weights).sum(2)
