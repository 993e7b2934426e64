"""3 x 3 convolution by Winograd's F(4 x 4, 3 x 3) (Lavin and Gray, 2016), all as matrix products.

A tile of 6 x 6 inputs gives 4 x 4 outputs with 36 products per channel pair in place of 144. In three
dimensions, 216 products give 64 outputs in place of 1,728.
"""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from fedjax_cvd.models.ops import planes
from fedjax_cvd.models.ops.fusion import apart
from fedjax_cvd.models.ops.padding import Padding, resize

Pair = tuple[int, int]
Parts = tuple[Pair, ...]

_WIDE = 32  # Channels. With fewer, moving the tiles costs more than the products save.
_WIDE_VOLUMES, _MANY_TILES = 16, 64  # With fewer tiles, the transformed kernel is most of the work.
_STEP, _SIZE = 4, 6
# A tile lists its positions in parts: its own 4 x 4 block, then what it takes from the blocks to the right,
# below and diagonally. Each part is then one slice.
_SIDES = (_STEP, _SIZE - _STEP)
_OUTPUT_PARTS = ((0, 0),)
_INPUT_PARTS = ((0, 0), (0, 1), (1, 0), (1, 1))
_POINTS = (0, 0.625, -0.625, 1.5, -1.5)  # With infinity. They round less than the usual 0, ±1 and ±2.


def suits(x_shape: tuple[int, ...], kernel_shape: tuple[int, ...], dtype: DTypeLike) -> bool:
    """Whether a convolution of stride 1 is wide and large enough to repay the transforms."""
    if kernel_shape[:-2] != (3, 3) or jnp.dtype(dtype).itemsize < 4:
        return False
    return min(kernel_shape[-2:]) >= _WIDE and min(x_shape[1:-1]) >= _STEP


def suits_volumes(x_shape: tuple[int, ...], kernel_shape: tuple[int, ...], dtype: DTypeLike) -> bool:
    """The same for 3 x 3 x 3."""
    if kernel_shape[:-2] != (3, 3, 3) or jnp.dtype(dtype).itemsize < 4:
        return False
    tiles = x_shape[0] * math.prod(n // _STEP for n in x_shape[1:-1])
    return min(kernel_shape[-2:]) >= _WIDE_VOLUMES and tiles >= _MANY_TILES


def _along_one_axis() -> planes.Transforms:
    """The transpose of multiplying two polynomials by evaluation and interpolation."""

    def evaluation(terms: int) -> np.ndarray:
        return np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]])

    return planes.Transforms(np.linalg.inv(evaluation(_SIZE)).T, evaluation(3), evaluation(_STEP).T)


