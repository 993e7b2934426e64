"""Which sections a report has, and in what order. Each appears if the work directory has something for it."""

import pandas as pd

from fedjax_cvd.report import choice, experiments
from fedjax_cvd.report.answer import answer
from fedjax_cvd.report.blocks import Answer, Block, Chapter, Document, Section, counted
from fedjax_cvd.report.experiments import Experiment
from fedjax_cvd.report.sections import (
    contours,
    course,
    failures,
    labels,
    overview,
    published,
    scores,
    sensitivity,
    setup,
    significance,
    summary,
)
from fedjax_cvd.report.statistics import Testing
from fedjax_cvd.report.sweep import Sweep

MOST_EXPERIMENTS = 12
"""Those beyond are in the overview and in the table of all settings, and get no chapter."""

_MOST_CLOSING = 4


def compose(sweep: Sweep, testing: Testing) -> Document:
    candidates = choice.candidates(sweep)
    names = experiments.names(sweep, candidates)
    shown = _experiments(sweep, candidates, names[:MOST_EXPERIMENTS])
    chapters = [_chapter(e, number, _sections(e, testing)) for number, e in enumerate(shown, 1)]
    whole = [
        Section("Predicted contours", contours.figures(sweep)),
        Section("Failed runs", failures.tables(sweep)),
        Section("The data", labels.skew(sweep)),
        Section("The sweep", [*setup.all_settings(sweep, candidates), setup.record(sweep)]),
    ]
    opening = _opening(
        sweep, candidates, names, [answer(e, testing) for e in shown] if len(names) > 1 else []
    )
    return _document(sweep, [*opening, *chapters, _of_sweep(sweep, whole)])


def closing(sweep: Sweep, testing: Testing) -> Document:
    """The little that is printed after every sweep."""
    candidates = choice.candidates(sweep)
    names = experiments.names(sweep, candidates)
    if len(names) > _MOST_CLOSING:
        return _document(sweep, _opening(sweep, candidates, names, []))
    chapters = [
        _chapter(e, number, [Section("", [summary.of_runs(e), answer(e, testing)], printed=True)])
        for number, e in enumerate(_experiments(sweep, candidates, names), 1)
    ]
    return _document(sweep, chapters)


def _sections(experiment: Experiment, testing: Testing) -> list[Section]:
    top: list[Block] = [
        answer(experiment, testing),
        *summary.figure(experiment),
        summary.of_methods(experiment),
    ]
    if not experiment.methods:
        return [Section("", top, printed=True)]
    return [
        Section("", top, printed=True),
        Section("Scores by site", scores.by_site(experiment), printed=True),
        Section("Beside the published results", published.tables(experiment), printed=True),
        Section("Learning curves", [*course.figures(experiment), *course.table(experiment)]),
        Section("Sensitivity to the settings", sensitivity.blocks(experiment)),
        Section("Local models at other sites", scores.cross_site(experiment)),
        Section("Common and rare labels", labels.long_tail(experiment)),
        Section("Significance", significance.tables(experiment, testing), printed=True),
        Section("Sex and age", scores.by_subgroup(experiment)),
        Section("Communication", scores.traffic(experiment)),
        Section("Settings", setup.of_methods(experiment)),
    ]


def _opening(
    sweep: Sweep, candidates: pd.DataFrame, names: list[str], answers: list[Answer]
) -> list[Chapter]:
    if len(names) == 1:
        return []
    lead = f"This sweep holds {len(names):,} experiments, and methods are compared within each."
    points = [f"With {name}: {own.lead}" for name, own in zip(names, answers, strict=False)]
    cut = f"The first {len(answers)} have a chapter each; the tables here cover them all."
    blocks: list[Block] = [
        Answer(lead, points, [cut] * (0 < len(answers) < len(names))),
        *overview.tables(sweep, candidates, names),
    ]
    return [_of_sweep(sweep, [Section("", blocks, printed=True)])]


def _experiments(sweep: Sweep, candidates: pd.DataFrame, names: list[str]) -> list[Experiment]:
    return [
        Experiment(sweep, candidates[candidates["experiment"] == n], name) for n, name in enumerate(names)
    ]


def _chapter(experiment: Experiment, number: int, sections: list[Section]) -> Chapter:
    origin = _origin(experiment.sweep) | {
        "experiment": experiment.name,
        "settings chosen on": experiment.chosen_on,
    }
    return Chapter(
        experiment.name,
        f"experiment{number}-" * bool(experiment.name),
        {name: value for name, value in origin.items() if value},
        [section for section in sections if section.blocks],
    )


def _of_sweep(sweep: Sweep, sections: list[Section]) -> Chapter:
    return Chapter("", "", _origin(sweep), [section for section in sections if section.blocks])


def _origin(sweep: Sweep) -> dict[str, str]:
    return {"data": sweep.data_name} | ({"sweep": "unfinished"} if sweep.count("stopped") else {})


def _document(sweep: Sweep, chapters: list[Chapter]) -> Document:
    counts = {
        "done": sweep.count("done"),
        "diverged": sweep.count("diverged"),
        "collapsed to one class": len(sweep.collapsed),
        "unfinished": sweep.count("stopped"),
    }
    standing = ", ".join(
        f"{'all' if count == len(sweep.runs) > 1 else format(count, ',')} {name}"
        for name, count in counts.items()
        if count
    )
    switches = " Methods behave as in FedCVD's code (--published)." * bool(sweep.manifest.get("published"))
    resume = " The same sweep command carries on." * bool(counts["unfinished"])
    line = f"{counted(len(sweep.runs), 'run')}: {standing}.{resume}{switches}"
    return Document(sweep.data_name, line, sweep.simulated, chapters)
