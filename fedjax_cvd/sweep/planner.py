"""Chooses how a group's runs and clients are laid on the hardware.

The choice is a function of sizes, never of a timing, so the same command gives the same bits.
"""

import dataclasses
import math
from typing import Literal

from fedjax_cvd.engine.layout import Layout
from fedjax_cvd.errors import UserError
from fedjax_cvd.sweep.footprint import Footprint
from fedjax_cvd.sweep.hardware import GB, Hardware

Execution = Literal["auto", "vmap", "loop"]

# The working memory that a vmapped step aims for: a core's cache, or enough to fill an accelerator.
_CPU_STEP, _ACCELERATOR_STEP = 2e6, 4e9
_MOST_WASTE = 1.25  # Clients whose steps differ by more are looped over.
_ROUND_TRAFFIC = 4e9  # A device loops over runs until a round moves this much memory, about a second's work.
_MOST_LOOPED_RUNS = 256
_SCORED_AT_ONCE = 16e6
_PROCESS = 0.75e9  # Python, JAX and the compiler.


@dataclasses.dataclass(frozen=True)
class Problem:
    """What to lay out.

    Attributes:
        data: The bytes that the examples take on a device.
        excess: What the compiler's own count of memory has shown the estimate to lack, as a factor.
    """

    footprint: Footprint
    runs: int
    data: int
    hardware: Hardware
    execution: Execution = "auto"
    excess: float = 1.0

    def memory(self, layout: Layout) -> float:
        """The estimated peak, to compare with `hardware.memory`."""
        return self.fixed_memory + self.excess * self.working_memory(layout)

    @property
    def fixed_memory(self) -> float:
        return self.data + _PROCESS * self.hardware.is_cpu

    def working_memory(self, layout: Layout) -> float:
        each = self.footprint
        resident = layout.run_loops * (3 * each.state + each.arguments + 3 * each.outputs)
        step = max(each.step, layout.score_width * each.activations / 4)
        one_device = layout.run_width * (resident + 2 * each.model + layout.client_width * step)
        return one_device * (layout.devices if self.hardware.is_cpu else 1)

    def fits(self, layout: Layout) -> bool:
        return layout.devices <= self.hardware.devices and self.memory(layout) <= self.hardware.memory


def choose(problem: Problem) -> Layout:
    """The fastest layout that fits."""
    layout = _fastest(problem)
    while not problem.fits(layout):
        layout = _smaller(problem, layout)
    return _evened(layout, problem)


def _fastest(problem: Problem) -> Layout:
    each, hardware = problem.footprint, problem.hardware
    run_devices = min(hardware.devices, problem.runs)
    # The CPU's devices share its cores anyway, and its collectives give up on a slow partner.
    client_devices = 1 if hardware.is_cpu else min(hardware.devices // run_devices, each.cohort)
    runs, clients = math.ceil(problem.runs / run_devices), math.ceil(each.cohort / client_devices)
    run_width, client_width = (runs, clients) if problem.execution == "vmap" else (1, 1)
    if problem.execution == "auto":
        lanes = max(1, int((_CPU_STEP if hardware.is_cpu else _ACCELERATOR_STEP) // each.step))
        client_width = _even_share(clients, lanes) if each.waste <= _MOST_WASTE else 1
        run_width = _even_share(runs, lanes // client_width)
    traffic = run_width * each.cohort * each.steps * each.step
    loops = min(math.ceil(runs / run_width), _ROUND_TRAFFIC // traffic, _MOST_LOOPED_RUNS // run_width)
    score_width = min(max(each.batch, int(_SCORED_AT_ONCE // each.activations)), 4096)
    return Layout(run_devices, max(1, int(loops)), run_width, client_devices, client_width, score_width)


def _smaller(problem: Problem, layout: Layout) -> Layout:
    """Gives up the parallelism that is worth least."""
    for name in ("run_loops", "client_width", "run_width", *["run_devices"] * problem.hardware.is_cpu):
        if (value := getattr(layout, name)) > 1:
            return dataclasses.replace(layout, **{name: value * 3 // 4})
    if layout.score_width > problem.footprint.batch:
        return dataclasses.replace(layout, score_width=problem.footprint.batch)
    each = problem.footprint
    remedies = {
        "lower --batch_size": each.batch * each.activations,
        "choose a smaller --model": 10 * each.model,
        "simulate fewer --clients": 3 * (each.state - each.model),
        "prepare less data, or at a lower resolution": problem.data,
    }
    raise UserError(
        f"One run needs about {problem.memory(layout) / GB:.2f} GB, and "
        f"{problem.hardware.memory / GB:.2f} GB may be used. Allow more (--memory_gb), "
        f"or {max(remedies, key=remedies.__getitem__)}."
    )


def _evened(layout: Layout, problem: Problem) -> Layout:
    """The smallest layout with as few chunks and groups, so that the last of each is nearly full."""
    per_device = math.ceil(problem.runs / layout.run_devices)
    run_width = _even_share(per_device, layout.run_width)
    return dataclasses.replace(
        layout,
        run_width=run_width,
        run_loops=_even_share(math.ceil(per_device / run_width), layout.run_loops),
        client_width=_even_share(
            math.ceil(problem.footprint.cohort / layout.client_devices), layout.client_width
        ),
    )


def _even_share(count: int, most: int) -> int:
    return math.ceil(count / math.ceil(count / most))
