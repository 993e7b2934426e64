"""Contrastive losses on unit vectors. A row outside `mask` is neither an anchor nor a negative."""

import chex
import jax
import jax.numpy as jnp

from fedjax_cvd.algos.optimizers import Number
from fedjax_cvd.tasks.base import masked_mean

_NEVER = -1e9  # A logit that adds nothing to a sum of exponentials, and is finite.


def feature_contrast(ours: jax.Array, theirs: jax.Array, mask: jax.Array, temperature: Number) -> jax.Array:
    """−1/2m Σ_j log(exp(r_j·r_j⁺/τ) / Σ_{k≠j} exp(r_j·r_k/τ)) over both matrices' rows r; j⁺ is j's twin."""
    chex.assert_equal_shape([ours, theirs])
    others = mask & ~jnp.eye(len(mask), dtype=bool)
    across = ours @ theirs.T / temperature

    def anchored(rows: jax.Array, across: jax.Array) -> jax.Array:
        within = jnp.where(others, rows @ rows.T / temperature, _NEVER)
        return jnp.logaddexp(
            jax.nn.logsumexp(within, 1), jax.nn.logsumexp(jnp.where(mask, across, _NEVER), 1)
        )

    positives = (ours * theirs).sum(1) / temperature
    return masked_mean((anchored(ours, across) + anchored(theirs, across.T)) / 2 - positives, mask)


def model_contrast(
    features: jax.Array, toward: jax.Array, away: jax.Array, mask: jax.Array, temperature: Number
) -> jax.Array:
    """1/m Σ_j log(1 + exp((h_j·h_j⁻ − h_j·h_j⁺)/τ)), as in MOON (Li et al., 2021)."""
    chex.assert_equal_shape([features, toward, away])
    return masked_mean(jax.nn.softplus((features * (away - toward)).sum(1) / temperature), mask)
