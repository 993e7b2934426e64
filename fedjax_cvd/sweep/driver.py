"""Trains a plan, chunk by chunk, into a work directory."""

import concurrent.futures
import dataclasses
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tqdm.auto import tqdm

from fedjax_cvd.sweep import baselines, checkpoints, keeping, manifest, workdir
from fedjax_cvd.sweep.chunk import Chunk, Compiled
from fedjax_cvd.sweep.clock import Clock
from fedjax_cvd.sweep.config import RunConfig
from fedjax_cvd.sweep.evaluation import Evaluator
from fedjax_cvd.sweep.groups import Group
from fedjax_cvd.sweep.plan import Job, Plan
from fedjax_cvd.sweep.workdir import Standing, Workdir

_BLOCK_SECONDS = 2.0  # Rounds run back to back on the device for about this long before the host looks in.


def train(plan: Plan, path: Path, labels: dict[str, Any], clock: Clock, quiet: bool) -> None:
    """Starts or resumes the sweep, and returns when it is finished or `clock` says to stop."""
    with workdir.opened(path) as folder:
        if folder.manifest is not None:
            manifest.check_continues(path, folder.manifest, manifest.describe(plan, labels))
        folder.standings = keeping.reopened(plan.grid, folder.standings)
        with clock.catching_signals():
            _Driver(_as_recorded(plan, folder), folder, labels, clock).run(quiet)


def _as_recorded(plan: Plan, folder: Workdir) -> Plan:
    if folder.manifest is None:
        return plan
    records = {record["group"]: record for record in folder.manifest["plan"]}
    jobs = [
        job.as_recorded(records.get(job.group.name), len(_pending(job.group, folder))) for job in plan.jobs
    ]
    return dataclasses.replace(plan, jobs=jobs)


def _pending(group: Group, folder: Workdir) -> list[RunConfig]:
    return [run for run in group.runs if folder.standings.get(run.id, Standing()).status == "stopped"]


