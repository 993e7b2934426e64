import math

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import traverse_util

from fedjax_cvd.errors import UserError
from fedjax_cvd.models.ct.classifier import Classifier
from fedjax_cvd.models.ct.framing import Framing
from fedjax_cvd.models.layers import Dense
from fedjax_cvd.models.network import Network, build
from tests.models.ops.test_fast_paths import quick_jit
from tests.models.test_networks import random_model

NAMES = ("i3d", "mobilenet25d", "resnet3d")
STORED = (48, 256, 256, 1)
KEY = jax.random.key(0)


class Shallow(Classifier):
    """The shared parts around a trunk that compiles at once."""

    @nn.nowrap
    def features(self, x, this):
        return this.normalise(Dense(16)(x), "bn")[:, 0, 0, 0]


def shallow(norm="batch", **options):
    return Network(Shallow(3, 1, norm, Framing(2, False), None, **options), (2, 3, 3, 1))


def scans(network, rows):
    return np.random.default_rng(1).random((rows, *network.input_shape), np.float32)


def gradients(network, model, x, real):
    def loss(params):
        logits, stats = network.apply(model._replace(params=params), x, jnp.arange(len(x)) < real, KEY)
        return jnp.sin(logits[:real]).mean(), (logits[:real], stats)

    return jax.grad(loss, has_aux=True)(model.params)


@pytest.mark.parametrize(
    ("name", "trunk", "rest", "features"),
    [
        ("i3d", 12_279_984, 35_011, 1024),
        ("mobilenet25d", 2_223_872, 102_147, 512),
        ("resnet3d", 375_747 - 65 * 128 - 129 * 3, 65 * 128 + 129 * 3, 64),
    ],
)
def test_the_sizes_are_the_studys(name, trunk, rest, features):
    network = build(name, STORED, 3, "float32", {})

    def traced(x):
        model = network.init(KEY)
        return model, network.features(model, x)

    model, sown = jax.eval_shape(traced, jax.ShapeDtypeStruct((2, *STORED), np.float32))
    counts = [
        sum(math.prod(p.shape) for p in jax.tree.leaves(t)) for t in (model.params["trunk"], model.params)
    ]
    assert counts == [trunk, trunk + rest]
    assert sown.shape == (2, features)
    assert list(model.stats) == ["batch_stats"]


@pytest.mark.parametrize(
    ("name", "shape", "options", "words"),
    [
        ("i3d", (32, 32, 1), {}, "volumes"),
        ("i3d", (8, 32, 32, 3), {}, "one channel, not 3"),
        ("mobilenet25d", (8, 15, 32, 1), {}, "16 pixels a side"),
        ("resnet3d", (3, 16, 16, 1), {}, "4 slices, not 3"),
        ("resnet3d", (8, 16, 16, 1), {"slices": 2}, "4 slices, not 2"),
        ("resnet3d", (8, 16, 16, 1), {"norm": "group", "pretrained": "a/b"}, "norm=batch"),
    ],
)
def test_unsuitable_data_and_settings_are_refused(name, shape, options, words):
    with pytest.raises(UserError, match=f"{name} does not suit.*{words}"):
        build(name, shape, 3, "float32", options)


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(("shape", "norm"), [((4, 16, 16, 1), "batch"), ((27, 21, 37, 1), "group")])
def test_small_and_odd_scans_are_taken_in_bfloat16(name, shape, norm):
    network = build(name, shape, 3, "bfloat16", {"width": 0.01, "norm": norm})
    found = jax.eval_shape(lambda x: gradients(network, network.init(KEY), x, 2), scans(network, 2))
    assert {leaf.dtype for leaf in jax.tree.leaves(found)} == {np.dtype("float32")}
    assert found[1][0].shape == (2, 3) and bool(found[1][1]) == (norm == "batch")


@pytest.mark.parametrize("name", ["shallow", *(pytest.param(name, marks=pytest.mark.slow) for name in NAMES)])
def test_padded_rows_change_no_logit_statistic_or_gradient(name):
    network = shallow() if name == "shallow" else build(name, (8, 32, 32, 1), 3, "float32", {"width": 0.1})
    model, x = random_model(network), scans(network, 6)
    step = quick_jit(gradients, static_argnums=(0, 3))
    first, second = (step(network, model, np.concatenate([x[:4], rest]), 4) for rest in (x[:2], x[4:] / 9))
    jax.tree.map(np.testing.assert_array_equal, first, second)
    found = traverse_util.flatten_dict(first[0])
    assert all(np.isfinite(g).all() and (path[-1] == "bias" or np.any(g)) for path, g in found.items())


def test_padding_does_not_move_the_random_draws():
    network = shallow()
    model, x, apply = random_model(network), scans(network, 5), quick_jit(network.apply)
    alone, padded = (apply(model, x[:rows], np.arange(rows) < 3, KEY)[0][:3] for rows in (3, 5))
    np.testing.assert_allclose(alone, padded, atol=1e-4)


def test_one_real_row_trains_the_trunk_through_the_heads_running_statistics():
    network = shallow()
    model = random_model(network)
    found, (_, stats) = quick_jit(gradients, static_argnums=(0, 3))(network, model, scans(network, 4), 1)
    assert np.abs(found["Dense_0"]["kernel"]).max() > 1e-4
    moved = {path[1] for path, new in traverse_util.flatten_dict(stats).items() if (new != 1).any()}
    assert moved == {"bn", "steps"}


@pytest.mark.parametrize(
    ("options", "steps", "rate"), [({}, 0, 1), ({}, 81, 0.1), ({}, 5000, 0.01), ({"momentum": 0.8}, 81, 0.2)]
)
def test_the_statistics_start_quick_and_settle_at_their_momentum(options, steps, rate):
    network = shallow(**options)
    model, x = random_model(network), scans(network, 4)
    model.stats["batch_stats"]["steps"] = np.float32(steps)
    stats = quick_jit(network.apply)(model, x, np.ones(4, bool), KEY)[1]["batch_stats"]
    mean = x.clip(0, 0.8).mean() * model.params["Dense_0"]["kernel"][0] + model.params["Dense_0"]["bias"]
    np.testing.assert_allclose(stats["bn"]["mean"], 1 + rate * (mean - 1), atol=1e-5)
    assert stats["steps"] == steps + 1


def test_group_norm_keeps_no_statistics_and_treats_each_scan_alone():
    network = shallow("group")
    model, x, apply = random_model(network), scans(network, 3), quick_jit(network.apply)
    first, second = (apply(model, rows, np.ones(2, bool), KEY)[0] for rows in (x[[0, 1]], x[[0, 2]]))
    assert not model.stats
    np.testing.assert_array_equal(first[0], second[0])
    assert not np.allclose(first[1], second[1])


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_a_full_size_model_completes_a_training_step(name):
    network, optimizer = build(name, STORED, 3, "float32", {}), optax.adam(1e-4)
    model = random_model(network)

    @jax.jit
    def step(model, x):
        found, (_, stats) = gradients(network, model, x, 2)
        updates, _ = optimizer.update(found, optimizer.init(model.params))
        return model._replace(params=optax.apply_updates(model.params, updates), stats=stats)

    after = step(model, scans(network, 2) * np.float32([1, 0.5]).reshape(2, 1, 1, 1, 1))
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(after))
    before, now = (traverse_util.flatten_dict(m.params) for m in (model, after))
    assert all((now[path] != before[path]).any() for path in before if path[-1] == "kernel")
