"""Trains a plan, chunk by chunk, into a work directory."""

import concurrent.futures
import contextlib
import dataclasses
import itertools
import sys
import time
from pathlib import Path
from typing import Any

from fedjax_cvd.sweep import (
    baselines,
    checkpoints,
    halving,
    hardware,
    hosts,
    keeping,
    manifest,
    packing,
    workdir,
)
from fedjax_cvd.sweep.chunk import Chunk
from fedjax_cvd.sweep.clock import Clock
from fedjax_cvd.sweep.compiled import Compiled
from fedjax_cvd.sweep.config import RunConfig
from fedjax_cvd.sweep.evaluation import Evaluator
from fedjax_cvd.sweep.groups import Group
from fedjax_cvd.sweep.ledger import Ledger
from fedjax_cvd.sweep.lookahead import Lookahead
from fedjax_cvd.sweep.plan import Plan
from fedjax_cvd.sweep.progress import Bar
from fedjax_cvd.sweep.workdir import Standing, Workdir

_BLOCK_SECONDS = 2.0  # Rounds run back to back on the device for about this long before the host looks in.


def train(plan: Plan, path: Path, labels: dict[str, Any], clock: Clock, quiet: bool) -> None:
    """Starts or resumes the sweep, and returns when it is finished or `clock` says to stop."""
    with hosts.together(), workdir.opened(path) as folder, concurrent.futures.ThreadPoolExecutor(1) as host:
        if folder.manifest is not None:
            manifest.check_continues(path, folder.manifest, plan)
        else:  # Wrong weights are found before the folder is tied to these settings.
            for job in plan.jobs:
                job.group.network.pretrained_weights()
        folder.standings = keeping.reopened(plan.grid, folder.standings)
        plan = _as_recorded(plan, folder)
        names, rows = baselines.baselines([job.group for job in plan.jobs], path, quiet)
        folder.begin(manifest.describe(plan, labels), plan.grid, names, rows)
        with clock.catching_signals(), Bar(plan, folder.standings, quiet) as bar:
            _Driver(plan, folder, clock, Ledger(plan, folder, host), bar).run()


def _as_recorded(plan: Plan, folder: Workdir) -> Plan:
    if folder.manifest is None:
        return plan
    records = {record["group"]: record for record in folder.manifest["plan"]}
    jobs = [
        job.as_recorded(records.get(job.group.name), len(_pending(job.group, folder))) for job in plan.jobs
    ]
    return dataclasses.replace(plan, jobs=jobs, keep_asked=plan.keep_asked or folder.manifest["keep_models"])


def _pending(group: Group, folder: Workdir, until: int = sys.maxsize) -> list[RunConfig]:
    """The runs that have yet to reach this round of the main stage."""
    standings = ((run, folder.standings.get(run.id, Standing())) for run in group.runs)
    return [run for run, s in standings if s.status == "stopped" and (s.stage != "main" or s.round < until)]


class _Driver:
    """Each method that trains says whether the sweep may go on."""

    def __init__(self, plan: Plan, folder: Workdir, clock: Clock, ledger: Ledger, bar: Bar) -> None:
        self._plan, self._folder, self._clock, self._ledger, self._bar = plan, folder, clock, ledger, bar
        self._jobs = list(plan.jobs)
        self._ready: tuple[Compiled, Evaluator] | None = None
        self._lookahead = Lookahead()
        self._block = 1

    def run(self) -> bool:
        by_algorithm = itertools.groupby(
            range(len(self._jobs)), lambda n: self._jobs[n].group.config.algorithm
        )
        with contextlib.closing(self._lookahead):
            return all(self._train_algorithm(list(numbers)) for _, numbers in by_algorithm)

    def _train_algorithm(self, numbers: list[int]) -> bool:
        groups = [self._jobs[number].group for number in numbers]
        rounds = groups[0].config.options.rounds
        for rung in halving.rungs(rounds) if self._plan.search == "halving" else ():
            if not all(self._train_job(number, rung) for number in numbers):
                return False
            runs = [run for group in groups for run in group.runs]
            self._folder.standings |= halving.cut(runs, self._folder.standings, rung)
            self._folder.commit()
        return all(self._train_job(number, self._jobs[number].group.phases[-1].rounds) for number in numbers)

    def _train_job(self, number: int, until: int) -> bool:
        if not (runs := _pending(self._jobs[number].group, self._folder, until)):
            return True
        compiled, evaluator = self._compiled(number)
        self._bar.catch_up(self._folder.standings)
        return not self._clock.agreed().interrupted and all(
            self._train_chunk(chunk, evaluator, until)
            for chunk in packing.chunks(compiled, runs, self._folder)
        )

    def _compiled(self, number: int) -> tuple[Compiled, Evaluator]:
        job = self._jobs[number]
        if self._ready is None or self._ready[0].job is not job:
            self._ready, self._block = None, 1
            coming = [later for later in self._jobs[number + 1 :] if _pending(later.group, self._folder)]
            self._bar.announce(job.group.config.algorithm, len(coming))
            compiled, evaluator = self._lookahead.compiled(job), Evaluator(job.group)
            checkpoints.checkpointer()
            self._lookahead.begin(job, coming)
            while (job := job.fitted(compiled.memory())) is not compiled.job:
                compiled, self._jobs[number] = Compiled(job), job
                self._folder.amend(plan=[each.record() for each in self._jobs])
            self._ready = compiled, evaluator
            hardware.return_freed_memory()
        return self._ready

    def _train_chunk(self, chunk: Chunk, evaluator: Evaluator, until: int) -> bool:
        lengths = [*(phase.rounds for phase in chunk.compiled.job.group.phases[:-1]), until]
        while True:
            if chunk.round == lengths[chunk.phase]:
                chunk.start(chunk.phase + 1)
            self._train_block(chunk, evaluator, lengths[chunk.phase])
            arrived = (chunk.phase + 1, chunk.round) == (len(lengths), until) or not (chunk.failed == 0).any()
            verdict = self._clock.agreed()
            if arrived or verdict.must_stop or verdict.checkpoint_due:
                self._ledger.collect()
                with self._clock.saving():
                    self._ledger.commit(chunk, paused=arrived)
                self._bar.catch_up(self._folder.standings)
            if arrived or verdict.must_stop:
                chunk.state = None
                return not verdict.must_stop

    def _train_block(self, chunk: Chunk, evaluator: Evaluator, end: int) -> None:
        """Trains to the next score, or for a moment if that is far off."""
        before, began, active = chunk.round, time.monotonic(), int((chunk.failed == 0).sum())
        every = chunk.compiled.job.group.phases[chunk.phase].eval_every or sys.maxsize
        scored = before // every * every
        target = min(scored + every, end)
        chunk.train(min(target, before + self._block), fresh=scored + 1)
        (pace,) = hosts.least((time.monotonic() - began) / (chunk.round - before))
        self._block = max(1, int(_BLOCK_SECONDS / max(pace, 1e-6)))
        if chunk.round == target:
            self._ledger.score(chunk, evaluator)
        self._bar.advance(active * (chunk.round - before))
