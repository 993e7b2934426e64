"""What the ImageNet architectures share: their settings, the input that they expect, and timm's weights."""

import functools
from collections.abc import Callable
from typing import Annotated

import flax.linen as nn
import jax
import jax.numpy as jnp

from fedjax_cvd.errors import UserError
from fedjax_cvd.models import timm_weights
from fedjax_cvd.models.layers import Shape, require_rank
from fedjax_cvd.models.network import Tensors
from fedjax_cvd.settings import About

_STRIDE = 32
_IMAGENET_MEAN, _IMAGENET_SD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)

Size = Annotated[
    int | None,
    About("resize images to this side; none only enlarges sides under 32", at_least=_STRIDE, at_most=4096),
]
Pretrained = Annotated[
    str | None, About("initial weights in timm's layout: a hub name, or a safetensors file or its folder")
]


class Backbone(nn.Module):
    """A classifier whose layers, joined by dots, have timm's names."""

    outputs: int
    size: int | None
    pretrained: str | None

    @nn.nowrap
    def weight_loader(self) -> Callable[[Tensors], Tensors] | None:
        """See `Network.pretrained_shapes`."""
        return None if self.pretrained is None else functools.partial(timm_weights.load, self.pretrained)

    @nn.nowrap
    def prepared(self, x: jax.Array) -> jax.Array:
        """From pixels in [-1, 1] to the size and, for pretrained weights, the colours that are expected."""
        sides = [self.size or max(side, _STRIDE) for side in x.shape[1:3]]
        x = jax.image.resize(x, (len(x), *sides, x.shape[-1]), "bilinear")
        return x if self.pretrained is None else imagenet_colours((x + 1) / 2)


def imagenet_colours(x: jax.Array) -> jax.Array:
    """Standardises pixels in [0, 1]. A grey channel is broadcast to three."""
    return (x - jnp.array(_IMAGENET_MEAN, x.dtype)) / jnp.array(_IMAGENET_SD, x.dtype)


def require_images(input_shape: Shape, pretrained: str | None) -> None:
    require_rank(input_shape, 3)
    if pretrained is not None and input_shape[-1] not in (1, 3):
        raise UserError(f"pretrained weights take grey or RGB images, not {input_shape[-1]} channels")
