"""Jobs that share their programs, models in one vector, and traces that are kept between commands."""

import dataclasses

import jax
import numpy as np
import optax
import pytest

import fedjax_cvd as fc
from fedjax_cvd.engine import kept_traces, programs
from fedjax_cvd.sweep.planning import bundles, footprint, planner
from fedjax_cvd.sweep.running import signatures
from fedjax_cvd.sweep.running.bundle import Bundle
from fedjax_cvd.sweep.running.compiled import Compiled, fitting
from fedjax_cvd.workdir import checkpoints
from tests.sweep import toy

GRID = {"algorithm": "local,scaffold,rescaled", "validation": 0.2, "seeds": "1,2"}


def plan(**settings):
    return fc.plan_sweep(**{"data": toy.federation(), **toy.USUAL, **settings})


def rescaled(trainer):
    """FedAvg with each tensor's change scaled to a length of 0.1, which one vector would get wrong."""

    def server_update(old, new, round):
        moved = jax.tree.map(
            lambda x: 0.1 * x / jax.numpy.linalg.norm(x), optax.tree.sub(new.params, old.params)
        )
        return new._replace(params=optax.tree.add(old.params, moved))

    def client_update(model, state, client, key):
        fit = trainer.train(model, client, key)
        return fit.model, state, fit

    return fc.Algorithm(client_update=client_update, server_update=server_update)


def saved_shapes(workdir):
    return sorted(
        sorted((name, x.shape) for name, x in checkpoints.load(folder).items() if not name.startswith("best"))
        for folder in (workdir / "checkpoints").iterdir()
    )


def test_runs_in_a_bundle_and_in_one_vector_equal_those_alone_and_resume(tmp_path, monkeypatch):
    fc.register_algorithm("rescaled")(rescaled)
    with monkeypatch.context() as patch:
        patch.setattr(bundles, "_MOST_TENSORS", 0)
        patch.setattr(planner, "_MANY_STEPS", 0)
        toy.sweep(tmp_path / "alone", **GRID, rounds=2)
        alone = toy.sweep(tmp_path / "alone", **GRID)
    toy.sweep(tmp_path / "together", **GRID, rounds=2)
    together = toy.sweep(tmp_path / "together", **GRID)
    assert (alone.manifest["programs"], together.manifest["programs"]) == (3, 1)
    assert [job["layout"]["packed"] for job in together.manifest["plan"]] == [True, True, False]
    assert not any(job["layout"]["packed"] for job in alone.manifest["plan"])
    toy.assert_close(toy.scores(alone), toy.scores(together))
    assert saved_shapes(tmp_path / "alone") == saved_shapes(tmp_path / "together")


def test_jobs_in_a_bundle_may_place_their_clients_states_differently(tmp_path, monkeypatch):
    monkeypatch.setattr(footprint.Footprint, "is_tiny", False)
    settings = {"data": toy.federation(sites={"north": 40, "south": 40}), "algorithm": "fedavg,local"}
    together = toy.sweep(tmp_path / "together", **settings)
    assert together.manifest["programs"] == 1
    assert {job["layout"]["sharded_clients"] for job in together.manifest["plan"]} == {True, False}
    looped = toy.sweep(tmp_path / "looped", **settings, execution="loop")
    toy.assert_close(toy.scores(together), toy.scores(looped))


def test_each_network_gets_one_program_for_all_methods_and_optimisers():
    found = plan(algorithm="fedavg,fedsam,scaffold", optimizer="sgd,adam", model="logistic,mlp")
    assert (len(found.jobs), found.programs) == (12, 2)
    for bundle in bundles.bundles_of(found.jobs):
        assert len({job.group.network for job in bundle}) == 1


def test_networks_whose_outputs_differ_by_a_setting_of_the_task_are_not_bundled():
    rng = np.random.default_rng(0)
    inputs, events, times = rng.normal(size=(60, 3)), rng.integers(2, size=60), rng.uniform(1, 9, 60)
    data = fc.Federation.from_arrays(inputs, events, times=times, simulated=True)
    assert plan(data=data, set={"survival.intervals": "3,4"}).programs == 2


