"""FedCVD's ECG transformer: Natarajan et al. (2020), without the hand-made features."""

from typing import Annotated

import flax.linen as nn
import jax
import numpy as np

from fedjax_cvd.errors import UserError
from fedjax_cvd.models.layers import Conv, Dense, SelfAttention, Shape, layer_norm, require_rank
from fedjax_cvd.settings import About

_STEM = ((14, 3, 2), (14, 3, 0), (10, 2, 0), (10, 2, 0), (10, 1, 0), (10, 1, 0))  # Window, stride, padding.
_HEADS = 8
_DROPOUT = 0.1


def _positions(tokens: int, width: int) -> np.ndarray:
    """Sines on the even features and cosines on the odd ones."""
    angles = np.outer(np.arange(tokens), 10000.0 ** (-np.arange(0, width, 2) / width))
    return np.stack([np.sin(angles), np.cos(angles)], -1).reshape(tokens, width)


def _shortest_input() -> int:
    """The samples that the stem turns into one token."""
    length = 1
    for window, stride, padding in reversed(_STEM):
        length = (length - 1) * stride + window - 2 * padding
    return length


class EncoderLayer(nn.Module):
    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        drop, width = nn.Dropout(_DROPOUT, deterministic=not train), x.shape[-1]
        x = layer_norm(x + drop(SelfAttention(_HEADS, dropout=_DROPOUT, xavier=True)(x, train)))
        hidden = drop(nn.relu(Dense(8 * width, xavier=True)(x)))
        return layer_norm(x + drop(Dense(width, xavier=True)(hidden)))


class Transformer(nn.Module):
    outputs: int
    head_width: int
    width: int = 256
    layers: int = 8

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        for number, (window, stride, padding) in enumerate(_STEM):
            width = self.width if number else self.width // 2
            x = nn.relu(Conv(width, window, stride, padding, use_bias=True, xavier=True)(x))
        x = nn.Dropout(_DROPOUT, deterministic=not train)(x + _positions(*x.shape[1:]).astype(x.dtype))
        for _ in range(self.layers):
            x = EncoderLayer()(x, train)
        x = nn.relu(Dense(self.head_width, xavier=True)(x.mean(1)))
        return Dense(self.outputs, xavier=True)(x)


def transformer(
    input_shape: Shape,
    outputs: int,
    *,
    head_width: Annotated[int, About("hidden units before the output; FedCVD ran 20", at_least=1)] = 64,
) -> nn.Module:
    """The Fed-ECG benchmark's transformer for signals: six convolutions and eight encoder layers."""
    require_rank(input_shape, 2)
    if input_shape[0] < _shortest_input():
        raise UserError(f"it needs signals of at least {_shortest_input()} samples, not {input_shape[0]}")
    return Transformer(outputs, head_width)
