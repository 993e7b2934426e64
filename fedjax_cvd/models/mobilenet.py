"""MobileNetV2 (Sandler et al., 2018) at width 1."""

import flax.linen as nn
import jax

from fedjax_cvd.models.backbone import Backbone, Pretrained, Size, require_images
from fedjax_cvd.models.layers import BatchNorm, Conv, Dense, Shape, fan_in_uniform
from fedjax_cvd.models.ops.depthwise import depthwise_conv

# Each stage's width, blocks and first stride.
_STAGES = ((16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1))
_EXPANSION = 6


class Depthwise(nn.Module):
    stride: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        return depthwise_conv(x, self.param("kernel", fan_in_uniform(9), (3, 3, 1, x.shape[-1])), self.stride)


class Block(nn.Module):
    """An inverted residual: expand, filter each channel, and project with no activation."""

    width: int
    stride: int
    expands: bool

    @nn.compact
    def __call__(self, x: jax.Array, mask: jax.Array, train: bool) -> jax.Array:
        layers: list[nn.Module] = [Conv(_EXPANSION * x.shape[-1], 1, name="conv_pw")] if self.expands else []
        layers.append(Depthwise(self.stride, name="conv_dw"))
        layers.append(Conv(self.width, 1, name="conv_pwl" if self.expands else "conv_pw"))
        y = x
        for number, layer in enumerate(layers, 1):
            y = BatchNorm(name=f"bn{number}")(layer(y), mask, train)
            if number < len(layers):
                y = nn.relu6(y)
        return x + y if self.stride == 1 and x.shape[-1] == self.width else y


class MobileNetV2(Backbone):
    stages: tuple[tuple[int, int, int], ...] = _STAGES

    @nn.compact
    def __call__(self, x: jax.Array, mask: jax.Array, train: bool) -> jax.Array:
        x = Conv(32, 3, stride=2, name="conv_stem")(self.prepared(x))
        x = nn.relu6(BatchNorm(name="bn1")(x, mask, train))
        for stage, (width, blocks, stride) in enumerate(self.stages):
            for block in range(blocks):
                x = Block(width, 1 if block else stride, stage > 0, name=f"blocks.{stage}.{block}")(
                    x, mask, train
                )
        x = nn.relu6(BatchNorm(name="bn2")(Conv(1280, 1, name="conv_head")(x), mask, train))
        return Dense(self.outputs, name="classifier")(x.mean((1, 2)))


def mobilenetv2(
    input_shape: Shape, outputs: int, *, pretrained: Pretrained = None, size: Size = None
) -> nn.Module:
    """MobileNetV2 for images, with BatchNorm."""
    require_images(input_shape, pretrained)
    return MobileNetV2(outputs, size, pretrained)
