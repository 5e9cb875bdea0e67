"""A member's network: any feature extractor under one output layer."""

import io
import warnings
from contextlib import suppress
from pathlib import Path

import onnx
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import Tensor, nn
from torch.nn import functional as F

from lesionlab.errors import InputError
from lesionlab.model.manifest import Architecture
from lesionlab.model.member import ATTENTION, MemberOutputs
from lesionlab.networks.attention import AttentionPool
from lesionlab.networks.autoencoder import Autoencoder
from lesionlab.networks.backbone import Backbone
from lesionlab.networks.small_cnn import LAYOUTS, build_small_cnn

AUTOENCODER = "autoencoder"
MIN_FLOAT16_ELEMENTS = 10_000
FLOAT16_SUFFIX = ".half"
HUB_CONFIG_KEY = "hub_config"
"""The safetensors metadata entry that defines the architecture of an OWNER/NAME backbone."""


class Network(nn.Module):
    """Maps uint8 images (N, size, size, 3) to features, and to logits at the training prevalence."""

    log_prior: Tensor

    def __init__(
        self,
        architecture: Architecture,
        prior: Tensor,
        pretrained: bool,
        weights: str | None = None,
        hub_config: str | None = None,
    ) -> None:
        super().__init__()
        name, self.size, self.crops = architecture.network, architecture.size, architecture.crops
        self.input_size = architecture.input_size or self.size
        self.extractor: nn.Module
        if name in LAYOUTS:
            self.extractor = build_small_cnn(LAYOUTS[name], architecture.normalised)
        elif name == AUTOENCODER:
            self.extractor = Autoencoder(self.input_size)
        else:
            self.extractor = Backbone(
                name, self.input_size, pretrained, architecture.attention, weights, hub_config
            )
        try:
            with torch.no_grad():
                width = self.extractor.eval()(torch.zeros(1, 3, self.input_size, self.input_size)).shape[1]
        except (RuntimeError, AssertionError) as error:
            raise InputError(
                f"{name} does not run at {self.input_size} px. Choose another --size."
            ) from error
        self.output = nn.Linear(width, len(prior) if len(prior) > 2 else 1)
        nn.init.zeros_(self.output.bias)
        if pretrained:
            # Random logits would send large, meaningless gradients through the pretrained layers.
            nn.init.zeros_(self.output.weight)
        self.register_buffer("log_prior", prior.float().log())

    def compute_balanced_logits(self, features: Tensor) -> Tensor:
        """Return the (N, classes) logits of `features` under a uniform class prior."""
        logits = self.output(features).float()
        return logits if self.output.out_features > 1 else torch.cat([-logits, logits], 1) / 2

    def classify_pixels(self, pixels: Tensor) -> Tensor:
        """Return the balanced logits of (N, 3, `input_size`, `input_size`) `pixels`, without cropping."""
        return self.compute_balanced_logits(self.extractor(pixels))

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        """Return the features and logits of `images`, and the attention weights if there are any."""
        pixels = convert_to_pixels(images)
        crops = [self._crop_pixels(pixels, index) for index in range(len(self.crops))]
        features = self.extractor(torch.cat(crops) if len(crops) > 1 else crops[0])
        if len(crops) > 1:
            features = features.reshape(len(crops), -1, self.output.in_features).mean(0)
        outputs = features, self.compute_balanced_logits(features) + self.log_prior
        return (*outputs, self._attention.weights) if self._attention else outputs

    def _crop_pixels(self, pixels: Tensor, index: int) -> Tensor:
        """Return the crop `index`. Odd crops are transposed, which adds a view at no cost."""
        if margin := round(self.size * (1 - self.crops[index]) / 2):
            pixels = pixels[:, :, margin:-margin, margin:-margin]
        if self.size - 2 * margin != self.input_size:
            pixels = F.interpolate(pixels, self.input_size, mode="bilinear")
        return pixels.transpose(2, 3) if index % 2 else pixels

    @property
    def _attention(self) -> AttentionPool | None:
        return getattr(self.extractor, "attention", None)

    def export_onnx(self, path: Path) -> None:
        """Write to `path` the ONNX file that a saved model runs. This moves the network to the CPU."""
        save_onnx(self, self.size, [*MemberOutputs._fields, *[ATTENTION] * bool(self._attention)], path)

    def save_weights(self, path: Path) -> None:
        """Write to the safetensors file `path` the weights that the ONNX file beside it, if any, lacks."""
        exported = _read_initializers(path.with_suffix(".onnx"))
        state = {name: value for name, value in self.state_dict().items() if name not in exported}
        tensors = {name: _compress_tensor(value.cpu()).contiguous() for name, value in state.items()}
        hub_config = getattr(self.extractor, "hub_config", None)
        path.write_bytes(save(tensors, {HUB_CONFIG_KEY: hub_config} if hub_config else None))

    def read_weights(self, path: Path) -> dict[str, Tensor]:
        """Return the float32 state that `save_weights` stored at `path` and in the ONNX file beside it."""
        state = load_file(path)
        if missing := self.state_dict().keys() - state.keys():
            exported = _read_initializers(path.with_suffix(".onnx"))
            state |= {name: torch.tensor(onnx.numpy_helper.to_array(exported[name])) for name in missing}
        return {name: value.float() for name, value in state.items()}


