"""A small convolutional classifier. GroupNorm keeps no statistics, so skewed clients cannot distort any."""

from typing import Annotated

import flax.linen as nn
import jax

from fedjax_cvd.errors import UserError
from fedjax_cvd.models.layers import Dense, Shape, fan_in_uniform, require_rank
from fedjax_cvd.models.ops.conv import conv
from fedjax_cvd.models.ops.group_norm import pooled_group_norm
from fedjax_cvd.settings import About


class Block(nn.Module):
    """A 3 x 3 convolution, GroupNorm, ReLU and a 2 x 2 max-pool. The last two commute."""

    width: int
    groups: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        initial, channels = fan_in_uniform(9 * x.shape[-1]), (self.width,)
        x = conv(x, self.param("kernel", initial, (3, 3, x.shape[-1], self.width)), (1, 1), [(1, 1)] * 2)
        bias = self.param("bias", initial, channels)
        scale = self.param("scale", nn.initializers.ones, channels)
        shift = self.param("shift", nn.initializers.zeros, channels)
        return nn.relu(pooled_group_norm(x, bias, scale, shift, self.groups))


class CNN(nn.Module):
    outputs: int
    widths: tuple[int, ...] = (32, 64)
    hidden: int = 128
    groups: int = 8

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        for width in self.widths:
            x = Block(width, self.groups)(x)
        x = nn.relu(Dense(self.hidden)(x.reshape(len(x), -1)))
        return Dense(self.outputs)(x)


def cnn(
    input_shape: Shape,
    outputs: int,
    *,
    width: Annotated[
        int, About("channels of the first layer, a multiple of 8", at_least=8, at_most=1024)
    ] = 32,
) -> nn.Module:
    """Two convolutions with GroupNorm and pooling, then a hidden layer: for small images."""
    require_rank(input_shape, 3)
    if min(input_shape[:-1]) < 4:
        raise UserError(f"it needs 4 pixels a side, not {input_shape[:-1]}")
    if width % CNN.groups:
        raise UserError(f"its width must be a multiple of {CNN.groups}, not {width}")
    return CNN(outputs, (width, 2 * width), 4 * width)
