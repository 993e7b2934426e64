"""The runs that are on the devices together, and the compiled programs that move them on."""

import concurrent.futures
import dataclasses
import time
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from fedjax_cvd.engine.programs import Common, Programs, Span
from fedjax_cvd.engine.run import Run, Shards, State
from fedjax_cvd.models.network import Tree
from fedjax_cvd.sweep import checkpoints
from fedjax_cvd.sweep.config import RunConfig
from fedjax_cvd.sweep.plan import Job

_CPU_OPTIONS = {"xla_cpu_prefer_vector_width": 512}  # XLA leaves the upper half of AVX-512 idle otherwise.


class Compiled:
    """A job's programs for each stage, compiled side by side, and its data on the devices."""

    def __init__(self, job: Job) -> None:
        self.job, group = job, job.group
        recipes = [phase.recipe for phase in group.phases]
        stages = [
            Programs(recipe, job.layout, before)
            for recipe, before in zip(recipes, [None, *recipes], strict=False)
        ]
        self.shared, self.by_run = stages[0].shared, stages[0].by_run
        self.common = self.shared(Common(group.data, group.shared_shards))
        self._programs: dict[tuple[int, str], concurrent.futures.Future] = {}
        self._pool = concurrent.futures.ThreadPoolExecutor(2)
        # GPUs and TPUs would otherwise multiply float32 with fewer bits.
        with jax.default_matmul_precision(
            "highest" if group.config.options.precision == "float32" else "default"
        ):
            for phase, programs in enumerate(stages):
                self._compile(phase, programs)
        self._pool.shutdown(wait=False)

    def program(self, phase: int, name: str) -> Any:
        """The compiled function, or `None` if the algorithm has no use for it."""
        future = self._programs.get((phase, name))
        return future and future.result()

    def memory(self) -> float:
        """The compiler's count of the most that one device needs, the data aside."""
        counts = [future.result().memory_analysis() for future in self._programs.values()]
        return max((c.temp_size_in_bytes + c.output_size_in_bytes for c in counts if c), default=0)

    def _compile(self, phase: int, programs: Programs) -> None:
        group, slots = self.job.group, self.job.layout.runs

        def states(phase: int) -> State:
            shapes = group.state_shapes[phase]
            return programs.abstract(
                jax.tree.map(lambda x: jax.ShapeDtypeStruct((slots, *x.shape), x.dtype), shapes)
            )

        each = programs.abstract((group.arguments(group.runs[:1] * slots), np.zeros(slots, np.int32)))
        number, algorithm = np.int32(0), group.build(phase)[1]
        wanted = {
            "train": (Span(number, number, number), states(phase)),
            "start": ((), states(phase - 1) if phase else None),
            "score_global": (number, states(phase)) if algorithm.global_model or algorithm.predict else None,
            "score_personal": (number, states(phase)) if algorithm.personal_model else None,
        }
        options = _CPU_OPTIONS if self.job.problem.hardware.is_cpu else None
        for name, arguments in wanted.items():
            if arguments is not None:
                lowered = getattr(programs, name).lower(self.common, arguments[0], each, arguments[1])
                self._programs[phase, name] = self._pool.submit(lowered.compile, options)


@dataclasses.dataclass
class Chunk:
    """Runs that advance in step.

    Attributes:
        failed: For each slot, 0 or the round in which its run diverged. Idle slots hold −1.
        phase, round: The stage that the runs are in, and the rounds of it that lie behind them.
    """

    compiled: Compiled
    runs: Sequence[RunConfig]
    failed: np.ndarray
    common: Common
    arguments: Run
    state: State | None = None
    phase: int = 0
    round: int = 0

    @classmethod
    def of(cls, compiled: Compiled, runs: Sequence[RunConfig], active: Sequence[bool]) -> "Chunk":
        spare = compiled.job.layout.runs - len(runs)
        arguments = compiled.by_run(compiled.job.group.arguments([*runs, *[runs[-1]] * spare]))
        failed = np.where([*active, *[False] * spare], 0, -1).astype(np.int32)
        return cls(compiled, runs, failed, compiled.common, arguments)

    def start(self, phase: int) -> None:
        self.phase, self.round = phase, 0
        self.state = self._call("start", ())

    def restore(self, phase: int, round: int, arrays: checkpoints.Arrays, rows: Sequence[int]) -> None:
        self.phase, self.round = phase, round
        slots = [*rows, *[rows[-1]] * (len(self.failed) - len(rows))]
        shapes = self.compiled.job.group.state_shapes[phase]
        self.state = self.compiled.by_run(checkpoints.filled(shapes, arrays, slots))

    def snapshot(self, slots: Sequence[int]) -> checkpoints.Arrays:
        """These slots' states, with the scaling that their models expect."""
        arrays = {name: array[list(slots)] for name, array in checkpoints.flattened(self.state).items()}
        scalers = [self.compiled.job.group.holdings[self.runs[slot].id].scaler for slot in slots]
        return arrays if scalers[0] is None else arrays | {"scaler": np.stack(scalers)}  # type: ignore[arg-type]

    def train(self, last: int, fresh: int) -> None:
        self.state, failed = self._call("train", Span(*np.array([self.round + 1, last, fresh], np.int32)))
        self.failed, self.round = np.array(fetched(failed)), last

    def outputs(self, name: str) -> Tree:
        """What a scoring program gives, on the host; `None` if the algorithm has no such model."""
        if self.compiled.program(self.phase, name) is None:
            return None
        return fetched(self._call(name, np.int32(self.round)))

    @property
    def shards(self) -> Shards:
        return self.common.shards or self.arguments.shards

    def with_shards(self, **fields: np.ndarray) -> "Chunk":
        """A copy with other values, given for each slot, in these fields of its shards."""
        if self.common.shards is None:
            shards = self.shards._replace(**self.compiled.by_run(fields))
            return dataclasses.replace(self, arguments=self.arguments._replace(shards=shards))
        shards = self.shards._replace(**self.compiled.shared({k: v[0] for k, v in fields.items()}))
        return dataclasses.replace(self, common=self.common._replace(shards=shards))

    def _call(self, name: str, argument: Tree) -> Tree:
        each = self.arguments, self.compiled.by_run(self.failed)
        return self.compiled.program(self.phase, name)(self.common, argument, each, self.state)


def fetched(tree: Tree) -> Tree:
    """Copies to the host. It waits in Python, where a signal can still be handled."""
    began, leaves = time.monotonic(), jax.tree.leaves(tree)
    while leaves and not leaves[0].is_ready():
        time.sleep(min(0.05, 1e-4 + (time.monotonic() - began) / 100))
    return jax.device_get(tree)
