"""A few held-out frames with their true and predicted masks, for the report to draw."""

import numpy as np

from fedjax_cvd import files
from fedjax_cvd.data.federation import Federation
from fedjax_cvd.data.holdings import deal
from fedjax_cvd.results import Results
from fedjax_cvd.studies import kept
from fedjax_cvd.sweep.assembly import dealing_of
from fedjax_cvd.sweep.saved import SavedRun

_SITES, _FRAMES_PER_SITE = 6, 2


def write(results: Results, federation: Federation) -> None:
    """Writes `contours.npz`, with one entry per algorithm and frame, from each algorithm's best kept run.

    The arrays are `run`, `site`, `record`, `inputs`, `truth` (what the site annotates), `annotated` and
    `predicted`. Frames are evenly spaced through a site's held-out ones, not picked for their looks.
    """
    entries = [
        entry
        for run in kept.best(results)
        for entry in _entries(SavedRun(results.path, run, federation), federation)
    ]
    if entries:
        arrays = {key: [entry[key] for entry in entries] for key in entries[0]}
        files.write_arrays(results.path / "contours.npz", arrays)


def _entries(saved: SavedRun, federation: Federation) -> list[dict]:
    holdings, entries = deal(federation, dealing_of(saved.run)), []
    shared = saved.algorithm.global_model is not None
    for site in np.unique(holdings.site)[:_SITES]:
        here = np.flatnonzero(holdings.site == site)
        for place in here[np.unique(np.linspace(0, len(here) - 1, _FRAMES_PER_SITE).astype(int))]:
            row = holdings.held_out[place]
            inputs, truth = federation.take([row])["inputs"], holdings.truth(federation, row)
            client = None if shared else int(holdings.shares.owner[place])
            logits = saved.logits(inputs, int(federation.site_numbers[row]), client)
            entries.append(
                {
                    "run": saved.run.id,
                    "site": holdings.sites[site],
                    "record": str(federation.records["record"][row]),
                    "inputs": inputs[0].astype(np.float16),
                    "truth": truth["targets"] * truth["annotated"][truth["targets"]],
                    "annotated": truth["annotated"],
                    "predicted": saved.trainer.task.predictions(logits)[0],
                }
            )
    return entries