def test_a_job_whose_state_dwarfs_its_round_is_compiled_alone():
    jobs = plan(algorithm="fedavg,scaffold,fedprox").jobs
    heavy = dataclasses.replace(jobs[1].problem.footprint, state=10**9)
    jobs[1] = dataclasses.replace(jobs[1], problem=dataclasses.replace(jobs[1].problem, footprint=heavy))
    assert bundles.bundles_of(jobs) == [[jobs[0], jobs[2]], [jobs[1]]]


def test_a_job_leaves_a_bundle_that_needs_too_much_memory_and_keeps_its_layout(monkeypatch):
    jobs = plan(algorithm="fedavg,fedprox").jobs
    monkeypatch.setattr(Bundle, "memory", lambda bundle: 1e15 * (len(bundle.jobs) - 1))
    assert fitting(Compiled(jobs[0], Bundle(jobs))).bundle.jobs == [jobs[0]]


@pytest.mark.slow
def test_a_second_sweep_of_one_structure_traces_no_round_and_mends_a_damaged_trace(tmp_path, monkeypatch):
    monkeypatch.setattr(kept_traces, "_folder", lambda: tmp_path)
    traced, run_round = [], programs.run_round
    monkeypatch.setattr(programs, "run_round", lambda *args: traced.append(1) or run_round(*args))
    first = toy.sweep(tmp_path / "first", lr=0.5, seeds=3)
    toy.sweep(tmp_path / "other", lr=0.1, seeds=4, rounds=5)
    assert len(traced) == 1
    for entry in tmp_path.glob("*-cache"):
        entry.write_bytes(entry.read_bytes()[:-9] + b"damaged!!")
    again = toy.sweep(tmp_path / "again", lr=0.5, seeds=3)
    toy.sweep(tmp_path / "last", lr=0.5, seeds=3)
    assert len(traced) == 2
    assert toy.scores(first).equals(toy.scores(again))


@pytest.mark.parametrize(
    "change",
    [
        {"algorithm": "fedprox"},
        {"optimizer": "adam"},
        {"batch_size": 4},
        {"local_epochs": 2},
        {"clip_norm": 1},
        {"precision": "bfloat16"},
        {"clients_per_round": 2},
        {"aggregator": "median"},
        {"model": "mlp"},
        {"execution": "vmap"},
        {"data": toy.federation(sites={"north": 50, "west": 25, "=east": 6})},
    ],
    ids=lambda change: next(iter(change)),
)
def test_whatever_changes_a_program_changes_its_name(change):
    assert signatures.identity_of(plan(**change).jobs) != signatures.identity_of(plan().jobs)


def test_a_trace_is_never_kept_where_it_may_hold_a_users_code():
    fc.register_algorithm("rescaled")(rescaled)
    assert signatures.identity_of(plan(algorithm="fedavg,rescaled").jobs) is None
    assert signatures.identity_of(plan().jobs) is not None
    fc.register_model("mine")(lambda input_shape, outputs: fc.layers.Dense(outputs))
    assert signatures.identity_of(plan(algorithm="fedsm", set={"fedsm.selector": "mine"}).jobs) is None


def test_another_setting_of_jax_or_other_code_finds_no_earlier_trace(tmp_path, monkeypatch):
    monkeypatch.setattr(kept_traces, "_folder", lambda: tmp_path)

    def kept(value):
        return kept_traces.remembered("name", lambda: (value, b"\n"))

    assert (kept(1), kept(2)) == ((1, b"\n"), (1, b"\n"))
    with jax.default_matmul_precision("bfloat16"):
        assert kept(3)[0] == 3
    monkeypatch.setattr(kept_traces, "_CODE", "edited")
    assert kept(4)[0] == 4
