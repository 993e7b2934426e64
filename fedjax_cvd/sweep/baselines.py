"""The simple rules, such as a constant predictor, that every score should be read beside."""

import dataclasses
import hashlib
import itertools
import re
from collections.abc import Sequence
from pathlib import Path

from tqdm.auto import tqdm

from fedjax_cvd.data.holdings import Dealing, Holdings
from fedjax_cvd.results import BASELINE_COLUMNS
from fedjax_cvd.sweep.assembly import dealing_of
from fedjax_cvd.sweep.groups import Group
from fedjax_cvd.sweep.scorer import Scorer, as_rows


def baselines(groups: Sequence[Group], folder: Path, quiet: bool) -> tuple[dict[str, str], str]:
    """The name of each run's baseline, and the lines of them all. Runs with the same split share one.

    k-means can take minutes, so lines that the folder has already are kept.
    """
    wanted: dict[str, tuple[Group, Holdings]] = {}
    names, recorded = {}, _recorded(folder / "baselines.csv")
    for group in groups:
        settings, known = tuple(group.config.owned(group.config.task).items()), {}
        for run in group.runs:
            if (holdings := group.holdings[run.id]) not in known:
                known[holdings] = _name(dealing_of(run), settings)
                wanted.setdefault(known[holdings], (group, holdings))
            names[run.id] = known[holdings]
    missing = [name for name in wanted if name not in recorded]
    for name in tqdm(missing, "Scoring the baselines", leave=False, disable=quiet or not missing):
        recorded[name] = as_rows([name], list(Scorer(*wanted[name]).reference_scores()))
    return names, "".join(recorded[name] for name in wanted)


def _name(dealing: Dealing, task_settings: tuple) -> str:
    plain = dataclasses.replace(dealing, pooled=False, balance="none", balance_options=(), public_site=None)
    return "baseline-" + hashlib.sha256(repr((plain.simplest(), task_settings)).encode()).hexdigest()[:10]


def _recorded(path: Path) -> dict[str, str]:
    text = path.read_bytes().decode(errors="replace") if path.is_file() else ""
    if not text.startswith(",".join(BASELINE_COLUMNS) + "\n"):  # Missing, or saved by another program.
        return {}
    lines = re.split(r"(?m)^(?=baseline-\w{10},)", text)[1:]
    return {name: "".join(own) for name, own in itertools.groupby(lines, lambda line: line.partition(",")[0])}
