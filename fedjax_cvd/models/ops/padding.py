"""Padding and cutting along one axis."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import lax

Padding = tuple[tuple[int, int], ...]  # Before and after each spatial axis.


def same(lengths: Sequence[int], window: Sequence[int], stride: Sequence[int]) -> Padding:
    """TensorFlow's `SAME`: ⌈length / stride⌉ outputs, with any odd sample of padding at the end."""
    return tuple(lax.padtype_to_pads(lengths, window, stride, "SAME"))


def resize(x: jax.Array, axis: int, before: int, length: int, fill: float = 0) -> jax.Array:
    """Shifts `x` by `before`, which may be negative, and pads or cuts its end to `length`."""
    edges = [(before, length - before - n, 0) if i == axis else (0, 0, 0) for i, n in enumerate(x.shape)]
    return lax.pad(x, jnp.array(fill, x.dtype), edges)
