"""Which finished runs keep their state, for `predict` and for more rounds."""

import dataclasses
from collections.abc import Mapping, Sequence

from fedjax_cvd.errors import UserError
from fedjax_cvd.sweep.config import RunConfig
from fedjax_cvd.sweep.plan import KeepModels
from fedjax_cvd.sweep.workdir import Standing


def worth_keeping(
    policy: KeepModels, grid: Sequence[RunConfig], standings: Mapping[str, Standing]
) -> set[str]:
    """Of the runs that are done: all, none, or each algorithm's best."""
    done = {
        run.id: run.config.algorithm
        for run in grid
        if standings[run.id].status == "done" and policy != "none"
    }
    return set(done if policy == "all" else best_runs(done, standings))


def best_runs(algorithm_of: Mapping[str, str], standings: Mapping[str, Standing]) -> list[str]:
    """Each algorithm's run with the highest headline score; of equals, the first."""
    best: dict[str, str] = {}
    for run, algorithm in algorithm_of.items():
        best[algorithm] = max(best.get(algorithm, run), run, key=lambda name: standings[name].score or 0)
    return list(best.values())


def reopened(grid: Sequence[RunConfig], standings: Mapping[str, Standing]) -> dict[str, Standing]:
    """The standings after `--rounds` has been raised."""
    short = [
        run.id
        for run in grid
        if run.id in standings
        and standings[run.id].status == "done"
        and standings[run.id].round < run.config.options.rounds
    ]
    if lost := [run for run in short if standings[run].checkpoint is None]:
        raise UserError(
            f"--rounds was raised, but {len(lost)} finished runs, such as {lost[0]}, did not keep their "
            "models. Leave it as it was, or start a new --workdir with --keep_models=all."
        )
    return {**standings, **{run: dataclasses.replace(standings[run], status="stopped") for run in short}}
