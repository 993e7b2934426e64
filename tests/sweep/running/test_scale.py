"""Other devices, hosts, shards and places for the data all give the rows of a plain sweep."""

import dataclasses
import os
import socket
import subprocess
import sys
import threading
import time

import jax
import numpy as np
import pytest

import fedjax_cvd as fc
from fedjax_cvd.engine import hardware
from fedjax_cvd.engine.layout import Layout
from fedjax_cvd.engine.streaming import Stream
from fedjax_cvd.sweep.planning import planner
from fedjax_cvd.sweep.running.estimate import training_seconds
from fedjax_cvd.tasks import TASKS
from tests.sweep import toy
from tests.sweep.config.test_pairings import problem

GRID = {"algorithm": "ditto", "lr": 0.3, "seeds": "1-5", "clients_per_round": 2}
PER_PIXEL = """
import fedjax_cvd as fc

fc.register_model("per-pixel")(lambda input_shape, outputs: fc.layers.Conv(outputs, 1))
"""


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return toy.scores(toy.sweep(tmp_path_factory.mktemp("plain"), **GRID))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return toy.federation().save(tmp_path_factory.mktemp("data")).path


def start(data, workdir, *flags, devices=1):
    given = {flag[2:].partition("=")[0] for flag in flags}
    settings = [f"--{name}={value}" for name, value in (toy.USUAL | GRID).items() if name not in given]
    command = [
        sys.executable,
        "-m",
        "fedjax_cvd",
        "sweep",
        f"--data={data}",
        f"--workdir={workdir}",
        *settings,
        *flags,
    ]
    return subprocess.Popen(
        command, env=os.environ | {"JAX_NUM_CPU_DEVICES": str(devices)}, stderr=subprocess.PIPE, text=True
    )


def start_pair(data, workdir, *flags, devices=1):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        cluster = f"--coordinator=127.0.0.1:{probe.getsockname()[1]}", "--processes=2"
    return [
        start(data, workdir, *flags, *cluster, f"--process_id={number}", devices=devices)
        for number in range(2)
    ]


def finish(*processes):
    try:
        for process in processes:
            errors = process.communicate(timeout=300)[1]
            assert process.returncode == 0, errors
    finally:
        for process in processes:
            process.kill()


def lay_out(monkeypatch, **changes):
    choose = planner.choose
    monkeypatch.setattr(planner, "choose", lambda problem: dataclasses.replace(choose(problem), **changes))


@pytest.mark.slow
def test_streamed_data_and_hosted_clients_with_a_stop_between(plain, tmp_path, monkeypatch):
    reads, read = [], Stream.__call__
    monkeypatch.setattr(Stream, "__call__", lambda self, *rows: reads.append(self) or read(self, *rows))
    with monkeypatch.context() as patch:
        lay_out(patch, streamed=True, resident_clients=2)
        toy.sweep(tmp_path, **GRID, time_limit=0)
    results = toy.sweep(tmp_path, **GRID)
    assert results.manifest["plan"][0]["layout"]["resident_clients"] == 2
    assert reads
    toy.assert_close(toy.scores(results), plain)
    assert (
        len(fc.predict(workdir=tmp_path, run=results.runs.run[0], input=toy.federation(), personal=True)[0])
        == 81
    )


@pytest.mark.slow
def test_clients_states_that_stay_on_their_devices(tmp_path, monkeypatch):
    grid = {"algorithm": "ditto", "data": toy.federation(sites={"a": 30, "b": 12, "c": 20, "d": 9})}
    whole = toy.scores(toy.sweep(tmp_path / "whole", **grid))
    lay_out(monkeypatch, client_devices=2, sharded_clients=True)
    toy.sweep(tmp_path / "split", **grid, time_limit=0)
    toy.assert_close(toy.scores(toy.sweep(tmp_path / "split", **grid)), whole)


