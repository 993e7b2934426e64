"""Which of an experiment's methods the conclusions are about, and how they differ."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence

from fedjax_cvd.data.description import ALL_SITES
from fedjax_cvd.report.analysis.bootstrap import Comparison, Estimate, compared
from fedjax_cvd.report.analysis.experiments import Experiment
from fedjax_cvd.report.analysis.methods import Method
from fedjax_cvd.report.analysis.panels import WITHIN
from fedjax_cvd.tasks.metric import Metric

ESTIMATE_COLUMNS = ("experiment", "method", "versus", "site", "metric", "value", "low", "high")


class Findings:
    """The comparisons of an experiment that has scores.

    Attributes:
        field: The federated methods, the best first, or the best of the others if there is none. Each such
            order is that on validation data if there is some. The first is the `leader`.
        others: Every row with a score but the leader. Among them `local` and `pooled` are the alternatives to
            federating, the best first, and `rules` the simple rules.
        sites: Where the methods were scored, if their kept outputs can tell.
    """

    def __init__(self, experiment: Experiment) -> None:
        self.experiment, self.sweep, self.metric = experiment, experiment.sweep, experiment.sweep.metric
        self.evidence = experiment.evidence
        self.sites = self.evidence.sites(self.sweep.split) if self.evidence else []
        self.validated = self.sweep.split != "validation" and all(
            method.sample(self.metric.name, split="validation").values.size for method in experiment.methods
        )
        self.ranked_on = "validation" if self.validated else self.sweep.split
        federated = [method for method in experiment.methods if method.federated]
        self.field = self._best_first(federated) or self._best_first(experiment.methods)[:1]
        self.leader = self.field[0]
        self.others = [row for row in experiment.rows if row is not self.leader and row.seeds]
        self.local, self.pooled, self.rules = (
            self._best_first([row for row in self.others if row.training == training])
            for training in ("local", "pooled", "rule")
        )
        if self.evidence:
            metric, split = self.sweep.task.metric, self.sweep.split
            self.evidence.resample(
                split, [*map(metric, self.with_intervals)], [*map(metric, self.site_metrics(split))]
            )

    def between_sites(self, split: str) -> Metric | None:
        """What the sites may be compared with each other by, if anything."""
        if self.evidence is None:
            return self.metric
        return self.evidence.between_sites(self.sweep.task.metric(self.metric.name), split)

    def site_metrics(self, split: str) -> list[str]:
        """The leading metric and, if that is unfair to some sites, the form of it that is not."""
        fair = self.between_sites(split) if self.by_site or split == "external" else None
        return list(dict.fromkeys([self.metric.name, (fair or self.metric).name]))

    @functools.cached_property
    def with_intervals(self) -> list[str]:
        """The metrics that get an interval over all sites. Only the first gets one at each site too."""
        task = self.sweep.task
        on_demand = [metric.name for metric in task.all_metrics() if metric.on_demand and self.evidence]
        return list(dict.fromkeys([*self.sweep.headline, *task.also_shown, *on_demand]))

    @functools.cached_property
    def by_site(self) -> bool:
        """Whether the clients are several sites, which can each ask what they gain by joining."""
        return self.evidence is not None and len(self.sites) > 1 and self.evidence.clients_are_sites

    @functools.cached_property
    def picked_apart(self) -> bool:
        """Whether the leader was picked without any patient whom it is tested on.

        With random splits or folds it was not: one's validation patients are another's test patients.
        """
        if not (self.validated and self.evidence):
            return False
        return self.evidence.patients("validation").isdisjoint(self.evidence.patients(self.sweep.split))

    def place(self, *methods: Method) -> str:
        """Where these are fairly compared. A metric over all sites rewards a model for knowing the site."""
        within = self.by_site and all(method.evidence for method in methods)
        return WITHIN if within and any(method.personal for method in methods) else ALL_SITES

    def gain(self, method: Method, other: Method, site: str) -> Estimate:
        ours, theirs = (one.estimate(self.metric.name, site) for one in (method, other))
        return ours.gain_over(theirs, self.metric)

    @functools.cached_property
    def comparisons(self) -> dict[Method, Comparison]:
        """The leader's gain over each other row. Those over the rows of one kind are judged together.

        A leader that was picked on the test patients could have been any of the field, so then the gains of
        all the field count among those that chance had to choose from.
        """
        rivals, site = self.field[1:], self.place(*self.field)
        could_lead = [] if self.picked_apart else rivals
        among_rivals = [self.gain(*pair, site) for pair in itertools.combinations(could_lead, 2)]
        found = compared({rival: self.gain(self.leader, rival, site) for rival in rivals}, among_rivals)
        for rows in (self.local, self.pooled, self.rules):
            found |= compared(
                {row: self.gain(self.leader, row, self.place_against(row)) for row in rows},
                [self.gain(rival, row, self.place_against(row)) for rival in could_lead for row in rows],
            )
        return found

    def place_against(self, other: Method) -> str:
        """Where `comparisons` sets the leader against this row."""
        return self.place(*self.field) if other in self.field else self.place(self.leader, other)

    @functools.cached_property
    def site_gains(self) -> dict[Method, dict[str, Comparison]]:
        """The leader's gain over each local alternative, at each site that trained, all judged together."""
        rows = self.local
        if not (self.by_site and self.leader.federated and all(m.evidence for m in (self.leader, *rows))):
            return {}
        sites = {row: [site for site in self.sites if site not in self.untrained(row)] for row in rows}
        found = compared({(row, s): self.gain(self.leader, row, s) for row in rows for s in sites[row]})
        return {row: {site: found[row, site] for site in sites[row]} for row in rows}

    def untrained(self, method: Method) -> set[str]:
        """The sites that a personal method scores with other sites' models, having no training rows."""
        if not (method.evidence and method.personal):
            return set()
        return method.evidence.untrained(method.name)

    @functools.cached_property
    def newcomer(self) -> Method | None:
        """What a site that never trained would be given: the best federated method with a global model."""
        shared = [method for method in self.field if not method.personal]
        scored = [m for m in shared if m.sample(self.metric.name, split="external").values.size]
        return scored[0] if scored and self.sweep.split != "external" else None

    def estimates(self) -> Iterator[tuple[str | float, ...]]:
        """The rows of `estimates.csv`: each row's own scores, and the leader's differences from them."""
        lead, *further = self.with_intervals
        sites = [WITHIN, *self.sites] if self.sites else self.experiment.sites(self.sweep.split)
        places = [(lead, site, self.sweep.split) for site in (ALL_SITES, *sites)]
        places += [
            (fair, site, self.sweep.split)
            for fair in self.site_metrics(self.sweep.split)[1:]
            for site in self.sites
        ]
        places += [
            (metric, site, "external")
            for site in self.experiment.sites("external")
            if site not in sites
            for metric in self.site_metrics("external")
        ]
        places += [(metric, ALL_SITES, self.sweep.split) for metric in further]
        leader = self.leader.name
        for metric, site, split in dict.fromkeys(places):
            own = {row.name: row.estimate(metric, site, split) for row in (self.leader, *self.others)}
            rows = [(name, "", estimate) for name, estimate in own.items()]
            rows += [(leader, name, own[leader] - other) for name, other in own.items() if name != leader]
            for method, versus, estimate in rows:
                if not math.isnan(estimate.value):
                    ends = ("" if math.isnan(end) else float(f"{end:.9g}") for end in estimate.interval)
                    yield self.experiment.name, method, versus, site, metric, *ends

    def _best_first(self, methods: Sequence[Method]) -> list[Method]:
        site, split = self.place(*methods), "validation" if self.validated else None
        scores = {method: method.sample(self.metric.name, site, split=split).mean for method in methods}
        return sorted(methods, key=lambda method: -self.metric.merit(scores[method]))
