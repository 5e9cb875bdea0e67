import json

import pytest
import torch

from lesionlab.errors import InputError
from lesionlab.model.manifest import Architecture
from lesionlab.networks.network import Network, read_hub_config

PRIOR = torch.tensor([0.2, 0.3, 0.5])


@pytest.mark.parametrize(
    "config",
    [
        {
            "architecture": "test_resnet",
            "pretrained_cfg": {"mean": [0.1] * 3},
            "model_args": {"stem_width": 8},
        },
        {
            "architecture": "test_vit",
            "pretrained_cfg": {"fixed_input_size": True},
            "model_args": {"depth": 1},
        },
    ],
    ids=["convolutional", "fixed_input_size"],
)
def test_saved_hub_backbone_is_rebuilt_without_the_hub(config, tmp_path, monkeypatch):
    def download_file(*_, **__):
        if not (tmp_path / "config.json").exists():
            raise ConnectionError("The hub is unreachable")
        return tmp_path / "config.json"

    monkeypatch.setattr("timm.models._hub.download_from_hf", download_file)
    (tmp_path / "config.json").write_text(json.dumps(config))
    architecture, path = Architecture(name="hub", network="owner/name", size=32), tmp_path / "hub.safetensors"
    saved = Network(architecture, PRIOR, pretrained=False).eval()
    saved.save_weights(path)
    (tmp_path / "config.json").unlink()
    with pytest.raises(InputError, match="unreachable"):
        Network(architecture, PRIOR, pretrained=False)
    loaded = Network(architecture, PRIOR, pretrained=False, hub_config=read_hub_config(path)).eval()
    loaded.load_state_dict(loaded.read_weights(path))
    images = torch.randint(256, (2, 32, 32, 3), dtype=torch.uint8, generator=torch.manual_seed(0))
    assert torch.allclose(loaded(images)[1], saved(images)[1], atol=0.01)
    loaded.save_weights(tmp_path / "child.safetensors")
    assert read_hub_config(tmp_path / "child.safetensors") == read_hub_config(path)


def test_other_weights_files_have_no_hub_config(tmp_path):
    path = tmp_path / "local.safetensors"
    assert read_hub_config(path) is None
    Network(Architecture(name="local", network="test_resnet", size=32), PRIOR, False).save_weights(path)
    assert read_hub_config(path) is None
