"""A user's Flax NNX model, in the Linen form that `Network` takes."""

import inspect
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
from flax import nnx, traverse_util

Path = tuple[str | int, ...]


class FromNnx(nn.Module):
    """Builds `make(rngs=...)` for each call and fills in its variables; XLA drops the unused initialisers.

    So each step's dropout has that step's key, and no random state needs to be carried or averaged.
    """

    make: Callable[..., nnx.Module]

    @nn.compact
    def __call__(self, x: jax.Array, mask: jax.Array, train: bool) -> Any:
        stream = "params" if self.is_initializing() else "dropout"
        module = self.make(rngs=nnx.Rngs(self.make_rng(stream) if self.has_rng(stream) else 0))
        parts: Any = nnx.split(module, nnx.Param, nnx.RngState, ...)
        graph, params, rngs, stats = parts
        self._adopt("params", params, module)
        running = self._adopt("batch_stats", stats, module)
        module = nnx.merge(graph, params, rngs, stats)
        module.train() if train else module.eval()
        accepted = inspect.signature(module.__call__).parameters
        y = module(
            x, **{name: value for name, value in (("mask", mask), ("train", train)) if name in accepted}
        )
        if train:
            new = _flat(nnx.state(module))
            for path, variable in running.items():
                variable.value = new[path]
        return y

    def _adopt(self, collection: str, state: Any, module: nnx.Module) -> dict[Path, Any]:
        """Declares the state's arrays as our variables, in the order of creation, and swaps those in."""
        variables = {}
        for path, value in sorted(_flat(state).items(), key=lambda item: _position(module, item[0])):
            scope: Any = self.scope
            for name in path[:-1]:
                scope = scope.push(str(name), reuse=True)
            variables[path] = scope.variable(collection, str(path[-1]), lambda value=value: value)
        values = {path: variable.value for path, variable in variables.items()}
        nnx.replace_by_pure_dict(state, traverse_util.unflatten_dict(values))
        return variables


def _flat(state: Any) -> dict[Path, Any]:
    arrays = traverse_util.flatten_dict(nnx.to_pure_dict(state))
    return {path: array for path, array in arrays.items() if array is not None}


def _position(node: Any, path: Path) -> list[int]:
    """NNX sorts by name, and the methods that treat the head apart need the last layer to come last."""
    places = []
    for step in path:
        children = node if isinstance(node, dict) else getattr(node, "__dict__", {})
        places.append(step if isinstance(step, int) else list(children).index(step))
        node = children[step] if step in children else node[step]
    return places
