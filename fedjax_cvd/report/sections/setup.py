"""What was run, for whoever wants to run it again."""

import pandas as pd

from fedjax_cvd.report import choice
from fedjax_cvd.report.blocks import Number, Row, Table
from fedjax_cvd.report.experiments import Experiment, variant
from fedjax_cvd.report.sweep import Sweep


def of_methods(experiment: Experiment) -> list[Table]:
    methods = experiment.methods
    shared = {
        name: value
        for name, value in methods[0].settings.items()
        if all(method.settings.get(name) == value for method in methods)
    }
    own = {
        m.name: {name: v for name, v in {**m.settings, **m.tuned}.items() if name not in shared}
        for m in methods
    }
    rows = [
        [name, choice.described(settings)] for name, settings in {"all": shared, **own}.items() if settings
    ]
    return [Table("settings", "The settings behind these scores", ["method", "settings"], rows, folded=True)]


def all_settings(sweep: Sweep, candidates: pd.DataFrame, note: str) -> list[Table]:
    if candidates["chosen"].all():
        return []
    ranked = candidates.sort_values("score", ascending=False, kind="stable")
    settings = sweep.settings.loc[ranked["config"], choice.varying(sweep.settings)]
    validated, unit = bool(ranked["validated"].any()), sweep.unit
    rows: list[Row] = [
        [
            row.algorithm,
            unit.number(row.score, row.sd),
            *[unit.number(row.validation)] * validated,
            *(Number(count, digits=0) for count in (row.seeds, row.diverged, row.round)),
            choice.described(dict(zip(settings.columns, values, strict=True)) | variant(row.model)),
        ]
        for row, values in zip(ranked.itertuples(), settings.to_numpy(), strict=True)
    ]
    header = [
        "algorithm",
        sweep.unit.name if sweep.clustering else sweep.split,
        *["on validation"] * validated,
        "seeds",
        "diverged",
        "round",
        "settings",
    ]
    title = f"{unit.title} of every point of the grid"
    return [Table("all-settings", title, header, rows, note, folded=True)]


def record(sweep: Sweep) -> Table:
    manifest = sweep.manifest
    facts = {
        "preset": manifest.get("preset") or "none",
        "behaves as FedCVD's code (--published)": "yes" if manifest.get("published") else "no",
        "data fingerprint": manifest["data_fingerprint"],
        "devices": f"{manifest['device_count']} ({manifest['backend']})",
        "precision": manifest["precision"],
        "compiled training programs": str(manifest["programs"]),
        "versions": ", ".join(f"{name} {version}" for name, version in manifest["versions"].items()),
    }
    return Table("record", "How the sweep was run", ["item", "value"], list(facts.items()))
