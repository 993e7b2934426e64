"""Sheller et al. (2019), "Multi-institutional deep learning modeling without sharing patient data"."""

from typing import Annotated, Literal, NamedTuple

import jax
import jax.numpy as jnp

from fedjax_cvd.algos import aggregators
from fedjax_cvd.algos.client import Client, Memory
from fedjax_cvd.algos.contract import FEDERATION_SETTINGS, Algorithm, Traits
from fedjax_cvd.algos.trainer import Fit, Trainer
from fedjax_cvd.models.network import Model
from fedjax_cvd.settings import About

Path = Annotated[
    Literal["listed", "small-to-large", "large-to-small", "random"],
    About("the order of the visits; a random one is drawn anew for each cycle"),
]


class Luggage(NamedTuple):
    model: Model
    memory: Memory


@Traits(ignores=(*FEDERATION_SETTINGS, "optimizer_state"))
def ciil(trainer: Trainer, *, path: Path = "listed") -> Algorithm:
    """One model travels from client to client in cycles, with its optimiser state. A round is one visit."""
    traveller = trainer.replace(keeps_optimizer=True)

    def client_update(
        luggage: Luggage, state: tuple, client: Client, key: jax.Array
    ) -> tuple[Luggage, tuple, Fit]:
        fit = traveller.train(luggage.model, client.replace(memory=luggage.memory), key)
        return Luggage(fit.model, fit.memory), state, fit._replace(memory=client.memory)

    def cohort(round: jax.Array, key: jax.Array, sizes: jax.Array) -> jax.Array:
        cycle, stop = jnp.divmod(round - 1, (sizes > 0).sum())
        ranks = {
            "listed": jnp.arange(len(sizes)),
            "small-to-large": sizes,
            "large-to-small": -sizes,
            "random": jax.random.uniform(jax.random.fold_in(key, cycle), sizes.shape),
        }
        return jnp.lexsort([ranks[path], sizes == 0])[stop][None]

    return Algorithm(
        client_update=client_update,
        server_update=lambda server, arrived, round: jax.tree.map(lambda x: x[0], arrived),
        init=lambda model, key: Luggage(model, traveller.blank_memory(model)),
        aggregator=aggregators.stacked,
        global_model=lambda luggage: luggage.model,
        cohort=cohort,
    )
