"""What the benchmarks' figures rest on, apart from the clock."""

import sys
from pathlib import Path

import numpy as np
import pytest

from benchmarks import ours, processes
from benchmarks.accelerator import device
from tests.report import workdirs


@pytest.mark.parametrize(("cores", "runs", "sizes"), [(2, 12, [6, 6]), (3, 4, [2, 1, 1]), (8, 2, [1, 1])])
def test_each_run_goes_to_one_process(monkeypatch, cores, runs, sizes):
    monkeypatch.setattr(processes, "CORES", cores)
    shares = processes.dealt(range(runs))
    assert list(map(len, shares)) == sizes
    assert sorted(run for share in shares for run in share) == list(range(runs))


def test_a_peer_gets_its_share_of_the_cores_whatever_the_shell_says(monkeypatch):
    monkeypatch.setattr(processes, "CORES", 8)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    command = [sys.executable, "-S", "-c", "import os; print(os.environ.get('OMP_NUM_THREADS'))"]
    assert processes.run(command).output.strip() == "None"
    assert processes.run(command, processes.thread_limits(2)).output.strip() == "4"


def test_nobody_waits_for_a_process_that_has_failed():
    with pytest.raises(processes.FailedError, match="stray"):
        processes.call_together("processes.meet", [{"stray": 1}, {}], Path(sys.executable))


@pytest.mark.slow
def test_the_count_of_operations_is_the_direct_forms(tmp_path, monkeypatch):
    nn = pytest.importorskip("torch").nn
    from benchmarks.peers import torch_flops, torch_models

    layers = nn.Conv1d(3, 4, 1), nn.Conv1d(4, 4, 3, groups=4), nn.Flatten(), nn.Linear(4 * 8, 1)
    monkeypatch.setattr(torch_models, "build", lambda name, run: nn.Sequential(*layers))
    records = {"inputs": np.ones((5, 10, 3), np.float32), "targets": np.ones(5)}
    arrays = {f"{split}_{name}": x for split in ("train", "test") for name, x in records.items()}
    path = tmp_path / "run.npz"
    np.savez(path, lr=1, sizes=[5], warm_up=[0], cohorts=[[0], [0]], owners=[0] * 5, **arrays)
    work = {"paths": [path], "task": "binary", "model": "", "optimizer": "sgd", "batch_size": 2}
    # The first layer needs no gradient of its input. A product and a sum are two operations.
    each = 2 * (2 * 10 * 3 * 4 + 3 * 8 * 4 * 3 + 3 * 32)
    counted = torch_flops.count(work | {"local_epochs": 3, "rounds": 2})
    assert counted == {"records": each, "runs": each * 5 * 3 * 2}


def test_a_records_operations_are_three_times_its_forward_products():
    assert device._flops("mlp", (12,), 1) == 3 * 2 * (12 * 64 + 64 * 32 + 32)


def test_the_halving_benchmark_reads_the_scores_at_the_rate_that_validation_chose(tmp_path):
    runs = [
        *workdirs.seeds("fedavg", [0.9, 0.8], validated=[0.5] * 3, lr=0.1, validation=0.25),
        *workdirs.seeds("fedavg", [0.7, 0.5], validated=[0.8] * 3, lr=1, validation=0.25),
    ]
    assert ours.choice(str(workdirs.write(tmp_path, runs, task="binary"))) == {
        "validation": pytest.approx([0.8, 0]),
        "test": pytest.approx([0.6, 0.2 / 2**0.5]),
    }
