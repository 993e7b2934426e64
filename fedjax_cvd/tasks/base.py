"""The contract of a task."""

import abc
import dataclasses
from collections.abc import Mapping
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

Arrays = Mapping[str, np.ndarray]


class Batch(NamedTuple):
    """Examples on the device.

    Attributes:
        inputs: Scaled float32, channels last.
        mask: True for real rows, which come first. The others repeat a real example and must count nowhere.
        annotated: For segmentation, `(batch, classes)`: the classes that each mask marks.
    """

    inputs: jax.Array
    targets: jax.Array
    mask: jax.Array
    annotated: jax.Array | None = None


@dataclasses.dataclass(frozen=True)
class Task(abc.ABC):
    """A subclass's keyword-only fields are its settings.

    Scoring has three steps. `outputs` runs on the device and keeps what is small. `measure` runs once per
    evaluation on the host, and `scores` pools its result over any subset of examples: a site or a subgroup.
    On the host, arrays that depend on a model are `(runs, examples, ...)`, and `truth` holds the
    federation's arrays other than `inputs`, as `(examples, ...)`, with each example's `site` number.

    Attributes:
        headline: The metrics that tables show. The first ranks runs, and higher is better.
    """

    classes: int
    headline: ClassVar[tuple[str, ...]]

    @property
    def logits(self) -> int:
        """The length of a model's last axis."""
        return self.classes

    @abc.abstractmethod
    def mean_loss(self, logits: jax.Array, batch: Batch) -> jax.Array:
        """The mean over the batch's real rows; zero if it has none."""

    def outputs(self, logits: jax.Array, batch: Batch) -> dict[str, jax.Array]:
        """What scoring needs of each example. A non-finite value marks the run as diverged."""
        return {"logits": logits}

    @abc.abstractmethod
    def constant_outputs(self, train: Arrays, truth: Arrays) -> dict[str, np.ndarray]:
        """`outputs` on `truth`, as one run, of the best predictor on `train` that ignores its input."""

    def measure(self, outputs: Arrays, truth: Arrays) -> Arrays:
        """Costly per-example quantities that several subsets share."""
        return outputs

    @abc.abstractmethod
    def scores(self, measured: Arrays, truth: Arrays) -> dict[str, np.ndarray]:
        """Each metric as `(runs,)`. NaN means that it is undefined on these examples."""

    @abc.abstractmethod
    def label_scores(self, measured: Arrays, truth: Arrays) -> dict[str, np.ndarray]:
        """Each per-label metric as `(runs, classes)`."""

    @abc.abstractmethod
    def predictions(self, logits: np.ndarray) -> np.ndarray:
        """What `predict` gives a user: `(examples, classes)` probabilities, or masks."""


def masked_mean(values: jax.Array, mask: jax.Array) -> jax.Array:
    """The mean of `values` where `mask`, of the same shape, is true; zero if it never is."""
    return jnp.where(mask, values, 0).sum() / jnp.maximum(mask.sum(), 1)
