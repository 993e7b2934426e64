"""Chooses between a CPU form and the stock form when a program is traced."""

from collections.abc import Callable
from typing import Any

import jax


def on_cpu(fast: Callable[..., jax.Array], stock: Callable[..., jax.Array], *arguments: Any) -> jax.Array:
    """`fast(*arguments)` in a program for the CPU, and `stock(*arguments)` in any other."""
    return (fast if jax.default_backend() == "cpu" else stock)(*arguments)
