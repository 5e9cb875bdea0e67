"""The layers that let the dense heads of VGG and AlexNet be exported to ONNX at any input size."""

from typing import cast

import numpy as np
from timm.models.vgg import ConvMlp
from torch import Tensor, nn
from torch.nn import functional as F


class GridPool(nn.Module):
    """Adaptive average pooling of a square grid, as two matrix products.

    torch exports its own only if `side_length` divides the side of the grid.
    """

    def __init__(self, side_length: int) -> None:
        super().__init__()
        self.side_length = side_length

    def forward(self, grid: Tensor) -> Tensor:
        """Return (N, C, H, H) `grid` as (N, C, `side_length`, `side_length`)."""
        input_length, side_length = int(grid.shape[-1]), self.side_length
        if input_length == side_length:
            return grid
        positions, cells = np.arange(input_length), np.arange(side_length)[:, None]
        starts, ends = cells * input_length, (cells + 1) * input_length
        windows = ((positions + 1) * side_length > starts) & (positions * side_length < ends)
        weights = grid.new_tensor(windows / windows.sum(axis=1, keepdims=True))
        return weights @ grid @ weights.T


class VggHead(nn.Module):
    """The weights of timm's `ConvMlp`, under the same names, applied as dense layers.

    For a convolution, ONNX Runtime reads these 480 MB once per image, and for a dense layer once per batch.
    """

    def __init__(self, head: ConvMlp) -> None:
        super().__init__()
        self.pool = GridPool(head.input_kernel_size)
        self.fc1, self.fc2 = cast(nn.Conv2d, head.fc1), cast(nn.Conv2d, head.fc2)

    def forward(self, grid: Tensor) -> Tensor:
        """Return the (N, 4096, 1, 1) features of `grid`."""
        features = self.pool(grid).flatten(1)
        for layer in (self.fc1, self.fc2):
            features = F.linear(features, layer.weight.flatten(1), layer.bias).relu()
        return features[:, :, None, None]
