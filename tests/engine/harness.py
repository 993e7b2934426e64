"""Tiny problems, and a way to run any algorithm on them through the product's assembly and engine.

Floats and shards are arguments of a program, so tests that differ only in those share one compilation.
"""

import dataclasses

import flax.linen as nn
import jax
import numpy as np

from fedjax_cvd.algos import ALGORITHMS
from fedjax_cvd.algos.core.examples import Examples
from fedjax_cvd.engine import scoring
from fedjax_cvd.engine.layout import Layout
from fedjax_cvd.engine.programs import Common, Programs, Span
from fedjax_cvd.engine.run import Run, Shards, initial_state
from fedjax_cvd.models.layers import BatchNorm, Dense
from fedjax_cvd.models.mlp import MLP
from fedjax_cvd.models.network import Model, Network, packed_model
from fedjax_cvd.sweep.config.assembly import Population, stages_for
from fedjax_cvd.sweep.config.declarations import CHOICES, declarations
from fedjax_cvd.sweep.config.options import OPTIONS
from fedjax_cvd.sweep.config.run_config import Config
from fedjax_cvd.tasks.batch import masked_mean
from fedjax_cvd.tasks.classification import Binary, Multiclass
from fedjax_cvd.tasks.segmentation import Segmentation


@dataclasses.dataclass(frozen=True, eq=False)
class Problem:
    network: Network
    task: object
    model: Model
    inputs: np.ndarray
    targets: np.ndarray
    annotated: np.ndarray | None = None


class PixelNet(nn.Module):
    """BatchNorm for a body, and a linear head."""

    @nn.compact
    def __call__(self, x, mask, train):
        x = BatchNorm(name="body")(x, mask, train)
        return Dense(4, name="head")(x)


def _pixels():
    """Frames of 3 x 2 pixels. Rows 0-9 annotate every class, 10-19 class 1, 20-29 class 2, and 30 is NaN."""
    rng = np.random.default_rng(0)
    targets = np.stack([rng.permutation([0, 1, 2, 3, *rng.integers(4, size=2)]) for _ in range(31)])
    targets = targets.reshape(31, 3, 2).astype(np.uint8)
    site = np.arange(31) // 10
    corners = np.array([[-1, -1], [-1, 1], [1, -1], [1, 1]])
    inputs = corners[targets] + rng.normal(0, 0.4, (31, 3, 2, 2)) + 0.3 * site[:, None, None, None]
    inputs[30] = np.nan
    annotated = np.array([[1, 1, 1, 1], [0, 1, 0, 0], [0, 0, 1, 0], [1, 1, 1, 1]], bool)[site]
    params = {
        "body": {"scale": rng.uniform(0.8, 1.2, 2), "bias": rng.normal(0, 0.2, 2)},
        "head": {"kernel": rng.normal(0, 1, (2, 4)), "bias": rng.normal(0, 0.2, 4)},
    }
    stats = {"batch_stats": {"body": {"mean": np.zeros(2), "var": np.full(2, 3.0)}}}
    model = jax.tree.map(np.float32, Model(params, stats))
    network = Network(PixelNet(), (3, 2, 2))
    return Problem(network, Segmentation(4), model, inputs.astype(np.float32), targets, annotated)


class Parabola(nn.Module):
    """One parameter x. Its output on the row (a, b) is the loss a/2 (x − b)²."""

    @nn.compact
    def __call__(self, rows):
        return rows[:, 0] / 2 * (self.param("x", nn.initializers.zeros, ()) - rows[:, 1]) ** 2


class MeanOutput:
    def mean_loss(self, outputs, batch):
        return masked_mean(outputs, batch.mask)

    def outputs(self, outputs, batch):
        return {"loss": outputs}


class FrameNet(nn.Module):
    """`PixelNet`'s layers, with a mean over the frame between them."""

    @nn.compact
    def __call__(self, x, mask, train):
        return Dense(4, name="head")(BatchNorm(name="body")(x, mask, train).mean((1, 2)))


