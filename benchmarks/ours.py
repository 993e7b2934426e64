"""Our side: the programs that a sweep compiles, timed without the scoring and the files around them."""

import concurrent.futures
import functools
import gc
import tempfile
import time
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
import psutil

from fedjax_cvd.api import plan_sweep, run_sweep
from fedjax_cvd.engine import hardware
from fedjax_cvd.engine.rounds import draw_cohort
from fedjax_cvd.sweep.config.run_config import RunConfig
from fedjax_cvd.sweep.planning.groups import Group
from fedjax_cvd.sweep.running import tuning
from fedjax_cvd.sweep.running.chunk import Chunk
from fedjax_cvd.sweep.running.compiled import Compiled
from fedjax_cvd.workdir.results import load_results


def training(settings: Mapping[str, Any], rounds: int | None = None) -> dict[str, Any]:
    """Compiles a sweep of one program, warms it up, and times `rounds`, by default all of them.

    `records` counts no padding, and `loss` is the runs' mean training loss in their last round.
    """
    plan = plan_sweep(**settings)
    (job,) = plan.jobs
    rounds = job.group.config.options.rounds if rounds is None else rounds
    began = time.perf_counter()
    compiled = Compiled(job)
    compiled.memory()  # Waits for every program.
    if job.problem.execution == "tune":
        compiled = tuning.tuned(compiled)
    hardware.return_freed_memory()  # As a sweep does.
    result = {
        "compile_seconds": time.perf_counter() - began,
        "plan": str(compiled.job).partition(": ")[2],
        "planned_gb": plan.memory_gb,
    }
    return result | timed(compiled, rounds) if rounds else result


def timed(compiled: Compiled, rounds: int) -> dict[str, Any]:
    group, size = compiled.job.group, compiled.job.layout.runs
    chunks = [group.runs[start : start + size] for start in range(0, len(group.runs), size)]
    if not warm_up_counts(group).any():  # A program's first call is slow, so a round is thrown away.
        _train(compiled, chunks[0], 1)
    seconds, losses = zip(*(_train(compiled, runs, rounds) for runs in chunks), strict=True)
    sizes = (group.run_data[run.id].sizes[cohorts(group, run, rounds)] for run in group.runs)
    records = group.config.options.local_epochs * sum(map(np.sum, sizes))
    return {
        "seconds": sum(seconds),
        "records": int(records),
        "loss": float(np.concatenate(losses).mean()),
    }


def layout(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The plan alone, which costs no compilation."""
    plan = plan_sweep(**settings)
    return {"plan": str(plan.jobs[0]).partition(": ")[2], "planned_gb": plan.memory_gb}


def programs(settings: Mapping[str, Any]) -> dict[str, Any]:
    plan = plan_sweep(**settings)
    return {"programs": plan.programs, "runs": plan.runs}


def many_sweeps(settings: Mapping[str, Any], count: int) -> dict[str, Any]:
    """The process's resident memory after each of `count` sweeps, which differ in their seed."""
    resident = []
    for seed in range(count):
        with tempfile.TemporaryDirectory() as workdir:
            run_sweep(workdir=workdir, quiet=True, **{**settings, "seeds": seed})
        gc.collect()
        resident.append(psutil.Process().memory_info().rss / 1e9)
    return {"resident_gb": resident}


def private_memory(settings: Mapping[str, Any]) -> dict[str, Any]:
    """A whole sweep, and the most memory that it held apart from mapped files. Linux only."""
    peak, began = 0, time.perf_counter()
    with tempfile.TemporaryDirectory() as workdir, concurrent.futures.ThreadPoolExecutor(1) as pool:
        sweep = pool.submit(run_sweep, workdir=workdir, quiet=True, **settings)
        while concurrent.futures.wait([sweep], timeout=0.05).not_done:
            memory = psutil.Process().memory_info()
            peak = max(peak, memory.rss - memory.shared)
        sweep.result()
    return {"seconds": time.perf_counter() - began, "private_gb": peak / 1e9} | layout(settings)


def choice(workdir: str) -> dict[str, Any]:
    """The accuracy at the settings that the report chose for a sweep's one method: its mean and its SD."""
    # Imported here, so that they add nothing to the memory that the other functions measure.
    from fedjax_cvd.report.analysis.study import Study
    from fedjax_cvd.report.analysis.sweep import Sweep

    (experiment,) = Study(Sweep(load_results(workdir))).experiments
    (method,) = experiment.methods
    samples = {split: method.sample("accuracy", split=split) for split in ("validation", "test")}
    return {split: [sample.mean, sample.sd] for split, sample in samples.items()}


def cohorts(group: Group, run: RunConfig, rounds: int) -> np.ndarray:
    """`(rounds, clients in a round)`: who trains in each timed round."""
    first, stage = 1 + int(warm_up_counts(group).any()), group.stages[0]
    arguments = group.sample_run._replace(
        seed=np.uint32(run.seed), shards=group.shards(group.run_data[run.id])
    )
    draw = functools.partial(draw_cohort, stage, group.build()[1], jax.device_put(arguments))
    return np.asarray(jax.vmap(draw)(jax.numpy.arange(first, first + rounds)))


def warm_up_counts(group: Group) -> np.ndarray:
    """Each client's records in the untimed first round: one batch, at the first client that can fill it.

    There is no such round if the number of steps is part of the program.
    """
    sizes, counts = group.sizes[0], np.zeros_like(group.sizes[0])
    if not group.stages[0].batches:
        batch = min(group.config.options.batch_size, sizes.max())
        counts[np.argmax(sizes >= batch)] = batch
    return counts


def _train(compiled: Compiled, runs: Sequence[RunConfig], rounds: int) -> tuple[float, np.ndarray]:
    chunk, counts = Chunk.of(compiled, runs), warm_up_counts(compiled.job.group)
    chunk.start(0)
    if counts.any():
        short = chunk.with_shards(counts=np.broadcast_to(counts, (len(chunk.failed), len(counts))))
        short.train(1, fresh=1)
        chunk.state, chunk.round = short.state, short.round
    last = chunk.round + rounds
    jax.block_until_ready(chunk.state)
    began = time.perf_counter()
    chunk.train(last, fresh=last)
    state = jax.block_until_ready(chunk.state)
    seconds = time.perf_counter() - began
    if (chunk.failed > 0).any():
        raise RuntimeError("A run diverged and stopped early, so this time is not that of the whole work.")
    return seconds, np.asarray(state.tally["loss"])[: len(runs)]
