"""What a classifier sees of a scan: a cap on intensity, a few slices, and a crop that is resized back."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import lax

_CAP = 0.8
# In pixels of the study's slices.
_SIDE = 256
_TRAINING_CROP, _SCORING_CROP = 140, 156
_CORNER, _SHIFTS = 50, 16


@dataclasses.dataclass(frozen=True)
class Framing:
    """`zoom` is the size of the result's slices over that of the stored ones."""

    slices: int
    crop: bool
    zoom: float = 1

    def __call__(self, scans: jax.Array, key: jax.Array | None) -> jax.Array:
        """Frames `(batch, depth, height, width, 1)`: with a key at random, each scan by its own draws."""
        if key is None:
            return jax.vmap(self._centred)(scans[..., 0])[..., None]
        return jax.vmap(self._drawn)(scans[..., 0], jax.random.uniform(key, (len(scans), 4)))[..., None]

    def _centred(self, scan: jax.Array) -> jax.Array:
        return self._view(scan, 0.5, jnp.full(2, _CORNER), _SCORING_CROP)

    def _drawn(self, scan: jax.Array, draws: jax.Array) -> jax.Array:
        corner = _CORNER + jnp.floor(_SHIFTS * draws[1:3])
        return self._view(scan, draws[0], corner, _TRAINING_CROP, draws[3] < 0.5)

    def _view(
        self,
        scan: jax.Array,
        offset: float | jax.Array,
        corner: jax.Array,
        side: int,
        flip: jax.Array | None = None,
    ) -> jax.Array:
        depth, height, width = scan.shape
        if self.slices < depth:  # ⌊(k + u)Z / slices⌋ in integers, where rounding cannot reach Z.
            scan = scan[(jnp.arange(self.slices) * depth + jnp.int32(offset * depth)) // self.slices]
        scan = jnp.clip(scan, 0, _CAP)
        if not self.crop and self.zoom == 1:
            return scan if flip is None else jnp.where(flip, scan[..., ::-1], scan)
        if not self.crop:
            corner, side = jnp.zeros(2), _SIDE
        down, across = (
            self._interpolation(length, start, side).astype(scan.dtype)
            for length, start in zip((height, width), corner, strict=True)
        )
        if flip is not None:
            across = jnp.where(flip, across[::-1], across)
        return jnp.einsum("dhw,ih,jw->dij", scan, down, across, precision=lax.Precision.HIGHEST)

    def _interpolation(self, length: int, start: jax.Array, side: int) -> jax.Array:
        """The `(outputs, length)` matrix that cuts one axis and resizes it linearly."""
        outputs, first, span = round(length * self.zoom), start * length / _SIDE, side * length / _SIDE
        places = jnp.clip((jnp.arange(outputs) + 0.5) * span / outputs - 0.5, 0, max(span - 1, 0)) + first
        return jnp.maximum(1 - jnp.abs(places[:, None] - jnp.arange(length)), 0)
