"""The six small CNNs of the multi-scale ensemble (Qureshi and Roos, tables A1 to A6)."""

from typing import NamedTuple

from torch import nn


class Layout(NamedTuple):
    """The input size, and the kernel sizes, channel counts and hidden units by layer."""

    size: int
    kernels: tuple[int, ...]
    channels: tuple[int, ...]
    hidden: tuple[int, ...]


LAYOUTS = {
    "cnn32": Layout(32, (2, 3, 3, 3), (64, 40, 30, 25), (512,)),
    "cnn64": Layout(64, (2, 3, 3, 3), (128, 80, 60, 50), (512,)),
    "cnn128": Layout(128, (1, 3, 3, 3), (192, 120, 90, 75), (512,)),
    "cnn256": Layout(256, (2, 3, 3, 3), (256, 160, 120, 100), (512, 100)),
    "auxiliary32": Layout(32, (2, 3, 3, 3), (200, 80, 60, 50), (1024,)),
    "auxiliary64": Layout(64, (2, 2, 2, 2), (128, 80, 100, 70), (700,)),
}


def build_small_cnn(layout: Layout, normalised: bool) -> nn.Sequential:
    """Return the layers of `layout` before the output layer.

    `normalised` adds batch normalisation without parameters, which speeds up training. Once trained it is
    only a scale and a shift of the layer before, so the network remains the paper's.
    """
    layers: list[nn.Module] = []
    width = 3
    for index, (kernel, channels) in enumerate(zip(layout.kernels, layout.channels, strict=True)):
        if kernel == 2:
            layers.append(nn.ZeroPad2d((0, 1, 0, 1)))
        # ReLU and max pooling commute, and pooling first leaves a quarter of the work.
        layers += [nn.Conv2d(width, channels, kernel, padding=(kernel - 1) // 2), nn.MaxPool2d(2)]
        layers += [*[nn.BatchNorm2d(channels, affine=False)] * normalised, nn.ReLU()]
        if index == 0:
            layers.append(nn.Dropout(0.25))
        width = channels
    layers.append(nn.Flatten())
    width *= (layout.size // 2 ** len(layout.kernels)) ** 2
    for index, units in enumerate(layout.hidden):
        layers += [nn.Linear(width, units), *[nn.BatchNorm1d(units, affine=False)] * normalised, nn.Sigmoid()]
        if index == 0:
            layers.append(nn.Dropout(0.5))
        width = units
    for layer in layers:
        if isinstance(layer, nn.Conv2d | nn.Linear):
            # torch's default initialization shrinks the signal at each layer.
            nn.init.xavier_uniform_(layer.weight)
            nn.init.zeros_(layer.get_parameter("bias"))
    return nn.Sequential(*layers)
