"""Chooses between a CPU form and the stock form when a program is traced."""

from collections.abc import Callable

import jax


def on_cpu(fast: Callable[..., jax.Array], stock: Callable[..., jax.Array], *arrays: jax.Array) -> jax.Array:
    """`fast(*arrays)` in a program for the CPU, and `stock(*arrays)` in any other."""
    return (fast if jax.default_backend() == "cpu" else stock)(*arrays)
