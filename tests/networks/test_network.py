import numpy as np
import pytest
import timm
import torch

from lesionlab.errors import InputError
from lesionlab.model.manifest import Architecture
from lesionlab.model.member import Member
from lesionlab.networks.attention import AttentionPool
from lesionlab.networks.network import Network
from lesionlab.networks.small_cnn import LAYOUTS, build_small_cnn

UNIFORM_PRIOR = torch.tensor([0.5, 0.5])
PARAMETER_COUNTS = {
    "cnn32": 93_742,
    "cnn64": 574_839,
    "cnn128": 2_824_988,
    "cnn256": 13_812_261,
    "auxiliary32": 423_839,
    "auxiliary64": 888_275,
}
PAPER_BACKBONES = [
    "legacy_xception",
    "vgg11",  # VGG16 with five fewer layers
    "mobilenetv1_100",
    "resnet50",
    "inception_v3",
    "densenet121",
    "efficientnet_b0",
    "tf_efficientnetv2_b2",
    "alexnet",
]


@pytest.mark.parametrize(("name", "expected_count"), PARAMETER_COUNTS.items())
def test_small_cnns_have_the_published_parameter_counts(name, expected_count):
    network = Network(
        Architecture(name=name, network=name, size=LAYOUTS[name].size), UNIFORM_PRIOR, pretrained=False
    )
    assert sum(parameter.numel() for parameter in network.parameters()) == expected_count


def test_2x2_kernel_pads_right_and_bottom_only():
    padded = build_small_cnn(LAYOUTS["cnn32"], normalised=False)[0](torch.ones(1, 1, 2, 2))[0, 0]
    assert padded.tolist() == [[1, 1, 0], [1, 1, 0], [0, 0, 0]]


@pytest.mark.parametrize("bias", [-200.0, 0.0, 3.0])
def test_constant_mask_equals_average_pooling(bias):
    pool, grid = AttentionPool(8).eval(), torch.randn(2, 8, 3, 4)
    torch.nn.init.constant_(pool.mask[-1].bias, bias)
    assert torch.allclose(pool(grid), pool.norm(grid).mean((2, 3)), atol=1e-5)


def test_attention_is_the_mask_weighted_mean():
    pool, grid = AttentionPool(8).eval(), torch.randn(2, 8, 3, 4)
    torch.nn.init.normal_(pool.mask[-1].weight, std=5)
    features = pool.norm(grid)
    mask = pool.mask(features).sigmoid()
    assert torch.allclose(pool(grid), (mask * features).sum((2, 3)) / mask.sum((2, 3)), atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "attention"),
    [
        *((name, False) for name in PAPER_BACKBONES),
        *((name, True) for name in ("test_efficientnet", "test_vit", "test_convnext")),
        ("cnn64", False),
        ("autoencoder", False),
    ],
)
def test_onnx_outputs_match_torch(name, attention, tmp_path):
    torch.manual_seed(0)
    size = {"cnn64": 64, "autoencoder": 32}.get(name, 96)
    architecture = Architecture(name="member", network=name, size=size, attention=attention)
    network = Network(architecture, torch.tensor([0.2, 0.3, 0.5]), pretrained=False)
    network.export_onnx(tmp_path / "member.onnx")
    images = torch.randint(256, (3, size, size, 3), dtype=torch.uint8)
    with torch.no_grad():
        torch_outputs = network(images)[:2]
    # The file stores its weights as float16.
    for actual, expected in zip(
        Member(architecture, tmp_path).compute_outputs(images.numpy()), torch_outputs, strict=True
    ):
        assert np.allclose(actual, expected, atol=1e-2 * float(expected.abs().max()))


def test_unavailable_pretrained_weights_raise_input_error(monkeypatch):
    def raise_connection_error(*_, **__):
        raise ConnectionError("no route")

    monkeypatch.setattr(timm, "create_model", raise_connection_error)
    with pytest.raises(InputError, match=r"resnet18 cannot be loaded: no route.*--no-pretrained"):
        Network(Architecture(name="member", network="resnet18", size=64), UNIFORM_PRIOR, pretrained=True)


@pytest.mark.parametrize("backbone", ["test_resnet", "test_convnext", "test_vit"])
def test_weights_are_stored_once_and_read_back(backbone, tmp_path):
    architecture = Architecture(name="member", network=backbone, size=160)
    network, path = (
        Network(architecture, torch.ones(3) / 3, pretrained=False),
        tmp_path / "member.safetensors",
    )
    network.export_onnx(path.with_suffix(".onnx"))
    network.save_weights(path)
    assert path.stat().st_size < 0.1 * path.with_suffix(".onnx").stat().st_size
    expected = {name: value.float() for name, value in network.state_dict().items()}
    torch.testing.assert_close(network.read_weights(path), expected, atol=1e-3, rtol=1e-3)
