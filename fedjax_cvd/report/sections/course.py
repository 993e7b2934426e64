"""How training went: curves over the rounds, and their ends and extremes."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from fedjax_cvd.report import plots
from fedjax_cvd.report.blocks import Cell, Figure, Number, Table, sentences
from fedjax_cvd.report.experiments import Experiment
from fedjax_cvd.report.methods import Method
from fedjax_cvd.report.statistics import NO_SAMPLE, Sample
from fedjax_cvd.report.units import DRIFTS, unit_of

_TRAINING = {
    "loss": ("Training loss", ""),
    "loss_drift": ("Loss drift", "A client's loss after its local training, less the loss before."),
    "parameter_drift": ("Parameter drift", "How far local training moves a client's parameters."),
}


def figures(experiment: Experiment) -> list[Figure]:
    split = experiment.sweep.split
    wanted = [
        (m, split, f"{unit_of(m).title} on {experiment.sweep.scored_data}", "")
        for m in experiment.sweep.headline[:2]
    ]
    wanted += [(metric, "train", *words) for metric, words in _TRAINING.items()]
    found = []
    for metric, where, title, note in wanted:
        series = [one for method in experiment.methods for one in _series(experiment, method, metric, where)]
        if any(one.x.size > 1 for one in series):
            level = experiment.level(metric, where)
            drawing = plots.lines(series, "round", level, percent=unit_of(metric).symbol == "%")
            found.append(Figure(f"curve-{metric}", title, drawing, note or plots.band_note(series)))
    return found


def table(experiment: Experiment) -> list[Table]:
    sweep, methods = experiment.sweep, experiment.methods
    courses = [_course(method, sweep.metric) for method in methods]
    columns: dict[str, Sequence[Cell]] = {"method": [method.name for method in methods]}
    for name in dict.fromkeys(name for course in courses for name in course):
        columns[name] = [course.get(name, Number(math.nan)) for course in courses]
    if len(columns) == 2:
        return []
    note = sentences(
        f"The peak is each seed's best round on the {sweep.split} data itself, which flatters it."
        * ("peak" in columns),
        f"Validation-chosen is the {sweep.split} score at each seed's best round on validation data."
        * ("validation-chosen" in columns),
    )
    title = f"{sweep.unit.title} over the scored rounds"
    return [Table("course", title, list(columns), list(zip(*columns.values(), strict=True)), note)]


def _series(experiment: Experiment, method: Method, metric: str, split: str) -> list[plots.Series]:
    curve = method.curve(metric, split)
    if not np.isfinite(curve.values).any():
        return []
    values = pd.DataFrame(np.where(np.isfinite(curve.values), curve.values, np.nan) * unit_of(metric).scale)
    spread = values.std().to_numpy() if len(values) > 1 else None
    return [
        plots.Series(
            method.name, experiment.styles[method.name], curve.rounds, values.mean().to_numpy(), spread
        )
    ]


def _course(method: Method, metric: str) -> dict[str, Number]:
    seeds, rounds, values = method.curve(metric)
    cells = {"final": method.cell(metric)}
    if rounds.size > 1:
        first_peak = Sample(seeds, rounds[np.nanargmax(values, 1)])
        cells |= {
            "lowest": method.number(metric, Sample(seeds, np.nanmin(values, 1))),
            "peak": method.number(metric, Sample(seeds, np.nanmax(values, 1))),
            "peak round": Number(first_peak.mean, first_peak.sd),
        }
        if (chosen := _at_best_validation(method, metric)).values.size:
            cells["validation-chosen"] = method.number(metric, chosen)
    for drift in DRIFTS:
        if (average := method.average(drift)).values.size:
            cells[f"average {unit_of(drift).name}"] = method.number(drift, average)
    return cells


def _at_best_validation(method: Method, metric: str) -> Sample:
    reported, validation = method.curve(metric), method.curve(metric, "validation")
    if method.split == "validation" or validation.values.shape != reported.values.shape:
        return NO_SAMPLE
    return Sample(
        reported.seeds, reported.values[np.arange(reported.seeds.size), np.nanargmax(validation.values, 1)]
    )
