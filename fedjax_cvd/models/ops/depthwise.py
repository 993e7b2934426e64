"""Depthwise convolution of images. On the CPU the stock operation is slow, and far slower inside a loop."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from fedjax_cvd.models.ops.backend import on_cpu
from fedjax_cvd.models.ops.fusion import apart

_FEW_PIXELS, _FEW_TAPS, _PARTS = 64, 9, 8


def depthwise_conv(x: jax.Array, kernel: jax.Array, stride: int = 1) -> jax.Array:
    """Cross-correlates each channel of `x` with its own of `(window, window, 1, channels)`.

    The window is odd, and the padding is `window // 2` on every side.
    """
    return on_cpu(cpu_depthwise, stock_depthwise, x, kernel, stride)


def stock_depthwise(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    padding, layout = [(n // 2, n // 2) for n in kernel.shape[:2]], ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(
        x, kernel, (stride, stride), padding, dimension_numbers=layout, feature_group_count=x.shape[-1]
    )


def cpu_depthwise(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    (height, width), centre = x.shape[1:3], len(kernel) // 2
    rows, columns = (slice(max(centre - n + 1, 0), centre + n) for n in (height, width))
    taps = kernel[rows, columns, 0]  # The others only ever meet padding.
    if height * width == 1:
        return x * taps
    form = _as_matrices if height * width <= _FEW_PIXELS and taps[..., 0].size > _FEW_TAPS else _as_shifts
    wide = jnp.promote_types(x.dtype, jnp.float32)
    return form(x.astype(wide), taps.astype(wide))[:, ::stride, ::stride].astype(x.dtype)


def _as_matrices(x: jax.Array, taps: jax.Array) -> jax.Array:
    """For each channel, a matrix from all pixels to all pixels."""
    batch, height, width, channels = x.shape
    down, across = (
        np.stack([np.eye(n, k=count // 2 - tap, dtype=x.dtype) for tap in range(count)])
        for n, count in zip((height, width), taps.shape, strict=False)
    )
    placing = np.kron(down, across).reshape(len(down) * len(across), -1)
    matrices = (taps.reshape(-1, channels).T @ placing).reshape(channels, height * width, -1)
    y = x.reshape(-1, channels).T.reshape(channels, batch, -1) @ matrices
    return y.reshape(channels, -1).T.reshape(x.shape)


def _padded_rows(x: jax.Array, taps: jax.Array) -> jax.Array:
    """`(batch, height, width * channels)`, padded: a row is then one long run for the vector units."""
    x = jnp.pad(x, ((0, 0), *[(n // 2, n // 2) for n in taps.shape[:2]], (0, 0)))
    return x.reshape(*x.shape[:2], -1)


def _shifted_sum(x: jax.Array, taps: jax.Array) -> jax.Array:
    _, height, width, channels = x.shape

    def add_up(rows: jax.Array, tiled: jax.Array) -> jax.Array:
        terms = (
            rows[:, i : i + height, j * channels : (j + width) * channels] * tiled[i, j]
            for i, j in np.ndindex(taps.shape[:2])
        )
        return functools.reduce(jnp.add, terms)

    return apart(add_up, _padded_rows(x, taps), jnp.tile(taps, width)).reshape(x.shape)


def _backward(saved: tuple[jax.Array, jax.Array], dy: jax.Array) -> tuple[jax.Array, jax.Array]:
    x, taps = saved
    batch, height, width, channels = x.shape
    parts = max(n for n in range(1, _PARTS + 1) if batch % n == 0)
    rows, dy_rows = _padded_rows(x, taps), dy.reshape(parts, -1, height, width * channels)

    def of_tap(place: jax.Array) -> jax.Array:
        # Adding the parts of the batch within the product's loop leaves little to write out and reduce.
        terms = (
            lax.dynamic_slice(rows, (n * len(part), *place), part.shape, allow_negative_indices=False) * part
            for n, part in enumerate(dy_rows)
        )
        return functools.reduce(jnp.add, terms)

    places = np.array(list(np.ndindex(taps.shape[:2]))) * (1, channels)
    dtaps = lax.map(of_tap, places).reshape(*taps.shape[:2], -1, channels).sum(2)
    return _shifted_sum(dy, jnp.flip(taps, (0, 1))), dtaps


_as_shifts = jax.custom_vjp(_shifted_sum)
_as_shifts.defvjp(lambda x, taps: (_shifted_sum(x, taps), (x, taps)), _backward)