class _Driver:
    def __init__(self, plan: Plan, folder: Workdir, labels: dict[str, Any], clock: Clock) -> None:
        self._plan, self._folder, self._clock = plan, folder, clock
        self._manifest = manifest.describe(plan, labels)
        self._host = concurrent.futures.ThreadPoolExecutor(1)
        self._scoring: concurrent.futures.Future | None = None
        self._scores: dict[str, float] = {}
        self._block = 1

    def run(self, quiet: bool) -> None:
        groups = [job.group for job in self._plan.jobs]
        names, rows = baselines.baselines(groups)
        self._folder.begin(self._manifest, self._plan.grid, names)
        baselines.write(self._folder.path, rows)
        total = sum(len(group.runs) * phase.rounds for group in groups for phase in group.phases)
        self._bar = tqdm(
            total=total,
            initial=sum(self._rounds_behind(group, run) for group in groups for run in group.runs),
            bar_format="{desc}{percentage:3.0f}%|{bar}| {n}/{total} rounds [{elapsed}, {remaining} left]",
            smoothing=0.02,
            mininterval=0.2 if sys.stderr.isatty() or "ipykernel" in sys.modules else 15,
            disable=quiet,
        )
        with self._bar, self._host:
            for number, job in enumerate(self._plan.jobs):
                if _pending(job.group, self._folder) and not self._train_job(number, job):
                    return

    def _train_job(self, number: int, job: Job) -> bool:
        """Whether the sweep may go on."""
        name = "simulated, " * self._manifest["simulated"] + job.group.config.algorithm
        self._bar.set_description(f"{name} (compiling)")
        compiled = Compiled(job)
        evaluator = Evaluator(job.group)
        checkpoints.checkpointer()
        while (fitting := _fitting(compiled)) is not compiled.job:
            compiled = Compiled(fitting)
            self._manifest["plan"][number] = fitting.record()
            self._folder.record(self._manifest)
        self._bar.set_description(name)
        self._bar.last_print_t = time.time()  # Keeps the compilation out of the time left.
        self._block = 1
        return not self._clock.interrupted and all(
            self._train_chunk(chunk, evaluator) for chunk in self._chunks(compiled)
        )

    def _chunks(self, compiled: Compiled) -> Iterator[Chunk]:
        """Runs that were saved together resume together, in the same slots, and then new runs start."""
        group, folder, size = compiled.job.group, self._folder, compiled.job.layout.runs
        by_id = {run.id: run for run in group.runs}
        pending = {run.id: folder.standings[run.id] for run in _pending(group, folder)}
        for name, standing in {s.checkpoint: s for s in pending.values() if s.checkpoint}.items():
            members, arrays = (
                folder.members[name],
                checkpoints.load(workdir.checkpoint_path(folder.path, name)),
            )
            for rows in _slices(range(len(members)), size):
                active = [
                    members[row] in pending and pending[members[row]].checkpoint == name for row in rows
                ]
                if any(active):
                    chunk = Chunk.of(compiled, [by_id[members[row]] for row in rows], active)
                    chunk.restore(_phase(group, standing), standing.round, arrays, rows)
                    yield chunk
        for runs in _slices(
            [by_id[run] for run, standing in pending.items() if not standing.checkpoint], size
        ):
            chunk = Chunk.of(compiled, runs, [True] * len(runs))
            chunk.start(0)
            yield chunk

    def _train_chunk(self, chunk: Chunk, evaluator: Evaluator) -> bool:
        group, active = chunk.compiled.job.group, int((chunk.failed == 0).sum())
        while (chunk.failed == 0).any() and _rounds_left(chunk):
            if chunk.round == group.phases[chunk.phase].rounds:
                chunk.start(chunk.phase + 1)
            self._bar.update(active * self._train_block(chunk, evaluator))
            if _rounds_left(chunk) and (self._clock.must_stop or self._clock.checkpoint_due):
                self._commit(chunk)
                if self._clock.must_stop:
                    chunk.state = None
                    return False
        self._bar.update(active * _rounds_left(chunk))
        self._commit(chunk)
        chunk.state = None
        return not self._clock.must_stop

    def _train_block(self, chunk: Chunk, evaluator: Evaluator) -> int:
        """Trains to the next score, or for a moment if that is far off. Gives the number of rounds."""
        group, before, began = chunk.compiled.job.group, chunk.round, time.monotonic()
        rounds = group.phases[chunk.phase].rounds
        every = group.config.options.eval_every or sys.maxsize
        scored = before // every * every
        target = min(scored + every, rounds)
        chunk.train(min(target, before + self._block), fresh=scored + 1)
        pace = (time.monotonic() - began) / (chunk.round - before)
        self._block = max(1, int(_BLOCK_SECONDS / max(pace, 1e-6)))
        if chunk.round == target:
            seen = evaluator.observe(chunk)
            self._collect_scores()
            self._scoring = self._host.submit(evaluator.rows, seen)  # While the devices train on.
        return chunk.round - before

    def _collect_scores(self) -> None:
        if self._scoring is not None:
            rows, scores = self._scoring.result()
            self._folder.add_rows(rows)
            self._scores |= scores
            self._scoring = None

    def _commit(self, chunk: Chunk) -> None:
        self._collect_scores()
        standings, stage = self._folder.standings, chunk.compiled.job.group.phases[chunk.phase].recipe.stage
        status = "stopped" if _rounds_left(chunk) else "done"
        for run, failed in zip(chunk.runs, chunk.failed.tolist(), strict=False):
            if failed == 0:
                standings[run.id] = Standing(status, stage, chunk.round, score=self._scores.get(run.id))
            elif failed > 0 and standings[run.id].status != "diverged":
                standings[run.id] = Standing("diverged", stage, failed)
        wanted = {run.id for run, failed in zip(chunk.runs, chunk.failed, strict=False) if failed == 0}
        if status == "done":
            wanted &= self._kept()
        # A running chunk is saved whole, so that its runs resume in the same slots.
        slots = [n for n, run in enumerate(chunk.runs) if run.id in wanted or status == "stopped"]
        with self._clock.saving():
            if wanted:
                name = self._folder.save_checkpoint([chunk.runs[n].id for n in slots], chunk.snapshot(slots))
                standings |= {run: dataclasses.replace(standings[run], checkpoint=name) for run in wanted}
            self._folder.commit()

    def _kept(self) -> set[str]:
        """The finished runs to keep. Under `best`, a run that has been overtaken loses its checkpoint."""
        standings, policy = self._folder.standings, self._plan.keep_models
        kept = keeping.worth_keeping(policy, self._plan.grid, standings)
        for run, standing in standings.items():
            if policy == "best" and standing.status == "done" and standing.checkpoint and run not in kept:
                standings[run] = dataclasses.replace(standing, checkpoint=None)
        return kept

    def _rounds_behind(self, group: Group, run: RunConfig) -> int:
        standing, lengths = self._folder.standings[run.id], [phase.rounds for phase in group.phases]
        return (
            sum(lengths[: _phase(group, standing)]) + standing.round
            if standing.status == "stopped"
            else sum(lengths)
        )


def _fitting(compiled: Compiled) -> Job:
    """The compiled job, or a smaller one if the compiler's count of its memory is more than may be used."""
    job = compiled.job
    problem, copies = job.problem, job.layout.devices if job.problem.hardware.is_cpu else 1
    needed = compiled.memory() * copies
    if problem.fixed_memory + needed <= problem.hardware.memory:
        return job
    return job.replanned(excess=1.05 * needed / problem.working_memory(job.layout))


def _phase(group: Group, standing: Standing) -> int:
    return [phase.recipe.stage for phase in group.phases].index(standing.stage) if standing.stage else 0


def _rounds_left(chunk: Chunk) -> int:
    return sum(phase.rounds for phase in chunk.compiled.job.group.phases[chunk.phase :]) - chunk.round


def _slices(items: Sequence[Any], size: int) -> list[Sequence[Any]]:
    return [items[start : start + size] for start in range(0, len(items), size)]
