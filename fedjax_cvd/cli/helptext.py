"""What `--help` prints."""

import textwrap
from collections.abc import Mapping

from absl import flags

from fedjax_cvd.settings import Setting, show


def overview(commands: Mapping[str, str]) -> str:
    return (
        "Compiled federated-learning sweeps on medical data.\n\n"
        "Usage: fedjax-cvd COMMAND [--FLAG=VALUE ...]\n\n"
        + entries(commands)
        + "\n\nTry: fedjax-cvd sweep --preset=demo --workdir=runs/demo\nEach command has its own --help."
    )


def command(description: str, values: flags.FlagValues) -> str:
    described = {f"--{name}": values[name].help for name in values} | {
        "--flagfile": "a file of more flags, one a line"
    }
    return f"{description}\n\nFlags:\n{entries(described)}"


def entries(described: Mapping[str, str], indent: int = 2) -> str:
    """Names with their descriptions beside them, wrapped."""
    column = indent + max(map(len, described), default=0) + 2
    return "\n".join(
        textwrap.fill(
            text or ".",
            110,
            initial_indent=(" " * indent + name).ljust(column),
            subsequent_indent=" " * column,
        )
        for name, text in described.items()
    )


def about(setting: Setting) -> str:
    choices = f"{'|'.join(setting.choices)}; " if setting.choices else ""
    return f"{setting.about.help} ({choices}default {show(setting.default) or 'empty'})".strip()
