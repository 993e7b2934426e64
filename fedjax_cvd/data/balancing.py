"""Evening out the classes within each client, from that client's own training rows."""

from collections.abc import Iterator

import numpy as np

from fedjax_cvd.data.federation import Federation
from fedjax_cvd.errors import UserError

Extra = tuple[np.ndarray, np.ndarray, np.ndarray]
_NEIGHBOURS = 5


def balance(
    federation: Federation, shards: tuple[np.ndarray, ...], method: str, rng: np.random.Generator
) -> tuple[tuple[np.ndarray, ...], Extra | None]:
    """Shards in which each class is as common as the commonest, and any synthetic examples that they name.

    `oversample` repeats examples. `smote` (Chawla et al., 2002) draws a point between an example and one of
    its five nearest neighbours of the same class, so it leaves a class with a single example as it is.
    """
    if method == "none":
        return shards, None
    inputs, targets = federation.arrays["inputs"], federation.arrays["targets"]
    if targets.ndim != 1 or (method == "smote" and inputs.ndim != 2):
        needs = "a table with" if method == "smote" else "data with"
        raise UserError(f"--balance={method} needs {needs} one class per example. Leave it out.")
    grown, sources, made = [], [np.zeros(0, int)], [np.zeros((0, inputs.shape[-1]), np.float32)]
    next_row = len(inputs)
    for rows in shards:
        added = []
        for members, lacking in _minorities(rows, targets[rows]):
            picks = rng.integers(len(members), size=lacking)
            if method == "oversample":
                added.append(members[picks])
            elif len(members) > 1:
                made.append(
                    _between(inputs[members].astype(float), picks, _spread(inputs[rows].astype(float)), rng)
                )
                sources.append(members[picks])
                added.append(next_row + np.arange(lacking))
                next_row += lacking
        grown.append(np.concatenate([rows, *added]))
    if method == "oversample":
        return tuple(grown), None
    origin = np.concatenate(sources)
    return tuple(grown), (np.concatenate(made), np.asarray(targets[origin]), federation.site_numbers[origin])


def _minorities(rows: np.ndarray, classes: np.ndarray) -> Iterator[tuple[np.ndarray, int]]:
    values, counts = np.unique(classes, return_counts=True)
    for value, count in zip(values, counts, strict=True):
        if count < counts.max():
            yield rows[classes == value], int(counts.max() - count)


def _spread(values: np.ndarray) -> np.ndarray:
    spread = np.ma.masked_invalid(values).std(0).filled(0)
    return np.where(spread > 0, spread, 1)


def _between(
    values: np.ndarray, picks: np.ndarray, spread: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    from sklearn.neighbors import NearestNeighbors

    known = np.ma.masked_invalid(values)
    standard = ((known - known.mean(0)) / spread).filled(0)
    near = NearestNeighbors(n_neighbors=min(_NEIGHBOURS, len(values) - 1)).fit(standard).kneighbors()[1]
    partners = near[picks, rng.integers(near.shape[1], size=len(picks))]
    stride = np.nan_to_num(values[partners] - values[picks])
    return (values[picks] + rng.random((len(picks), 1)) * stride).astype(np.float32)
