"""The baselines' losses and targets against NumPy. Rows from `REAL` on are padding, full of other numbers."""

import itertools
import types

import jax
import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from scipy.stats import entropy

from fedjax_cvd.algos.multiview import assignments, mflvc, views
from fedjax_cvd.algos.multiview.contrast import cluster_contrast, feature_contrast
from fedjax_cvd.models.view_heads import FusionHead, Levels

ROWS, REAL, CLUSTERS = 7, 5, 4
MASK = np.arange(ROWS) < REAL


def unit(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


def three_views():
    rng = np.random.default_rng(0)
    return unit(rng.normal(size=(3, ROWS, 6))), softmax(2 * rng.normal(size=(3, ROWS, CLUSTERS)), -1)


def contrast(ours, theirs, temperature, kinship=None):
    rows, m, total = np.concatenate([ours, theirs]), len(ours), 0
    kinship = np.zeros((m, m)) if kinship is None else kinship
    for j, row in enumerate(rows):
        logits = rows @ row / temperature
        positive = np.exp(logits[(j + m) % (2 * m)])
        negatives = [np.exp(x * (1 - kinship[j % m, k % m])) for k, x in enumerate(logits) if (k - j) % m]
        total -= np.log(positive / (positive + sum(negatives)))
    return total / (2 * m)


def test_soft_assignment_follows_students_kernel():
    points, centres = np.array([[0.0, 0], [3, 4]]), np.array([[0.0, 0], [0, 1], [3, 0]])
    kernel = 1 / (1 + np.array([[0, 1, 9], [25, 18, 16]]))
    for function in (assignments.soft_assignment, jax.jit(assignments.soft_assignment)):
        assert_allclose(function(points, centres), kernel / kernel.sum(1, keepdims=True), rtol=1e-6)


def test_the_target_is_sharpened_over_all_groups_real_rows():
    q, sizes = three_views()[1], np.array([REAL, 0, 2])
    real = np.concatenate([q[0, :REAL], q[2, :2]])
    p = np.array([[row[k] ** 2 / real[:, k].sum() for k in range(CLUSTERS)] for row in real])
    wanted = np.zeros_like(q)
    wanted[0, :REAL], wanted[2, :2] = np.split(p / p.sum(1, keepdims=True), [REAL])
    target = assignments.sharpen(views.real_rows((views.ByRow(q),), sizes))
    assert_allclose(views.as_table(types.SimpleNamespace(shard_length=ROWS), target, sizes).values, wanted)


def test_divergence_is_kl_and_for_labels_cross_entropy():
    p, q, _ = three_views()[1]
    divergence, labels = jax.jit(assignments.divergence), p.argmax(1)
    assert_allclose(divergence(p, q, MASK), entropy(p, q, axis=1)[MASK].mean(), rtol=1e-5)
    cross_entropy = -np.log(q[np.arange(ROWS), labels])[MASK].mean()
    assert_allclose(divergence(np.eye(CLUSTERS)[labels], q, MASK), cross_entropy, rtol=1e-5)


def test_agreement_counts_the_real_rows_on_which_all_views_agree():
    q = np.eye(3)[[[0, 1, 2, 2, 0], [0, 1, 2, 1, 0], [0, 2, 2, 1, 0]]]
    q[:, -1] = 0
    assert jax.jit(assignments.agreement)(q) == 2 / 4


def test_matching_is_the_best_of_all_pairings():
    rng = np.random.default_rng(0)
    for _ in range(20):
        members, reference = rng.integers(CLUSTERS, size=15), rng.integers(CLUSTERS - 1, size=15)
        found = assignments.matching(members, reference, CLUSTERS)
        pairings = map(np.array, itertools.permutations(range(CLUSTERS)))
        assert_array_equal(np.sort(found), range(CLUSTERS))
        assert (found[reference] == members).sum() == max((p[reference] == members).sum() for p in pairings)


def test_mflvc_adds_three_terms_for_each_pair_of_views():
    h, q = three_views()
    columns = unit(q[:, MASK].swapaxes(1, 2))
    imbalance = entropy(q[:, MASK].mean(1), np.ones((1, CLUSTERS)), axis=1)
    assert_allclose(jax.jit(assignments.imbalance)(q[0], MASK), imbalance[0], rtol=1e-4)
    assert_allclose(jax.jit(cluster_contrast)(q[0], q[1], MASK, 1.0), contrast(*columns[:2], 1), rtol=1e-5)
    wanted = sum(
        contrast(h[v, MASK], h[w, MASK], 0.5) + contrast(columns[v], columns[w], 1) + imbalance[[v, w]].sum()
        for v, w in [(0, 1), (0, 2), (1, 2)]
    )
    assert_allclose(jax.jit(mflvc.contrasts)(Levels(h, q), MASK), wanted, rtol=1e-5)


def test_gcfagg_weighs_the_negatives_alone():
    h, _ = three_views()
    kinship = softmax(2 * np.random.default_rng(1).normal(size=(ROWS, ROWS)), 1)
    wanted = contrast(h[0, MASK], h[1, MASK], 0.5, kinship[:REAL, :REAL])
    assert_allclose(jax.jit(feature_contrast)(h[0], h[1], MASK, 0.5, kinship), wanted, rtol=1e-5)


def test_fusion_is_a_transformer_layer_over_the_real_rows():
    z, head = 3 * three_views()[0], FusionHead(4)
    fused, variables = jax.jit(lambda key: head.init_with_output(key, z, MASK, False))(jax.random.key(0))

    def dense(name, x):
        layer = jax.tree.map(np.asarray, variables["params"][name])
        return x @ layer["kernel"] + layer["bias"]

    def normalised(x):
        return (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)

    x = np.hstack(z[:, MASK])
    query, key, value = np.hsplit(dense("attend", x), 3)
    attention = softmax(query @ key.T / np.sqrt(x.shape[1]), 1)
    x = normalised(x + dense("mix", attention @ value))
    x = normalised(x + dense("narrow", np.maximum(dense("widen", x), 0)))
    fused = jax.tree.map(np.asarray, fused)
    assert_allclose(fused.attention[:REAL, :REAL], attention, atol=1e-5)
    assert_allclose(fused.consensus[MASK], unit(dense("consensus", x)), atol=1e-5)
    assert_allclose(fused.features, unit(dense("projection", z)), atol=1e-5)
