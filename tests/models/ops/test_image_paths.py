"""The CPU forms that the image classifiers add, against the stock operations."""

import functools

import jax
import numpy as np
import pytest

from fedjax_cvd.models.ops import depthwise, group_norm, patches
from tests.models.ops.test_fast_paths import assert_same, check_conv, normal


def check_depthwise(shape, window, stride):
    fast, stock = (
        functools.partial(f, stride=stride) for f in (depthwise.cpu_depthwise, depthwise.stock_depthwise)
    )
    assert_same(fast, stock, normal(*shape), normal(window, window, 1, shape[-1]))


@pytest.mark.parametrize(
    ("shape", "window", "stride"),
    [
        ((2, 1, 1, 3), 7, 1),
        ((2, 1, 2, 3), 7, 1),
        ((3, 3, 5, 2), 7, 1),
        ((2, 8, 7, 3), 7, 2),
        ((10, 7, 10, 3), 3, 2),
        ((2, 2, 33, 3), 7, 1),
    ],
)
def test_depthwise_convolution(shape, window, stride):
    check_depthwise(shape, window, stride)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_depthwise_convolution_of_random_geometry(seed):
    shape = np.random.default_rng(seed).integers(1, 18, 4).tolist()
    check_depthwise(shape, (3, 5, 7)[seed % 3], 1 + seed % 2)


def test_convolution_by_patches():
    assert patches.suits((3, 2, 3, 9))
    check_conv((5, 8), (3, 2), (3, 9), (1, 1), ((1, 1), (2, 0)))


def test_pooled_group_norm_with_ties_and_negative_scales():
    fast, stock = (
        functools.partial(f, groups=2)
        for f in (group_norm.cpu_pooled_group_norm, group_norm.stock_pooled_group_norm)
    )
    bias, scale, shift = np.moveaxis(normal(3, 6), 2, 0)
    assert_same(fast, stock, normal(3, 4, 6, 6).round(), bias, abs(scale) * np.float32([1, -1] * 3), shift)


@pytest.mark.parametrize("space", [(4, 6), (5, 6)])
def test_pooled_group_norm_follows_its_definition(space):
    x, (bias, scale, shift) = normal(2, *space, 6)[0, 0], normal(3, 6)[0, 0]
    groups = np.split(x + bias, 2, -1)
    axes = {"axis": (1, 2, 3), "keepdims": True}
    y = np.concatenate([(g - g.mean(**axes)) / np.sqrt(g.var(**axes) + 1e-5) for g in groups], -1)
    expected = (y * scale + shift)[:, :4].reshape(2, 2, 2, 3, 2, 6).max((2, 4))
    found = jax.jit(group_norm.pooled_group_norm, static_argnums=4)(x, bias, scale, shift, 2)
    np.testing.assert_allclose(found, expected, atol=1e-5)
