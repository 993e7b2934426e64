"""What a hospital asks: whether it gains by joining, where the model does worst, and how a newcomer fares."""

import math

from fedjax_cvd.data.description import ALL_SITES
from fedjax_cvd.report.analysis.bootstrap import Interval
from fedjax_cvd.report.analysis.findings import Findings
from fedjax_cvd.report.analysis.methods import Method, number_with
from fedjax_cvd.report.analysis.panels import WITHIN
from fedjax_cvd.report.blocks import MOST_ROWS, Block, Figure, Number, Row, Table, counted, listed, sentences
from fedjax_cvd.report.plots import charts
from fedjax_cvd.report.sections import words
from fedjax_cvd.tasks.base import FEWEST

_MOST_NAMED, _MOST_ALTERNATIVES = 3, 2
_ROUNDING = 1e-6
_TOO_FEW_NOTE = f"Under {FEWEST} patients or events are {words.TOO_FEW}."


def sentence(findings: Findings) -> str:
    """A site is said to gain only if it gains over every way of training alone."""
    if not (findings.by_site and findings.leader.evidence):
        return ""
    sites = [site for site in findings.sites if _score(findings, findings.leader, site).known]
    if not sites:
        return f"Each of the {len(findings.sites):,} sites on its own has {words.TOO_FEW}."
    weakest, left = _weakest(findings, sites), len(findings.sites) - len(sites)
    among = f"the {counted(len(sites), 'site')}" + (
        f" with enough patients ({left:,} more {'has' if left == 1 else 'have'} {words.TOO_FEW})"
        if left
        else ""
    )
    by_site = {site: [own[site] for own in findings.site_gains.values() if site in own] for site in sites}
    if not any(by_site.values()):
        return f"Among {among}, its {weakest}." if weakest else ""
    gain = [site for site, gains in by_site.items() if gains and all(one.better for one in gains)]
    lose = [site for site, gains in by_site.items() if any(one.worse for one in gains)]
    clear = [_clearly(gain, "gain"), _clearly(lose, "lose")]
    verdict = " and ".join(filter(None, clear)) or "none clearly gains or loses"
    return f"Of {among}, {verdict} by joining{f', and the {weakest}' if weakest else ''}."


def _weakest(findings: Findings, sites: list[str]) -> str:
    """Nothing if the sites' scores measure different things."""
    if (metric := findings.between_sites(findings.sweep.split)) is None:
        return ""
    shown = findings.sweep.metric_named(metric.name)
    scores = {site: findings.leader.estimate(metric.name, site).interval for site in sites}
    worst = min(scores, key=lambda site: metric.merit(scores[site].value))
    what = "score" if metric.name == findings.metric.name else shown.label
    return f"worst {what} is at {worst}, {words.score(shown, scores[worst])}"


def newcomer_sentence(findings: Findings) -> str:
    if (method := findings.newcomer) is None:
        return ""
    sites = findings.experiment.sites("external")
    where = listed(sites) if 0 < len(sites) <= _MOST_NAMED else counted(len(sites), "external site")
    score = _score(findings, method, ALL_SITES, "external")
    few = method.evidence is not None and method.evidence.too_few("external", ALL_SITES)
    subject = "it" if method is findings.leader else method.name
    metric = findings.sweep.metric_named(findings.site_metrics("external")[-1])
    fair = method.estimate(metric.name, ALL_SITES, "external").interval
    fairer = (
        f", or {words.score(metric, fair)} in {metric.label}"
        if abs(fair.value - score.value) > _ROUNDING
        else ""
    )
    return (
        f"On the external data of {where}, which no model trained on, {subject} scores "
        f"{words.score(findings.metric, score)}{fairer}{f', from {words.TOO_FEW}' if few else ''}."
    )


def blocks(findings: Findings) -> list[Block]:
    if not (findings.by_site and findings.leader.evidence):
        return [*_newcomers(findings)]
    alternatives = list(findings.site_gains)[:_MOST_ALTERNATIVES]
    forests = [figure for row in alternatives for figure in _forest(findings, row)]
    return [*forests, _table(findings, alternatives), *_newcomers(findings)]


