"""A dense layer, with a weight gradient for the tiny batches of small clients."""

import jax

from fedjax_cvd.models.ops.backend import on_cpu

_FEW_ROWS = 16


def dense(x: jax.Array, kernel: jax.Array, bias: jax.Array) -> jax.Array:
    """`x @ kernel + bias`, for `x` of shape `(rows, in)`."""
    return on_cpu(_few_rows if len(x) <= _FEW_ROWS else stock_dense, stock_dense, x, kernel, bias)


def stock_dense(x: jax.Array, kernel: jax.Array, bias: jax.Array) -> jax.Array:
    return x @ kernel + bias


def _backward(saved: tuple[jax.Array, jax.Array], dy: jax.Array) -> tuple[jax.Array, ...]:
    # As a product, this is a library call for each client, which costs more than its arithmetic. Written out
    # row by row, it fuses into the optimiser's update.
    x, kernel = saved
    return dy @ kernel.T, sum(a[:, None] * b for a, b in zip(x, dy, strict=True)), sum(dy)  # type: ignore[return-value]


_few_rows = jax.custom_vjp(stock_dense)
_few_rows.defvjp(lambda x, kernel, bias: (stock_dense(x, kernel, bias), (x, kernel)), _backward)
