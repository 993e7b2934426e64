import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fedjax_cvd as fc
from fedjax_cvd.algos import ALGORITHMS
from fedjax_cvd.cli.main import execute
from fedjax_cvd.models import MODELS
from tests.sweep import toy

ROOT = Path(__file__).parents[2]


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Runs a command in an empty folder that has a prepared table, and gives its status and output."""
    monkeypatch.chdir(tmp_path)
    for registry in (ALGORITHMS, MODELS):
        monkeypatch.setattr(registry, "_added", {})
    toy.federation().save("prepared/mine")

    def run(command):
        status = execute(shlex.split(command))
        output = capsys.readouterr()
        return status, output.err if status else output.out

    return run


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def test_from_a_spreadsheet_to_predictions(run):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"dose": rng.normal(size=120), "smoker": rng.choice(["yes", "no"], 120), "ward": list("ab") * 60}
    )
    table.assign(died=np.where(table.dose > 0, "yes", "no")).to_csv("all.csv", index=False)
    table[["smoker", "dose"]].to_csv("new.csv", index=False, sep=";", decimal=",")

    assert run("prepare --dataset=table --source=all.csv --label=died --site_column=ward --out=p")[0] == 0
    assert json.loads(run("inspect --data=p --json")[1])["sites"] == {
        name: {"train": 48, "test": 12} for name in "ab"
    }
    Path("flags").write_text("# A comment.\n--model=logistic\n--rounds=9\n")
    status, closing = run("sweep --flagfile=flags --rounds=8 --lr 1 --data=p --workdir=w")
    assert (status, "constant" in closing.lower()) == (0, True)
    assert run("report --workdir=w")[0] == 0
    runs = fc.load_results("w").runs
    assert list(runs["round"]) == [8]
    assert run(f"predict --workdir=w --run={runs.run[0]} --input=new.csv --out=out.csv")[0] == 0
    assert ((pd.read_csv("out.csv")["yes"] > 0.5) == (table.dose > 0)).mean() > 0.9


def test_the_plugin_example_runs(run):
    Path("mine.py").write_text(blocks("extending.md", "python")[0])
    command = blocks("extending.md", "sh")[0].replace("\\\n", "").removeprefix("fedjax-cvd")
    assert run(command)[0] == 0
    results = fc.load_results("runs/median")
    assert list(results.runs.algorithm) == ["fedavg", "fedmedian", "fedmedian"]
    losses = results.metrics.query("site == 'GLOBAL' and split == 'train' and metric == 'loss'")
    by_round = losses.pivot(index="round", columns="run", values="value")
    assert (by_round.loc[20] < 0.8 * by_round.loc[1]).all()
    assert by_round.loc[20].nunique() == 3
    assert "fedmedian.pull" in run("list --plugin=mine.py")[1]


def test_the_notebook_example_runs(run):
    names = {}
    exec(blocks("sweeps.md", "python")[0], names)
    assert names["probabilities"].shape == (3, 2)


def test_a_dry_run_writes_nothing(run):
    status, output = run(
        "sweep --data=prepared/mine --algorithm=fedavg,fedprox --lr=1,2 --dry_run --workdir=w"
    )
    assert (status, Path("w").exists()) == (0, False)
    assert "runs: 4\nprograms: 2\n" in output


@pytest.mark.parametrize(
    "command, expected",
    [
        ("", "prepare"),
        ("list", "--set=fedprox.mu"),
        ("sweep --help", "--clients_per_round"),
        ("prepare --help", "--dataset"),
        ("prepare --dataset=fed-ecg --help", "--sampling_rate"),
        ("inspect --data=prepared/mine", "simulated"),
    ],
)
def test_information(run, command, expected):
    status, output = run(command)
    assert (status, expected in output) == (0, True)


@pytest.mark.parametrize(
    "command, message",
    [
        ("swep", "Did you mean 'sweep'"),
        ("sweep --data=prepared/mine", "--workdir is missing"),
        ("sweep --workdir=w", "Give --data"),
        ("sweep --workdir=w --preset=fed-ecg", "prepare --dataset=fed-ecg"),
        ("sweep --workdir=w --preset=dmeo", "Did you mean 'demo'"),
        ("sweep --workdir=w --data=nowhere", "nowhere does not exist"),
        ("sweep --workdir=prepared/mine --data=prepared/mine", "not a work directory"),
        ("sweep --batch-size=4", "Did you mean --batch_size"),
        ("sweep --lr=0.1, 1", "no space after a comma"),
        ("sweep --lr", "--lr"),
        ("sweep --flagfile=nowhere", "nowhere"),
        ("sweep --dry_run --set=fedprox.mu", "has no value"),
        ("sweep --dry_run --plugin=nowhere.py", "not a Python file"),
        ("sweep --dry_run --plugin=no_such.module", "names no module"),
        ("sweep --dry_run --data=prepared/mine --model=unet", "does not suit this data"),
        ("sweep --dry_run --data=prepared/mine --clients_per_round=4", "more than the 3 clients"),
        ("sweep --dry_run --data=prepared/mine --memory_gb=0.01", "--memory_gb"),
        ("sweep --dry_run --data=prepared/mine --execution=fast", "auto, vmap, loop"),
        ("sweep --workdir=w --data=prepared/mine --time_limit=soon", "--time_limit must be"),
        ("prepare --source=x --out=p", "--dataset is missing"),
        ("prepare --dataset=table --source=x --out=p --sampling_rate=1", "no flag --sampling_rate"),
        ("report --workdir=nowhere", "does not exist"),
    ],
)
def test_a_mistake_gets_one_message_and_status_2(run, command, message):
    status, output = run(command)
    assert (status, message in output, Path("w").exists()) == (2, True, False), output


def test_the_module_is_the_command():
    done = subprocess.run([sys.executable, "-m", "fedjax_cvd", "inspect"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (2, "Error: --data is missing: a folder written by prepare.\n")


def test_every_public_name_exists():
    assert all(getattr(fc, name) for name in fc.__all__)
