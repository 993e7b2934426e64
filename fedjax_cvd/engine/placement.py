"""Where a program's arrays lie on its devices."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from fedjax_cvd.engine.layout import CLIENTS, RUNS, Layout
from fedjax_cvd.engine.run import State
from fedjax_cvd.models.network import Tree

EVERYWHERE, BY_RUN = PartitionSpec(), PartitionSpec(RUNS)


class Placement:
    """`devices` are all that there are, by default JAX's own. The layout says which of them are used.

    Attributes:
        state_spec: How a `State` is split, as a prefix of its tree.
    """

    def __init__(self, layout: Layout, devices: Sequence[Any] = ()) -> None:
        own = (devices or jax.devices())[layout.first_device :][: layout.devices]
        self.mesh = Mesh(np.array(own).reshape(layout.run_devices, -1), (RUNS, CLIENTS))
        self.hosts = len({device.process_index for device in own})
        self.platform: str = own[0].platform
        self.state_spec: Any = BY_RUN
        if layout.sharded_clients:
            by_client = dict.fromkeys(("clients", "memory"), PartitionSpec(RUNS, CLIENTS))
            self.state_spec = State(**dict.fromkeys(State._fields, BY_RUN) | by_client)  # type: ignore[arg-type]

    def shared(self, tree: Tree) -> Tree:
        """Puts a copy on every device. The CPU reads aligned host arrays in place, memory-mapped ones too."""
        return self._placed(tree, EVERYWHERE, in_place=True)

    def by_run(self, tree: Tree) -> Tree:
        return self._placed(tree, self.spec_of(tree), in_place=False)

    def abstract(self, tree: Tree, by_run: bool = True) -> Tree:
        """The shapes that `by_run` or `shared` would give, for compiling ahead of time."""
        return jax.tree.map(
            lambda x, own: jax.ShapeDtypeStruct(
                x.shape, jax.dtypes.canonicalize_dtype(x.dtype), sharding=own
            ),
            tree,
            self._for_each_leaf(tree, self.spec_of(tree) if by_run else EVERYWHERE),
        )

    def spec_of(self, stacked: Tree) -> Tree:
        return self.state_spec if isinstance(stacked, State) else BY_RUN

    def shardings(self, specs: Tree) -> Tree:
        return jax.tree.map(lambda spec: NamedSharding(self.mesh, spec), specs)

    def _for_each_leaf(self, tree: Tree, specs: Tree) -> Tree:
        return jax.tree.map(lambda own, part: jax.tree.map(lambda _: own, part), self.shardings(specs), tree)

    def _placed(self, tree: Tree, specs: Tree, in_place: bool) -> Tree:
        if jax.process_count() == 1:
            return jax.device_put(tree, self.shardings(specs), may_alias=in_place)

        def placed(x: Any, sharding: NamedSharding) -> jax.Array:
            # Every host has the same arrays, and `device_put` would send them round to check that.
            if isinstance(x, jax.Array) and x.sharding == sharding:
                return x
            array = np.asarray(x) if in_place else np.array(x)
            dtype = jax.dtypes.canonicalize_dtype(array.dtype)
            return jax.make_array_from_callback(array.shape, sharding, array.__getitem__, dtype)

        return jax.tree.map(placed, tree, self._for_each_leaf(tree, specs))
