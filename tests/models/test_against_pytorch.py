"""The wiring of the larger networks, against the same weights in PyTorch's layers."""

import jax
import numpy as np
import pytest
from flax import traverse_util

from fedjax_cvd.models.ct import i3d, resnet3d
from fedjax_cvd.models.ct.classifier import Pass
from fedjax_cvd.models.network import Network, build
from fedjax_cvd.models.transformer import EncoderLayer
from fedjax_cvd.models.unet import UNet
from tests.models.test_networks import random_model

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


def test_unet_logits_and_gradients(torch):
    f = torch.nn.functional
    network, mask, key = Network(UNet(4, 8), (48, 32, 1)), np.ones(3, bool), jax.random.key(0)
    model, rng = jax.jit(network.init)(key), np.random.default_rng(0)
    images, pull = rng.normal(size=(3, 48, 32, 1)), rng.normal(size=(3, 48, 32, 4))
    p = jax.tree.map(lambda a: torch.tensor(np.array(a, float), requires_grad=True), model.params)

    def double_conv(x, number):
        for i in range(2):
            conv, norm = (p[f"DoubleConv_{number}"][f"{kind}_{i}"] for kind in ("Conv", "BatchNorm"))
            x = f.conv2d(x, conv["kernel"].permute(3, 2, 0, 1).contiguous(), padding=1)
            x = f.batch_norm(x, None, None, norm["scale"], norm["bias"], training=True).relu()
        return x

    maps = [double_conv(torch.tensor(images).permute(0, 3, 1, 2), 0)]
    for level in range(1, 5):
        maps.append(double_conv(f.max_pool2d(maps[-1], 2), level))
    x = maps.pop()
    for level in range(4):
        up = p[f"Upsample_{level}"]
        x = f.conv_transpose2d(x, up["kernel"].permute(2, 3, 0, 1).contiguous(), up["bias"], stride=2)
        x = double_conv(torch.cat([maps.pop(), x], 1), 5 + level)
    expected = x.permute(0, 2, 3, 1) @ p["Conv_0"]["kernel"][0, 0] + p["Conv_0"]["bias"]
    expected.backward(torch.tensor(pull))

    def loss(params):
        logits, _ = network.apply(model._replace(params=params), images.astype(np.float32), mask, key)
        return (logits * pull).sum(), logits

    gradients, logits = jax.jit(jax.grad(loss, has_aux=True))(model.params)
    np.testing.assert_allclose(logits, expected.detach(), atol=1e-4)
    for found, tensor in zip(jax.tree.leaves(gradients), jax.tree.leaves(p), strict=True):
        # In norm, since rounding can put a few values on the other side of a ReLU.
        assert np.linalg.norm(found - tensor.grad.numpy()) < 2e-2 * np.linalg.norm(tensor.grad)


def test_transformer_encoder_layer(torch):
    torch.manual_seed(0)
    layer, x = torch.nn.TransformerEncoderLayer(16, 8, 128, batch_first=True).eval(), torch.randn(2, 5, 16)
    weights = {name: tensor.numpy().T for name, tensor in layer.state_dict().items()}

    def part(prefix, name="kernel"):
        return {name: weights[f"{prefix}weight"], "bias": weights[f"{prefix}bias"]}

    params = {
        "SelfAttention_0": {"Dense_0": part("self_attn.in_proj_"), "Dense_1": part("self_attn.out_proj.")},
        **{f"Dense_{i}": part(f"linear{i + 1}.") for i in range(2)},
        **{f"LayerNorm_{i}": part(f"norm{i + 1}.", "scale") for i in range(2)},
    }
    found = EncoderLayer().apply({"params": params}, x.numpy(), False)
    np.testing.assert_allclose(found, layer(x).detach(), atol=1e-5)


@pytest.mark.parametrize("name", ["i3d", "resnet3d"])
def test_a_3d_trunks_training_gradients_are_those_of_its_benchmark_peer(torch, name):
    from benchmarks.peers import torch_models, work

    network = build(name, (16, 32, 32, 1), 3, "float32", {})
    model, rng = random_model(network), np.random.default_rng(0)
    x, flat = rng.random((8, *network.input_shape), np.float32), traverse_util.flatten_dict(model.params)
    run = work.Run(0, [flat[path] for path in network.parameter_shapes], [], [], work.Records(x, x), [])
    peer = torch_models.build(name, run)[1 : {"i3d": -8, "resnet3d": -4}[name]]  # No framing and no head.
    expected = peer(torch.tensor(x).movedim(-1, 1))
    pull = rng.normal(size=expected.shape).astype(np.float32)
    expected.backward(torch.tensor(pull))

    def loss(params):
        variables = {"params": params, "batch_stats": model.stats["batch_stats"]["trunk"]}
        trunk = {"i3d": i3d, "resnet3d": resnet3d}[name].Trunk(1)
        features, _ = trunk.apply(variables, x, Pass(np.ones(8, bool), True, 0.01), mutable=True)
        return (features * pull).sum(), features

    gradients, features = jax.jit(jax.grad(loss, has_aux=True))(model.params["trunk"])
    np.testing.assert_allclose(features, expected.detach(), atol=1e-2)
    found = traverse_util.flatten_dict({"trunk": gradients})
    for path, tensor in zip(network.parameter_shapes, peer.parameters(), strict=False):
        if path[-1] == "kernel":
            theirs = np.moveaxis(tensor.grad.numpy(), (0, 1), (-1, -2))
            assert np.linalg.norm(found[path] - theirs) < 0.05 * np.linalg.norm(theirs), path
