"""Finds the code in the manual, so that no test keeps a copy of it."""

import os
import re
import shlex
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PAGES = {path.name: path for path in [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]}
_, *_PARTS = re.split(r"<!-- (\S+) -->", Path(__file__).with_name("first_release.md").read_text("utf-8"))
RELEASED = {f"released-{name}": text for name, text in zip(_PARTS[::2], _PARTS[1::2], strict=True)}
"""The code on each page of the first release's manual."""
SMALLEST = "--seeds=1 --rounds=1 --algorithm=fedavg --model=logistic --baselines=simple"
"""The flags that cut a sweep down."""
_FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.DOTALL | re.MULTILINE)


class Block(NamedTuple):
    """A Python block is a file if its first line is `# NAME.py`, and a table is the CSV file last named."""

    language: str
    text: str
    file: str | None

    @property
    def installs(self):
        return self.text.startswith("python3 -m venv")

    @property
    def commands(self):
        lines = self.text.replace("\\\n", "").splitlines() if self.language == "sh" else []
        return [line for line in lines if words(line) and not self.installs]


def text_of(page):
    return RELEASED.get(page) or PAGES[page].read_text(encoding="utf-8")


def blocks(page):
    """The fenced blocks that a reader types or saves. One marked `text` is a diagram."""
    text, found = text_of(page), []
    for match in _FENCED.finditer(text):
        language, body = match.groups()
        if language == "text":
            continue
        if language == "csv":
            file = re.findall(r"[\w/-]+\.csv", text[: match.start()])[-1]
        else:
            file = next(iter(re.findall(r"\A# (\w+\.py)\n", body)), None)
        found.append(Block(language, body, file))
    return found


def prose(page):
    return _FENCED.sub("", text_of(page))


def quotes(page):
    """What the prose has between backticks."""
    return [" ".join(quote.split()) for quote in re.findall(r"`([^`]+)`", prose(page))]


def commands(start, pages=PAGES):
    """Each command that begins with this pattern, in a block or in the prose of any page."""
    lines = [line for page in pages for block in blocks(page) for line in block.commands]
    lines += [quote for page in pages for quote in quotes(page)]
    return sorted({" ".join(line.split()) for line in lines if re.match(start, line)})


def words(command):
    return shlex.split(os.path.expandvars(command), comments=True)


def flag(words, name):
    """The value that holds, which is the last."""
    values = [word.partition("=")[2] for word in words if word.startswith(f"--{name}=")]
    return values[-1] if values else None
