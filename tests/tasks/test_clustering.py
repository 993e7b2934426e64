import itertools

import numpy as np
import pytest
from sklearn import metrics

from fedjax_cvd.errors import UserError
from fedjax_cvd.tasks.clustering import Clustering


def scores(task, outputs, targets, clients):
    truth = {"targets": targets, "client": clients}
    return {name: values[0] for name, values in task.scores(task.measure(outputs, truth), truth).items()}


@pytest.mark.parametrize("seed", range(5))
def test_scores_match_brute_force_and_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    targets, clients, soft = rng.integers(3, size=60), rng.integers(2, size=60), rng.random((1, 60, 4))
    soft[0, np.arange(60), targets] += 0.3
    found, clusters = (
        scores(Clustering(3, clusters=4), {"assignments": soft}, targets, clients),
        soft[0].argmax(1),
    )
    assert found == pytest.approx(
        {
            "cluster_accuracy": max(
                np.mean(np.take(names, clusters) == targets) for names in itertools.permutations(range(4))
            ),
            "nmi": metrics.normalized_mutual_info_score(targets, clusters, average_method="arithmetic"),
            "ari": metrics.adjusted_rand_score(targets, clusters),
            "purity": sum(np.bincount(targets[clusters == k]).max() for k in set(clusters)) / 60,
            "group_nmi": metrics.normalized_mutual_info_score(clients, clusters),
        }
    )


def test_any_relabelling_of_the_classes_scores_one():
    targets = np.arange(40) % 4
    features = np.eye(4)[[2, 0, 3, 1]][targets][None]
    found = scores(Clustering(4, starts=2), {"features": features}, targets, np.zeros(40, int))
    assert found == pytest.approx(dict.fromkeys(Clustering(4).headline, 1))


def test_without_labels_it_needs_a_count_and_gives_the_silhouette():
    points = np.random.default_rng(0).normal(size=(1, 30, 2)) + 9 * (np.arange(30) % 2)[:, None]
    found = scores(Clustering(0, clusters=2), {"features": points}, np.full(30, -1), np.zeros(30, int))
    assert found == {"silhouette": pytest.approx(metrics.silhouette_score(points[0], np.arange(30) % 2))}
    with pytest.raises(UserError, match=r"clustering\.clusters"):
        Clustering(0).k_means(points[0])
