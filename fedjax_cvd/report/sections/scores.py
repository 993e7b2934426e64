"""The last round's scores by site and by subgroup, and what a round costs to send."""

import dataclasses
import math
from collections.abc import Sequence

from fedjax_cvd.data.description import ALL_SITES
from fedjax_cvd.report.blocks import Number, Row, Table, shaded
from fedjax_cvd.report.experiments import FEW_SITES, Experiment
from fedjax_cvd.report.methods import Method
from fedjax_cvd.report.units import unit_of

_FURTHER = ("recall", "map_present", "hamming_loss", "dice_per_frame", "empty_predictions")
_NOTES = {
    "map": "As in FedCVD, a label that a site lacks counts as zero there, which keeps its scores under 100.",
    "hausdorff": "Lower is better. An empty prediction counts as 100.",
    "hamming_loss": "Lower is better.",
}


def emphasised(methods: Sequence[Method], cells: Sequence[Number], metric: str) -> list[Number]:
    """Sets the best of the federated methods' cells in bold, if they differ."""
    rivals = [m.federated and not math.isnan(cell.value) for m, cell in zip(methods, cells, strict=True)]
    values = {cell.value for cell, rival in zip(cells, rivals, strict=True) if rival}
    if len(values) < 2:
        return list(cells)
    best = min(values) if unit_of(metric).lower_is_better else max(values)
    return [
        dataclasses.replace(c, bold=rival and c.value == best) for c, rival in zip(cells, rivals, strict=True)
    ]


def by_site(experiment: Experiment) -> list[Table]:
    """A table for each metric. With one site, only for what the summary lacks."""
    sweep, tables = experiment.sweep, []
    rows = [row for method in experiment.methods for row in (method, *_other_models(method))]
    rows += experiment.rules
    for split in dict.fromkeys([sweep.split, "external"]):
        sites = experiment.sites(split)
        if len(sites) < 2 and split == sweep.split:
            continue
        sites = [ALL_SITES, *sites] if len(sites) > 1 else sites
        for metric in (*sweep.headline, *_FURTHER):
            columns = [
                emphasised(rows, [m.cell(metric, site, split=split) for m in rows], metric) for site in sites
            ]
            if any(not math.isnan(cell.value) for column in columns for cell in column):
                table = Table(
                    f"sites-{split}-{metric}",
                    f"{unit_of(metric).title} on each site's {split} data",
                    ["method", *sites],
                    list(zip([method.name for method in rows], *columns, strict=True)),
                    _NOTES.get(metric, ""),
                    folded=metric not in sweep.headline[:2],
                )
                tables.append(table)
    return tables


def cross_site(experiment: Experiment) -> list[Table]:
    sweep, sites = experiment.sweep, experiment.sites(experiment.sweep.split)
    models = [model for method in experiment.methods for model in method.site_models]
    if len(sites) < 2 or not models:
        return []
    rows: list[Row] = [[model.name, *(model.cell(sweep.metric, site) for site in sites)] for model in models]
    title = f"{sweep.unit.title} of each site's own model (rows) on each site's {sweep.split} data (columns)"
    return [Table("cross-site", title, ["model", *sites], shaded(rows))]


def by_subgroup(experiment: Experiment) -> list[Table]:
    sweep, rows = experiment.sweep, [*experiment.methods, *experiment.rules]
    keys = (key for method in experiment.methods for key in method.scores.samples if key.split == sweep.split)
    groups = sorted({key.slice for key in keys if key.slice and not key.slice.startswith("label=")})
    return [
        Table(
            f"subgroups-{metric}",
            f"{unit_of(metric).title} by sex and age",
            ["method", "everyone", *groups],
            [[m.name, *(m.cell(metric, slice=group) for group in ("", *groups))] for m in rows],
            "Groups differ in size and in their mix of labels: read each against its constant predictor.",
            folded=metric != sweep.metric,
        )
        for metric in sweep.headline[:2]
        if groups
    ]


def traffic(experiment: Experiment) -> list[Table]:
    rows: list[Row] = [
        [method.name, *(Number(count, digits=0) for count in sizes), Number(sum(sizes) / 1e6, digits=3)]
        for method in experiment.methods
        if sum(sizes := [method.sample(f"bytes_{way}", split="train").mean for way in ("up", "down")]) > 0
    ]
    header = ["method", "bytes sent", "bytes received", "both (MB)"]
    return [Table("traffic", "What one client exchanges in one round, uncompressed", header, rows)] * bool(
        rows
    )


def _other_models(method: Method) -> list[Method]:
    sites = method.site_models
    return [*filter(None, [method.personal]), *sites * (len(sites) <= FEW_SITES)]
