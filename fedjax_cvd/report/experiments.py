"""Runs that can be compared: the same model on the same clients, with the same held-out data."""

import functools
from typing import Any

import numpy as np
import pandas as pd

from fedjax_cvd.data.description import ALL_SITES
from fedjax_cvd.report import choice, plots
from fedjax_cvd.report.methods import RULE, Method, Scores
from fedjax_cvd.report.sweep import Sweep

FEW_SITES = 8


class Experiment:
    """One experiment's methods.

    Attributes:
        name: What sets it apart from the sweep's other experiments, if there are any.
        candidates: Its rows of `choice.candidates`.
        tuned: For each method, the settings that its grid varies.
    """

    def __init__(self, sweep: Sweep, candidates: pd.DataFrame, name: str) -> None:
        self.sweep, self.candidates, self.name = sweep, candidates, name
        self.settings = sweep.settings.loc[np.unique(candidates["config"])]
        self.tuned = {
            method: choice.varying(sweep.settings.loc[own["config"]])
            for method, own in candidates.groupby("method")
        }

    def condition(self, name: str) -> str:
        return self.settings[name].iloc[0] if name in self.settings else ""

    @property
    def chosen_on(self) -> str | None:
        """The split that settings were chosen on, or `None` if there was nothing to choose."""
        scored = self.candidates[self.candidates["seeds"] > 0]
        if not scored["method"].duplicated().any():
            return None
        return "validation" if scored["validated"].all() else self.sweep.split

    @functools.cached_property
    def attempted(self) -> list[Method]:
        """Each method at its chosen settings: the federated ones by score, then local and pooled training."""
        chosen = self.candidates[self.candidates["chosen"]].sort_values("config")
        ranked = chosen.sort_values("score", ascending=False, kind="stable")
        methods = [self.method(row) for row in ranked.itertuples()]
        return sorted(methods, key=lambda method: (not method.federated, method.algorithm in choice.POOLED))

    @property
    def methods(self) -> list[Method]:
        """Those that have scores."""
        return [method for method in self.attempted if method.seeds]

    @functools.cached_property
    def rules(self) -> list[Method]:
        """The simple rules on each seed's split. The first is the main one."""
        sweep = self.sweep
        runs = sweep.runs[sweep.runs["config"].isin(self.settings.index)]
        rows = runs[["seed", "baseline"]].drop_duplicates("seed").merge(sweep.references, on="baseline")
        scores = Scores(rows, sweep.history[:0])
        names = sweep.rules or {"constant": "constant predictor"}
        return [Method(name, RULE, rule, sweep.split, scores) for rule, name in names.items()]

    def level(self, metric: str, split: str | None = None) -> plots.Level:
        """The main rule's line in a plot."""
        return plots.Level(self.rules[0].name, self.rules[0].cell(metric, split=split).value)

    @functools.cached_property
    def styles(self) -> dict[str, plots.Style]:
        """Each method's look, which it keeps from plot to plot."""
        return plots.styles(list(self.candidates.sort_values("config")["method"].unique()))

    def sites(self, split: str) -> list[str]:
        """Where something was scored. A partition may make sites of its own."""
        keys = (key for method in self.methods for key in method.scores.samples)
        sites = dict.fromkeys(key.site for key in keys if key.split == split and key.metric != "loss")
        return [site for site in sites if site != ALL_SITES]

    def method(self, candidate: Any) -> Method:
        sweep, config = self.sweep, candidate.config
        settings = {name: value for name, value in sweep.settings.loc[config].items() if value}
        tuned = {name: settings[name] for name in self.tuned[candidate.method] if name in settings}
        return Method(
            candidate.method,
            candidate.algorithm,
            candidate.model,
            sweep.split,
            Scores(*(rows[rows["config"] == config] for rows in (sweep.final, sweep.history))),
            settings,
            tuned | variant(candidate.model),
            candidate.planned,
            candidate.seeds,
            candidate.diverged,
            int((sweep.runs["config"].to_numpy()[sweep.collapsed.index] == config).sum()),
            candidate.round,
        )


def variant(model: str) -> dict[str, str]:
    """A scoring variant, such as FedSM's threshold, as one more setting."""
    return {"variant": model.partition("@")[2]} if "@" in model else {}


def names(sweep: Sweep, candidates: pd.DataFrame) -> list[str]:
    """Each experiment's name, by its number."""
    settings = sweep.settings[choice.conditions(sweep)]
    first = settings.loc[candidates.groupby("experiment")["config"].first(), choice.varying(settings)]
    return [choice.described(zip(first.columns, row, strict=True)) for row in first.to_numpy()]
