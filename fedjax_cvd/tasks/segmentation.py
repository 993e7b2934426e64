"""A class for every pixel, at sites that may annotate only some of the classes.

A fully labelled frame annotates every class. A partial frame annotates some structures and not the
background, so its other pixels mean only "none of those structures" (FedCVD's Maybe-BG).
"""

import dataclasses
from typing import Annotated, Literal

import chex
import jax
import jax.numpy as jnp
import numpy as np

from fedjax_cvd.settings import About
from fedjax_cvd.tasks import metrics, regions
from fedjax_cvd.tasks.base import Arrays, Batch, Task, masked_mean

_FRAMES_AT_ONCE = 256  # Bounds the host's working memory, whatever the size of the split.


def known_targets(batch: Batch) -> jax.Array:
    """The masks with each class that a frame does not annotate reset to 0.

    Stored masks may hold more than their site is meant to know, so never learn from `batch.targets` itself.
    """
    return jnp.where(_is_annotated(batch.targets, batch), batch.targets, 0)


def counted_pixels(batch: Batch) -> jax.Array:
    """`(batch, height, width)`: true at the pixels of real rows whose class is annotated."""
    return _is_annotated(known_targets(batch), batch) & batch.mask[:, None, None]


def pixel_loss(logits: jax.Array, targets: jax.Array, counted: jax.Array) -> jax.Array:
    """The mean cross-entropy over the counted pixels of the whole batch; zero if there are none."""
    chex.assert_equal_shape([targets, counted])
    return masked_mean(_surprise(logits, _one_hot(targets, logits.shape[-1])), counted)


def _one_hot(targets: jax.Array, classes: int) -> jax.Array:
    return targets[..., None] == jnp.arange(classes)


def _is_annotated(targets: jax.Array, batch: Batch) -> jax.Array:
    if batch.annotated is None:
        return jnp.ones(targets.shape, bool)
    return jax.vmap(lambda marked, mask: marked[mask.astype(jnp.int32)])(
        batch.annotated.astype(bool), targets
    )


def _surprise(logits: jax.Array, possible: jax.Array) -> jax.Array:
    """At each pixel, -log of the softmax probability of its possible classes together."""
    chex.assert_equal_shape([logits, possible])
    lowest = jnp.finfo(logits.dtype).min  # Not -inf, so that a pixel with no possible class has a gradient.
    return jax.nn.logsumexp(logits, -1) - jax.nn.logsumexp(jnp.where(possible, logits, lowest), -1)


