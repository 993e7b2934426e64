"""The runs that artefacts are made from."""

from fedjax_cvd import files
from fedjax_cvd.results import Results
from fedjax_cvd.sweep import workdir
from fedjax_cvd.sweep.keeping import best_runs


def best(results: Results, **settings: str) -> list[str]:
    """Each algorithm's best run among those that kept their models and have these settings."""
    standings, table = workdir.read_progress(results.path)[0], files.read_csv(results.path / "runs.csv")
    eligible = {
        run: table["algorithm"][row]
        for row, run in enumerate(table["run"])
        if standings[run].checkpoint
        and standings[run].status == "done"
        and all(name in table and table[name][row] == value for name, value in settings.items())
    }
    return best_runs(eligible, standings)
