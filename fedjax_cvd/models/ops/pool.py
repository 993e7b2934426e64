"""Pooling. The maximum's gradient is a few comparisons; on the CPU the stock one is a serial scatter."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from fedjax_cvd.models.ops.backend import on_cpu
from fedjax_cvd.models.ops.padding import resize


def max_pool(x: jax.Array, window: int, stride: int, padding: int = 0) -> jax.Array:
    """Pools every spatial axis of `(batch, *space, channels)`. A tie sends the gradient to the first."""
    return on_cpu(cpu_max_pool, stock_max_pool, x, window, stride, padding)


def adaptive_average_pool(x: jax.Array, size: int) -> jax.Array:
    """Brings every spatial axis to `size`: of L inputs, output i averages ⌊iL/size⌋ to ⌈(i+1)L/size⌉ - 1."""
    for axis in range(1, x.ndim - 1):
        inputs, edges = np.arange(x.shape[axis])[:, None], np.arange(size + 1) * x.shape[axis]
        member = (edges[:-1] // size <= inputs) & (inputs * size < edges[1:])
        x = jnp.moveaxis(jnp.moveaxis(x, axis, -1) @ jnp.asarray(member / member.sum(0), x.dtype), -1, axis)
    return x


def stock_max_pool(x: jax.Array, window: int, stride: int, padding: int) -> jax.Array:
    rank = x.ndim - 2
    edges = ((0, 0), *[(padding, padding)] * rank, (0, 0))
    return lax.reduce_window(x, -jnp.inf, lax.max, (1, *[window] * rank, 1), (1, *[stride] * rank, 1), edges)


def cpu_max_pool(x: jax.Array, window: int, stride: int, padding: int) -> jax.Array:
    for axis in range(x.ndim - 2, 0, -1):  # The last axis first, so that ties break in row-major order.
        x = _pool_axis(x, axis, x.shape[axis], window, stride, padding)
    return x


@functools.partial(jax.custom_vjp, nondiff_argnums=(1, 2, 3, 4, 5))
def _pool_axis(x: jax.Array, axis: int, length: int, window: int, stride: int, padding: int) -> jax.Array:
    return _forward(x, axis, length, window, stride, padding)[0]


def _forward(
    x: jax.Array, axis: int, length: int, window: int, stride: int, padding: int
) -> tuple[jax.Array, jax.Array]:
    span = (length + 2 * padding - window) // stride * stride + 1
    x = resize(x, axis, padding, length + 2 * padding, -jnp.inf)
    taps = [lax.slice_in_dim(x, tap, tap + span, stride, axis) for tap in range(window)]
    y = functools.reduce(jnp.maximum, taps)
    winner = jnp.full_like(y, window - 1)
    for tap in reversed(range(window - 1)):
        winner = jnp.where(taps[tap] == y, tap, winner)
    return y, winner


def _backward(
    axis: int, length: int, window: int, stride: int, padding: int, winner: jax.Array, dy: jax.Array
) -> tuple[jax.Array]:
    groups = dy.shape[axis] + (window - 1) // stride
    phases = [jnp.zeros_like(resize(dy, axis, 0, groups))] * stride
    for tap in range(window):
        phases[tap % stride] += resize(jnp.where(winner == tap, dy, 0), axis, tap // stride, groups)
    dx = jnp.stack(phases, axis + 1).reshape(*dy.shape[:axis], -1, *dy.shape[axis + 1 :])
    return (resize(dx, axis, -padding, length),)


_pool_axis.defvjp(_forward, _backward)
