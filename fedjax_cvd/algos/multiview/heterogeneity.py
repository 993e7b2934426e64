"""HFMVC's estimate of how skewed the groups are, from the clusters of their pretrained features."""

import math

import numpy as np

from fedjax_cvd.tasks.clustering import Clusters


def ratio(clusters: Clusters) -> float:
    """r = WCSS / AICD. The mean distance between centres counts each centre's zero distance to itself."""
    centres = clusters.centres.astype(float)
    spread = np.linalg.norm(centres[:, None] - centres, axis=-1).mean()
    return clusters.inertia / spread if spread else 0.0


def mantissa(number: float) -> float:
    """The number's leading digits, from 1 up to 10; zero stays zero."""
    return number and number / 10 ** math.floor(math.log10(number))