def read_hub_config(path: Path) -> str | None:
    """Return the `hub_config` for `Network` in the weights file `path`, or None if it has none.

    A missing or damaged file gives None too; `Network.read_weights` reports it.
    """
    with suppress(OSError, SafetensorError), safe_open(path, "pt") as file:
        return (file.metadata() or {}).get(HUB_CONFIG_KEY)
    return None


def _read_initializers(path: Path) -> dict[str, onnx.TensorProto]:
    tensors = onnx.load(path, load_external_data=False).graph.initializer if path.exists() else ()
    return {tensor.name.removesuffix(FLOAT16_SUFFIX): tensor for tensor in tensors}


def save_onnx(network: nn.Module, size: int, outputs: list[str], path: Path) -> None:
    """Export `network`, which takes uint8 images of `size` and returns `outputs`, to `path`.

    Large tensors are stored in float16. ONNX Runtime casts them to float32 when it loads the file.
    """
    traced = io.BytesIO()
    with warnings.catch_warnings():
        # The tracing exporter warns that it is deprecated, and about every shape check.
        # It takes a tenth of its successor's time, which counts against --minutes.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            network.cpu().eval(),
            (torch.zeros(2, size, size, 3, dtype=torch.uint8),),
            traced,  # type: ignore[arg-type]
            dynamo=False,
            # Weights keep their names and values, for `read_weights`. ONNX Runtime folds them on loading.
            do_constant_folding=False,
            input_names=["pictures"],
            output_names=outputs,
            dynamic_axes={name: {0: "batch"} for name in ["pictures", *outputs]},
        )
    model = onnx.load_from_string(traced.getvalue())
    for tensor in model.graph.initializer:
        values = _compress_tensor(torch.tensor(onnx.numpy_helper.to_array(tensor)))
        if values.dtype == torch.float16:
            name = tensor.name
            tensor.CopyFrom(onnx.numpy_helper.from_array(values.numpy(), name + FLOAT16_SUFFIX))
            cast = onnx.helper.make_node("Cast", [tensor.name], [name], to=onnx.TensorProto.FLOAT)
            model.graph.node.insert(0, cast)
    onnx.save(model, path)


def _compress_tensor(values: Tensor) -> Tensor:
    is_large = values.dtype == torch.float32 and values.ndim > 1 and values.numel() >= MIN_FLOAT16_ELEMENTS
    return values.half() if is_large and values.abs().max() < torch.finfo(torch.float16).max else values


def convert_to_pixels(images: Tensor) -> Tensor:
    """Convert uint8 `images` (N, H, W, 3) to floats in [0, 1] of shape (N, 3, H, W)."""
    return images.permute(0, 3, 1, 2).float() / 255
