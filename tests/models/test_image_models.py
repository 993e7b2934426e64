import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from skimage import transform

from fedjax_cvd.errors import UserError
from fedjax_cvd.models import MODELS, convnext
from fedjax_cvd.models.network import Network, build
from tests.models.test_networks import random_model

SLOW = pytest.mark.slow


@pytest.mark.parametrize(
    ("name", "outputs", "count"),
    [
        ("cnn", 8, 422_152),
        ("convnextv2-atto", 1000, 3_708_400),
        ("mobilenetv2", 1000, 3_504_872),
        pytest.param("convnextv2-femto", 1000, 5_233_240, marks=SLOW),
        pytest.param("convnextv2-pico", 1000, 9_066_280, marks=SLOW),
        pytest.param("convnextv2-nano", 1000, 15_623_800, marks=SLOW),
        pytest.param("convnextv2-tiny", 1000, 28_635_496, marks=SLOW),
        pytest.param("convnextv2-base", 1000, 88_717_800, marks=SLOW),
        pytest.param("convnextv2-large", 1000, 197_956_840, marks=SLOW),
        pytest.param("convnextv2-huge", 1000, 660_289_640, marks=SLOW),
    ],
)
def test_parameter_counts_are_the_published_ones_and_the_head_comes_last(name, outputs, count):
    network = build(name, (28, 28, 3), outputs, "float32", {})
    assert network.size == count
    assert [shape[-1] for shape in network.parameter_shapes.values()][-2:] == [outputs] * 2


def test_width_scales_every_layer_of_the_cnn():
    shapes = build("cnn", (28, 28, 3), 5, "float32", {"width": 8}).parameter_shapes
    assert [shape[-1] for path, shape in shapes.items() if path[-1] == "kernel"] == [8, 16, 32, 5]


@pytest.mark.parametrize(
    ("name", "shape", "options", "words"),
    [
        ("cnn", (100, 12), {}, "images"),
        ("cnn", (3, 28, 1), {}, "4 pixels"),
        ("cnn", (28, 28, 3), {"width": 12}, "multiple of 8"),
        ("mobilenetv2", (12,), {}, "images"),
        ("convnextv2-atto", (32, 32, 2), {"pretrained": "weights"}, "grey or RGB"),
    ],
)
def test_unsuitable_data_is_refused(name, shape, options, words):
    with pytest.raises(UserError, match=f"{name} does not suit.*{words}"):
        build(name, shape, 3, "float32", options)


@pytest.mark.parametrize(
    ("shape", "size", "sides"),
    [((28, 28), None, (32, 32)), ((9, 40), None, (32, 40)), ((28, 9), 64, (64, 64))],
)
def test_images_are_enlarged_bilinearly(shape, size, sides):
    x = np.random.default_rng(0).uniform(-1, 1, (1, *shape, 2)).astype(np.float32)
    found = jax.jit(MODELS["mobilenetv2"](x.shape[1:], 3, size=size).prepared)(x)
    np.testing.assert_allclose(found[0], transform.resize(x[0], sides, order=1, mode="edge"), atol=1e-5)


def grn(x, scale):
    return convnext.GRN().apply({"params": {"scale": jnp.full(4, scale), "bias": jnp.zeros(4)}}, x)


def test_grn_starts_as_the_identity_and_doubles_channels_of_equal_norm():
    x = np.random.default_rng(0).normal(size=(2, 3, 3, 4)).astype(np.float32)
    np.testing.assert_array_equal(jax.jit(convnext.GRN().init_with_output)(jax.random.key(0), x)[0], x)
    x /= np.sqrt(np.square(x).sum((1, 2), keepdims=True))
    np.testing.assert_allclose(jax.jit(grn)(x, 1.0), 2 * x, rtol=1e-5)


def test_grn_has_a_gradient_at_a_blank_image():
    dx, dscale = jax.jit(jax.grad(lambda *a: grn(*a).sum(), (0, 1)))(np.zeros((1, 3, 3, 4), np.float32), 1.0)
    np.testing.assert_array_equal(dx, 1)
    assert dscale == 0


def test_drop_path_skips_a_block_for_whole_images_and_rescales_the_rest():
    network = Network(convnext.Block(0.25), (1, 1, 4))
    model, x = random_model(network), np.random.default_rng(0).normal(size=(400, 1, 1, 4)).astype(np.float32)
    whole = jax.jit(network.predict)(model, x) - x
    added = jax.jit(network.apply)(model, x, None, jax.random.key(0))[0] - x
    kept = np.any(added, (1, 2, 3), keepdims=True)
    np.testing.assert_allclose(added, kept * whole / 0.75, atol=1e-5)
    assert 0.68 < kept.mean() < 0.82


def test_drop_path_rises_linearly_over_the_blocks():
    rates = []

    def record(call, arguments, keywords, context):
        if isinstance(context.module, nn.Dropout):
            rates.append(context.module.rate)
        return call(*arguments, **keywords)

    with nn.intercept_methods(record):
        assert Network(convnext.ConvNeXt(3, None, None, 2, (1, 2), 0.5), (32, 32, 1)).size
    assert rates == [0, 0.25, 0.5]
