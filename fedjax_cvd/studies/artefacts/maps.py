"""t-SNE maps of features, for the report to draw."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fedjax_cvd import files
from fedjax_cvd.tasks import cluster_metrics

MOST_POINTS, LEAST_POINTS = 500, 5
_PERPLEXITY = 30


class Map(NamedTuple):
    """One run's features after a stage. A colouring names each point's kind, or "" where that is unknown."""

    run: str
    stage: str
    features: np.ndarray
    colourings: Mapping[str, np.ndarray]


def sample(count: int) -> np.ndarray:
    """As many of `count` places as a map takes, drawn at random."""
    return cluster_metrics.sample(count, MOST_POINTS)


def write(workdir: Path, maps: Sequence[Map]) -> None:
    """Writes `maps.npz`, with `run`, `stage`, `by`, `name`, `x`, `y` for each point and colouring."""
    entries = [
        (one.run, one.stage, by, str(name), x, y)
        for one in maps
        if (places := _embedded(one.features)) is not None
        for by, names in one.colourings.items()
        if len(set(names)) > 1
        for name, (x, y) in zip(names, places, strict=True)
    ]
    if entries:
        columns = zip(("run", "stage", "by", "name", "x", "y"), zip(*entries, strict=True), strict=True)
        files.write_arrays(workdir / "maps.npz", dict(columns))


def _embedded(features: np.ndarray) -> np.ndarray | None:
    """`None` for too few points, or for features that have collapsed."""
    if len(features) < LEAST_POINTS or not np.isfinite(features).all() or not np.ptp(features, axis=0).any():
        return None
    from sklearn.manifold import TSNE
    from threadpoolctl import threadpool_limits

    perplexity, start = (
        min(_PERPLEXITY, (len(features) - 1) / 3),
        "pca" if features.shape[1] > 1 else "random",
    )
    with threadpool_limits(1, "openmp"):  # Threads would add up the gradient in any order.
        return TSNE(perplexity=perplexity, init=start, max_iter=500, random_state=0).fit_transform(features)
