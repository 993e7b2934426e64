"""The network that multi-view clustering gives each view."""

from typing import Annotated, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from fedjax_cvd.models.layers import Dense, Shape, require_rank
from fedjax_cvd.settings import About


class Codes(NamedTuple):
    """What a model for clustering returns in the place of logits: z, the unit vector h, and x̂."""

    latent: jax.Array
    features: jax.Array
    reconstruction: jax.Array


def unit(x: jax.Array) -> jax.Array:
    """x / max(‖x‖, 1e-12) along the last axis, with a finite gradient at zero."""
    return x * jax.lax.rsqrt(jnp.maximum(jnp.square(x).sum(-1, keepdims=True), 1e-24))


class Stack(nn.Module):
    widths: tuple[int, ...]

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        for width in self.widths[:-1]:
            x = nn.relu(Dense(width)(x))
        return Dense(self.widths[-1])(x)


class Autoencoder(nn.Module):
    hidden: tuple[int, ...]
    latent: int
    features: int

    @nn.compact
    def __call__(self, x: jax.Array) -> Codes:
        z = Stack((*self.hidden, self.latent), name="encoder")(x)
        reconstruction = Stack((*self.hidden[::-1], x.shape[-1]), name="decoder")(z)
        return Codes(z, unit(Dense(self.features, name="projection")(z)), reconstruction)


def autoencoder(
    input_shape: Shape,
    outputs: int,
    *,
    width: Annotated[
        int, About("units in the first two layers; the third has four times", at_least=1, at_most=10**4)
    ] = 500,
    latent: Annotated[int, About("the length of the code z", at_least=1, at_most=10**4)] = 512,
    features: Annotated[int, About("the length of its projection h", at_least=1, at_most=10**4)] = 128,
) -> nn.Module:
    """A dense autoencoder with a projection of its code, for clustering. Each view gets its own."""
    require_rank(input_shape, 1)
    return Autoencoder((width, width, 4 * width), latent, features)
