"""Heads over the codes z of all views, given as `(views, batch, latent)`."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from fedjax_cvd.models.autoencoder import unit
from fedjax_cvd.models.layers import Dense, layer_norm

_FEED_FORWARD, _DROPOUT = 256, 0.1


class Levels(NamedTuple):
    """Each view's unit features h and its soft assignment q."""

    features: jax.Array
    assignments: jax.Array


class ClusterHead(nn.Module):
    """MFLVC's projection and softmax layer, which the views share."""

    features: int
    clusters: int

    @nn.compact
    def __call__(self, z: jax.Array, mask: jax.Array, train: bool) -> Levels:
        return Levels(unit(Dense(self.features)(z)), nn.softmax(Dense(self.clusters)(z)))


class Fused(NamedTuple):
    """Each view's unit features h, each sample's unit consensus, and the attention between samples."""

    features: jax.Array
    consensus: jax.Array
    attention: jax.Array


class FusionHead(nn.Module):
    """GCFAgg's shared projection, and its one-head transformer layer whose tokens are the real rows."""

    features: int

    @nn.compact
    def __call__(self, z: jax.Array, mask: jax.Array, train: bool) -> Fused:
        x = jnp.concatenate(z, -1)
        drop, width = nn.Dropout(_DROPOUT, deterministic=not train), x.shape[-1]
        query, key, value = jnp.split(Dense(3 * width, xavier=True, name="attend")(x), 3, -1)
        attention = nn.softmax(query @ key.T * width**-0.5, where=mask)
        x = layer_norm(x + drop(Dense(width, name="mix")(drop(attention) @ value)))
        hidden = drop(nn.relu(Dense(_FEED_FORWARD, name="widen")(x)))
        x = layer_norm(x + drop(Dense(width, name="narrow")(hidden)))
        consensus = Dense(self.features, name="consensus")(x)
        return Fused(unit(Dense(self.features, name="projection")(z)), unit(consensus), attention)
