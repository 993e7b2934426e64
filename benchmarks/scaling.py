"""How time and memory grow with the work, on simulated data.

    python -m benchmarks.scaling

tenfold: ten times the runs, the clients, the rounds, or each client's records. Training and compilation are
    timed alone; then the whole command, which scores every round, runs with what they left in the cache.
sweeps: the memory of one Python process over 20 sweeps.
sites: sites as unequal as Fed-ECHO's, against equal sites with the same total.
"""

import math
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks import console, processes

_BATCH = 32
_TABLE = {"algorithm": "fedavg", "model": "mlp", "lr": 0.05, "batch_size": _BATCH}
_ECHO_SITES = (800, 16_038, 1_864)


def tenfold(scratch: Path, quick: bool) -> None:
    base = {"runs": 8, "clients": 10, "rounds": 20, "records": 320}
    if quick:
        base = {"runs": 2, "clients": 2, "rounds": 1, "records": 64}
    cases = {", ".join(f"{count} {name}" for name, count in base.items()) + " each": base}
    cases |= {f"10 x the {name}": base | {name: 10 * base[name]} for name in (["runs"] if quick else base)}
    results = {label: _table_case(scratch, **sizes) for label, sizes in cases.items()}
    first = next(iter(results.values()))
    console.print_table(
        ("Simulated table", "Training (s)", "Compilation (s)", "Whole command (s)", "Its peak (GB)"),
        [
            [label, *(f"{console.figure(a)} ({a / b:.2f} x)" for a, b in zip(values, first, strict=True))]
            for label, values in results.items()
        ],
    )


def sweeps(scratch: Path, quick: bool) -> None:
    count = 2 if quick else 20
    settings = _TABLE | {"data": _written("table", [64] * 4, scratch), "rounds": 3}
    arguments = {"settings": settings, "count": count}
    resident = processes.call("ours.many_sweeps", arguments, processes.new_cache(scratch))["resident_gb"]
    shown = [number for number in (1, 2, 5, 10, 15, 20) if number <= count]
    console.print_table(
        ("Sweeps in one process", *map(str, shown)),
        [["Resident memory (GB)", *(f"{resident[number - 1]:.3f}" for number in shown)]],
    )


def sites(scratch: Path, quick: bool) -> None:
    unequal = [size // 50 for size in _ECHO_SITES] if quick else list(_ECHO_SITES)
    settings = {"algorithm": "fedavg", "model": "unet-compact", "lr": 0.01, "batch_size": _BATCH, "rounds": 1}
    rows, costs = [], []
    for sizes in ([sum(unequal) // 3] * 3, unequal):
        arguments = {"settings": settings | {"data": _written("frames", sizes, scratch)}}
        seconds = processes.call("ours.training", arguments, processes.new_cache(scratch))["seconds"]
        steps = [math.ceil(size / _BATCH) for size in sizes]
        costs.append(seconds / sum(steps))
        counts = " + ".join(f"{size:,}" for size in sizes), str(sum(steps)), str(3 * max(steps))
        rows.append([*counts, console.figure(seconds), f"{costs[-1] / costs[0]:.2f}"])
    console.print_table(
        ("Simulated frames", "True steps", "Steps if padded", "A round (s)", "Relative cost of a true step"),
        rows,
    )


def _table_case(scratch: Path, runs: int, clients: int, rounds: int, records: int) -> list[float]:
    data, cache = _written("table", [records] * clients, scratch), processes.new_cache(scratch)
    settings: dict[str, Any] = _TABLE | {"data": data, "rounds": rounds, "seeds": f"0-{runs - 1}"}
    alone = processes.call("ours.training", {"settings": settings}, cache)
    whole = processes.sweep(settings, processes.new_folder(scratch), cache)
    console.progress(f"{runs} runs, {clients} clients, {rounds} rounds, {records} records: {alone}")
    return [alone["seconds"], alone["compile_seconds"], whole.seconds, whole.peak_gb]


def _written(kind: str, sizes: Sequence[int], scratch: Path) -> str:
    out = str(processes.new_folder(scratch))
    processes.call(f"data.simulated_{kind}", {"sites": sizes, "out": out})
    return out


def main() -> None:
    parts = {part.__name__: part for part in (tenfold, sweeps, sites)}
    parser = console.parser(__doc__)
    console.add_choice(parser, "--parts", parts)
    flags = parser.parse_args()
    console.print_machine(flags.quick)
    for name in flags.parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder), flags.quick)


if __name__ == "__main__":
    main()