def _forest(findings: Findings, alternative: Method) -> list[Figure]:
    metric, leader, gains = findings.metric, findings.leader, findings.site_gains[alternative]
    sites = [site for site in _in_order(findings) if site in gains]
    known = [site for site in sites if gains[site].interval.known]
    shown = sites if len(sites) < MOST_ROWS else known[: MOST_ROWS - 1]
    shown.sort(key=lambda site: -gains[site].interval.value if site in known else math.inf)

    def row(name: str, gain: Interval, bold: bool = False) -> charts.Estimate:
        if not gain.known:
            return charts.Estimate(name, math.nan, remark=words.TOO_FEW)
        number, style = number_with(metric, gain), findings.experiment.styles[leader.name]
        return charts.Estimate(name, number.value, number.low, number.high, str(number), style, bold=bold)

    overall = findings.comparisons[alternative].interval
    if not overall.known:
        return []
    rows = [*(row(site, gains[site].interval) for site in shown), row("within sites", overall, bold=True)]
    unit = {"%": " (points)", "": ""}.get(metric.unit, f" ({metric.unit})")
    first = alternative is next(iter(findings.site_gains))
    basis = findings.ranked_on
    note = sentences(
        "To the right of zero a site does better by joining. Each 95% interval holds for its own site, so "
        "one in twenty misses by chance. The opening names a site only if it stands out among them all.",
        f"On {basis} data, the best way of training alone was {alternative.name}."
        if first and len(findings.site_gains) > 1
        else "",
        f"These are {len(shown)} of {len(sites):,} sites: the largest of those with enough patients. The "
        "last row covers them all."
        if len(shown) < len(sites)
        else "",
    )
    return [
        Figure(
            "joining" if first else "joining-2",
            f"Each site's gain from {leader.name}, over {alternative.name}",
            charts.Forest(rows, charts.Axis(f"{metric.gain_label}{unit}")),
            note,
        )
    ]


def _table(findings: Findings, alternatives: list[Method]) -> Table:
    evidence, metric, leader = findings.leader.evidence, findings.metric, findings.leader
    assert evidence is not None
    with_events = evidence.events(findings.sweep.split) is not None
    metrics = findings.site_metrics(findings.sweep.split)

    def row(site: str) -> Row:
        at, split = ALL_SITES if site == WITHIN else site, findings.sweep.split
        counts = [len(evidence.patients(split, at)), *([evidence.events(split, at)] if with_events else [])]
        untrained = Number(math.nan, text="did not train")
        gains = [
            _cell(findings, findings.gain(leader, other, site).interval)
            if site == WITHIN or site in findings.site_gains[other]
            else untrained
            for other in alternatives
        ]
        sizes = [Number(count or 0, digits=0) for count in counts]
        return [
            site,
            *sizes,
            *(_cell(findings, leader.estimate(name, site).interval) for name in metrics),
            *gains,
        ]

    header = ["site", "patients", *(["with an event"] if with_events else []), leader.name]
    header += [f"its {findings.sweep.metric_named(name).label}" for name in metrics[1:]]
    header += [f"gain over {other.name}" for other in alternatives]
    title = f"{metric.title} at each site, with 95% intervals"
    note = sentences(
        f"{WITHIN} is the mean of the sites' scores, weighted by their examples.", metric.note, _TOO_FEW_NOTE
    )
    rows = [row(site) for site in (WITHIN, *_in_order(findings))]
    enough = sum(not evidence.too_few(findings.sweep.split, site) for site in findings.sites)
    most = MOST_ROWS if len(rows) <= MOST_ROWS else min(1 + enough, MOST_ROWS)
    return Table("joining", title, header, rows, note, most_rows=most)


def _newcomers(findings: Findings) -> list[Table]:
    if findings.newcomer is None or findings.newcomer.evidence is None:
        return []
    evidence, sites = findings.newcomer.evidence, findings.experiment.sites("external")
    methods = [
        findings.newcomer,
        *(row for row in (*findings.pooled[:1], *findings.rules) if not row.personal),
    ]
    rows: list[Row] = [
        [
            site,
            Number(len(evidence.patients("external", site)), digits=0),
            *(_cell(findings, _score(findings, method, site, "external")) for method in methods),
        ]
        for site in ([ALL_SITES, *sites] if len(sites) > 1 else sites)
    ]
    title = f"{findings.metric.title} on external data, which no model trained on, with 95% intervals"
    return [
        Table(
            "newcomers",
            title,
            ["site", "patients", *(m.name for m in methods)],
            rows,
            sentences(findings.metric.note, _TOO_FEW_NOTE),
        )
    ]


def _in_order(findings: Findings) -> list[str]:
    """The sites with enough patients first, so that a long table's first rows are those worth reading."""
    evidence, split = findings.evidence, findings.sweep.split
    assert evidence is not None
    return sorted(evidence.largest_first(split), key=lambda site: evidence.too_few(split, site))


def _score(findings: Findings, method: Method, site: str, split: str | None = None) -> Interval:
    return method.estimate(findings.metric.name, site, split).interval


def _cell(findings: Findings, interval: Interval) -> Number:
    return number_with(findings.metric, interval) if interval.known else Number(math.nan, text=words.TOO_FEW)


def _clearly(sites: list[str], verb: str) -> str:
    if not sites:
        return ""
    who = listed(sites) if len(sites) <= _MOST_NAMED else f"{len(sites):,}"
    return f"{who} clearly {verb}{'s' if len(sites) == 1 else ''}"