@dataclasses.dataclass(frozen=True)
class Segmentation(Task):
    """Softmax cross-entropy over pixels, scored by Dice and Hausdorff distance.

    The losses differ only at a partial frame's unmarked pixels. `masked` leaves them out, `unmasked` takes
    them for background, and `marginal` asks for any class that the frame does not annotate.
    """

    _: dataclasses.KW_ONLY
    loss: Annotated[
        Literal["masked", "unmasked", "marginal"],
        About("a partial frame's unmarked pixels are ignored, background, or any class not annotated"),
    ] = "masked"
    headline = ("dice", "hausdorff")

    def mean_loss(self, logits: jax.Array, batch: Batch) -> jax.Array:
        return masked_mean(*self._pixel_terms(logits, batch))

    def outputs(self, logits: jax.Array, batch: Batch) -> dict[str, jax.Array]:
        terms, counted = self._pixel_terms(logits, batch)
        loss_sum = jnp.where(counted, terms, 0).sum((1, 2))
        return {
            "predicted": logits.argmax(-1).astype(self._class_type),
            "loss_sum": jnp.where(jnp.isfinite(logits).all((1, 2, 3)), loss_sum, jnp.nan),
            "loss_pixels": counted.sum((1, 2)),
        }

    def constant_outputs(self, train: Arrays, truth: Arrays) -> dict[str, np.ndarray]:
        def frame_outputs(
            logits: jax.Array, targets: jax.Array, annotated: jax.Array
        ) -> dict[str, jax.Array]:
            return self.outputs(
                logits[None], Batch(logits, targets[None], jnp.ones(1, bool), annotated[None])
            )

        every_frame = jax.jit(lambda logits, frames: jax.lax.map(lambda f: frame_outputs(logits, *f), frames))
        logits = np.log(self._class_counts(train) + 0.5).astype(np.float32)
        outputs = every_frame(logits, (np.asarray(truth["targets"]), np.asarray(truth["annotated"])))
        return {name: np.asarray(values).swapaxes(0, 1) for name, values in outputs.items()}

    def measure(self, outputs: Arrays, truth: Arrays) -> Arrays:
        parts = [
            self._measure_frames(
                outputs["predicted"][:, rows], truth["targets"][rows], truth["annotated"][rows]
            )
            for rows in _chunks(len(truth["targets"]))
        ]
        measured = {name: np.concatenate([part[name] for part in parts], 1) for name in parts[0]}
        return measured | {name: outputs[name] for name in ("loss_sum", "loss_pixels")}

    def scores(self, measured: Arrays, truth: Arrays) -> dict[str, np.ndarray]:
        dice, frames = regions.grouped_dice(measured["overlap"], measured["total"], truth["site"])
        frame_dice = metrics.ratio(2 * measured["overlap"], measured["total"])
        return {
            "loss": metrics.ratio(measured["loss_sum"].sum(1, float), measured["loss_pixels"].sum(1, float)),
            "dice": metrics.defined_mean(metrics.defined_mean(dice), frames),
            "dice_per_frame": metrics.defined_mean(metrics.defined_mean(frame_dice)),
            "hausdorff": metrics.defined_mean(metrics.defined_mean(measured["hausdorff"])),
            "empty_predictions": measured["empty"].sum((1, 2), float),
        }

    def label_scores(self, measured: Arrays, truth: Arrays) -> dict[str, np.ndarray]:
        dice, frames = regions.grouped_dice(measured["overlap"], measured["total"], truth["site"])
        return {"dice": metrics.defined_mean(dice.swapaxes(1, 2), frames)}

    def predictions(self, logits: np.ndarray) -> np.ndarray:
        return logits.argmax(-1).astype(self._class_type)

    @property
    def _class_type(self) -> np.dtype:
        return np.min_scalar_type(self.classes - 1)

    def _pixel_terms(self, logits: jax.Array, batch: Batch) -> tuple[jax.Array, jax.Array]:
        """Each pixel's loss, and whether it counts."""
        possible, counted = _one_hot(known_targets(batch), self.classes), counted_pixels(batch)
        if self.loss == "marginal" and batch.annotated is not None:
            possible = jnp.where(counted[..., None], possible, ~batch.annotated.astype(bool)[:, None, None])
        if self.loss != "masked":
            counted = jnp.broadcast_to(batch.mask[:, None, None], counted.shape)
        return _surprise(logits, possible), counted

    def _class_counts(self, train: Arrays) -> np.ndarray:
        """`(height, width, classes)`: the frames with each class at each pixel, had all been fully labelled.

        A structure's share is taken from the frames that annotate it, and the background gets the rest.
        """
        targets, annotated = train["targets"], np.asarray(train["annotated"], bool)
        counts = np.zeros((*targets.shape[1:], self.classes))
        for rows in _chunks(len(targets)):
            known = regions.keep_annotated(targets[rows], annotated[rows])
            for label in range(1, self.classes):
                counts[..., label] += (known == label).sum(0, np.uint16)
        counts *= len(targets) / np.maximum(annotated.sum(0), 1)
        counts[..., 0] = np.maximum(len(targets) - counts.sum(-1), 0)
        return counts

    def _measure_frames(self, predicted: np.ndarray, targets: np.ndarray, annotated: np.ndarray) -> Arrays:
        """Each quantity as `(runs, frames, classes)`, after erasing the classes that are not annotated."""
        annotated = annotated.astype(bool)
        scored = annotated & (np.arange(self.classes) > 0)
        known = regions.keep_annotated(targets, annotated)
        true_areas, true_outlines = regions.areas(known, self.classes), regions.outlines(known, self.classes)
        areas, overlap = np.zeros((2, len(predicted), *scored.shape), np.int64)
        distances = np.full(areas.shape, np.nan)
        for run, masks in enumerate(predicted):
            masks = regions.keep_annotated(masks, annotated)
            areas[run] = regions.areas(masks, self.classes)
            overlap[run] = regions.areas(masks * (masks == known), self.classes)
            outlines = regions.outlines(masks, self.classes)
            distances[run, scored] = [
                regions.hausdorff(outlines[region], true_outlines[region])
                for region in np.flatnonzero(scored)
            ]
        empty = scored & (areas == 0)
        return {"overlap": overlap, "total": areas + true_areas, "hausdorff": distances, "empty": empty}


def _chunks(frames: int) -> list[slice]:
    return [slice(start, start + _FRAMES_AT_ONCE) for start in range(0, max(frames, 1), _FRAMES_AT_ONCE)]
