import json
import os
import shutil
import signal
import subprocess
import sys
import time

import pytest

import fedjax_cvd as fc
from fedjax_cvd import files, lock
from fedjax_cvd.sweep.running import chunk, clock
from fedjax_cvd.workdir import checkpoints
from tests.sweep import toy

GRID = {"algorithm": "scaffold", "lr": "0.1,3e38", "seeds": "1,2", "clients_per_round": 2, "rounds": 4}


def contents(folder):
    return [(folder / name).read_text() for name in ("metrics.csv", "runs.csv", "baselines.csv")]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return toy.sweep(tmp_path_factory.mktemp("unbroken"), **GRID).path


@pytest.fixture
def finished(unbroken, tmp_path):
    return shutil.copytree(unbroken, tmp_path / "copy")


def test_a_sweep_stopped_after_every_round_equals_an_unbroken_one(unbroken, tmp_path):
    stops = [toy.sweep(tmp_path, **GRID, time_limit=0).finished for _ in range(4)]
    assert stops == [False, False, False, True]
    assert contents(tmp_path) == contents(unbroken)
    assert len(list((tmp_path / "checkpoints").iterdir())) == 1


@pytest.mark.parametrize(
    "module, name, call", [(checkpoints, "save", 2), (files, "write_json", 4), (files, "write_csv", 3)]
)
def test_a_full_disk_at_any_step_of_a_commit_loses_nothing(
    unbroken, tmp_path, monkeypatch, module, name, call
):
    original, calls = getattr(module, name), []

    def failing(*args):
        calls.append(name)
        if len(calls) == call:
            if module is checkpoints:
                original(*args)  # Its folder stays behind, and nothing names it.
            raise OSError(28, "No space left on device")
        original(*args)

    monkeypatch.setattr(clock.Clock, "checkpoint_due", True)
    monkeypatch.setattr(module, name, failing)
    with pytest.raises(fc.UserError, match="No space left on device"):
        toy.sweep(tmp_path, **GRID)
    toy.sweep(tmp_path, **GRID)
    assert contents(tmp_path) == contents(unbroken)


def test_ctrl_c_saves_the_running_round(unbroken, tmp_path, monkeypatch):
    train = chunk.Chunk.training
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(
            chunk.Chunk, "training", lambda *a, **k: signal.raise_signal(signal.SIGINT) or train(*a, **k)
        )
        toy.sweep(tmp_path, **GRID)
    assert list(fc.load_results(tmp_path).runs.query("status == 'stopped'")["round"][:2]) == [1, 1]
    toy.sweep(tmp_path, **GRID)
    assert contents(tmp_path) == contents(unbroken)


@pytest.mark.slow
def test_a_killed_process_resumes_to_the_rows_of_an_unbroken_one(tmp_path):
    grid, killed = GRID | {"rounds": 60}, tmp_path / "killed"
    data = toy.federation().save(tmp_path / "data").path
    script = (
        "import fedjax_cvd as fc, fedjax_cvd.sweep.running.clock as c; c.Clock.checkpoint_due = True;"
        f"fc.run_sweep(data={str(data)!r}, workdir={str(killed)!r}, **{toy.USUAL | grid})"
    )
    with subprocess.Popen([sys.executable, "-c", script]) as process:
        while process.poll() is None and not (killed / "checkpoints" / "000003").exists():
            time.sleep(0.002)
        process.send_signal(signal.SIGSTOP)
        try:
            with pytest.raises(fc.UserError, match=f"in use by process {process.pid}"):
                toy.sweep(killed, **grid)
        finally:
            process.kill()
    assert not fc.load_results(killed).finished
    assert contents(toy.sweep(killed, **grid).path) == contents(toy.sweep(tmp_path / "whole", **grid).path)


def test_more_seeds_and_values_train_only_the_new_runs(finished, monkeypatch):
    before, started, of = contents(finished)[0], [], chunk.Chunk.of
    monkeypatch.setattr(
        chunk.Chunk, "of", lambda compiled, slots: started.extend(filter(None, slots)) or of(compiled, slots)
    )
    results = toy.sweep(finished, **GRID | {"seeds": "1-4"})
    assert sorted(run.seed for run in started) == [3, 3, 4, 4]
    assert len(results.runs) == 8
    assert contents(finished)[0].startswith(before)


def test_more_rounds_carry_on_from_the_kept_states(finished, tmp_path):
    extended, whole = (
        toy.scores(toy.sweep(path, **GRID | {"rounds": 6})) for path in (finished, tmp_path / "whole")
    )
    toy.assert_close(extended.xs(6, level="round"), whole.xs(6, level="round"))


@pytest.mark.slow
def test_a_sweep_resumes_under_another_plan(unbroken, tmp_path):
    toy.sweep(tmp_path, **GRID, time_limit=0)
    toy.assert_close(
        toy.scores(toy.sweep(tmp_path, **GRID, execution="loop")), toy.scores(fc.load_results(unbroken))
    )


@pytest.mark.parametrize(
    "change, message",
    [
        ({"batch_size": 4}, "batch_size was 8 and is now 4"),
        ({"seeds": 1}, "seeds was 1,2 and is now 1"),
        ({"rounds": 2}, "rounds was 4 and is now 2"),
        ({"algorithm": "fedavg"}, "algorithm was scaffold and is now fedavg"),
        ({"set": {"scaffold.server_lr": 0.5}}, "scaffold.server_lr was 1.0 and is now 0.5"),
        ({"data": toy.federation(seed=1)}, "--data is not the data"),
    ],
)
def test_a_changed_sweep_is_refused_by_name(unbroken, finished, change, message):
    with pytest.raises(fc.UserError, match=message):
        toy.sweep(finished, **GRID | change)
    assert contents(finished) == contents(unbroken)


def test_edited_results_and_newer_formats_are_refused(finished):
    (finished / "metrics.csv").write_text(contents(finished)[0].replace("loss", "gain"))
    with pytest.raises(fc.UserError, match=r"metrics\.csv was changed"):
        toy.sweep(finished, **GRID)
    files.write_json(
        finished / "manifest.json", files.read_json(finished / "manifest.json") | {"format_version": 3}
    )
    with pytest.raises(fc.UserError, match="format version 3"):
        toy.sweep(finished, **GRID)


def test_a_folder_with_other_files_is_left_alone(tmp_path):
    (tmp_path / "thesis.tex").write_text("mine")
    with pytest.raises(fc.UserError, match="holds other files"):
        toy.sweep(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]


def test_another_machines_lock_holds_until_it_falls_silent(tmp_path):
    (tmp_path / "lock").write_text(json.dumps({"host": "elsewhere", "pid": 1}))
    with pytest.raises(fc.UserError, match="on elsewhere"), lock.holding(tmp_path):
        pass
    os.utime(tmp_path / "lock", (0, 0))
    with lock.holding(tmp_path) as check:
        check()
        (tmp_path / "lock").write_text("{}")
        with pytest.raises(fc.UserError, match="taken over"):
            check()
