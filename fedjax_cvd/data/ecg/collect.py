"""Streaming many records to a federation, with an account of each one that was skipped or changed."""

import collections
import dataclasses
import itertools
import math
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fedjax_cvd.data import splits
from fedjax_cvd.data.account import Unreadable
from fedjax_cvd.data.ecg.form import Skip
from fedjax_cvd.data.ecg.header import Header
from fedjax_cvd.data.ecg.recording import ABSENT
from fedjax_cvd.data.parallel import ordered_map
from fedjax_cvd.data.storage import Writer
from fedjax_cvd.data.tables import words
from fedjax_cvd.errors import UserError

UNLISTED = "no row in the table"


class Entry(NamedTuple):
    """What is known of a record apart from its signal. Unknown values are empty.

    `skip` is the reason to leave it out, where that is known before its files are opened.
    """

    site: str
    name: str
    path: Path
    patient: str = ""
    age: str = ""
    sex: str = ""
    codes: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
    skip: str = ""

    def with_comments(self, header: Header) -> "Entry":
        """Fills a missing age or sex from the header."""
        age, sex = age_of(header.comments.get("age", "")), sex_of(header.comments.get("sex", ""))
        return self._replace(age=self.age or age, sex=self.sex or sex)


Example = tuple[Entry, np.ndarray, tuple[str, ...]]


def age_of(text: str) -> str:
    """Whole years, or nothing for text such as `NaN` or `Unknown`."""
    try:
        years = float(re.sub(r"(y|yrs?|years?)$", "", words.key(text)).replace(",", "."))
    except ValueError:
        return ""
    return str(int(years)) if math.isfinite(years) and years >= 0 else ""


def sex_of(text: str) -> str:
    return {0: "F", 1: "M"}.get(words.SEX.get(words.key(text), -1), "")


def split_by_patient(kept: Sequence[Entry]) -> list[str]:
    """Holds out a fifth of each site's records, and never divides a patient. Sites number their own."""
    split: list[str] = []
    for _, entries in itertools.groupby(kept, lambda entry: entry.site):
        patients = np.array([entry.patient for entry in entries])
        split += list(splits.default_split(np.zeros(len(patients)), patients))
    return split


@dataclasses.dataclass
class Collection:
    """The kept records, in the order of their inputs, and what happened to the others."""

    kept: list[Entry] = dataclasses.field(default_factory=list)
    skipped: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    remarks: dict[str, list[str]] = dataclasses.field(default_factory=dict)

    def add(
        self,
        entries: Sequence[Entry],
        examine: Callable[[Entry], Example],
        writer: Writer,
        skip_damaged: bool,
    ) -> None:
        """Writes the inputs of one site. `examine` raises `Skip` or `Unreadable` to leave a record out."""

        def attempt(entry: Entry) -> Example | Skip | Unreadable:
            try:
                return Skip(entry.skip) if entry.skip else examine(entry)
            except (Skip, Unreadable) as error:
                return error

        results = ordered_map(attempt, entries, f"Reading {entries[0].site}")
        for entry, result in zip(entries, results, strict=True):
            if isinstance(result, Skip):
                self.skipped[str(result)] += 1
            elif isinstance(result, Unreadable):
                if result.reason != ABSENT and not skip_damaged:
                    raise UserError(f"{result} Mend the record, or leave such ones out with --skip_damaged.")
                self.skipped[result.reason] += 1
                self.remark(entry, f"were skipped: {result.reason}")
            else:
                self.kept.append(result[0])
                writer.add(inputs=result[1][None])
                for remark in result[2]:
                    self.remark(entry, remark)

    def remark(self, entry: Entry, text: str) -> None:
        self.remarks.setdefault(text, []).append(f"{entry.name} at {entry.site}")

    def notes(self) -> list[str]:
        return [
            f"{len(names):,} of the records {text} ({'first: ' * (len(names) > 1)}{names[0]})."
            for text, names in self.remarks.items()
        ]

    def finish(self, labels: Sequence[str], split: Sequence[str], writer: Writer) -> dict[str, Sequence[str]]:
        """Writes the targets and returns the records."""
        position = {label: number for number, label in enumerate(labels)}
        targets = np.zeros((len(self.kept), len(labels)), np.uint8)
        for row, entry in enumerate(self.kept):
            targets[row, [position[label] for label in entry.labels]] = 1
        if self.kept:  # With nothing written, the writer reports why all were skipped.
            writer.add(targets=targets)
        return {
            "site": [entry.site for entry in self.kept],
            "record": [entry.name for entry in self.kept],
            "patient": [entry.patient for entry in self.kept],
            "split": split,
            "labels": [";".join(sorted(entry.labels, key=position.__getitem__)) for entry in self.kept],
            "age": [entry.age for entry in self.kept],
            "sex": [entry.sex for entry in self.kept],
        }
