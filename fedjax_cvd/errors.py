"""The one exception that stands for a mistake in what the user gave us."""

import difflib
import importlib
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
        raise UserError(
            f"This needs {module}, which is not installed. "
            f"In the fedjax_cvd checkout, run: pip install '.[{extra}]'"
        ) from error
