"""Lists the data kinds, models, algorithms, optimisers, partitions and presets, with their settings.

fedjax-cvd list
"""

from collections.abc import Sequence

from absl import flags

from fedjax_cvd.algos import ALGORITHMS, OPTIMIZERS
from fedjax_cvd.cli import common, helptext
from fedjax_cvd.data.kinds import READERS
from fedjax_cvd.data.partitions import PARTITIONS
from fedjax_cvd.models import MODELS
from fedjax_cvd.settings import settings_of, show
from fedjax_cvd.studies import PRESETS
from fedjax_cvd.sweep.config import BALANCES
from fedjax_cvd.tasks import TASKS


def define(values: flags.FlagValues, argv: Sequence[str]) -> None:
    common.define_plugin(values)


def run(values: flags.FlagValues) -> None:
    common.load_plugins(values)
    sections = {
        "Data kinds (prepare --dataset)": READERS,
        "Models (--model)": MODELS,
        "Algorithms (--algorithm)": ALGORITHMS,
        "Optimisers (--optimizer)": OPTIMIZERS,
        "Partitions (--partition)": PARTITIONS,
        "Ways to even the classes (--balance)": BALANCES,
        "Tasks (fixed by the data)": TASKS,
    }
    for title, registry in sections.items():
        print(title)
        for name in registry:
            print(f"  {name}: {registry.summary(name)}")
            prefix = "--" if registry is READERS else f"--set={name}."
            if declared := settings_of(registry[name]):
                print(
                    helptext.entries(
                        {prefix + key: helptext.about(s) for key, s in declared.items()}, indent=6
                    )
                )
        print()
    print("Presets (--preset)")
    for name in PRESETS:
        settings = " ".join(f"{key}={show(value)}" for key, value in PRESETS[name]().settings.items())
        print(f"  {name}: {PRESETS.summary(name)}\n{helptext.entries({'': settings}, indent=4)}")
