"""Random orders that are computed one position at a time."""

import jax
import jax.numpy as jnp

_ROUNDS = 24


def shuffled(positions: jax.Array, count: jax.Array, key: jax.Array, epoch: jax.Array | int = 0) -> jax.Array:
    """Where a random permutation of `0 … count − 1` sends `positions`, which lie in that range.

    This is the swap-or-not shuffle of Hoang, Morris and Rogaway (2012). Unlike a sort of random numbers,
    it costs nothing for the positions that are not asked for, and it never sees a padded length.
    """
    size = jnp.maximum(count, 1).astype(jnp.uint32)
    words = jax.random.key_data(key)
    salt = _mix(words[0] ^ _mix(words[1] + jnp.asarray(epoch, jnp.uint32)))
    secrets = _mix(salt + jnp.arange(_ROUNDS, dtype=jnp.uint32) * jnp.uint32(0x9E3779B9))

    def swap_or_not(x: jax.Array, choice: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, None]:
        pivot, secret = choice
        partner = jnp.where(pivot >= x, pivot - x, pivot + size - x)
        return jnp.where(_mix(jnp.maximum(x, partner) ^ secret) & 1, partner, x), None

    choices = (secrets % size, _mix(~secrets))
    return jax.lax.scan(swap_or_not, positions.astype(jnp.uint32), choices)[0].astype(jnp.int32)


def _mix(x: jax.Array) -> jax.Array:
    """MurmurHash3's finaliser: each input bit flips each output bit half of the time."""
    x = (x ^ (x >> 16)) * jnp.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * jnp.uint32(0xC2B2AE35)
    return x ^ (x >> 16)
