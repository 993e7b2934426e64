"""Batch normalisation over the real rows of a padded batch, and instance normalisation."""

import functools
import math

import jax
import jax.numpy as jnp
from jax import lax

EPSILON = 1e-5


def _per_row(values: jax.Array, like: jax.Array) -> jax.Array:
    return values.reshape(-1, *[1] * (like.ndim - 1))


def _row_sums(x: jax.Array) -> jax.Array:
    return x.reshape(len(x), -1, x.shape[-1]).sum(1)


def value_count(x: jax.Array, mask: jax.Array) -> jax.Array:
    """How many real values each channel has."""
    return jnp.maximum(mask.sum(), 1) * math.prod(x.shape[1:-1])


@functools.partial(jax.custom_vjp, nondiff_argnums=(4,))
def batch_norm(
    x: jax.Array, scale: jax.Array, shift: jax.Array, mask: jax.Array, epsilon: float = EPSILON
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The normalised batch, and the mean and biased variance of its real rows, which carry no gradient."""
    return _forward(x, scale, shift, mask, epsilon)[0]


def _forward(
    x: jax.Array, scale: jax.Array, shift: jax.Array, mask: jax.Array, epsilon: float
) -> tuple[tuple[jax.Array, jax.Array, jax.Array], tuple[jax.Array, ...]]:
    share = (mask / value_count(x, mask)).astype(x.dtype)[:, None]
    # The selection keeps XLA from fusing this sum with the subtractions below, which is five times slower.
    mean = jnp.where(mask.any(), (share * _row_sums(x)).sum(0), 0)
    variance = (share * _row_sums(jnp.square(x - mean))).sum(0)
    inverse = lax.rsqrt(variance + epsilon)
    gain = inverse * scale
    return ((x - mean) * gain + shift, mean, variance), (x, mean, inverse, gain, share)


def _backward(
    _: float, saved: tuple[jax.Array, ...], cotangents: tuple[jax.Array, ...]
) -> tuple[jax.Array | None, ...]:
    x, mean, inverse, gain, share = saved
    dy = cotangents[0]
    dshift = _row_sums(dy).sum(0)
    dscale = _row_sums(dy * (x - mean)).sum(0) * inverse
    dx = gain * (dy - _per_row(share, x) * (dshift + (x - mean) * (dscale * inverse)))
    return dx, dscale, dshift, None


batch_norm.defvjp(_forward, _backward)


def instance_norm(x: jax.Array) -> jax.Array:
    """Standardises each channel of each example over space, with no scale or shift."""
    wide = x.astype(jnp.promote_types(x.dtype, jnp.float32)).reshape(len(x), -1, x.shape[-1])
    centred = wide - wide.mean(1, keepdims=True)
    y = centred * lax.rsqrt(jnp.square(centred).mean(1, keepdims=True) + EPSILON)
    return y.reshape(x.shape).astype(x.dtype)
