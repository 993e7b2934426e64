"""ConvNeXt V2 (Woo et al., 2023) in its eight sizes."""

from collections.abc import Callable
from typing import Annotated

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from fedjax_cvd.models.backbone import Backbone, Pretrained, Size, require_images
from fedjax_cvd.models.layers import Shape
from fedjax_cvd.models.ops.conv import conv
from fedjax_cvd.models.ops.depthwise import depthwise_conv
from fedjax_cvd.settings import About

_EPSILON = 1e-6


def _dense(x: jax.Array, kernel: jax.Array) -> jax.Array:
    return (x.reshape(-1, len(kernel)) @ kernel).reshape(*x.shape[:-1], -1)


def _patches(x: jax.Array, kernel: jax.Array) -> jax.Array:
    return conv(x, kernel, kernel.shape[:2], [(0, 0)] * 2)


def _gelu(x: jax.Array) -> jax.Array:
    """The exact form. JAX's own goes through `erfc`, which is slower on the CPU."""
    return x * (0.5 + 0.5 * jax.lax.erf(x * 0.5**0.5))


class Linear(nn.Module):
    """`operation` with a kernel of `shape` that starts normal, and a bias that starts at zero."""

    operation: Callable[[jax.Array, jax.Array], jax.Array]
    shape: Shape

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        kernel = self.param("kernel", nn.initializers.normal(0.02), self.shape)
        return self.operation(x, kernel) + self.param("bias", nn.initializers.zeros, self.shape[-1:])


def _norm(x: jax.Array, name: str) -> jax.Array:
    return nn.LayerNorm(epsilon=_EPSILON, use_fast_variance=False, name=name)(x)


class GRN(nn.Module):
    """Global response normalisation: scales each channel by its norm over the image, relative to the mean."""

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        scale = self.param("scale", nn.initializers.zeros, x.shape[-1:])
        bias = self.param("bias", nn.initializers.zeros, x.shape[-1:])
        energy = (x * x).sum((1, 2), keepdims=True)
        norm = jnp.where(energy > 0, jnp.sqrt(jnp.where(energy > 0, energy, 1)), 0)  # √0 has no gradient.
        return x * (1 + scale * norm / (norm.mean(-1, keepdims=True) + _EPSILON)) + bias


class Block(nn.Module):
    drop_path: float

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        width = x.shape[-1]
        y = _norm(Linear(depthwise_conv, (7, 7, 1, width), name="conv_dw")(x), "norm")
        y = _gelu(Linear(_dense, (width, 4 * width), name="mlp.fc1")(y))
        y = Linear(_dense, (4 * width, width), name="mlp.fc2")(GRN(name="mlp.grn")(y))
        return x + nn.Dropout(self.drop_path, broadcast_dims=(1, 2, 3), deterministic=not train)(y)


class ConvNeXt(Backbone):
    width: int
    depths: tuple[int, ...]
    drop_path: float = 0

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        x, rates = self.prepared(x), iter(np.linspace(0, self.drop_path, sum(self.depths)).tolist())
        x = _norm(Linear(_patches, (4, 4, x.shape[-1], self.width), name="stem.0")(x), "stem.1")
        for stage, depth in enumerate(self.depths):
            if stage:
                x, width = _norm(x, f"stages.{stage}.downsample.0"), x.shape[-1]
                x = Linear(_patches, (2, 2, width, 2 * width), name=f"stages.{stage}.downsample.1")(x)
            for block in range(depth):
                x = Block(next(rates), name=f"stages.{stage}.blocks.{block}")(x, train)
        x = _norm(x.mean((1, 2)), "head.norm")
        return Linear(_dense, (x.shape[-1], self.outputs), name="head.fc")(x)


def _sized(width: int, depths: tuple[int, ...]) -> Callable[..., nn.Module]:
    def factory(
        input_shape: Shape,
        outputs: int,
        *,
        pretrained: Pretrained = None,
        size: Size = None,
        drop_path: Annotated[float, About("chance of skipping the last block", at_least=0, below=1)] = 0.0,
    ) -> nn.Module:
        require_images(input_shape, pretrained)
        return ConvNeXt(outputs, size, pretrained, width, depths, drop_path)

    factory.__doc__ = f"ConvNeXt V2 for images: {sum(depths)} blocks, at widths {width} to {8 * width}."
    return factory


atto = _sized(40, (2, 2, 6, 2))
femto = _sized(48, (2, 2, 6, 2))
pico = _sized(64, (2, 2, 6, 2))
nano = _sized(80, (2, 2, 8, 2))
tiny = _sized(96, (3, 3, 9, 3))
base = _sized(128, (3, 3, 27, 3))
large = _sized(192, (3, 3, 27, 3))
huge = _sized(352, (3, 3, 27, 3))
