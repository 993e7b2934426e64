"""The groups of patients that scores are broken down by."""

import numpy as np

from fedjax_cvd.data.federation import Federation

_AGE_BANDS = {"0-39": (0, 40), "40-59": (40, 60), "60-79": (60, 80), "80+": (80, np.inf)}
_MOST_SEXES = 8


def subgroups(federation: Federation, rows: np.ndarray) -> dict[str, np.ndarray]:
    """Masks over `rows`, named such as `sex=F` and `age=60-79`, from the records or the features."""
    groups: dict[str, np.ndarray] = {}
    sexes, ages = _column(federation, "sex", rows), _column(federation, "age", rows)
    if len(values := sorted(set(sexes) - {"", "nan"})) <= _MOST_SEXES:
        groups |= {f"sex={value}": sexes == value for value in values}
    years = np.array([_number(age) for age in ages])
    groups |= {f"age={name}": (low <= years) & (years < high) for name, (low, high) in _AGE_BANDS.items()}
    return {name: mask for name, mask in groups.items() if mask.any()}


def _column(federation: Federation, name: str, rows: np.ndarray) -> np.ndarray:
    for key, column in federation.records.items():
        if key.lower() == name:
            return column[rows].astype(str)
    for place, feature in enumerate(federation.description.features):
        if feature.lower() == name:
            return np.char.mod("%g", federation.arrays["inputs"][rows, place])
    return np.array([], str)


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return np.nan
