"""The two networks of a StarGAN-like translator of slices (Choi et al., 2018).

Slices are `(batch, height, width, 1)`, and the window of intensities that matters is 0 to 1.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp

from fedjax_cvd.models.layers import Conv, Dense, pad_to_multiple
from fedjax_cvd.models.ops.conv import conv
from fedjax_cvd.models.ops.norm import instance_norm

_LUNG, _CONTRAST = 1 / 3, 0.1  # In the lung window: -850 and 150 Hounsfield units.


class ClassConv(nn.Module):
    """A convolution, then instance normalisation with a scale and an offset for each wanted class."""

    features: int
    window: int
    stride: int = 1

    @nn.compact
    def __call__(self, x: jax.Array, one_hot: jax.Array) -> jax.Array:
        shape = one_hot.shape[-1], self.features
        scale = one_hot @ self.param("scale", nn.initializers.ones, shape)
        offset = one_hot @ self.param("offset", nn.initializers.zeros, shape)
        x = Conv(self.features, self.window, self.stride, padding=(self.window - 1) // 2)(x)
        return instance_norm(x) * scale + offset


class Generator(nn.Module):
    """A U-Net with residual blocks, which adds a change to its input. The change starts at zero.

    A value outside the window is read as the window's edge, and is never moved further out.
    """

    classes: int
    width: int
    blocks: int

    @nn.compact
    def __call__(self, slices: jax.Array, wanted: jax.Array) -> jax.Array:
        one_hot = jax.nn.one_hot(wanted, self.classes)[:, None, None]

        def layer(x: jax.Array, times_width: int, window: int, stride: int = 1) -> jax.Array:
            return ClassConv(times_width * self.width, window, stride)(x, one_hot)

        x = pad_to_multiple(slices.clip(0, 1), 4)
        x = jnp.concatenate([x, jnp.broadcast_to(one_hot, (*x.shape[:-1], self.classes))], -1)
        whole = nn.relu(layer(x, 1, 7))
        half = nn.relu(layer(whole, 2, 4, stride=2))
        x = nn.relu(layer(half, 4, 4, stride=2))
        for _ in range(self.blocks):
            x += layer(nn.relu(layer(x, 4, 3)), 4, 3)
        for times_width, skip in ((2, half), (1, whole)):
            x = nn.relu(layer(jnp.concatenate([x.repeat(2, 1).repeat(2, 2), skip], -1), times_width, 3))
        kernel = self.param("last", nn.initializers.zeros, (7, 7, self.width, 1))
        change = jnp.tanh(conv(x, kernel, (1, 1), [(3, 3)] * 2))[:, : slices.shape[1], : slices.shape[2]]
        low, high = jax.lax.stop_gradient((jnp.minimum(slices, 0), jnp.maximum(slices, 1)))
        return jnp.clip(slices + change, low, high)


class Discriminator(nn.Module):
    """Gives a score for each patch, where 1 means real, and each slice's class logits."""

    classes: int
    width: int

    @nn.compact
    def __call__(self, slices: jax.Array) -> tuple[jax.Array, jax.Array]:
        # Lesions are faint and nothing here normalises, so the input and weights are scaled to keep them.
        x = pad_to_multiple((slices - _LUNG) / _CONTRAST, 16)
        for number in range(4):
            shape = 4, 4, x.shape[-1], self.width << number
            kernel = self.param(f"kernel{number}", nn.initializers.he_uniform(), shape)
            bias = self.param(f"bias{number}", nn.initializers.zeros, shape[-1:])
            x = nn.leaky_relu(conv(x, kernel, (2, 2), [(1, 1)] * 2) + bias, 0.2)
        return Conv(1, 3, use_bias=True)(x), Dense(self.classes)(x.mean((1, 2)))
