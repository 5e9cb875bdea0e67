import pytest
import torch
from timm.models.vgg import ConvMlp
from torch.nn import functional as F

from lesionlab.networks.dense_head import GridPool, VggHead


def create_grid(side_length):
    return torch.randn(2, 3, side_length, side_length, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("side_length", [6, 7])
@pytest.mark.parametrize("input_length", [1, 2, 3, 6, 7, 9, 14, 32])
def test_grid_pool_equals_adaptive_average_pooling(input_length, side_length):
    grid = create_grid(input_length)
    assert torch.allclose(GridPool(side_length)(grid), F.adaptive_avg_pool2d(grid, side_length), atol=1e-6)


@pytest.mark.parametrize("input_length", [3, 7])
def test_vgg_head_has_the_weight_names_and_outputs_of_timm(input_length):
    original, grid = ConvMlp(3, 16).eval(), create_grid(input_length)
    head = VggHead(original)
    assert head.state_dict().keys() == original.state_dict().keys()
    assert torch.allclose(head(grid), original(grid), atol=1e-5)
