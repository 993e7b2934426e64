"""How well clusters agree with the labels, and how well they are separated."""

from collections.abc import Callable

import numpy as np

from fedjax_cvd.tasks.metric import Metric, Scored

Agreement = Callable[[np.ndarray, np.ndarray], float]
_SAMPLE = 1000


def cluster_accuracy(classes: np.ndarray, clusters: np.ndarray) -> float:
    """The accuracy under the best one-to-one naming of the clusters."""
    from scipy.optimize import linear_sum_assignment

    table = _contingency(classes, clusters)
    return table[linear_sum_assignment(table, maximize=True)].sum() / len(classes)


def purity(classes: np.ndarray, clusters: np.ndarray) -> float:
    """The accuracy when each cluster is named after its commonest class."""
    return _contingency(classes, clusters).max(0).sum() / len(classes)


def silhouette(features: np.ndarray, clusters: np.ndarray) -> float:
    from sklearn.metrics import silhouette_score

    sampled = sample(len(features))
    defined = 1 < len(np.unique(clusters[sampled])) < len(sampled)
    return silhouette_score(features[sampled], clusters[sampled]) if defined else np.nan


def _contingency(classes: np.ndarray, clusters: np.ndarray) -> np.ndarray:
    from sklearn.metrics.cluster import contingency_matrix

    return contingency_matrix(classes, clusters)


def sample(count: int, most: int = _SAMPLE) -> np.ndarray:
    """The same random places among `count` every time, for work that is too costly on all of them."""
    return np.sort(np.random.default_rng(0).permutation(count)[:most])


def _nmi(classes: np.ndarray, clusters: np.ndarray) -> float:
    from sklearn.metrics import normalized_mutual_info_score

    return normalized_mutual_info_score(classes, clusters)


def _ari(classes: np.ndarray, clusters: np.ndarray) -> float:
    from sklearn.metrics import adjusted_rand_score

    return adjusted_rand_score(classes, clusters)


def _is_labelled(scored: Scored) -> bool:
    return bool((scored.truth["targets"] >= 0).all())


def _with_labels(agreement: Agreement) -> Callable[[Scored], np.ndarray | None]:
    def each_run(scored: Scored) -> np.ndarray | None:
        if not _is_labelled(scored):
            return None
        return np.array([agreement(scored.truth["targets"], own) for own in scored.measured["clusters"]])

    return each_run


def _silhouettes(scored: Scored) -> np.ndarray | None:
    if _is_labelled(scored) or "features" not in scored.measured:
        return None
    return np.array(list(map(silhouette, scored.measured["features"], scored.measured["clusters"])))


def _group_nmi(scored: Scored) -> np.ndarray | None:
    clients = scored.truth["client"]
    return np.array([_nmi(clients, own) for own in scored.measured["clusters"]]) if np.ptp(clients) else None


METRICS = (
    Metric("cluster_accuracy", "cluster accuracy", _with_labels(cluster_accuracy)),
    Metric("nmi", "NMI", _with_labels(_nmi)),
    Metric("ari", "ARI", _with_labels(_ari)),
    Metric("purity", "purity", _with_labels(purity)),
    Metric("silhouette", "silhouette", _silhouettes, unit="", digits=3),
    Metric(
        "group_nmi",
        "NMI with the groups",
        _group_nmi,
        note="A high NMI with the groups means that clusters tell clients apart, and perhaps not classes.",
    ),
)
