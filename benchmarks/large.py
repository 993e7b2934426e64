"""Data beyond memory, ten thousand runs, ten thousand clients, and halving against the full grid.

python -m benchmarks.large --samples=samples
"""

import tempfile
from pathlib import Path
from typing import Any

from benchmarks import console, processes
from benchmarks.console import figure
from benchmarks.workloads import WORKLOADS

_FED_ECG_SIZES = ((17_940, 4_485), (15_215, 3_804), (29_018, 7_254), (4_964, 1_241))


def streaming(samples: Path, scratch: Path, quick: bool) -> None:
    """A whole round under the cap for its memory, then the same few steps streamed and resident, in turns."""
    out = str(processes.new_folder(scratch))
    sizes = [(train // 100, test // 100) for train, test in _FED_ECG_SIZES] if quick else _FED_ECG_SIZES
    records = processes.call("data.simulated_ecgs", {"sizes": sizes, "out": out})["records"]
    settings: dict[str, Any] = {"data": out, "model": "resnet1d-compact", "rounds": 1}
    capped = settings | {"memory_gb": 4}
    whole = processes.call("ours.private_memory", {"settings": capped})
    turns = [
        [
            processes.call("ours.training", {"settings": each | {"local_steps": 2 if quick else 25}})[
                "seconds"
            ]
            for each in (settings, capped)
        ]
        for _ in range(2)
    ]
    speeds = console.spread([resident / streamed for resident, streamed in turns])
    console.print_table(
        [
            "Simulated records",
            "Plan",
            "A round, with scoring (s)",
            "Private memory (GB)",
            "Speed over resident",
        ],
        [[f"{records:,}", whole["plan"], figure(whole["seconds"]), figure(whole["private_gb"]), speeds]],
    )


def thousands(samples: Path, scratch: Path, quick: bool) -> None:
    """Whole commands, reports included, with a warm cache wherever an earlier one has filled it."""
    heart, cache, rows = WORKLOADS["A"].prepared(samples, scratch), processes.new_cache(scratch), []
    for count in (100, 200) if quick else (1_000, 10_000):
        rates = ",".join(f"{10 ** (-4 + 3 * step / 99):.4g}" for step in range(100))
        grid = heart | {"lr": rates, "seeds": f"1-{count // 100}", "clients_per_round": 9}
        out = str(processes.new_folder(scratch))
        processes.call("data.simulated_table", {"sites": [20 * count], "out": out})
        crowd = {"data": out, "algorithm": "scaffold", "partition": "iid", "clients": count, "rounds": 10}
        for title, settings in (("heart-failure runs", grid), ("Scaffold clients (simulated)", crowd)):
            done = processes.sweep(settings, processes.new_folder(scratch), cache)
            rows.append([title, f"{count:,}", figure(done.seconds), figure(done.peak_gb)])
    console.print_table(["Work", "Count", "Seconds", "Peak memory (GB)"], sorted(rows))


def halving(samples: Path, scratch: Path, quick: bool) -> None:
    """64 rates and 8 seeds of the heart-failure study. Both commands compile from a cold cache."""
    rates = ",".join(f"{10 ** (-5 + 4 * step / 63):.3g}" for step in range(64))
    grid = WORKLOADS["A"].prepared(samples, scratch) | {"lr": rates, "validation": 0.25}
    grid |= {"rounds": 9 if quick else 270}
    rows = []
    for search in ("grid", "halving"):
        workdir = processes.new_folder(scratch)
        done = processes.sweep(grid | {"search": search}, workdir, processes.new_cache(scratch))
        best = processes.call("ours.choice", {"workdir": str(workdir)})
        scores = [f"{best[split][0]:.3f} ± {best[split][1]:.3f}" for split in ("validation", "test")]
        rows.append([search, figure(done.seconds), *scores])
    console.print_table(["Search", "Seconds", "Validation accuracy", "Test accuracy"], rows)


def main() -> None:
    parts = {part.__name__: part for part in (streaming, thousands, halving)}
    flags = console.parser(__doc__)
    console.add_samples(flags)
    console.add_choice(flags, "--parts", parts)
    arguments = flags.parse_args()
    console.print_machine(arguments.quick)
    for name in arguments.parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](arguments.samples, Path(scratch), arguments.quick)


if __name__ == "__main__":
    main()
