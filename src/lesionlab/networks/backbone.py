"""Pretrained feature extractors."""

import json
import logging
import re
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import Any

import timm
import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn
from torch.nn.modules.module import register_module_module_registration_hook

from lesionlab.errors import InputError
from lesionlab.networks.attention import AttentionPool
from lesionlab.networks.dense_head import GridPool, VggHead

ALEXNET = "alexnet"
"""The one backbone that timm lacks. It comes from torchvision."""
MIN_WEIGHT_MAGNITUDE = 1e-15
"""Smaller weights become 0. Their products are subnormal, which makes DenseNet121 six times slower on some
CPUs. The CPU's flush-to-zero mode would also change the arithmetic of the calling program."""
HUB_NAME = re.compile(r"(?:hf[-_]hub:)?(\w[\w.-]*/\w[\w.-]*)")


class Backbone(nn.Module):
    """Maps pixels in [0, 1] to a feature vector. The input normalization is saved with the weights."""

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        name: str,
        size: int,
        pretrained: bool,
        attention: bool,
        weights: str | None,
        hub_config: str | None = None,
    ) -> None:
        """With a stored `hub_config`, an OWNER/NAME backbone that is not `pretrained` needs no download."""
        super().__init__()
        check_backbone(name, weights)
        if weights and not pretrained:
            raise InputError(
                f"--no-pretrained conflicts with the weights file in {name}@{weights}. Omit one."
            )
        try:
            self.hub_config = hub_config or _download_hub_config(name)
            self.body = _create_body(name, size, pretrained, weights, self.hub_config)
        except Exception as error:
            if not pretrained:
                raise InputError(
                    f"{name} cannot be built at {size} px: {_format_cause(error)} "
                    "Choose another --size or backbone."
                ) from error
            if weights:
                raise InputError(
                    f"{weights} does not contain the weights of {name}: {_format_cause(error)} "
                    "Pass a safetensors or PyTorch state dict, after the timm name of its architecture."
                ) from error
            raise InputError(
                f"The pretrained weights of {name} cannot be loaded: {_format_cause(error)} "
                "Check the connection, choose another backbone, or use random weights with --no-pretrained."
            ) from error
        if isinstance(self.body, timm.models.VGG):
            self.body.pre_logits = VggHead(self.body.pre_logits)  # type: ignore[assignment]
        if pretrained:
            for tensor in filter(Tensor.is_floating_point, self.body.state_dict().values()):
                tensor.masked_fill_(tensor.abs() < MIN_WEIGHT_MAGNITUDE, 0)
        settings = getattr(self.body, "pretrained_cfg", {})
        for key, default in (("mean", IMAGENET_DEFAULT_MEAN), ("std", IMAGENET_DEFAULT_STD)):
            self.register_buffer(key, torch.tensor(settings.get(key, default)).view(1, 3, 1, 1))
        self.attention: AttentionPool | None = None
        if attention:
            if name == ALEXNET:
                raise InputError("Attention pooling needs a timm backbone; got alexnet. Choose another.")
            self.attention = AttentionPool(self.body.num_features)

    def forward(self, pixels: Tensor) -> Tensor:
        """Return the (N, features) embedding of (N, 3, H, W) `pixels`.

        Raises:
            InputError: Attention pooling is on, and the backbone returns several feature maps.
        """
        pixels = (pixels - self.mean) / self.std
        if self.attention is None:
            return self.body(pixels)
        grid = self.body.forward_features(pixels)
        if not isinstance(grid, Tensor):
            raise InputError(
                "Attention pooling needs a backbone that returns one feature map; got "
                f"{type(self.body).__name__}. Choose another backbone."
            )
        if grid.ndim == 3:
            grid = grid[:, getattr(self.body, "num_prefix_tokens", 0) :].transpose(1, 2).unsqueeze(3)
        elif getattr(self.body, "output_fmt", None) == "NHWC":
            grid = grid.permute(0, 3, 1, 2)
        return self.attention(grid)

    def list_blocks(self) -> list[list[nn.Parameter]]:
        """Return the parameters of each block, starting at the input.

        Raises:
            InputError: The backbone does not define blocks.
        """
        if not hasattr(self.body, "group_matcher"):
            raise InputError(
                f"The backbone {type(self.body).__name__} defines no blocks. "
                "Remove frozen and first_rate from the plan."
            )
        blocks = timm.models.group_parameters(self.body, self.body.group_matcher(), return_values=True)
        return [blocks[index] for index in sorted(blocks)]

    def freeze_blocks(self, fraction: float) -> None:
        """Freeze the first `fraction` of the blocks, and 7 x 7 depthwise kernels, which cost a third of a
        step.
        """
        blocks = self.list_blocks()
        for block in blocks[: round(fraction * len(blocks))]:
            for parameter in block:
                parameter.requires_grad_(False)
        for layer in self.body.modules():
            if isinstance(layer, nn.Conv2d) and layer.groups > 1 and layer.kernel_size[0] >= 7:
                layer.requires_grad_(False)


