"""The `fedjax-cvd` console script."""

import difflib
import gc
import importlib
import inspect
import logging
import os
import sys
import warnings
from collections.abc import Sequence

from absl import flags

import fedjax_cvd
from fedjax_cvd.cli import helptext
from fedjax_cvd.errors import UserError, unknown

_COMMANDS = {
    "prepare": "read raw files, as downloaded or saved, into a prepared federation",
    "inspect": "show a federation's sites, sizes, label skew and skipped records",
    "sweep": "train a grid of runs, or carry on with one",
    "report": "show a sweep's tables and write its report.html",
    "predict": "apply a trained model to raw files",
    "list": "list data kinds, models, algorithms and presets with their settings",
}


def main() -> None:
    gc.set_threshold(100_000)  # Importing and tracing make millions of objects, and hardly any garbage.
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("Warning: %(message)s"))
    logging.getLogger(fedjax_cvd.__name__).addHandler(handler)
    logging.getLogger(fedjax_cvd.__name__).propagate = False
    try:
        status = execute(sys.argv[1:])
        sys.stdout.flush()
    except BrokenPipeError:
        os._exit(141)
    except KeyboardInterrupt:
        print("Interrupted. The same command carries on from what was saved.", file=sys.stderr, flush=True)
        os._exit(130)  # A device may still be at work, and an orderly exit would wait for it.
    gc.freeze()  # Spares the interpreter half a second of collecting what it is about to drop.
    sys.exit(status)


def execute(argv: Sequence[str]) -> int:
    """Runs one command, and gives its exit status."""
    try:
        if not argv or argv[0] in ("help", "--help", "-h"):
            print(helptext.overview(_COMMANDS))
        elif argv[0] == "--version":
            print(fedjax_cvd.__version__)
        else:
            _dispatch(argv[0], argv[1:])
    except UserError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2
    return 0


def _dispatch(name: str, argv: Sequence[str]) -> None:
    if name not in _COMMANDS:
        raise unknown("command", name, _COMMANDS)
    command, values = importlib.import_module(f"{__package__}.{name}"), flags.FlagValues()
    try:
        argv = values.read_flags_from_files(list(argv), force_gnu=True)
        command.define(values, argv)
        if {"--help", "-h", "--helpfull"} & set(argv):
            print(helptext.command(inspect.getdoc(command) or "", values))
            return
        stray = values([name, *argv])[1:]
    except flags.UnrecognizedFlagError as error:
        nearest = difflib.get_close_matches(error.flagname.replace("-", "_"), list(values), n=1)
        hint = f"Did you mean --{nearest[0]}?" if nearest else f"See `fedjax-cvd {name} --help`."
        raise UserError(f"{name} has no flag --{error.flagname} here. {hint}") from None
    except (flags.Error, UnicodeDecodeError) as error:
        raise UserError(f"{error}. See `fedjax-cvd {name} --help`.") from None
    if stray:
        raise UserError(f"{stray[0]!r} belongs to no flag. Write --NAME=VALUE, with no space after a comma.")
    command.run(values)
