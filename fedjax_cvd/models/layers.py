"""Layers with PyTorch's initialisation and statistics, which the published studies used."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp

from fedjax_cvd.errors import UserError
from fedjax_cvd.models.ops import conv, norm

Shape = tuple[int, ...]
_FORMS = {1: "table rows", 2: "signals (time, channels)", 3: "images (height, width, channels)"}


def require_rank(input_shape: Shape, *ranks: int) -> None:
    """Refuses examples whose number of axes is not among `ranks`."""
    if len(input_shape) not in ranks:
        raise UserError(
            f"it takes {' or '.join(_FORMS[r] for r in ranks)}, not examples of shape {input_shape}"
        )


def fan_in_uniform(fan_in: int) -> nn.initializers.Initializer:
    """Uniform in ±1/√fan_in, for weights and biases alike."""
    bound = fan_in**-0.5
    return lambda key, shape, dtype=jnp.float32: jax.random.uniform(key, shape, dtype, -bound, bound)


class Dense(nn.Module):
    features: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        initial = fan_in_uniform(x.shape[-1])
        kernel = self.param("kernel", initial, (x.shape[-1], self.features))
        return x @ kernel + self.param("bias", initial, (self.features,))


class Conv(nn.Module):
    """Convolves every spatial axis alike. Padding is symmetric, by default `window // 2`."""

    features: int
    window: int
    stride: int = 1
    padding: int | None = None
    use_bias: bool = False

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        rank = x.ndim - 2
        shape = (*[self.window] * rank, x.shape[-1], self.features)
        initial = fan_in_uniform(math.prod(shape[:-1]))
        edge = self.window // 2 if self.padding is None else self.padding
        y = conv.conv(x, self.param("kernel", initial, shape), [self.stride] * rank, [(edge, edge)] * rank)
        return y + self.param("bias", initial, (self.features,)) if self.use_bias else y


class BatchNorm(nn.Module):
    """Normalises by the real rows of the batch, and tracks their mean and unbiased variance.

    A batch with a single value per channel has no variance to measure, and leaves the estimates alone.
    """

    momentum: float = 0.1

    @nn.compact
    def __call__(self, x: jax.Array, mask: jax.Array, train: bool) -> jax.Array:
        channels = x.shape[-1:]
        wide = x.astype(jnp.promote_types(x.dtype, jnp.float32))
        scale = self.param("scale", nn.initializers.ones, channels).astype(wide.dtype)
        shift = self.param("bias", nn.initializers.zeros, channels).astype(wide.dtype)
        mean = self.variable("batch_stats", "mean", jnp.zeros, channels)
        variance = self.variable("batch_stats", "var", jnp.ones, channels)
        if not train:
            gain = scale * jax.lax.rsqrt(variance.value + norm.EPSILON)
            return ((wide - mean.value) * gain + shift).astype(x.dtype)
        y, batch_mean, batch_variance = norm.batch_norm(wide, scale, shift, mask)
        count = norm.value_count(x, mask)
        rate = jnp.where(mask.any() & (count > 1), self.momentum, 0)
        mean.value += rate * (batch_mean - mean.value)
        variance.value += rate * (batch_variance * count / jnp.maximum(count - 1, 1) - variance.value)
        return y.astype(x.dtype)
