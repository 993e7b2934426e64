"""Finding records in folders."""

import collections
import os
from collections.abc import Iterable
from pathlib import Path

from fedjax_cvd.data.ecg.recording import HDF5_SUFFIXES
from fedjax_cvd.errors import UserError

MAX_DEPTH = 10
_SIGNAL_SUFFIXES = (".dat", ".mat")


def files_under(folder: Path) -> list[Path]:
    """Every file in or below a folder, in order, without hidden ones such as macOS's `._` copies."""
    found: list[Path] = []
    visited: set[str] = set()
    for parent, folders, names in os.walk(folder, onerror=_refuse, followlinks=True):
        here, real = Path(parent), os.path.realpath(parent)
        if real in visited:
            folders.clear()
            continue
        if len(here.parts) - len(folder.parts) > MAX_DEPTH:
            raise UserError(f"{folder} is over {MAX_DEPTH} folders deep. Give one nearer to the records.")
        visited.add(real)
        folders[:] = sorted(name for name in folders if name[0] != "." and name != "lost+found")
        found += [here / name for name in sorted(names) if name[0] != "."]
    return found


def _refuse(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError | NotADirectoryError):
        raise UserError(f"The folder {error.filename} cannot be listed ({error.strerror}).")


def record_files(files: Iterable[Path], orphans: bool = False) -> list[Path]:
    """The headers and HDF5 files and, if asked, the absent headers of signal files that have none."""
    records: dict[str, Path] = {}
    signals: dict[str, Path] = {}
    for path in files:
        suffix = path.suffix.lower()
        if suffix == ".hea" or suffix in HDF5_SUFFIXES:
            records[str(path)] = path
        elif orphans and suffix in _SIGNAL_SUFFIXES:
            signals[str(path)[:-4] + ".hea"] = path
    known = {name.lower() for name in records}
    return [*records.values(), *(Path(name) for name in signals if name.lower() not in known)]


def named_records(path: Path, orphans: bool = False) -> dict[str, Path]:
    """The records in a folder, or the one that a file belongs to.

    A record is named after its file, or after its path within the folder where that would be ambiguous.
    """
    if not path.is_dir():
        if path.suffix.lower() in _SIGNAL_SUFFIXES:
            path = path.with_suffix(".hea")
        candidates = record_files([path, Path(f"{path}.hea")])
        return {file.stem: file for file in candidates if file.is_file()}
    files = record_files(files_under(path), orphans)
    uses = collections.Counter(file.stem for file in files)
    return {file.stem if uses[file.stem] == 1 else file.relative_to(path).as_posix(): file for file in files}
