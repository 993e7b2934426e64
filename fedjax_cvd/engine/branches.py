"""Several programs as the branches of one, since XLA compiles equal kernels only once in a program.

The joined program takes a branch's number and a list of arrays, and gives a list of arrays. Each place in
those lists is a *slot*, which the branches share where shape, type and sharding agree.
"""

import collections
import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.export
import jax.numpy as jnp
import numpy as np
from jax.extend.core import jaxpr_as_fun
from jax.sharding import PartitionSpec

from fedjax_cvd.engine import kept_traces
from fedjax_cvd.engine.placement import Placement
from fedjax_cvd.models.network import Tree


class Branch(NamedTuple):
    """One of the functions of `Programs`, and its abstract arguments.

    Attributes:
        result: Its abstract result, unless that is made of dicts alone and split by run. It carries its own
            shardings, since branches on the same devices may split a state differently.
        consumes: It may write its result over its last argument.
    """

    function: Any
    arguments: tuple[Tree, ...]
    result: Tree = None
    consumes: bool = False


class Joined:
    """`identity` names all that the branches depend on. With one, their trace is kept between commands."""

    def __init__(self, branches: Sequence[Branch], placement: Placement, identity: str | None) -> None:
        self._branches, self._placement = branches, placement
        self._inputs, self._input_slots = _slots([branch.arguments for branch in branches])
        arguments = placement.abstract(np.int32(0), by_run=False), *self._inputs
        trace = functools.cache(self._traced)

        def exported() -> tuple[Any, bytes]:
            form, program = trace()
            with contextlib.suppress(ValueError, NotImplementedError):  # JAX cannot store every operation.
                return form, bytes(jax.export.export(jax.jit(program))(*arguments).serialize())
            return form, b""

        stored: tuple[Any, bytes] = None, b""
        if identity:
            trees = [jax.tree.structure(branch.arguments) for branch in branches]
            stored = kept_traces.remembered(f"{identity} {arguments} {trees} {self._input_slots}", exported)
        form, program = (
            (stored[0], jax.export.deserialize(bytearray(stored[1])).call) if stored[1] else trace()
        )
        self._results = form["results"]
        # A state is updated in place, unless its slots may also hold the stand-ins for another branch's.
        last = branches[0].arguments[-1] if len(branches) == 1 and branches[0].consumes else ()
        self._lowered = jax.jit(
            program,
            out_shardings=placement.shardings([PartitionSpec(*spec) for spec in form["specs"]]),
            donate_argnums=tuple(range(len(arguments) - len(jax.tree.leaves(last)), len(arguments))),
        ).lower(*arguments)
        self._branches = [branch._replace(function=None) for branch in branches]  # Frees their traces.

    def compile(self, options: dict[str, Any]) -> jax.stages.Compiled:
        """The options only tune, so a release of XLA that has dropped one does without."""
        lowered = self._lowered
        del self._lowered
        try:
            return lowered.compile(options)
        except jax.errors.JaxRuntimeError as error:
            if "compile option" not in str(error):
                raise
            return lowered.compile()

    def function(self, compiled: jax.stages.Compiled, number: int) -> Callable[..., Tree]:
        """One branch, as a function of its own arguments."""
        slots, like = self._input_slots[number], self._branches[number].result
        chosen = self._placement.shared(np.int32(number))
        stand_ins = {
            slot: jax.device_put(np.zeros(x.shape, x.dtype), x.sharding)
            for slot, x in enumerate(self._inputs)
            if slot not in slots
        }

        def call(*arguments: Tree) -> Tree:
            given = stand_ins | dict(zip(slots, jax.tree.leaves(arguments), strict=True))
            outputs = compiled(chosen, *(given[slot] for slot in range(len(given))))
            result = jax.tree.map(outputs.__getitem__, self._results[number])
            return result if like is None else jax.tree.unflatten(jax.tree.structure(like), result)

        return call

    def _traced(self) -> tuple[dict[str, Any], Callable[..., list[jax.Array]]]:
        """The form of the results, as JSON values with slots in the place of arrays, and the program."""
        traces = [branch.function.trace(*branch.arguments) for branch in self._branches]
        outputs, output_slots = _slots(
            [
                self._placement.abstract(trace.out_info) if branch.result is None else branch.result
                for branch, trace in zip(self._branches, traces, strict=True)
            ]
        )

        def play(number: int, *arrays: jax.Array) -> list[jax.Array]:
            own = jaxpr_as_fun(traces[number].jaxpr)(*(arrays[slot] for slot in self._input_slots[number]))
            given = dict(zip(output_slots[number], own, strict=True))
            return [given[n] if n in given else jnp.zeros(x.shape, x.dtype) for n, x in enumerate(outputs)]

        def program(number: jax.Array, *arrays: jax.Array) -> list[jax.Array]:
            return jax.lax.switch(number, [functools.partial(play, n) for n in range(len(traces))], *arrays)

        results = [
            jax.tree.unflatten(jax.tree.structure(trace.out_info), slots) if branch.result is None else slots
            for branch, trace, slots in zip(self._branches, traces, output_slots, strict=True)
        ]
        return {"results": results, "specs": [list(x.sharding.spec) for x in outputs]}, program


def _slots(trees: Sequence[Tree]) -> tuple[list[Any], list[list[int]]]:
    """The slots' abstract arrays, and for each tree the slot of each of its leaves."""
    numbers: dict[Any, int] = {}
    arrays: list[Any] = []
    slots: list[list[int]] = [[] for _ in trees]
    for tree, own in zip(trees, slots, strict=True):
        seen: collections.Counter[Any] = collections.Counter()
        for x in jax.tree.leaves(tree):
            seen[kind := (x.shape, x.dtype, x.sharding)] += 1
            own.append(numbers.setdefault((kind, seen[kind]), len(arrays)))
            if own[-1] == len(arrays):
                arrays.append(x)
    return arrays, slots
