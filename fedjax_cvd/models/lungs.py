"""A rough lung field, so that a network trained on segmented lungs can work on whole chests."""

import jax
import jax.numpy as jnp

AIR = (-1024 + 1350) / 1500  # In the lung window, as all values here.
_TISSUE = (-300 + 1350) / 1500
_SMALLEST_BODY = 0.2  # The share of a slice that a chest wall encloses at least.


def lung_field(slices: jax.Array) -> jax.Array:
    """Of `(batch, height, width, 1)`: the air in the body, and what has such air before and behind it.

    A slice without a body is taken for segmented lungs, on a flat background like its corner.
    """
    tissue = slices > _TISSUE
    body = _between(tissue, 1) & _between(tissue, 2)
    whole_chest = body.mean((1, 2), keepdims=True) > _SMALLEST_BODY
    return jnp.where(whole_chest, _between(body & ~tissue, 1), slices != slices[:, :1, :1])


def _between(mask: jax.Array, axis: int) -> jax.Array:
    """The pixels that have some of the mask on both sides along an axis."""
    before, after = (jax.lax.cummax(mask.astype(jnp.int8), axis, reverse) for reverse in (False, True))
    return before * after > 0
