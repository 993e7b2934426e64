"""One label, one class of several, or any number of labels per example."""

import abc
from collections.abc import Callable

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax

from fedjax_cvd.tasks import metrics
from fedjax_cvd.tasks.base import Arrays, Batch, Task

_RAREST = 1e-7  # Keeps the constant predictor's logits finite for a label that training never shows.


def _sigmoid_loss(logits: jax.Array, bits: jax.Array, batch: Batch) -> jax.Array:
    chex.assert_equal_shape([logits, bits])
    return batch.mean(optax.sigmoid_binary_cross_entropy(logits, bits.astype(logits.dtype)).mean(-1))


def _repeated(logits: np.ndarray, truth: Arrays) -> dict[str, np.ndarray]:
    return {"logits": np.broadcast_to(logits, (1, len(truth["targets"]), len(logits)))}


def _log_odds(bits: np.ndarray) -> np.ndarray:
    rate = np.clip(bits.mean(0), _RAREST, 1 - _RAREST)
    return np.log(rate / (1 - rate))


class Multilabel(Task):
    """Binary cross-entropy, averaged over examples and labels. A label is predicted at probability 0.5.

    `map` is FedCVD's: a label without a positive among the scored examples counts as zero. `map_present`
    averages over the other labels only.
    """

    headline = ("map", "micro_f1")

    def mean_loss(self, logits: jax.Array, batch: Batch) -> jax.Array:
        return _sigmoid_loss(logits, batch.targets, batch)

    def constant_outputs(self, train: Arrays, truth: Arrays) -> dict[str, np.ndarray]:
        return _repeated(_log_odds(train["targets"]), truth)

    def scores(self, measured: Arrays, truth: Arrays) -> dict[str, np.ndarray]:
        logits, bits = measured["logits"].astype(float), truth["targets"].astype(bool)
        precisions = metrics.average_precision(logits.swapaxes(1, 2), bits.T)
        return {
            "loss": (np.logaddexp(0, logits) - bits * logits).mean((1, 2)),
            "micro_f1": metrics.f1(logits.reshape(len(logits), -1) >= 0, bits.ravel()),
            "map": np.nan_to_num(precisions).mean(-1),
            "map_present": metrics.defined_mean(precisions),
            "hamming_loss": ((logits >= 0) != bits).mean((1, 2)),
        }

    def label_scores(self, measured: Arrays, truth: Arrays) -> dict[str, np.ndarray]:
        logits, bits = measured["logits"].swapaxes(1, 2), truth["targets"].astype(bool).T
        return {
            "f1": metrics.f1(logits >= 0, bits),
            "average_precision": metrics.average_precision(logits, bits),
        }

    def predictions(self, logits: np.ndarray) -> np.ndarray:
        return metrics.sigmoid(logits.astype(float))


class _OneClassEach(Task):
    """Scores shared by the tasks in which an example has exactly one class."""

    headline = ("accuracy", "auc", "balanced_accuracy")

    @abc.abstractmethod
    def _class_logits(self, logits: np.ndarray) -> np.ndarray:
        """One logit per class."""

    def references(self, train: Arrays, truth: Arrays, inputs: Callable[[], np.ndarray]) -> dict[str, Arrays]:
        """`site-majority` knows each site's class mix: what recognising the scanner alone would score."""
        rules = super().references(train, truth, inputs)
        sites = np.unique(train["site"])
        if len(sites) < 2:
            return rules
        logits = np.array(rules["constant"]["logits"])
        for site in sites:
            own = self.constant_outputs({"targets": train["targets"][train["site"] == site]}, truth)
            logits[:, truth["site"] == site] = own["logits"][:, :1]
        return rules | {"site-majority": {"logits": logits}}

    def measure(self, outputs: Arrays, truth: Arrays) -> Arrays:
        logits = self._class_logits(outputs["logits"].astype(float))
        return {"log_probabilities": metrics.log_softmax(logits), "predicted": logits.argmax(-1)}

    def scores(self, measured: Arrays, truth: Arrays) -> dict[str, np.ndarray]:
        targets, log_probabilities = truth["targets"], measured["log_probabilities"]
        right, bits = measured["predicted"] == targets, self._bits(measured, truth)
        accuracy = right.mean(-1)
        low, high = metrics.wilson_interval(accuracy, len(targets))
        sites, site_of, sizes = np.unique(truth["site"], return_inverse=True, return_counts=True)
        by_site = {"site_mean_accuracy": right @ (1 / sizes[site_of]) / len(sites)} if len(sites) > 1 else {}
        return by_site | {
            "loss": -log_probabilities[:, np.arange(len(targets)), targets].mean(-1),
            "accuracy": accuracy,
            "accuracy_low": low,
            "accuracy_high": high,
            "balanced_accuracy": metrics.defined_mean(metrics.recall(*bits)),
            "weighted_f1": np.nan_to_num(metrics.f1(*bits)) @ bits[1].mean(-1),
        }

    def label_scores(self, measured: Arrays, truth: Arrays) -> dict[str, np.ndarray]:
        bits = self._bits(measured, truth)
        return {"f1": metrics.f1(*bits), "recall": metrics.recall(*bits)}

    def predictions(self, logits: np.ndarray) -> np.ndarray:
        return np.exp(metrics.log_softmax(self._class_logits(logits.astype(float))))

    def _bits(self, measured: Arrays, truth: Arrays) -> tuple[np.ndarray, np.ndarray]:
        classes = np.arange(self.classes)[:, None]
        return measured["predicted"][:, None] == classes, truth["targets"] == classes


class Multiclass(_OneClassEach):
    """Softmax cross-entropy. `auc` is the mean one-against-the-rest area over the classes that occur."""

    def mean_loss(self, logits: jax.Array, batch: Batch) -> jax.Array:
        chex.assert_shape(logits, (*batch.targets.shape, self.classes))
        return batch.mean(optax.softmax_cross_entropy(logits, jax.nn.one_hot(batch.targets, self.classes)))

    def constant_outputs(self, train: Arrays, truth: Arrays) -> dict[str, np.ndarray]:
        counts = np.bincount(train["targets"], minlength=self.classes)
        return _repeated(np.log(np.maximum(counts / counts.sum(), _RAREST)), truth)

    def scores(self, measured: Arrays, truth: Arrays) -> dict[str, np.ndarray]:
        areas = metrics.auc(measured["log_probabilities"].swapaxes(1, 2), self._bits(measured, truth)[1])
        return super().scores(measured, truth) | {"auc": metrics.defined_mean(areas)}

    def _class_logits(self, logits: np.ndarray) -> np.ndarray:
        return logits


class Binary(_OneClassEach):
    """Binary cross-entropy on one logit. The second label is predicted when it is positive."""

    @property
    def logits(self) -> int:
        return 1

    def mean_loss(self, logits: jax.Array, batch: Batch) -> jax.Array:
        return _sigmoid_loss(logits, jnp.expand_dims(batch.targets, 1), batch)

    def constant_outputs(self, train: Arrays, truth: Arrays) -> dict[str, np.ndarray]:
        return _repeated(_log_odds(train["targets"][:, None]), truth)

    def scores(self, measured: Arrays, truth: Arrays) -> dict[str, np.ndarray]:
        positive = truth["targets"] == 1
        return super().scores(measured, truth) | {
            "auc": metrics.auc(np.diff(measured["log_probabilities"])[..., 0], positive),
            "recall": metrics.recall(measured["predicted"] == 1, positive),
        }

    def _class_logits(self, logits: np.ndarray) -> np.ndarray:
        return np.concatenate([np.zeros_like(logits), logits], -1)
