"""A limit to XLA's fusion on the CPU."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax

T = TypeVar("T")


def apart(function: Callable[..., T], *arguments: Any) -> T:
    """`function(*arguments)`, with its arguments and results written to memory.

    XLA otherwise fuses paddings, transposes and slices into one loop that computes them again for each of
    their users, and is too tangled to vectorise. It drops optimisation barriers before it fuses, but it does
    not fuse across a branch, and the barrier hides that this branch is always taken.
    """
    taken = jax.jit(function, inline=True)  # Traced once, for the shapes and for the branch.
    shapes = jax.eval_shape(taken, *arguments)
    always = lax.optimization_barrier(jnp.array(True))
    return lax.cond(always, taken, lambda *_: jax.tree.map(jnp.zeros_like, shapes), *arguments)
