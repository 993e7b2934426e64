"""The simple rules, such as a constant predictor, that every score should be read beside."""

import dataclasses
import hashlib
from collections.abc import Sequence

from fedjax_cvd.sweep.assembly import dealing_of
from fedjax_cvd.sweep.groups import Group
from fedjax_cvd.sweep.scorer import Scorer, as_rows


def baselines(groups: Sequence[Group]) -> tuple[dict[str, str], str]:
    """The name of each run's baseline, and the lines of them all. Runs with the same split share one."""
    names, rows = {}, {}
    for group in groups:
        known = {}
        for run in group.runs:
            holdings = group.holdings[run.id]
            if holdings not in known:
                dealing = dataclasses.replace(
                    dealing_of(run), pooled=False, balance="none", keep_real=True, public_site=None
                )
                digest = hashlib.sha256(
                    repr((dealing.simplest(), run.config.owned(run.config.task))).encode()
                )
                known[holdings] = "baseline-" + digest.hexdigest()[:10]
            names[run.id] = name = known[holdings]
            if name not in rows:
                rows[name] = as_rows([name], list(Scorer(group, holdings).reference_scores()))
    return names, "".join(rows.values())
