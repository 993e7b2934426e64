"""Numbers written with a decimal point or a decimal comma, with or without thousands marks."""

import re
import unicodedata
import weakref

import numpy as np

from fedjax_cvd.data.tables.sheet import JOINT, Sheet, tidy

MARKS = {"point": ".", "comma": ","}
_OTHER = {".": ",", ",": "."}
_EITHER_WAY = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"
_FORM = r"[+-]?(?:(?:\d++|[1-9]\d{0,2}(?:[G '’]\d{3})+)(?:[M]\d*+)?|[M]\d++)(?:[eE][+-]?\d+)?"
_FORMS = {mark: _FORM.replace("M", mark).replace("G", grouping) for mark, grouping in _OTHER.items()}
_NUMBER = {mark: re.compile(form) for mark, form in _FORMS.items()}
_AMBIGUOUS = re.compile(rf"\0\s*({_EITHER_WAY})\s*\0")
_PROOF = {
    mark: re.compile(rf"\0(?=[^\0.,]*+[.,])\s*+(?!{_EITHER_WAY}\s*\0){form}\s*\0")
    for mark, form in _FORMS.items()
}
_marks_by_sheet: weakref.WeakKeyDictionary[Sheet, set[str]] = weakref.WeakKeyDictionary()


def proven_marks(joined: str) -> set[str]:
    """The decimal marks that some cell cannot be read without: `1,5` and `1.234.567` prove a comma."""
    if "." not in joined and "," not in joined:
        return set()
    return {mark for mark, proof in _PROOF.items() if proof.search(f"\0{joined}\0")}


def first_ambiguous(joined: str) -> str | None:
    """A cell such as `1.234`, whose value depends on the decimal mark."""
    found = _AMBIGUOUS.search(f"\0{joined}\0") if "." in joined or "," in joined else None
    return found[1] if found else None


def marks_of_file(sheet: Sheet) -> set[str]:
    if sheet not in _marks_by_sheet:
        _marks_by_sheet[sheet] = set().union(*map(proven_marks, sheet.columns.values()))
    return _marks_by_sheet[sheet]


def parse(joined: str, mark: str) -> np.ndarray:
    """Each cell's value, or NaN. `mark` is tried first, and the other mark where that gives no number."""
    # Spoiling what `float` would misread sends those cells, and no others, down the slow path.
    plain = joined.replace("_", "!").replace(_OTHER[mark], "!").replace(mark, ".").split(JOINT)
    values, odd = [], []
    for text in plain:
        try:
            values.append(float(text))
        except ValueError:
            odd.append(len(values))
            values.append(np.nan)
    numbers = np.array(values)
    if odd:
        texts = joined.split(JOINT)
        numbers[odd] = [_parse_one(texts[at], mark) for at in odd]
    return numbers


def _parse_one(text: str, first: str) -> float:
    if not text.isascii():
        if any(unicodedata.category(character) == "No" for character in text):
            return np.nan  # Normalising would turn 10³ into 103.
        text = unicodedata.normalize("NFKC", text).replace("−", "-")
    text = tidy(text)
    for mark in (first, _OTHER[first]):
        if _NUMBER[mark].fullmatch(text):
            return float(re.sub(f"[{_OTHER[mark]} '’]", "", text).replace(mark, "."))
    return np.nan
