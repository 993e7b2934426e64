"""Pooling. The maximum's gradient is a few comparisons; on the CPU the stock one is a serial scatter."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from fedjax_cvd.models.ops.backend import on_cpu
from fedjax_cvd.models.ops.padding import Padding, resize

Sizes = int | tuple[int, ...]  # One for all spatial axes, or one for each.
Edges = tuple[int, int]


def max_pool(x: jax.Array, window: Sizes, stride: Sizes, padding: int | Padding = 0) -> jax.Array:
    """Pools every spatial axis of `(batch, *space, channels)`. A tie sends the gradient to the first."""
    return on_cpu(cpu_max_pool, stock_max_pool, x, window, stride, padding)


def adaptive_average_pool(x: jax.Array, size: int) -> jax.Array:
    """Brings every spatial axis to `size`: of L inputs, output i averages ⌊iL/size⌋ to ⌈(i+1)L/size⌉ - 1."""
    for axis in range(1, x.ndim - 1):
        inputs, edges = np.arange(x.shape[axis])[:, None], np.arange(size + 1) * x.shape[axis]
        member = (edges[:-1] // size <= inputs) & (inputs * size < edges[1:])
        x = jnp.moveaxis(jnp.moveaxis(x, axis, -1) @ jnp.asarray(member / member.sum(0), x.dtype), -1, axis)
    return x


def stock_max_pool(x: jax.Array, window: Sizes, stride: Sizes, padding: int | Padding) -> jax.Array:
    windows, strides, edges = zip(*_axes(x, window, stride, padding), strict=True)
    return lax.reduce_window(
        x, -jnp.inf, lax.max, (1, *windows, 1), (1, *strides, 1), ((0, 0), *edges, (0, 0))
    )


def cpu_max_pool(x: jax.Array, window: Sizes, stride: Sizes, padding: int | Padding) -> jax.Array:
    # The last axis first, so that ties break in row-major order.
    for axis, geometry in reversed(list(enumerate(_axes(x, window, stride, padding), 1))):
        length, (taps, step, edges) = x.shape[axis], geometry
        if geometry != (1, 1, (0, 0)) and not (length == 1 and 1 + sum(edges) - taps < step):
            x = _pool_axis(x, axis, length, *geometry)
    return x


def _axes(x: jax.Array, window: Sizes, stride: Sizes, padding: int | Padding) -> list[tuple[int, int, Edges]]:
    """The window, stride and padding of each spatial axis."""
    rank = x.ndim - 2
    windows, strides = ((n,) * rank if isinstance(n, int) else n for n in (window, stride))
    edges = ((padding, padding),) * rank if isinstance(padding, int) else padding
    return list(zip(windows, strides, edges, strict=True))


@functools.partial(jax.custom_vjp, nondiff_argnums=(1, 2, 3, 4, 5))
def _pool_axis(x: jax.Array, axis: int, length: int, window: int, stride: int, padding: Edges) -> jax.Array:
    return _forward(x, axis, length, window, stride, padding)[0]


def _forward(
    x: jax.Array, axis: int, length: int, window: int, stride: int, padding: Edges
) -> tuple[jax.Array, jax.Array]:
    span = (length + sum(padding) - window) // stride * stride + 1
    x = resize(x, axis, padding[0], length + sum(padding), -jnp.inf)
    taps = [lax.slice_in_dim(x, tap, tap + span, stride, axis) for tap in range(window)]
    y = functools.reduce(jnp.maximum, taps)
    winner = jnp.full_like(y, window - 1)
    for tap in reversed(range(window - 1)):
        winner = jnp.where(taps[tap] == y, tap, winner)
    return y, winner


def _backward(
    axis: int, length: int, window: int, stride: int, padding: Edges, winner: jax.Array, dy: jax.Array
) -> tuple[jax.Array]:
    groups = dy.shape[axis] + (window - 1) // stride
    phases = [jnp.zeros_like(resize(dy, axis, 0, groups))] * stride
    for tap in range(window):
        phases[tap % stride] += resize(jnp.where(winner == tap, dy, 0), axis, tap // stride, groups)
    dx = jnp.stack(phases, axis + 1).reshape(*dy.shape[:axis], -1, *dy.shape[axis + 1 :])
    return (resize(dx, axis, -padding[0], length),)


_pool_axis.defvjp(_forward, _backward)
