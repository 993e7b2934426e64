"""Enters a chunk's rows, standings and state in the work directory."""

import concurrent.futures
import dataclasses

from fedjax_cvd.sweep import keeping
from fedjax_cvd.sweep.chunk import Chunk
from fedjax_cvd.sweep.evaluation import Evaluator
from fedjax_cvd.sweep.plan import Plan
from fedjax_cvd.sweep.workdir import Standing, Workdir


class Ledger:
    def __init__(self, plan: Plan, folder: Workdir, host: concurrent.futures.Executor) -> None:
        self._plan, self._folder, self._host = plan, folder, host
        self._scoring: concurrent.futures.Future | None = None
        self._scores: dict[str, float] = {}

    def score(self, chunk: Chunk, evaluator: Evaluator) -> None:
        """Applies the models now. The host turns their outputs into rows while the devices train on."""
        seen = evaluator.observe(chunk)
        self.collect()
        self._scoring = self._host.submit(evaluator.findings, seen)

    def collect(self) -> None:
        if self._scoring is not None:
            rows, scores, keepsakes = self._scoring.result()
            for name, arrays in keepsakes.items():
                self._folder.keep(name, arrays)
            self._folder.add_rows(rows)
            self._scores |= scores
            self._scoring = None

    def commit(self, chunk: Chunk, paused: bool) -> None:
        """`paused` says that the chunk has come as far as it was to, and breaks up."""
        self.collect()
        standings, phase = self._folder.standings, chunk.compiled.job.group.phases[chunk.phase]
        done = (phase.recipe.stage, chunk.round) == ("main", phase.rounds)
        healthy = {slot: run.id for slot, run in enumerate(chunk.runs) if chunk.failed[slot] == 0}
        for run, failed in zip(chunk.runs, chunk.failed.tolist(), strict=True):
            if failed > 0:
                standings[run.id] = Standing(
                    "diverged", phase.recipe.stage, failed, rung_scores=standings[run.id].rung_scores
                )
        for name in healthy.values():
            score, earlier = self._scores.get(name), standings[name].rung_scores
            rung_scores = earlier | {str(chunk.round): score} if paused and not done else earlier
            standings[name] = Standing(
                "done" if done else "stopped",
                phase.recipe.stage,
                chunk.round,
                None,
                score,
                paused,
                rung_scores,
            )
        if done:
            kept = self._kept()
            healthy = {slot: name for slot, name in healthy.items() if name in kept}
        if healthy:
            # A running chunk is saved whole, so that its runs resume in the same slots.
            slots = list(healthy if paused else range(len(chunk.runs)))
            saved = self._folder.save_checkpoint(
                [healthy.get(slot, "") for slot in slots], chunk.snapshot(slots)
            )
            standings |= {
                name: dataclasses.replace(standings[name], checkpoint=saved) for name in healthy.values()
            }
        self._folder.commit()

    def _kept(self) -> set[str]:
        """The finished runs to keep. Under `best`, a run that has been overtaken loses its checkpoint."""
        standings, policy = self._folder.standings, self._plan.keep_models
        kept = keeping.worth_keeping(policy, self._plan.grid, standings)
        for run, standing in standings.items():
            if policy == "best" and standing.status == "done" and standing.checkpoint and run not in kept:
                standings[run] = dataclasses.replace(standing, checkpoint=None)
        return kept
