"""The progress bar, which counts the rounds of all runs."""

import sys
import time
from collections.abc import Mapping

from tqdm.auto import tqdm

from fedjax_cvd.sweep.plan import Plan
from fedjax_cvd.sweep.workdir import Standing


class Bar(tqdm):
    def __init__(self, plan: Plan, standings: Mapping[str, Standing], quiet: bool) -> None:
        self._groups = [job.group for job in plan.jobs]
        self._label = "simulated, " * plan.federation.description.simulated
        super().__init__(
            total=sum(len(group.runs) * phase.rounds for group in self._groups for phase in group.phases),
            initial=self._behind(standings),
            bar_format="{desc}{percentage:3.0f}%|{bar}| {n}/{total} rounds [{elapsed}, {remaining} left]",
            smoothing=0.02,
            miniters=1,
            mininterval=0.2 if sys.stderr.isatty() or "ipykernel" in sys.modules else 15,
            disable=quiet,
        )

    def announce(self, activity: str) -> None:
        self.set_description(self._label + activity)
        self.last_print_t = time.time()  # Keeps compilation out of the time left.

    def catch_up(self, standings: Mapping[str, Standing]) -> None:
        """Counts the rounds that diverged and halved runs will not need."""
        if not self.disable:
            skipped = self._behind(standings) - self.n
            self.n += skipped
            self.last_print_n += skipped

    def _behind(self, standings: Mapping[str, Standing]) -> int:
        total = 0
        for group in self._groups:
            lengths = [phase.rounds for phase in group.phases]
            for standing in (standings[run.id] for run in group.runs):
                under_way = sum(lengths[: group.phase_of(standing.stage)]) + standing.round
                total += under_way if standing.status == "stopped" else sum(lengths)
        return total
