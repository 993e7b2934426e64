import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

from fedjax_cvd.models.layers import BatchNorm, Conv, Dense, SelfAttention, Upsample
from fedjax_cvd.models.ops import norm

SCALE, SHIFT = np.float32([0.5, -2, 1]), np.float32([1, 0, -3])
MEAN, VARIANCE = np.float32([1, 2, 3]), np.float32([4, 5, 6])
VARIABLES = {"params": {"scale": SCALE, "bias": SHIFT}, "batch_stats": {"mean": MEAN, "var": VARIANCE}}


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


@jax.jit
def train_batch_norm(x, mask):
    y, updated = BatchNorm().apply(VARIABLES, x, mask, True, mutable=["batch_stats"])
    return y, updated["batch_stats"]


@pytest.mark.parametrize("space", [(), (7,), (4, 6)])
def test_batch_norm_takes_its_statistics_from_the_real_rows(space):
    x = 100 + 3 * normal(6, *space, 3)
    x[4:] *= 50
    y, estimates = train_batch_norm(x, np.arange(6) < 4)
    real = x[:4].reshape(-1, 3).astype(float)
    expected = (x[:4] - real.mean(0)) / np.sqrt(real.var(0) + 1e-5) * SCALE + SHIFT
    np.testing.assert_allclose(y[:4], expected, atol=1e-4)
    np.testing.assert_allclose(estimates["mean"], 0.9 * MEAN + 0.1 * real.mean(0), rtol=1e-5)
    np.testing.assert_allclose(estimates["var"], 0.9 * VARIANCE + 0.1 * real.var(0, ddof=1), rtol=1e-5)


@pytest.mark.parametrize("rows", [0, 1])
def test_batch_norm_keeps_its_estimates_when_there_is_no_variance_to_measure(rows):
    y, estimates = train_batch_norm(normal(6, 3), np.arange(6) < rows)
    assert np.isfinite(y).all()
    np.testing.assert_equal(jax.device_get(estimates), VARIABLES["batch_stats"])


def test_batch_norm_predicts_from_its_estimates():
    x = normal(2, 5, 3)
    y = jax.jit(lambda x: BatchNorm().apply(VARIABLES, x, jnp.ones(2, bool), False))(x)
    np.testing.assert_allclose(y, (x - MEAN) / np.sqrt(VARIANCE + 1e-5) * SCALE + SHIFT, atol=1e-6)


@pytest.mark.parametrize("space", [(), (7,), (4, 6)])
def test_batch_norm_gradients_match_those_of_the_plain_formula(space):
    def fast(x, scale, shift, mask):
        return jnp.sin(norm.batch_norm(x, scale, shift, mask)[0][:3]).sum()

    def plain(x, scale, shift, mask):
        over = {"axis": range(x.ndim - 1), "where": mask.reshape(-1, *[1] * (x.ndim - 1))}
        return jnp.sin(((x - x.mean(**over)) / jnp.sqrt(x.var(**over) + 1e-5) * scale + shift)[:3]).sum()

    def gradients(loss, xs, masks):
        one = jax.vmap(jax.grad(loss, (0, 1, 2)), (0, None, None, 0))
        return jax.lax.map(lambda x: one(x, SCALE, SHIFT, masks), xs)

    xs, masks = normal(2, 2, 5, *space, 3), np.arange(5) < [[3], [5]]
    found, expected = jax.jit(lambda *a: (gradients(fast, *a), gradients(plain, *a)))(xs, masks)
    for a, b in zip(found, expected, strict=True):
        np.testing.assert_allclose(a, b, atol=1e-4, equal_nan=False)


def test_instance_norm_standardises_each_channel_of_each_example():
    x = 5 + normal(2, 4, 5, 3)
    np.testing.assert_allclose(jax.jit(norm.instance_norm)(x), stats.zscore(x, (1, 2)), atol=1e-4)


@pytest.mark.parametrize(
    ("layer", "shape", "kernel_bound", "bias_bound"),
    [
        (Dense(200), (1, 25), 1 / 5, 1 / 5),
        (Conv(200, 3, use_bias=True), (1, 3, 3, 4), 1 / 6, 1 / 6),
        (Upsample(100, use_bias=True), (1, 3, 3, 9), 1 / 20, 1 / 20),
        (Conv(190, 3, use_bias=True, xavier=True), (1, 3, 10), 1 / 10, 0),
    ],
)
def test_weights_start_uniform_within_pytorchs_bounds(layer, shape, kernel_bound, bias_bound):
    params = jax.device_get(jax.jit(layer.init)(jax.random.key(0, impl="rbg"), np.zeros(shape, np.float32)))[
        "params"
    ]
    for name, bound in (("kernel", kernel_bound), ("bias", bias_bound)):
        assert 0.9 * bound <= np.abs(params[name]).max() <= bound * (1 + 1e-6)
    assert stats.kstest(params["kernel"].ravel() / kernel_bound, stats.uniform(-1, 2).cdf).pvalue > 1e-3


def test_attention_follows_its_equation():
    x, into, out, bias = normal(1, 5, 6), normal(6, 18) / 2, normal(6, 6), normal(6)
    params = {"Dense_0": {"kernel": into}, "Dense_1": {"kernel": out, "bias": bias}}
    queries, keys, values = np.split(np.array(np.split(x[0] @ into, 6, 1)), 3)
    heads = [
        special.softmax(q @ k.T / np.sqrt(3), 1) @ v for q, k, v in zip(queries, keys, values, strict=True)
    ]
    found = jax.jit(SelfAttention(2, input_bias=False).apply)({"params": params}, x)
    np.testing.assert_allclose(found[0], np.hstack(heads) @ out + bias, atol=1e-5)


@pytest.mark.parametrize("space", [(), (1, 1, 1)])
@pytest.mark.parametrize("rows", [1, 2])
def test_batch_norm_can_fall_back_on_its_estimates_for_one_real_row(space, rows):
    x, layer = normal(4, *space, 3), BatchNorm(epsilon=1e-3, falls_back=True)
    y, _ = jax.jit(lambda x: layer.apply(VARIABLES, x, np.arange(4) < rows, True, mutable=True))(x)
    mean, variance = (MEAN, VARIANCE) if rows == 1 else (x[:2].mean(0), x[:2].var(0))
    np.testing.assert_allclose(y[0], (x[0] - mean) / np.sqrt(variance + 1e-3) * SCALE + SHIFT, atol=1e-5)