@pytest.mark.slow
def test_algorithms_side_by_side_on_accelerators_with_a_stop_between(tmp_path, monkeypatch):
    grid = {"algorithm": "fedavg,local", "validation": 0.2}
    in_turn = toy.scores(toy.sweep(tmp_path / "in turn", **grid))
    monkeypatch.setattr(hardware, "detect", lambda memory: hardware.Hardware("gpu", 2, 1e9))
    stopped = toy.sweep(tmp_path / "beside", **grid, time_limit=0)
    assert stopped.runs["round"].tolist() == [1, 1]
    results = toy.sweep(tmp_path / "beside", **grid)
    assert [job["layout"]["first_device"] for job in results.manifest["plan"]] == [0, 1]
    toy.assert_close(toy.scores(results), in_turn)


@pytest.mark.slow
def test_a_compiler_that_runs_out_of_memory_leads_to_a_smaller_plan(plain, tmp_path, monkeypatch):
    compile, refused = jax.stages.Lowered.compile, []

    def short_of_memory(lowered, *options):
        if refused:
            return compile(lowered, *options)
        refused.append(lowered)
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Ran out of memory in memory space hbm.")

    (planned,) = fc.plan_sweep(data=toy.federation(), **toy.USUAL | GRID).jobs
    monkeypatch.setattr(jax.stages.Lowered, "compile", short_of_memory)
    results = toy.sweep(tmp_path, **GRID)
    assert Layout(**results.manifest["plan"][0]["layout"]).runs < planned.layout.runs
    toy.assert_close(toy.scores(results), plain)


@pytest.mark.slow
def test_tuning_takes_the_fastest_layout_and_a_resumed_sweep_keeps_it(plain, tmp_path, monkeypatch):
    (job,) = fc.plan_sweep(data=toy.federation(), **toy.USUAL | GRID).jobs
    rival, timed = dataclasses.replace(job.layout, run_width=1, run_loops=3, client_width=2), []

    def seconds(compiled):
        timed.append(compiled.job.layout)
        assert training_seconds(compiled) > 0
        return 1 if compiled.job.layout == rival else 2

    monkeypatch.setattr(planner, "candidates", lambda problem: [job.layout, rival])
    monkeypatch.setattr("fedjax_cvd.sweep.running.tuning.training_seconds", seconds)
    toy.sweep(tmp_path, **GRID, execution="tune", time_limit=0)
    results = toy.sweep(tmp_path, **GRID, execution="tune")
    assert (timed, Layout(**results.manifest["plan"][0]["layout"])) == ([job.layout, rival], rival)
    toy.assert_close(toy.scores(results), plain)


def test_a_stream_serves_the_batch_that_it_read_ahead():
    class Watched(np.ndarray):
        asked = threading.Semaphore(0)

        def __getitem__(self, rows):
            found = np.asarray(self)[rows]
            self.asked.release()
            return found

    array = np.arange(20.0).reshape(10, 2).view(Watched)
    stream, first, second = Stream(array), np.array([0, 3]), np.array([7, 1])
    np.testing.assert_array_equal(stream(first, second), [[0, 1], [6, 7]])
    assert array.asked.acquire(timeout=60) and array.asked.acquire(timeout=60)
    array[:] = -1
    np.testing.assert_array_equal(stream(second, None), [[14, 15], [2, 3]])


@pytest.mark.slow
def test_shards_join_and_the_missing_one_is_named(plain, tmp_path):
    toy.sweep(tmp_path, **GRID, shard="1/2")
    assert (fc.load_results(tmp_path).missing, fc.load_results(tmp_path).finished) == (
        ["shard-2-of-2"],
        False,
    )
    assert "shard-2-of-2" in fc.write_report(tmp_path).read_text()
    toy.sweep(tmp_path, **GRID, shard="0/2")
    joined = fc.load_results(tmp_path)
    assert (joined.finished, len(joined.baselines)) == (
        True,
        len(fc.load_results(tmp_path / "shard-1-of-2").baselines),
    )
    toy.assert_close(toy.scores(joined), plain)
    assert len(fc.predict(workdir=tmp_path, run=joined.runs.run[4], input=toy.federation())[0]) == 81
    with pytest.raises(fc.UserError, match="seeds was"):
        toy.sweep(tmp_path, **GRID | {"seeds": "0-5"}, shard="1/2")


def test_a_truncated_checkpoint_is_recomputed(plain, tmp_path, caplog):
    toy.sweep(tmp_path, **GRID, time_limit=0)
    for file in (tmp_path / "checkpoints").rglob("d/*"):
        file.write_bytes(file.read_bytes()[:20])
    toy.assert_close(toy.scores(toy.sweep(tmp_path, **GRID)), plain)
    assert "missing or damaged" in caplog.text


