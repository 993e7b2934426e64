"""Dense networks, for tables or any flattened input."""

from typing import Annotated, Literal

import flax.linen as nn
import jax

from fedjax_cvd.models.layers import BatchNorm, Dense, Shape, layer_norm
from fedjax_cvd.settings import About


class MLP(nn.Module):
    outputs: int
    hidden: tuple[int, ...] = ()
    norm: str = "none"

    @nn.compact
    def __call__(self, x: jax.Array, mask: jax.Array, train: bool) -> jax.Array:
        x = x.reshape(len(x), -1)
        for width in self.hidden:
            x = Dense(width)(x)
            if self.norm == "batch":
                x = BatchNorm()(x, mask, train)
            elif self.norm == "layer":
                x = layer_norm(x)
            x = nn.relu(x)
        return Dense(self.outputs)(x)


def logistic(input_shape: Shape, outputs: int) -> nn.Module:
    """Logistic regression; multinomial when there are several classes."""
    return MLP(outputs)


def mlp(
    input_shape: Shape,
    outputs: int,
    *,
    width: Annotated[int, About("units in the first hidden layer; the second has half", at_least=2)] = 64,
    norm: Annotated[Literal["none", "batch", "layer"], About("normalisation before each ReLU")] = "none",
) -> nn.Module:
    """Two hidden ReLU layers."""
    return MLP(outputs, (width, width // 2), norm)
