"""Deals a job's pending runs to chunks, and gives each chunk its state."""

import functools
import logging
from collections.abc import Callable, Iterator, Sequence

import jax
import numpy as np

from fedjax_cvd.engine.layout import Layout
from fedjax_cvd.sweep import checkpoints, hosts
from fedjax_cvd.sweep.chunk import Chunk
from fedjax_cvd.sweep.compiled import Compiled
from fedjax_cvd.sweep.config import RunConfig
from fedjax_cvd.sweep.workdir import Standing, Workdir, checkpoint_path

Slots = Sequence[RunConfig | None]


def chunks(compiled: Compiled, runs: Sequence[RunConfig], folder: Workdir) -> Iterator[Chunk]:
    """A chunk that was cut off resumes first, in the same slots. Other runs are packed with their peers."""
    layout, standings = compiled.job.layout, folder.standings
    load = functools.lru_cache(maxsize=2)(lambda name: checkpoints.load(checkpoint_path(folder.path, name)))
    waiting = {run.id: run for run in runs}
    for name in dict.fromkeys(standings[run].checkpoint for run in waiting if not standings[run].paused):
        if name and len(folder.members[name]) == layout.runs:
            slots = [
                waiting.pop(run) if run in waiting and standings[run].checkpoint == name else None
                for run in folder.members[name]
            ]
            yield _resumed(compiled, slots, folder, load)
    peers: dict[tuple[str | None, int], list[RunConfig]] = {}
    for run in waiting.values():
        peers.setdefault((standings[run.id].stage, standings[run.id].round), []).append(run)
    for alike in peers.values():
        for first in range(0, len(alike), layout.runs):
            yield _resumed(compiled, _spread(alike[first : first + layout.runs], layout), folder, load)


def _spread(runs: Sequence[RunConfig], layout: Layout) -> Slots:
    """Slots in which the devices have equal work, and the idle ones fill whole groups, which cost nothing."""
    share = -(-len(runs) // (layout.run_devices * layout.run_width)) * layout.run_width
    hands = [runs[device * share : (device + 1) * share] for device in range(layout.run_devices)]
    return [
        run for hand in hands for run in (*hand, *[None] * (layout.run_loops * layout.run_width - len(hand)))
    ]


def _resumed(
    compiled: Compiled, slots: Slots, folder: Workdir, load: Callable[[str], checkpoints.Arrays]
) -> Chunk:
    chunk, group = Chunk.of(compiled, slots), compiled.job.group
    standings = [folder.standings[run.id] for run in chunk.runs]
    if standings[0].stage is None:
        chunk.start(0)
        return chunk
    phase, states = group.phase_of(standings[0].stage), []
    try:
        for run, standing in zip(chunk.runs, standings, strict=True):
            assert standing.checkpoint is not None
            row = folder.members[standing.checkpoint].index(run.id)
            states.append(checkpoints.filled(group.state_shape(phase), load(standing.checkpoint), row))
    except checkpoints.Damaged as damage:
        if hosts.is_writer():
            logging.getLogger(__name__).warning("%s Its runs train up to that point again.", damage)
        _replay(chunk, standings[0])
    else:
        chunk.restore(phase, standings[0].round, jax.tree.map(lambda *x: np.stack(x), *states))
    return chunk


def _replay(chunk: Chunk, standing: Standing) -> None:
    """Recomputes a lost state. Its rows are on record already, so nothing is scored."""
    group = chunk.compiled.job.group
    last = group.phase_of(standing.stage)
    for phase in range(last + 1):
        chunk.start(phase)
        every = group.phases[phase].eval_every
        rounds = standing.round if phase == last else group.phases[phase].rounds
        chunk.train(rounds, fresh=(rounds - 1) // every * every + 1 if every else 1)
