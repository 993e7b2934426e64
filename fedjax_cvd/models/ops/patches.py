"""Convolution of images with few channels, such as a network's first, as one matrix product."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from fedjax_cvd.models.ops.fusion import apart
from fedjax_cvd.models.ops.padding import Padding

_SHORT, _WIDE = 32, 8


def suits(kernel_shape: tuple[int, ...]) -> bool:
    """Whether the patches are short and the output fills a vector, so that copying them is repaid."""
    return len(kernel_shape) == 4 and math.prod(kernel_shape[:-1]) <= _SHORT and kernel_shape[-1] >= _WIDE


def patch_conv(x: jax.Array, kernel: jax.Array, padding: Padding) -> jax.Array:
    """Stride 1. The channels go first, so that patches are copied in whole rows of pixels."""
    planes = jnp.pad(jnp.moveaxis(x, -1, 0), ((0, 0), (0, 0), *padding))
    height, width = (n - k + 1 for n, k in zip(planes.shape[2:], kernel.shape, strict=False))

    def shifted(planes: jax.Array) -> jax.Array:
        places = np.ndindex(kernel.shape[:2])
        return jnp.concatenate([planes[..., i : i + height, j : j + width] for i, j in places])

    patches = apart(shifted, planes)
    y = patches.reshape(len(patches), -1).T @ kernel.reshape(len(patches), -1)
    return y.reshape(len(x), height, width, -1)
