"""One-dimensional convolution by overlapping tiles and a real DFT, all as matrix products.

A tile of n inputs gives m = n - k + 1 outputs of a k-tap kernel. In the frequency domain that takes about
3n/2 real products per channel pair (three for each complex frequency, by Gauss's trick) in place of mk:
with k = 7 and n = 20, 29 against 98. The DFT is orthogonal, so rounding errors stay near those of the
direct sum, unlike Winograd's form at this kernel size.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import DTypeLike

from fedjax_cvd.models.ops.padding import resize


class Transforms(NamedTuple):
    """Matrices such that a tile's outputs are `outputs @ ((inputs @ x) * (taps @ kernel))`."""

    inputs: np.ndarray  # (products, n)
    taps: np.ndarray  # (products, k)
    outputs: np.ndarray  # (m, products)


def tile_size(x_shape: tuple[int, ...], kernel_shape: tuple[int, ...], dtype: DTypeLike) -> int | None:
    """The tile length for a convolution of stride 1, or None where the direct form is faster."""
    if len(x_shape) != 3 or jnp.dtype(dtype).itemsize < 4:
        return None
    taps, fan_in, fan_out = kernel_shape
    if not 4 <= taps <= 16 or x_shape[1] < 8:
        return None
    # Longer tiles need fewer products but larger transforms, which only wide, long layers repay.
    wide = min(fan_in, fan_out) >= 64 and x_shape[1] >= 100
    return 2 * taps + 6 if taps > 8 or (wide and taps > 4) else 14


@functools.cache
def transforms(n: int, k: int) -> Transforms:
    inputs, taps, outputs = [], [], []
    for frequency in range(n // 2 + 1):
        angle = 2 * np.pi * frequency * np.arange(n) / n
        cos, sin = np.cos(angle), np.sin(angle)
        if 2 * frequency % n == 0:
            inputs += [cos]
            taps += [cos]
            outputs += [cos / n]
        else:
            # (a + ib)(c + id) = c(a + b) - b(c + d) + i(c(a + b) + a(d - c)), where a + ib is the tile's
            # spectrum and c + id the conjugate of the kernel's.
            inputs += [cos - sin, -sin, cos]
            taps += [cos, cos + sin, sin - cos]
            outputs += [2 * (cos - sin) / n, -2 * cos / n, -2 * sin / n]
    return Transforms(np.array(inputs), np.array(taps)[:, :k], np.array(outputs).T[: n - k + 1])


def _mix(matrix: np.ndarray, planes: jax.Array) -> jax.Array:
    """Linear combinations of the planes along the first axis."""
    flat = lax.optimization_barrier(planes.reshape(len(planes), -1))  # One plain matrix product.
    return (jnp.asarray(matrix, planes.dtype) @ flat).reshape(-1, *planes.shape[1:])


def _cut(x: jax.Array, before: int, tiles: int, step: int, size: int) -> jax.Array:
    """`(size, batch * tiles, channels)`: windows of `size` that start every `step` from `-before`."""
    batch, _, channels = x.shape
    parts = [
        resize(x, 1, before - start, tiles * step).reshape(batch * tiles, step, channels)[:, : size - start]
        for start in range(0, size, step)
    ]
    return jnp.concatenate([part.swapaxes(0, 1) for part in parts])


def _join(planes: jax.Array, before: int, batch: int, step: int, length: int) -> jax.Array:
    """The transpose of `_cut`: lays the windows out in time, adding them where they overlap."""
    parts = []
    for start in range(0, len(planes), step):
        part = resize(planes[start : start + step].swapaxes(0, 1), 1, 0, step)
        parts.append(resize(part.reshape(batch, -1, planes.shape[-1]), 1, start - before, length))
    return functools.reduce(jnp.add, parts)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def tiled_conv(x: jax.Array, kernel: jax.Array, padding: tuple[int, int], size: int) -> jax.Array:
    """Cross-correlates `(batch, time, in)` with `(taps, in, out)` at stride 1, in tiles of `size`."""
    return _forward(x, kernel, padding, size)[0]


def _forward(
    x: jax.Array, kernel: jax.Array, padding: tuple[int, int], size: int
) -> tuple[jax.Array, tuple[jax.Array, ...]]:
    matrices, step = transforms(size, len(kernel)), size - len(kernel) + 1
    length = x.shape[1] + sum(padding) - len(kernel) + 1
    x_planes = _mix(matrices.inputs, _cut(x, padding[0], -(-length // step), step, size))
    kernel_planes = _mix(matrices.taps, kernel)
    y = _join(_mix(matrices.outputs, x_planes @ kernel_planes), 0, len(x), step, length)
    return y, (x_planes, kernel_planes, kernel)


def _backward(
    padding: tuple[int, int], size: int, saved: tuple[jax.Array, ...], dy: jax.Array
) -> tuple[jax.Array, jax.Array]:
    x_planes, kernel_planes, kernel = saved
    matrices, step = transforms(size, len(kernel)), size - len(kernel) + 1
    dy_planes = _mix(matrices.outputs.T, _cut(dy, 0, -(-dy.shape[1] // step), step, step))
    dx_planes = jnp.einsum("pto,pio->pti", dy_planes, kernel_planes)
    dkernel_planes = jnp.einsum("pti,pto->pio", x_planes, dy_planes)
    length = dy.shape[1] - sum(padding) + len(kernel) - 1
    dx = _join(_mix(matrices.inputs.T, dx_planes), padding[0], len(dy), step, length)
    return dx, _mix(matrices.taps.T, dkernel_planes)


tiled_conv.defvjp(_forward, _backward)