def check_backbone(name: str, weights: str | None) -> None:
    """Raise InputError unless `name` is a known backbone and `weights`, if given, is a file."""
    if weights and (name == ALEXNET or not Path(weights).is_file()):
        raise InputError(f"{name}@{weights} is not a timm name and a file of its weights. Check the path.")
    if name == ALEXNET:
        return
    if ":" not in name and timm.is_model(name):
        tags = timm.list_pretrained(f"{name.partition('.')[0]}.*")
        if "." in name and name not in tags:
            raise InputError(f"timm has no weights named {name!r}. It has: {', '.join(tags[:5]) or 'none'}.")
        return
    if Path(name).exists():
        raise InputError(f"{name} is a path. Pass NAME@FILE, the architecture's timm name and its weights.")
    if not HUB_NAME.fullmatch(name):
        suggestions = get_close_matches(name.lower(), timm.list_models(), n=3)
        hint = f" Did you mean {', '.join(suggestions)}?" if suggestions else ""
        raise InputError(f"timm has no backbone named {name!r}.{hint}")


def get_native_size(name: str) -> int | None:
    """Return the input size for which the backbone `name` has dense layers, or None if it has none."""
    return 224 if name.startswith(("vgg", ALEXNET)) else None


def _download_hub_config(name: str) -> str | None:
    """Return timm's `config.json` for the hub backbone `name`; None for any other backbone."""
    if not (hub := HUB_NAME.fullmatch(name)):
        return None
    settings, architecture, arguments = timm.models.load_model_config_from_hf(hub[1])
    return json.dumps({"architecture": architecture, "pretrained_cfg": settings, "model_args": arguments})


def _create_body(name: str, size: int, pretrained: bool, weights: str | None, hub_config: str | None) -> Any:
    if name == ALEXNET:
        from torchvision.models import alexnet

        network = alexnet(weights="DEFAULT" if pretrained else None)
        network.avgpool, network.classifier[-1] = GridPool(network.avgpool.output_size[0]), nn.Identity()
        return network
    # timm warns of every weight that it skips, and the classifier is skipped on purpose.
    logging.getLogger("timm").setLevel(logging.ERROR)
    if hub_config and (hub := HUB_NAME.fullmatch(name)):
        name = f"hf-hub:{hub[1]}"
        fixed = json.loads(hub_config)["pretrained_cfg"].get("fixed_input_size")
    else:
        fixed = getattr(timm.models.get_pretrained_cfg(name), "fixed_input_size", False)
    settings: dict[str, Any] = {"img_size": size} if fixed else {}
    create: Callable[..., nn.Module] = partial(
        timm.create_model, pretrained=pretrained, num_classes=0, **settings
    )
    if hub_config and not pretrained:
        with tempfile.TemporaryDirectory() as directory:
            Path(directory, "config.json").write_text(hub_config, "utf-8")
            return create(f"local-dir:{directory}")
    if not weights:
        return create(name)
    # timm drops a file's classifier only if it believes it to have classes.
    overlay = {"file": weights, "source": "", "custom_load": False, "num_classes": 1000}
    # It leaves a layer that the file lacks at its random initialization, and reports that only to load hooks.
    missing: list[str] = []
    with ExitStack() as hooks:

        def register_hook(module: nn.Module, *_: object) -> None:
            hooks.enter_context(
                module.register_load_state_dict_post_hook(lambda _, keys: missing.extend(keys.missing_keys))
            )

        hooks.enter_context(register_module_module_registration_hook(register_hook))
        network = create(name, pretrained_cfg_overlay=overlay)
    if missing_weights := [key for key in missing if not key.endswith("num_batches_tracked")]:
        raise ValueError(f"it lacks {missing_weights[0]}")
    return network


def _format_cause(error: Exception) -> str:
    first, *rest = str(error).strip().splitlines() or [type(error).__name__]
    return (rest[0].strip()[:200] if rest and first.endswith(":") else first).rstrip(".") + "."
