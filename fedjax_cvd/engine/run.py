"""One run as the device sees it: what is fixed when compiling, what is an argument, and what is carried."""

import dataclasses
import zlib
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from fedjax_cvd.algos.client import Client, Memory
from fedjax_cvd.algos.contract import Algorithm
from fedjax_cvd.algos.examples import Array, Examples
from fedjax_cvd.algos.trainer import Trainer
from fedjax_cvd.engine.randomness import key_of
from fedjax_cvd.models.network import Model, Tensors, Tree


@dataclasses.dataclass(frozen=True)
class Recipe:
    """What the runs of one program have in common.

    Attributes:
        build: Makes the trainer and the algorithm from a run's numbers.
        stage: Names this stage's random streams.
        cohort_size: The clients drawn in each round; `None` for all.
        batches: Each client's batches per epoch, if that is the same for all who have data.
        drift: Whether to measure how far local training moves the loss and the parameters.
    """

    build: Callable[[Mapping[str, Any]], tuple[Trainer, Algorithm]]
    stage: str = "main"
    cohort_size: int | None = None
    batches: int | None = None
    drift: bool = False


class Shards(NamedTuple):
    """Row numbers, padded to the longest in the program, and the parts of `Examples` that differ by run.

    Attributes:
        rows: `(clients, length)`: each client's `counts` training rows.
        eligible: The ids of the clients with data, then those of the others.
        held_out: The rows on which the global model is scored.
        owned: `(clients, length)`: the `owned_counts` rows on which each personal model is scored.
    """

    rows: Array
    counts: Array
    eligible: Array
    held_out: Array
    owned: Array
    owned_counts: Array
    annotated: Array | None = None
    scaler: Array | None = None
    extra: tuple[Array, Array, Array] | None = None


class Run(NamedTuple):
    """A run's arguments. `by_size` weighs clients by their examples, and not equally."""

    seed: Array
    numbers: Mapping[str, Array]
    by_size: Array
    shards: Shards

    def key(self, stream: str, *counters: jax.Array | int) -> jax.Array:
        """A key that depends on the seed, the stream's name and the counters, and on nothing else."""
        key = key_of(self.seed)
        for counter in (zlib.crc32(stream.encode()) >> 1, *counters):
            key = jax.random.fold_in(key, counter)
        return key

    def examples(self, data: Examples) -> Examples:
        return data._replace(
            annotated=self.shards.annotated, scaler=self.shards.scaler, extra=self.shards.extra
        )

    def client(
        self, recipe: Recipe, data: Examples, id: jax.Array, round: jax.Array, memory: Memory
    ) -> Client:
        counts = self.shards.counts
        weights = jnp.where(self.by_size, counts, counts > 0)
        return Client(
            id=id,
            round=round,
            weight=weights[id] / weights.sum(),
            rows=self.shards.rows[id],
            count=counts[id],
            examples=self.examples(data),
            memory=memory,
            batches=recipe.batches,
        )


class State(NamedTuple):
    """All that a run carries from round to round. Client trees have the client as their first axis.

    Attributes:
        tally: Sums of the rounds' diagnostics, and the number of `rounds` in them.
        losses: Each client's training loss in its last round; NaN until it has trained.
        resident: The ids of the clients whose states are here, if the others' are on the host.
    """

    server: Tree
    clients: Tree
    memory: Memory
    tally: dict[str, jax.Array]
    losses: jax.Array
    resident: jax.Array | None = None


def initial_state(
    recipe: Recipe,
    run: Run,
    model: Model | None = None,
    residents: int | None = None,
    pretrained: Tensors | None = None,
) -> State:
    """The state before round 1, from `model` or else from the seed's weights and the `pretrained` ones."""
    trainer, algorithm = recipe.build(run.numbers)
    if model is None:
        model = trainer.network.init(run.key("model"), pretrained)
    clients, memory = jax.tree.map(
        lambda x: jnp.broadcast_to(x, (residents or trainer.clients, *jnp.shape(x))),
        (algorithm.init_client(model), trainer.blank_memory(model)),
    )
    names = ["rounds", "loss", *["loss_drift", "parameter_drift"] * recipe.drift]
    state = State(
        server=algorithm.init(model, run.key("server")),
        clients=clients,
        memory=memory,
        tally={name: jnp.zeros(()) for name in names},
        losses=jnp.full(trainer.clients, jnp.nan),
        resident=jnp.arange(residents) if residents else None,
    )
    # Weakly typed leaves would change type in the first round, or on the way through a checkpoint.
    return jax.tree.map(lambda x: jax.lax.convert_element_type(x, jnp.result_type(x)), state)