def test_a_folder_that_cannot_be_written_gets_a_message(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(fc.UserError, match="cannot be written"):
        toy.sweep(tmp_path / "file" / "runs")


@pytest.mark.slow
def test_two_processes(plain, data, tmp_path):
    finish(*start_pair(data, tmp_path))
    results = fc.load_results(tmp_path)
    assert (results.manifest["device_count"], results.manifest["process_count"]) == (2, 2)
    toy.assert_close(toy.scores(results), plain)


@pytest.mark.slow
@pytest.mark.parametrize("task", list(TASKS))
def test_two_processes_finish_each_task_with_its_report_and_artefacts(task, tmp_path):
    (tmp_path / "own.py").write_text(PER_PIXEL)
    flags = {
        "segmentation": [f"--plugin={tmp_path / 'own.py'}", "--model=per-pixel"],
        "clustering": ["--model=autoencoder", "--set=autoencoder.width=4", "--set=hfmvc.pretrain_epochs=1"],
    }.get(task, [])
    flags.append("--algorithm=hfmvc" if task == "clustering" else "--algorithm=fedavg")
    data = problem(task)["data"].save(tmp_path / "data").path
    finish(
        *start_pair(data, tmp_path / "runs", *flags, "--seeds=0,1", "--rounds=2", "--clients_per_round=none")
    )
    assert fc.load_results(tmp_path / "runs").finished and list(tmp_path.glob("runs/**/*.html"))
    assert (tmp_path / "runs" / "contours.npz").exists() == (task == "segmentation")


@pytest.mark.slow
def test_two_processes_run_algorithms_side_by_side_and_resume(data, tmp_path):
    """The first algorithm has one device of the first host, and the second has some of both hosts'."""
    grid = {"algorithm": "local,fedavg", "seeds": "1", "set": "fedavg.lr=0.1,0.2,0.3", "validation": 0.2}
    flags = [f"--{name}={value}" for name, value in grid.items()]
    for limit in (["--time_limit=0"], []):
        finish(*start_pair(data, tmp_path / "pair", *flags, *limit, devices=2))
    results = fc.load_results(tmp_path / "pair")
    assert [job["layout"]["first_device"] for job in results.manifest["plan"]] == [0, 1]
    alone = toy.sweep(tmp_path / "alone", **GRID | grid | {"set": {"fedavg.lr": "0.1,0.2,0.3"}})
    toy.assert_close(toy.scores(results), toy.scores(alone))


@pytest.mark.slow
@pytest.mark.parametrize("counts", [(1,), (3,), (8,), (3, 8, 1)])
def test_any_number_of_devices_even_when_it_changes_midway(plain, data, tmp_path, counts):
    for count in counts:
        finish(start(data, tmp_path, *["--time_limit=0"] * (len(counts) > 1), devices=count))
        assert fc.load_results(tmp_path).manifest["device_count"] == count
    toy.assert_close(toy.scores(fc.load_results(tmp_path)), plain)


@pytest.mark.slow
@pytest.mark.parametrize("victim", [0, 1])
def test_killing_one_process_ends_the_other_and_no_row_is_lost_or_doubled(data, tmp_path, victim):
    rounds = "--rounds=400"
    finish(*start_pair(data, tmp_path / "pair", rounds, "--time_limit=0"))
    before = (tmp_path / "pair" / "progress.json").stat().st_mtime_ns
    pair = start_pair(data, tmp_path / "pair", rounds)
    while (tmp_path / "pair" / "progress.json").stat().st_mtime_ns == before and pair[0].poll() is None:
        time.sleep(0.05)
    time.sleep(3)
    pair[victim].kill()
    try:
        for process in pair:
            process.communicate(timeout=120)
            assert process.returncode != 0
    finally:
        pair[1 - victim].kill()
    finish(*start_pair(data, tmp_path / "pair", rounds))
    whole = toy.sweep(tmp_path / "whole", **GRID, rounds=400)
    toy.assert_close(toy.scores(fc.load_results(tmp_path / "pair")), toy.scores(whole))
