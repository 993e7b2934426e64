"""Times `prepare` on a large simulated table, and reports its peak memory.

    python benchmarks/large_table.py [--rows=1000000] [--table=PATH]

The table has 50 columns: an identifier, a site, a label, sex, three columns of yes and no, three of
categories, and 40 measurements with six decimals. Nearly all measurements differ, which is the slow case.
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from fedjax_cvd.data import prepare

BLOCK = 50_000


def simulated_rows(start: int, count: int) -> pd.DataFrame:
    rng = np.random.default_rng(start)
    columns = {
        "patient": [f"P{number:07}" for number in range(start, start + count)],
        "hospital": rng.choice([f"site {number}" for number in range(20)], count),
        "outcome": rng.choice(["alive", "dead"], count),
        "sex": rng.choice(["male", "female"], count),
    }
    for number in range(3):
        columns[f"history {number}"] = rng.choice(["yes", "no", "n/a"], count)
        columns[f"grade {number}"] = rng.choice(["mild", "moderate", "severe", "critical"], count)
    for number in range(40):
        values = rng.normal(100, 15, count).round(6)
        columns[f"test {number}"] = np.where(rng.random(count) < 0.02, np.nan, values)
    return pd.DataFrame(columns)


def write_table(path: Path, rows: int) -> None:
    with path.open("w", newline="") as file:
        for start in range(0, rows, BLOCK):
            simulated_rows(start, min(BLOCK, rows - start)).to_csv(file, index=False, header=not start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--table", type=Path, help="where to keep the table; one that is there is reused")
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        table = flags.table or Path(folder) / "simulated.csv"
        if not table.exists():
            # In another process, so that its memory is not counted.
            writer = multiprocessing.Process(target=write_table, args=(table, flags.rows))
            writer.start()
            writer.join()
        start = time.perf_counter()
        options = {"label": "outcome", "site_column": "hospital", "patient_column": "patient"}
        data = prepare("table", table, Path(folder) / "out", **options)
        seconds = time.perf_counter() - start
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        print(
            f"{len(data):,} rows, {len(data.description.features)} features, "
            f"{table.stat().st_size / 1e6:.0f} MB: {seconds:.1f} s, {peak / 1e9:.2f} GB at the peak"
        )


if __name__ == "__main__":
    main()
