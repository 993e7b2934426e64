"""A table with a row for each picture: its path and class, and perhaps its site, patient and split."""

import contextlib
import dataclasses
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from fedjax_cvd.data.images import decode, folders
from fedjax_cvd.data.images.account import Account, Unreadable
from fedjax_cvd.data.images.collect import Entry, Listing, list_files
from fedjax_cvd.data.tables import origins, words
from fedjax_cvd.data.tables.cells import Cells, spellings
from fedjax_cvd.data.tables.sheet import Sheet, open_sheet, tidy
from fedjax_cvd.errors import UserError


class Columns(NamedTuple):
    """The names that the user gave. Otherwise a column is called as its field is."""

    path: str | None
    label: str | None
    site: str | None
    patient: str | None


def list_table(site: str, path: Path, named: bool, columns: Columns, account: Account) -> Listing:
    """`named` says that the site came from the user, and not from the file's name."""
    sheet = open_sheet(path, expected=[columns.path or "path"])
    paths = Cells(sheet, sheet.require(columns.path or "path", "of image files (see --path_column)"))
    labels = Cells(sheet, sheet.require(columns.label or "label", "of classes (see --label)"))
    site_cells = _optional(sheet, columns.site, "site")
    if named and columns.site:
        raise UserError("Name the sites either with --site_column or with --source=SITE=PATH, not with both.")
    sites = origins.read_sites([site_cells]) if site_cells and not named else [site] * len(sheet.lines)
    patient_cells = _optional(sheet, columns.patient, "patient")
    patients = origins.read_patients([patient_cells]) if patient_cells else None
    splits, spelt = _splits(sheet), spellings([labels])

    entries: dict[Path, Entry] = {}
    for row, (path_code, label_code) in enumerate(zip(paths.codes, labels.codes, strict=True)):
        name = tidy(paths.texts[path_code]).replace("\\", "/")
        file, label = _existing(path.parent, name), labels.keys[label_code]
        if file in entries:
            raise UserError(f"{sheet.where(row, paths.name)}: {name!r} is listed twice. Keep one row.")
        with account.attempt(name):
            if label in words.MISSING:
                account.skip("no label", name)
            elif file is None:
                where = sheet.where(row, paths.name)
                raise Unreadable(f"{where}: there is no file {path.parent / name}.", "listed file not found")
            elif not decode.is_picture(file):
                account.skip("not a PNG, JPEG, TIFF or BMP image", name)
            else:
                patient = folders.patient_at(sites[row], name) if patients is None else patients[row]
                text = label if label.isdecimal() else spelt[label]
                entries[file] = Entry(sites[row], name, patient, splits[row], (text,))
    return dataclasses.replace(list_files(entries, account), notes=sheet.notes)


def _existing(folder: Path, name: str) -> Path | None:
    """The file of this name, whose accents a Mac may have stored apart from their letters."""
    for spelling in (name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name)):
        with contextlib.suppress(OSError):  # Such as a cell too long to be a path.
            if (folder / spelling).is_file():
                return folder / spelling
    return None


def _optional(sheet: Sheet, given: str | None, usual: str) -> Cells | None:
    if given:
        return Cells(sheet, sheet.require(given, f"for --{usual}_column"))
    name = sheet.find(usual) or sheet.find(f"{usual}_id")
    return Cells(sheet, name) if name else None


def _splits(sheet: Sheet) -> Sequence[str]:
    if not (name := sheet.find("split")):
        return [""] * len(sheet.lines)
    cells = Cells(sheet, name)
    for at, key in enumerate(cells.keys):
        if key not in folders.SPLIT_NAMES:
            raise cells.error(
                at, "is not train, validation, test or external. Mend it, or rename the column."
            )
    return [folders.SPLIT_NAMES[cells.keys[code]] for code in cells.codes]
