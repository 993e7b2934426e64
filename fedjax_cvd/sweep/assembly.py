"""From a run's settings to the objects that the engine works with."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

from fedjax_cvd.algos import ALGORITHMS, OPTIMIZERS
from fedjax_cvd.algos.contract import Algorithm, traits_of
from fedjax_cvd.algos.personal import personalised
from fedjax_cvd.algos.trainer import Trainer
from fedjax_cvd.data.holdings import Dealing
from fedjax_cvd.engine.run import Recipe
from fedjax_cvd.errors import UserError
from fedjax_cvd.models import network
from fedjax_cvd.sweep.config import Config, RunConfig
from fedjax_cvd.sweep.options import TRACED
from fedjax_cvd.tasks import TASKS
from fedjax_cvd.tasks.augmentation import flip_and_crop


@dataclasses.dataclass(frozen=True)
class Phase:
    """A stage of a run, with its length."""

    recipe: Recipe
    rounds: int


def dealing_of(run: RunConfig) -> Dealing:
    options = run.config.options
    return Dealing(
        seed=run.seed,
        partition=options.partition,
        partition_options=tuple(run.config.owned(options.partition).items()),
        clients=options.clients,
        pooled=traits_of(ALGORITHMS[run.config.algorithm]).pooled,
        split=options.split,
        validation=options.validation,
        scaling=options.scaling,
        balance=options.balance,
    ).simplest()


def phases_of(
    config: Config, input_shape: tuple[int, ...], classes: int, clients: int, batches: int | None = None
) -> list[Phase]:
    """The stages of `config`, and of every other with its structure, in the order in which they run."""
    options = config.options
    assert options.model is not None
    if options.augment != "none" and (len(input_shape) != 3 or config.task == "segmentation"):
        raise UserError(f"--augment={options.augment} is for classifying images. Use --augment=none.")
    task = TASKS[config.task](classes, **config.owned(config.task))
    net = network.build(
        options.model, input_shape, task.logits, options.precision, config.owned(options.model)
    )

    if len(net.output_shape) != (len(input_shape) if config.task == "segmentation" else 1):
        raise UserError(
            f"The model {options.model} does not suit this data: its outputs have shape "
            f"{net.output_shape}, and the task is {config.task}. Choose another."
        )

    def build(depth: int, numbers: Mapping[str, Any]) -> tuple[Trainer, Algorithm]:
        trainer = Trainer(
            network=net,
            task=task,
            clients=clients,
            optimizer=functools.partial(
                OPTIMIZERS[options.optimizer], **config.owned(options.optimizer, numbers)
            ),
            batch_size=options.batch_size,
            local_epochs=options.local_epochs,
            local_steps=options.local_steps,
            augment=flip_and_crop if options.augment == "flip-crop" else None,
            keeps_optimizer=options.optimizer_state == "keep",
            keeps_stats=options.batch_norm == "local",
            **{name: numbers.get(name, getattr(options, name)) for name in TRACED},
        )
        algorithm = ALGORITHMS[config.algorithm](trainer, **config.owned(config.algorithm, numbers))
        if not isinstance(algorithm, Algorithm):
            raise UserError(f"The function registered as {config.algorithm} must return an Algorithm.")
        for _ in range(depth):
            assert algorithm.before is not None
            algorithm = algorithm.before.algorithm
        return trainer, algorithm if depth else personalised(algorithm, trainer, options.fine_tune)

    lengths, algorithm = {"main": options.rounds}, build(0, config.numbers)[1]
    while algorithm.before is not None:
        lengths[algorithm.before.name] = algorithm.before.rounds
        algorithm = algorithm.before.algorithm
    cohort_size = None if options.clients_per_round == clients else options.clients_per_round
    return [
        Phase(Recipe(functools.partial(build, depth), stage, cohort_size, batches, options.drift), rounds)
        for depth, (stage, rounds) in enumerate(lengths.items())
    ][::-1]
