"""Reading a work directory, finished or not. Nothing here imports the training code."""

import dataclasses
import functools
import io
import os
import zlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedjax_cvd import files
from fedjax_cvd.errors import UserError

if TYPE_CHECKING:
    import pandas as pd

FORMAT = "work directory"
FORMAT_VERSION = 1
SCORE_COLUMNS = ("site", "split", "slice", "metric", "value")
METRIC_COLUMNS = ("run", "stage", "round", "model", *SCORE_COLUMNS)
BASELINE_COLUMNS = ("baseline", *SCORE_COLUMNS)
RUN_COLUMNS = ("run", "algorithm", "seed", "status", "round", "kept", "data", "baseline")
"""The columns of `runs.csv` that are no settings."""


@dataclasses.dataclass(frozen=True)
class Results:
    """A work directory. Each table is read when it is first asked for."""

    path: Path

    @functools.cached_property
    def manifest(self) -> dict[str, Any]:
        return files.read_manifest(self.path, FORMAT, FORMAT_VERSION, "sweep")

    @property
    def finished(self) -> bool:
        """Whether every run is done or has diverged."""
        return "stopped" not in files.read_csv(self.path / "runs.csv")["status"]

    @functools.cached_property
    def runs(self) -> "pd.DataFrame":
        """`runs.csv`. A setting that does not apply to a run is NaN; one that is turned off is `none`."""
        import pandas as pd

        frame = pd.DataFrame(files.read_csv(self.path / "runs.csv"))
        for name in frame.columns.difference(["run", "algorithm", "status", "data", "baseline"]):
            column = frame[name].mask(frame[name] == "")
            numbers = pd.to_numeric(column, errors="coerce")
            frame[name] = numbers if numbers.count() == column.count() else column
        return frame.assign(kept=frame["kept"] == "true")

    @functools.cached_property
    def metrics(self) -> "pd.DataFrame":
        """The committed rows of `metrics.csv`. Columns of text are categorical."""
        return _scores(committed_metrics(self.path), METRIC_COLUMNS)

    @functools.cached_property
    def baselines(self) -> "pd.DataFrame":
        """The constant predictor's scores, for each value of the `baseline` column of `runs`."""
        path = self.path / "baselines.csv"
        return _scores(path.read_bytes() if path.is_file() else b"", BASELINE_COLUMNS)


def load_results(workdir: str | os.PathLike[str]) -> Results:
    """Opens a work directory for reading."""
    path = Path(workdir).expanduser()
    files.read_manifest(path, FORMAT, FORMAT_VERSION, "sweep")
    return Results(path)


def committed_metrics(workdir: Path) -> bytes:
    """`metrics.csv` up to the last commit. A sweep that was killed may have written more."""
    progress, path = workdir / "progress.json", workdir / "metrics.csv"
    if not progress.is_file():
        return b""
    mark = files.read_json(progress)["metrics"]
    content = path.read_bytes()[: mark["bytes"]] if path.is_file() else b""
    if zlib.crc32(content) != mark["crc32"]:
        raise UserError(
            f"{path} was changed or cut short after the sweep wrote it. Restore it, or use a new --workdir. "
            "Edit copies of a work directory's files, not the files themselves."
        )
    return content


def _scores(content: bytes, columns: tuple[str, ...]) -> "pd.DataFrame":
    import pandas as pd

    kinds = {name: {"round": "int64", "value": "float64"}.get(name, "category") for name in columns}
    frame = pd.read_csv(io.BytesIO(content or ",".join(columns).encode()), dtype=kinds, na_filter=False)
    for name in frame.select_dtypes("category"):
        frame[name] = frame[name].cat.rename_categories(files.from_text)
    return frame