def _classified():
    """One class for each of `PIXELS`' frames: as frames, and as a table of their means with two classes."""
    targets = np.array([0, 0, 1, 2, 3], np.uint8)[np.arange(31) % 5]
    inputs = PIXELS.inputs + np.float32([[-1, -1], [-1, 1], [1, -1], [1, 1]])[targets, None, None]
    line = Model({"Dense_0": {"kernel": np.float32([[-0.5], [0.3]]), "bias": np.float32([0.1])}}, {})
    return (
        Problem(Network(FrameNet(), (3, 2, 2)), Multiclass(4), PIXELS.model, inputs, targets),
        Problem(Network(MLP(1), (2,)), Binary(2), line, inputs.mean((1, 2)), targets // 2),
    )


PIXELS = _pixels()
FRAMES, TABLE = _classified()
A, B = np.array([1.0, 2.0, 4.0]), np.array([-1.0, 0.0, 2.0])
PARABOLAS = Problem(
    Network(Parabola(), (2,)),
    MeanOutput(),
    Model({"x": np.float32(0)}, {}),
    np.float32([A, B]).T,
    np.zeros(3),
)

SITES = (list(range(10)), [], [10, 11, 12], list(range(20, 26)))
"""Shards of `PIXELS`: three batches of 4 with a short last one, an empty site, less than a batch, and two."""


def _config(algorithm, settings):
    """A setting may be named without its owner, if only one of the run's owners has it."""
    owners = {name: settings.get(name, OPTIONS[name].default) for name in CHOICES if name != "model"}
    declared = declarations({"algorithm": algorithm, "task": "segmentation", **owners})
    values = {name: setting.default for name, setting in declared.items()}
    full_names = {setting.name: name for name, setting in reversed(declared.items())}
    values |= {name if name in declared else full_names[name]: value for name, value in settings.items()}
    return Config(algorithm, "segmentation", values, declared)


_programs = {}


def _programs_of(config, problem, population, layout, stage):
    """The product's own assembly, around the problem's network and task."""
    key = config.structure, ALGORITHMS[config.algorithm], problem, population, layout, stage
    if key not in _programs:
        stages = stages_for(config, problem.task, [problem.network], population)
        place = [each.name for each in stages].index(stage)
        _programs[key] = Programs(stages[place], layout, stages[:place])
    return _programs[key]


_compiled = {}


def _call(program, *arguments):
    """Compiles without the code generator's optimisations, which cost far more than they save here."""
    leaves, tree = jax.tree.flatten(arguments)
    key = program, tree, tuple(np.shape(leaf) for leaf in leaves)
    if key not in _compiled:
        _compiled[key] = program.lower(*arguments).compile({"xla_backend_optimization_level": 0})
    return _compiled[key](*arguments)


def forget_programs():
    _programs.clear()
    _compiled.clear()
    jax.clear_caches()


class Simulation:
    """One run, or a grid of as many as `layout` holds: a list gives each run's seed, weighting or float.

    States are NumPy trees with the run as first axis. Shards are padded to `length` with the row `filler`.
    """

    def __init__(
        self,
        algorithm="fedavg",
        shards=SITES,
        *,
        problem=PIXELS,
        layout=Layout(),  # noqa: B008
        length=10,
        filler=0,
        seed=0,
        by_size=True,
        batches=None,
        stage="main",
        **settings,
    ):
        settings = {"lr": 0.3, "batch_size": 4, "local_epochs": 2, **settings}
        configs = [
            _config(algorithm, {name: x[run] if isinstance(x, list) else x for name, x in settings.items()})
            for run in range(layout.runs)
        ]
        population = Population(tuple(map(str, range(len(shards)))), length, batches)
        self.problem, self.programs = problem, _programs_of(configs[0], problem, population, layout, stage)
        self.stage = self.programs.stage
        data = Examples(
            problem.inputs, problem.targets.astype(np.uint8), np.zeros(len(problem.inputs), np.int32)
        )
        self.common = Common(data, shards_of(shards, length, filler, problem))

        def each(value, dtype):
            return np.broadcast_to(np.array(value, dtype), layout.runs)

        numbers = {
            name: np.float32([config.numbers[name] for config in configs]) for name in configs[0].numbers
        }
        self.runs = Run(each(seed, np.uint32), numbers, each(by_size, bool), None)
        self.failed = each(0, np.int32)

    def run(self, number=0):
        return pick(self.runs, number)._replace(shards=self.common.shards)

    @property
    def algorithm(self):
        return self.stage.build(self.run().numbers)[1]

    def start(self):
        """Each run's first state, from the problem's own model."""
        model = packed_model(self.problem.model) if self.programs.layout.packed else self.problem.model
        states = [
            initial_state(self.stage, self.run(n), model, data=self.common.data)
            for n in range(len(self.failed))
        ]
        return jax.tree.map(lambda *x: np.stack(x), *states)

    def seeded_start(self, before=None):
        """Each run's first state as the programs make it, from its seed and any earlier stage's state."""
        programs = self.programs
        runs = programs.placement.by_run(self.runs)
        models = _call(programs.first_model(self.problem.network), None, {}, runs.seed, None)
        before = programs.placement.by_run(before)
        return jax.device_get(_call(programs.start, self.common, None, (runs, models), before))

    def call(self, name, argument, state):
        """One of the programs, with its result left on the device."""
        shared, by_run = self.programs.placement.shared, self.programs.placement.by_run
        arguments = *shared((self.common, argument)), by_run((self.runs, self.failed)), by_run(state)
        return _call(getattr(self.programs, name), *arguments)

    def advance(self, state, first, last, fresh=None):
        span = Span(*np.int32([first, last, fresh or first]))
        state, self.failed = jax.device_get(self.call("train", span, state))
        return state

    def after(self, rounds):
        return self.advance(self.start(), 1, rounds)

    def history(self, rounds):
        """The first run's state after each round, without the run axis."""
        states = [self.start()]
        for number in range(1, rounds + 1):
            states.append(self.advance(states[-1], number, number))
        return [pick(state, 0) for state in states[1:]]

    def global_model(self, state):
        return self.algorithm.global_model(state.server)

    def personal_model(self, state, id, number=1):
        data, run, state = jax.device_put((self.common.data, self.run(), state))
        return scoring.personal_model(self.stage, data, run, state, np.int32(id), np.int32(number))


def shards_of(shards, length=10, filler=0, problem=PIXELS):
    """Every finite row is held out too, and each client is scored on its own rows. The first's are public."""
    rows = np.array([[*shard, *[filler] * (length - len(shard))] for shard in shards], np.int32)
    counts = np.array([len(shard) for shard in shards], np.int32)
    eligible = np.argsort(counts == 0, kind="stable").astype(np.int32)
    held_out = np.arange(min(len(problem.inputs), 30), dtype=np.int32)
    public = rows[:1], counts[:1]
    return Shards(rows, counts, eligible, held_out, rows, counts, problem.annotated, public=public)


def pick(tree, index):
    return jax.tree.map(lambda x: x[index], tree)


def assert_close(actual, expected, tolerance=2e-5):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, tolerance, tolerance), actual, expected)


def assert_same(actual, expected):
    jax.tree.map(np.testing.assert_array_equal, actual, expected)
