"""One round of one run."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from fedjax_cvd.algos import aggregators
from fedjax_cvd.algos.client import Client
from fedjax_cvd.algos.contract import Algorithm, Round
from fedjax_cvd.algos.examples import Examples
from fedjax_cvd.algos.shuffle import shuffled
from fedjax_cvd.algos.trainer import Fit, Trainer
from fedjax_cvd.engine.layout import CLIENTS, Layout, padded, scan_groups, wide
from fedjax_cvd.engine.run import Recipe, Run, State
from fedjax_cvd.models.network import Tree


class _Visit(NamedTuple):
    """What a round keeps of each client, besides the terms that are added up on the way."""

    sent: jax.Array
    stacks: list[Tree]
    kept: Tree
    diagnostics: dict[str, jax.Array]


def play_round(
    recipe: Recipe, layout: Layout, data: Examples, run: Run, state: State, number: jax.Array
) -> State:
    trainer, algorithm = recipe.build(run.numbers)
    cohort = draw_cohort(recipe, algorithm, run, number) if state.resident is None else state.resident
    round_key = run.key(f"{recipe.stage}/clients", number)

    def visit(place: jax.Array) -> tuple[list[Tree], _Visit]:
        id, present = cohort[place], place >= 0
        row = id if state.resident is None else place
        own, memory = before = jax.tree.map(lambda x: x[row], (state.clients, state.memory))
        client = run.client(recipe, data, id, number, memory)
        client = client.replace(count=jnp.where(present, client.count, 0))
        received = algorithm.broadcast(state.server, id)
        message, own, fit = algorithm.client_update(received, own, client, jax.random.fold_in(round_key, id))
        sent = (fit.steps > 0) & (client.count > 0)
        parts = (
            *aggregators.terms(algorithm.aggregator, message, client.weight),
            _diagnose(recipe, trainer, client, fit),
        )
        sums, stacks, diagnostics = jax.tree.map(lambda x: jnp.where(sent, x, jnp.zeros_like(x)), parts)
        return sums, _Visit(sent, stacks, optax.tree.where(sent, (own, fit.memory), before), diagnostics)

    sums, visits = _over_clients(jax.jit(visit, inline=True), len(cohort), layout)
    aggregated = aggregators.finished(algorithm.aggregator, sums, visits.stacks)
    this_round = Round(number, run.key(f"{recipe.stage}/server", number), cohort, visits.sent)
    server = algorithm.server_update(state.server, aggregated, this_round)
    clients, memory = visits.kept
    if state.resident is None and (recipe.cohort_size or algorithm.cohort):
        clients, memory = jax.tree.map(
            lambda every, new: every.at[cohort].set(new, unique_indices=True),
            (state.clients, state.memory),
            visits.kept,
        )
    return state._replace(
        server=optax.tree.where(visits.sent.any(), server, state.server),
        clients=clients,
        memory=memory,
        tally=_tallied(state.tally, visits, run.shards.counts[cohort]),
        losses=state.losses.at[jnp.where(visits.sent, cohort, trainer.clients)].set(
            visits.diagnostics["loss"], mode="drop"
        ),
    )


def draw_cohort(recipe: Recipe, algorithm: Algorithm, run: Run, number: jax.Array) -> jax.Array:
    """The distinct clients of a round. Sampling is uniform over those that have data."""
    counts, key = run.shards.counts, run.key(f"{recipe.stage}/cohort")
    if algorithm.cohort is not None:
        return algorithm.cohort(number, key, counts)
    if recipe.cohort_size is None:
        return jnp.arange(len(counts))
    return run.shards.eligible[shuffled(jnp.arange(recipe.cohort_size), (counts > 0).sum(), key, number)]


def is_finite(state: State) -> jax.Array:
    leaves = jax.tree.leaves((state.server, state.tally))
    return jnp.array([jnp.isfinite(leaf).all() for leaf in leaves]).all()


def _over_clients(visit: jax.stages.Wrapped, count: int, layout: Layout) -> tuple[list[Tree], _Visit]:
    """The sum of the visits' terms, and the rest of each. A place of −1 fills the last group."""
    width, devices = layout.client_width, layout.client_devices
    places = padded(jnp.arange(count), width * devices, -1)
    if devices > 1:
        places = places.reshape(devices, -1)[jax.lax.axis_index(CLIENTS)]

    def group(totals: list[Tree], places: jax.Array) -> tuple[list[Tree], _Visit]:
        sums, visits = wide(visit, width)(places)
        return jax.tree.map(lambda total, x: total + x.sum(0, dtype=x.dtype), totals, sums), visits

    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(visit, places[0])[0])
    sums, visits = scan_groups(group, zeros, places, width)
    if devices > 1:
        sums, visits = jax.lax.psum(sums, CLIENTS), jax.lax.all_gather(visits, CLIENTS, tiled=True)
    return sums, jax.tree.map(lambda x: x[:count], visits)


def _diagnose(recipe: Recipe, trainer: Trainer, client: Client, fit: Fit) -> dict[str, jax.Array]:
    if not recipe.drift:
        return {"loss": fit.loss}
    return {
        "loss": fit.loss,
        "loss_drift": trainer.shard_loss(fit.model, client) - trainer.shard_loss(fit.start, client),
        "parameter_drift": optax.tree.norm(optax.tree.sub(fit.model.params, fit.start.params)),
    }


def _tallied(tally: dict[str, jax.Array], visits: _Visit, sizes: jax.Array) -> dict[str, jax.Array]:
    """Adds this round: its loss by the example, and its drifts by the client."""
    means = {"rounds": visits.sent.any()}
    for name, values in visits.diagnostics.items():
        weights = visits.sent * (sizes if name == "loss" else 1)
        means[name] = (weights * values).sum() / jnp.maximum(weights.sum(), 1)
    return {name: total + means[name] for name, total in tally.items()}
