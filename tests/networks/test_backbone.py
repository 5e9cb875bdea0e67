import pytest
import timm
import torch
from safetensors.torch import save_file

from lesionlab.errors import InputError
from lesionlab.networks.backbone import Backbone, check_backbone


@pytest.mark.parametrize(("name", "save"), [("weights.safetensors", save_file), ("weights.pth", torch.save)])
def test_weights_load_from_a_local_file(name, save, tmp_path):
    expected = timm.create_model("test_resnet", num_classes=3).state_dict()
    save(expected, tmp_path / name)
    loaded = Backbone("test_resnet", 64, True, False, str(tmp_path / name)).body.state_dict()
    assert all(torch.equal(value, expected[key]) for key, value in loaded.items())
    with pytest.raises(InputError, match="does not contain the weights of test_convnext"):
        Backbone("test_convnext", 64, True, False, str(tmp_path / name))
    with pytest.raises(InputError, match="NAME@FILE"):
        check_backbone(str(tmp_path / name), None)


@pytest.mark.parametrize("layer", ["conv1.0.weight", "bn1.running_mean"])
def test_weights_file_with_a_missing_layer_is_rejected(layer, tmp_path):
    weights = timm.create_model("test_resnet").state_dict()
    del weights[layer]
    save_file(weights, tmp_path / "partial.safetensors")
    with pytest.raises(InputError, match=f"it lacks {layer}"):
        Backbone("test_resnet", 64, True, False, str(tmp_path / "partial.safetensors"))


def test_classifier_is_dropped_if_the_published_weights_have_none(tmp_path):
    name = "convnextv2_atto.fcmae"
    save_file(timm.create_model(name, num_classes=7).state_dict(), tmp_path / "weights.safetensors")
    assert Backbone(name, 32, True, False, str(tmp_path / "weights.safetensors")).body.num_classes == 0


def test_unknown_tag_error_lists_the_valid_tags():
    with pytest.raises(InputError, match=r"It has: resnet18\.a1_in1k"):
        check_backbone("resnet18.nope", None)


def test_freeze_blocks_freezes_the_first_blocks_and_the_depthwise_kernels():
    backbone = Backbone("test_convnext", 64, False, False, None)
    backbone.freeze_blocks(0.4)
    trainable = {name for name, parameter in backbone.body.named_parameters() if parameter.requires_grad}
    assert "stages.3.blocks.0.mlp.fc1.weight" in trainable
    assert not any(name.startswith(("stem", "stages.0")) or "conv_dw" in name for name in trainable)


def test_weights_that_would_give_subnormal_products_become_zero(tmp_path):
    weights = timm.create_model("test_resnet").state_dict()
    weights["bn1.weight"][:3] = torch.tensor([1e-30, -1e-42, 1e-6])
    save_file(weights, path := tmp_path / "tiny.safetensors")
    loaded = Backbone("test_resnet", 64, True, False, str(path)).body.state_dict()
    assert torch.equal(loaded["bn1.weight"][:3], torch.tensor([0, 0, 1e-6]))
