"""A small convolutional classifier. GroupNorm keeps no statistics, so skewed clients cannot distort any."""

import flax.linen as nn
import jax

from fedjax_cvd.errors import UserError
from fedjax_cvd.models.layers import Conv, Dense, Shape, require_rank
from fedjax_cvd.models.ops import norm
from fedjax_cvd.models.ops.pool import max_pool


class CNN(nn.Module):
    outputs: int
    widths: tuple[int, ...] = (32, 64)
    hidden: int = 128
    groups: int = 8

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        for width in self.widths:
            x = Conv(width, 3, use_bias=True)(x)
            x = nn.GroupNorm(self.groups, epsilon=norm.EPSILON)(x)
            x = nn.relu(max_pool(x, 2, stride=2))
        x = nn.relu(Dense(self.hidden)(x.reshape(len(x), -1)))
        return Dense(self.outputs)(x)


def cnn(input_shape: Shape, outputs: int) -> nn.Module:
    """Two convolutions with GroupNorm and pooling, then a hidden layer: for small images."""
    require_rank(input_shape, 3)
    if min(input_shape[:-1]) < 4:
        raise UserError(f"it needs 4 pixels a side, not {input_shape[:-1]}")
    return CNN(outputs)
