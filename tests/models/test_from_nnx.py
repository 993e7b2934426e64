import jax
import numpy as np
import optax
import pytest

import fedjax_cvd as fc
from fedjax_cvd.algos import OPTIMIZERS
from fedjax_cvd.models import MODELS, network
from tests.registries import register
from tests.sweep import toy

# Flax 0.12.12 cannot import its own NNX under JAX 0.12.2, so no user has such a model there.
nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)


class Net(nnx.Module):
    def __init__(self, width, outputs, rate, rngs):
        self.stem = nnx.Sequential(nnx.Linear(width, 6, use_bias=False, rngs=rngs), nnx.tanh)
        self.norm = nnx.BatchNorm(6, momentum=0.5, rngs=rngs)
        self.drop = nnx.Dropout(rate, rngs=rngs)
        self.last = nnx.Linear(6, outputs, rngs=rngs)

    def __call__(self, x, mask):
        return self.last(self.drop(self.norm(self.stem(x), mask=mask[:, None])))


@pytest.fixture(autouse=True)
def registered():
    def factory(input_shape, outputs, *, rate: float = 0.2):
        return lambda rngs: Net(*input_shape, outputs, rate, rngs)

    made = lambda input_shape, outputs: Net(*input_shape, outputs, 0, nnx.Rngs(0))  # noqa: E731
    register(MODELS, {"mine": factory, "made": made})
    register(OPTIMIZERS, {"lion": lambda lr, weight_decay: optax.lion(lr)})


def test_an_nnx_model_computes_what_its_layers_say_and_keeps_its_statistics_apart():
    net, key = network.build("mine", (4,), 3, "float32", {"rate": 0.0}), jax.random.key(0)
    model, x = net.init(key), np.random.default_rng(0).normal(size=(5, 4)).astype(np.float32)
    hidden = np.tanh(x @ model.params["stem"]["layers"]["0"]["kernel"])
    expected = hidden / np.sqrt(1 + 1e-5) @ model.params["last"]["kernel"]
    np.testing.assert_allclose(net.predict(model, x), expected, atol=1e-5)
    stats = net.apply(model, x, np.arange(5) < 3, key)[1]
    np.testing.assert_allclose(stats["batch_stats"]["norm"]["mean"], hidden[:3].mean(0) / 2, atol=1e-6)
    assert [layer for layer, parts in net.head().items() if any(jax.tree.leaves(parts))] == ["last"]


def test_the_seed_picks_its_weights_and_each_step_its_dropout():
    net, keys = network.build("mine", (4,), 3, "float32", {}), jax.random.split(jax.random.key(0))
    first, second = map(net.init, keys)
    assert not np.allclose(first.params["last"]["kernel"], second.params["last"]["kernel"])
    x = np.random.default_rng(0).normal(size=(5, 4)).astype(np.float32)
    assert not np.allclose(*(net.apply(first, x, np.ones(5, bool), key)[0] for key in keys))
    with pytest.raises(fc.UserError, match="a function of `rngs`"):
        network.build("made", (4,), 3, "float32", {})


def test_it_learns_in_a_sweep_with_any_optax_optimiser(tmp_path):
    results = toy.sweep(tmp_path, model="mine", optimizer="lion", lr=0.02, rounds=10)
    assert toy.scores(results)[results.runs.run[0], "main", 10, "global", "GLOBAL", "test", "", "auc"] > 0.8
