"""The heart-failure runs in FedJAX, with its own FedAvg."""

import importlib.metadata
import statistics
import time
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
import optax

from benchmarks.peers.work import Records, Run, Work

jax.tree_map = jax.tree.map  # type: ignore[attr-defined]  # FedJAX 0.0.17 uses this name, which JAX has dropped.

import fedjax  # noqa: E402


def measure(work: Mapping[str, Any], **_: Any) -> dict[str, Any]:
    """FedJAX compiles again for each learning rate. That is reported apart, and not counted against it."""
    asked = Work(**work)
    runs = list(asked.runs())
    first_rounds, seconds, losses = zip(*(_train(asked, run) for run in runs), strict=True)
    return {
        "version": importlib.metadata.version("fedjax"),
        "compile_seconds": first_rounds[0],
        "seconds": sum(seconds),
        "records": sum(map(asked.records, runs)),
        "loss": statistics.fmean(losses),
    }


def _loss(weights: list[jax.Array], batch: Mapping[str, Any], key: jax.Array | None = None) -> jax.Array:
    x = batch["inputs"]
    for kernel, bias in zip(weights[:-2:2], weights[1:-2:2], strict=True):
        x = jax.nn.relu(x @ kernel + bias)
    return optax.sigmoid_binary_cross_entropy((x @ weights[-2] + weights[-1])[:, 0], batch["targets"]).mean()


def _examples(records: Records) -> dict[str, np.ndarray]:
    return {"inputs": records.inputs, "targets": records.targets.astype(np.float32)}


def _train(work: Work, run: Run) -> tuple[float, float, float]:
    """The seconds of a first round that is thrown away, those of the run, and its test loss."""
    # A client's rows fit in one batch. FedJAX fills a batch by repeating rows, so a wider one would add work.
    width = max(len(records.inputs) for records in run.clients)
    assert width <= work.batch_size
    algorithm = fedjax.algorithms.fed_avg.federated_averaging(
        jax.grad(_loss),
        fedjax.optimizers.adam(run.lr),
        fedjax.optimizers.sgd(1.0),
        fedjax.ShuffleRepeatBatchHParams(width, num_epochs=None, num_steps=work.local_epochs, seed=0),
    )
    clients = [
        (b"%d" % number, fedjax.ClientDataset(_examples(records)), jax.random.PRNGKey(number))
        for number, records in enumerate(run.clients)
    ]

    def timed(rounds: int) -> tuple[float, float]:
        began, state = time.perf_counter(), algorithm.init(jax.device_put(run.weights))
        for _ in range(rounds):
            state, _ = algorithm.apply(state, clients)
        loss = float(_loss(state.params, _examples(run.test)))
        return time.perf_counter() - began, loss

    return timed(1)[0], *timed(work.rounds)
