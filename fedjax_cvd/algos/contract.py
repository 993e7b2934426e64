"""What an algorithm is."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

import jax

from fedjax_cvd.algos import aggregators
from fedjax_cvd.algos.client import Client
from fedjax_cvd.algos.trainer import Fit
from fedjax_cvd.models.network import Model, Tree

F = TypeVar("F", bound=Callable[..., Any])
ClientUpdate = Callable[[Any, Any, Client, jax.Array], tuple[Any, Any, Fit]]


class Round(NamedTuple):
    """What the server knows of a round: its number, a key, the cohort's ids and which of them sent."""

    number: jax.Array
    key: jax.Array
    cohort: jax.Array
    sent: jax.Array


class Stage(NamedTuple):
    """Rounds of another algorithm, whose last global model the next stage starts from."""

    name: str
    algorithm: "Algorithm"
    rounds: int


@dataclasses.dataclass(frozen=True, kw_only=True)
class Algorithm:
    """Pure functions, written for one client of one run. The defaults are FedAvg's.

    Attributes:
        client_update: `(received, state, client, key) -> (message, state, fit)`.
        server_update: `(server, aggregated messages, round) -> server`. Skipped if no client sent anything.
        init: `(initial model, key) -> server`.
        init_client: `initial model -> state`. A client that sits out keeps its state.
        aggregator: An `Aggregator`, or a tree of them in the shape of the message's top levels.
        broadcast: `(server, client id) -> received`.
        global_model: `server -> Model`, or `None` if there is no shared model.
        predict: `(server, inputs) -> {suffix: logits}`, where scoring takes more than the global model.
            The empty suffix is the main result, and the others are scoring variants.
        personal_model: `(server, state, client) -> Model`, if each client has its own. It reads no examples.
        adapt: `(personal model, client, key) -> Model`: training that happens only just before scoring.
        cohort: `(round, the run's key, every client's size) -> ids`, in the place of random sampling.
        before: A stage that comes first.
    """

    client_update: ClientUpdate
    server_update: Callable[[Any, Any, Round], Any] = lambda server, aggregated, round: aggregated
    init: Callable[[Model, jax.Array], Any] = lambda model, key: model
    init_client: Callable[[Model], Any] = lambda model: ()
    aggregator: Tree = aggregators.mean
    broadcast: Callable[[Any, jax.Array], Any] = lambda server, client_id: server
    global_model: Callable[[Any], Model] | None = lambda server: server
    predict: Callable[[Any, jax.Array], dict[str, jax.Array]] | None = None
    personal_model: Callable[[Any, Any, Client], Model] | None = None
    adapt: Callable[[Model, Client, jax.Array], Model] | None = None
    cohort: Callable[[jax.Array, jax.Array, jax.Array], jax.Array] | None = None
    before: Stage | None = None


@dataclasses.dataclass(frozen=True)
class Traits:
    """Decorates a factory with what a sweep must know before it builds the algorithm.

    Attributes:
        pooled: It trains on the union of all shards, as one client.
        tasks: The only tasks that it suits; by default all.
        defaults: Its own defaults for shared settings.
        ignores: Shared settings that mean nothing to it, so that their axes do not multiply its runs.
    """

    pooled: bool = False
    tasks: tuple[str, ...] = ()
    defaults: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    ignores: tuple[str, ...] = ()

    def __call__(self, factory: F) -> F:
        factory.traits = self  # type: ignore[attr-defined]
        return factory


def traits_of(factory: Callable[..., Algorithm]) -> Traits:
    return getattr(factory, "traits", Traits())


FEDERATION_SETTINGS = ("weighting", "clients_per_round", "batch_norm")
"""What an algorithm that averages nothing ignores."""

OPTIMIZER_SETTINGS = ("optimizer", "optimizer_state", "weight_decay", "clip_norm")
"""What an algorithm with a step of its own ignores."""
