"""All of a sweep's experiments in one table."""

from collections.abc import Sequence

import pandas as pd

from fedjax_cvd.report.blocks import Number, Row, Table, sentences, shaded
from fedjax_cvd.report.choice import conditions
from fedjax_cvd.report.sweep import Sweep


def tables(sweep: Sweep, candidates: pd.DataFrame, names: Sequence[str]) -> list[Table]:
    chosen = candidates[candidates["chosen"]].sort_values("config")
    methods = list(chosen["method"].unique())
    means, sds = (
        chosen.pivot(index="experiment", columns="method", values=v)[methods] for v in ("score", "sd")
    )
    constants = chosen.groupby("experiment")["constant"].mean()
    rows: list[Row] = [
        [name, *map(sweep.unit.number, mean, sd), sweep.unit.number(constant)]
        for name, mean, sd, constant in zip(names, means.to_numpy(), sds.to_numpy(), constants, strict=True)
    ]
    title = f"{sweep.unit.title} on {sweep.scored_data}, mean ± SD over seeds"
    header, note = (
        ["experiment", *methods, next(iter(sweep.rules.values()), "constant predictor")],
        _caveats(sweep, candidates),
    )
    found = [Table("experiments", title, header, rows, note)]
    dealt = [name for name in conditions(sweep) if name not in ("model", "validation", "split")]
    if "central" in methods and len(methods) > 1 and len(sweep.settings[dealt].drop_duplicates()) > 1:
        shares = 100 * means.drop(columns="central").div(means["central"].where(means["central"] > 0), axis=0)
        body: list[Row] = [
            [name, *map(Number, own)] for name, own in zip(names, shares.to_numpy(), strict=True)
        ]
        title = f"Each method's {sweep.unit.name} as a percentage of central's"
        found.append(Table("share-of-central", title, ["experiment", *shares.columns], shaded(body), note))
    return found


def _caveats(sweep: Sweep, candidates: pd.DataFrame) -> str:
    scored = candidates[candidates["seeds"] > 0]
    validated = scored["validated"][scored.duplicated(["experiment", "method"])]
    return sentences(
        "Settings were chosen on validation data where there is some." * bool(validated.any()),
        f"Without validation data, settings were chosen on the {sweep.split} data, which flatters the scores."
        * (not validated.all()),
        "Means leave out the seeds that diverged." * bool(candidates["diverged"][candidates["chosen"]].any()),
        "The sweep is unfinished, so scores may be of different rounds." * bool(sweep.count("stopped")),
    )
