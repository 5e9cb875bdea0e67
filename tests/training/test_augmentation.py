import pytest
import torch

from lesionlab.training.augmentation import augment_batch


@pytest.mark.parametrize("kind", ["none", "flips", "turns", "full", "close", "strong"])
def test_output_has_the_requested_size_and_valid_pixels(kind):
    torch.manual_seed(0)
    pixels = augment_batch(torch.rand(64, 3, 48, 48), kind, 32)
    assert pixels.shape == (64, 3, 32, 32) and 0 <= pixels.min() <= pixels.max() <= 1


def test_strong_augmentation_darkens_some_corners_and_never_the_centre():
    torch.manual_seed(0)
    brightness = augment_batch(torch.full((200, 3, 48, 48), 0.7), "strong", 48).mean(1)
    assert 0.1 < (brightness[:, 0, 0] < 0.1).float().mean() < 0.5
    assert brightness[:, 20:28, 20:28].min() > 0.2
