"""The deep autoencoder baseline: 2000 and 1000 units, mirrored."""

from torch import Tensor, nn


class Autoencoder(nn.Module):
    """A dense autoencoder over images of `size` x `size` pixels."""

    def __init__(self, size: int) -> None:
        super().__init__()
        width = 3 * size * size
        self.encoder = nn.Sequential(nn.Flatten(), nn.Linear(width, 2000), nn.ReLU(), nn.Linear(2000, 1000))
        self.decoder = nn.Sequential(nn.Linear(1000, 2000), nn.ReLU(), nn.Linear(2000, width), nn.Sigmoid())

    def forward(self, pixels: Tensor) -> Tensor:
        """Return the (N, 1000) codes of (N, 3, size, size) `pixels`."""
        return self.encoder(pixels - 0.5)

    def compute_reconstruction_error(self, pixels: Tensor) -> Tensor:
        """Return the mean squared error between `pixels` and their reconstruction."""
        return nn.functional.mse_loss(self.decoder(self(pixels)).float(), pixels.flatten(1))