@functools.cache
def transforms() -> planes.Transforms:
    inputs, taps, outputs = (np.kron(matrix, matrix) for matrix in _along_one_axis())
    in_parts = sorted(range(_SIZE**2), key=lambda place: [n // _STEP for n in divmod(place, _SIZE)])
    return planes.Transforms(inputs[:, in_parts], taps, outputs)


def _shifted(x: jax.Array, axis: int, before: Pair, shape: Pair) -> jax.Array:
    """`resize` along `axis` and the next."""
    return resize(resize(x, axis, before[0], shape[0]), axis + 1, before[1], shape[1])


def _cut(x: jax.Array, before: Pair, covered: Pair, parts: Parts) -> jax.Array:
    """`(positions, tiles, channels)`: the tiles that start every `_STEP` from `-before`."""
    (rows, columns), spare = (-(-n // _STEP) for n in covered), max(parts)[0]
    x = _shifted(x, 1, before, ((rows + spare) * _STEP, (columns + spare) * _STEP))
    blocks = x.reshape(-1, rows + spare, _STEP, columns + spare, _STEP, x.shape[-1]).transpose(
        2, 4, 0, 1, 3, 5
    )
    pieces = [blocks[: _SIDES[i], : _SIDES[j], :, i : i + rows, j : j + columns] for i, j in parts]
    return jnp.concatenate([piece.reshape(-1, len(x) * rows * columns, x.shape[-1]) for piece in pieces])


def _join(tiles: jax.Array, before: Pair, covered: Pair, parts: Parts, shape: Pair) -> jax.Array:
    """The transpose of `_cut`: lays the tiles out as images of `shape`, adding them where they overlap."""
    (rows, columns), channels = (-(-n // _STEP) for n in covered), tiles.shape[-1]
    images, start = [], 0
    for i, j in parts:
        piece = tiles[start : start + _SIDES[i] * _SIDES[j]]
        start += len(piece)
        piece = _shifted(
            piece.reshape(_SIDES[i], _SIDES[j], -1, columns, channels), 0, (0, 0), (_STEP, _STEP)
        )
        piece = piece.transpose(2, 0, 3, 1, 4).reshape(-1, rows * _STEP, columns * _STEP, channels)
        images.append(_shifted(piece, 1, (i * _STEP - before[0], j * _STEP - before[1]), shape))
    return functools.reduce(jnp.add, images)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def winograd_conv(x: jax.Array, kernel: jax.Array, padding: Padding) -> jax.Array:
    """Cross-correlates `(batch, height, width, in)` with `(3, 3, in, out)` at stride 1.

    With `(3, 3, parts, in, out)`, each equal part of the batch has its own kernel.
    """
    return _forward(x, kernel, padding)[0]


def _forward(x: jax.Array, kernel: jax.Array, padding: Padding) -> tuple[jax.Array, planes.Saved]:
    (top, bottom), (left, right) = padding
    shape = x.shape[1] + top + bottom - 2, x.shape[2] + left + right - 2
    tiles = _cut(x, (top, left), shape, _INPUT_PARTS)
    tiles = tiles.reshape(len(tiles), *kernel.shape[2:-2], -1, x.shape[-1])
    y_tiles, saved = planes.forward(transforms(), tiles, kernel.reshape(9, *kernel.shape[2:]))
    return _join(y_tiles, (0, 0), shape, _OUTPUT_PARTS, shape), saved


def _backward(padding: Padding, saved: planes.Saved, dy: jax.Array) -> tuple[jax.Array, jax.Array]:
    (top, bottom), (left, right) = padding
    shape = height, width = dy.shape[1], dy.shape[2]
    dy_tiles = _cut(dy, (0, 0), shape, _OUTPUT_PARTS).reshape(-1, *saved[0].shape[1:-1], dy.shape[-1])
    dx_tiles, dkernel = planes.backward(transforms(), saved, dy_tiles)
    size = height - top - bottom + 2, width - left - right + 2
    join = functools.partial(_join, before=(top, left), covered=shape, parts=_INPUT_PARTS, shape=size)
    # Parts are flattened next, and a sum that is fused with that is not vectorised.
    dx = apart(join, dx_tiles) if dkernel.ndim > 3 else join(dx_tiles)
    return dx, dkernel.reshape(3, 3, *dkernel.shape[1:])


winograd_conv.defvjp(_forward, _backward)


def winograd_volume_conv(x: jax.Array, kernel: jax.Array, padding: Padding) -> jax.Array:
    """3 x 3 x 3 at stride 1: the same transform along the depth leaves six convolutions of images."""
    matrices, depth = _along_one_axis(), x.shape[1] + sum(padding[0]) - 2
    starts = range(0, depth, _STEP)
    # Cutting, padding and joining the slabs are part of the two matrices, which spares the copies.
    into = np.stack([matrices.inputs @ np.eye(_SIZE, x.shape[1], n - padding[0][0]) for n in starts], 1)
    back = np.stack([np.eye(depth, _STEP, -n) @ matrices.outputs for n in starts], -1)
    images = planes.mix(into.reshape(-1, x.shape[1]), x.swapaxes(0, 1)).reshape(-1, *x.shape[2:])
    y = winograd_conv(images, jnp.moveaxis(planes.mix(matrices.taps, kernel), 0, 2), padding[1:])
    return planes.mix(back.reshape(depth, -1), y.reshape(-1, len(x), *y.shape[1:])).swapaxes(0, 1)
