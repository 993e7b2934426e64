"""Reading a work directory, finished or not. Nothing here imports the training code."""

import dataclasses
import functools
import io
import os
import re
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
BASELINE_COLUMNS = ("baseline", "model", *SCORE_COLUMNS)
RUN_COLUMNS = ("run", "algorithm", "seed", "status", "round", "kept", "halved", "data", "baseline")
"""The columns of `runs.csv` that are no settings."""
_SHARD = re.compile(r"shard-\d+-of-\d+")


@dataclasses.dataclass(frozen=True)
class Results:
    """A work directory, or a folder of its shards. Each table is read when it is first asked for."""

    path: Path

    @functools.cached_property
    def parts(self) -> list[Path]:
        """The work directory itself, or its shards."""
        if (self.path / "manifest.json").exists():
            return [self.path]
        found = [folder for folder in self.path.glob("shard-*-of-*") if _SHARD.fullmatch(folder.name)]
        started = [folder for folder in found if (folder / "manifest.json").is_file()]
        return sorted(started, key=lambda folder: (len(folder.name), folder.name)) or [self.path]

    @functools.cached_property
    def manifest(self) -> dict[str, Any]:
        first, *others = (files.read_manifest(part, FORMAT, FORMAT_VERSION, "sweep") for part in self.parts)
        for other in others:
            same_count = other["shard"].rpartition("-")[2] == first["shard"].rpartition("-")[2]
            if not same_count or any(other[key] != first[key] for key in ("config", "data_fingerprint")):
                raise UserError(
                    f"{first['shard']} and {other['shard']} in {self.path} belong to different sweeps. "
                    "Run every shard with the same command, or move one away."
                )
        return first

    @property
    def missing(self) -> list[str]:
        """The shards that have not started."""
        if self.parts == [self.path]:
            return []
        count, present = int(self.manifest["shard"].rpartition("-")[2]), {part.name for part in self.parts}
        return [name for number in range(1, count + 1) if (name := shard_name(number, count)) not in present]

    @property
    def finished(self) -> bool:
        """Whether no run has rounds left to train."""
        tables = (files.read_csv(part / "runs.csv") for part in self.parts)
        states = {state for table in tables for state in zip(table["status"], table["halved"], strict=True)}
        return not self.missing and ("stopped", "false") not in states

    @functools.cached_property
    def runs(self) -> "pd.DataFrame":
        """`runs.csv`. A setting that does not apply to a run is NaN; one that is turned off is `none`."""
        import pandas as pd

        tables = [pd.DataFrame(files.read_csv(part / "runs.csv")) for part in self.parts]
        frame = pd.concat(tables, ignore_index=True).fillna("")
        for name in frame.columns.difference(["run", "algorithm", "status", "data", "baseline"]):
            column = frame[name].mask(frame[name] == "")
            numbers = pd.to_numeric(column, errors="coerce")
            frame[name] = numbers if numbers.count() == column.count() else column
        return frame.assign(kept=frame["kept"] == "true", halved=frame["halved"] == "true")

    @functools.cached_property
    def metrics(self) -> "pd.DataFrame":
        """The committed rows of `metrics.csv`. Columns of text are categorical."""
        return _scores([committed_metrics(part) for part in self.parts], METRIC_COLUMNS)

    @functools.cached_property
    def baselines(self) -> "pd.DataFrame":
        """The scores of simple rules, such as a constant, for each `baseline` of `runs`."""
        contents = [path.read_bytes() for part in self.parts if (path := part / "baselines.csv").is_file()]
        return _scores(contents, BASELINE_COLUMNS).drop_duplicates(
            list(BASELINE_COLUMNS[:-1]), ignore_index=True
        )


def load_results(workdir: str | os.PathLike[str]) -> Results:
    """Opens a work directory, or a folder of its shards, for reading."""
    results = Results(Path(workdir).expanduser())
    _ = results.manifest
    return results


def shard_name(number: int, count: int) -> str:
    return f"shard-{number}-of-{count}"


def examples_path(workdir: Path, name: str) -> Path:
    """Where a task keeps what it found of each example. `name` is `RUN.STAGE`."""
    return workdir / "examples" / f"{name}.npz"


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


def _scores(contents: list[bytes], columns: tuple[str, ...]) -> "pd.DataFrame":
    import pandas as pd

    header = ",".join(columns).encode() + b"\n"
    content = b"".join([header, *(part.partition(b"\n")[2] for part in contents)])
    kinds = {name: {"round": "int64", "value": "float64"}.get(name, "category") for name in columns}
    frame = pd.read_csv(io.BytesIO(content), dtype=kinds, na_filter=False)
    for name in frame.select_dtypes("category"):
        frame[name] = frame[name].cat.rename_categories(files.from_text)
    return frame
