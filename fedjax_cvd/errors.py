"""The one exception that stands for a mistake in what the user gave us."""

import difflib
import importlib
import re
import shlex
from collections.abc import Iterable
from types import ModuleType


class UserError(ValueError):
    """Names the file, row or flag at fault and the remedy. The commands print it and exit with status 2."""


def unknown(what: str, name: str, known: Iterable[str]) -> UserError:
    """The error for a misspelt name, with the nearest right one."""
    names = list(known)
    nearest = difflib.get_close_matches(name.lower(), names, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return UserError(f"Unknown {what} {name!r}.{hint} Choose from: {', '.join(names) or '(none)'}.")


def import_extra(module: str, extra: str) -> ModuleType:
    """Imports an optional dependency, or says how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        install = f"pip install '.[{extra}]'"
        if packages := _requirements(extra):
            install = f"{shlex.join(['pip', 'install', *packages])}\nor, in a clone of fedjax_cvd: {install}"
        raise UserError(f"This needs {module}, which is not installed. Run: {install}") from error


def _requirements(extra: str) -> list[str]:
    """Naming these works however the package itself was installed."""
    from importlib import metadata

    try:
        lines = metadata.requires(__package__) or []
    except metadata.PackageNotFoundError:
        return []
    return [line.partition(";")[0].strip() for line in lines if re.search(f"extra == .{extra}.", line)]
