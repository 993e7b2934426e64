"""The algorithms for partly annotated masks, against their published equations in NumPy."""

import dataclasses
import functools
import itertools

import jax
import numpy as np
import pytest
from scipy.special import softmax

from tests.algos.reference import (
    BIAS,
    BY_SIZE,
    HEAD,
    KERNEL,
    SHARDS,
    START,
    annotations,
    batches,
    cross_entropy,
    flat,
    forward,
    masked,
    three_rounds,
    train,
)
from tests.engine.harness import PIXELS, Simulation, assert_close, pick

NOISE = np.cos(np.arange(12.0)).reshape(3, 2, 2).astype(np.float32)
PATTERNED = dataclasses.replace(PIXELS)
"""A twin of `PIXELS`, so that programs compiled with a fixed noise pattern serve no other test."""


def consistency(w, rows, *, published, threshold, noise, seen):
    x, labels = PIXELS.inputs[rows], annotations(rows)
    partial = ~PIXELS.annotated[rows].all(1)[:, None, None]
    spread = noise if published else noise * np.ptp(x, (1, 2, 3), keepdims=True)
    noisy, moved, backward = forward(w, x + partial[..., None] * spread * NOISE)
    clean, twice, _ = forward(moved, x)
    known = labels >= 0
    for i in range(4):
        if published:
            passes = (clean[..., i] > threshold) & (noisy[..., i] > 0.5)
        else:
            passes = (softmax(clean, -1)[..., i] > threshold) & (softmax(noisy, -1)[..., i] > 0.5)
            passes &= ~known & ~PIXELS.annotated[rows, i, None, None]
        labels = np.where(partial & passes, i, labels)
    seen.append((labels != annotations(rows)).any())
    loss, slope = cross_entropy(noisy, labels)
    return loss, backward(slope), twice if published and partial.any() else moved


@pytest.mark.parametrize("rule", ["corrected", "published"])
def test_fed_consist(rule, monkeypatch):
    monkeypatch.setattr(jax.random, "normal", lambda key, shape: np.broadcast_to(NOISE, shape))
    settings, seen = {"threshold": 0.6, "noise": 0.15}, []
    objective = functools.partial(consistency, published=rule == "published", seen=seen, **settings)
    w, rates = START, [0.3, 0.1, 0.1, 0.3]
    for outcome in three_rounds("fed-consist", problem=PATTERNED, rule=rule, partial_lr=0.1, **settings):
        w = BY_SIZE @ [train(w, SHARDS[k], lr=rates[k], objective=objective) for k in range(4)]
        outcome.assert_global(w)
    assert any(seen)


def test_fed_consist_starts_from_training_on_the_full_frames():
    shards = [[10, 0, 20, 1, 11, 2], *SHARDS[1:3], []]
    pretraining = Simulation("fed-consist", shards, stage="pretrain", pretrain_lr=0.2)
    main = Simulation("fed-consist", shards, pretrain_lr=0.2)
    state = main.seeded_start(pretraining.after(3))
    w = START
    for _ in range(3):
        w = train(w, [0, 1, 2], lr=0.2)
    assert_close(flat(pick(state.server, 0)), w)


def meta_step(w, first, second):
    _, gradient, moved = masked(w, first)
    _, second_gradient, trial = masked(moved - 0.3 * gradient, second)
    return np.where(HEAD, w - 0.2 * second_gradient, trial)


@pytest.mark.parametrize(
    "shards",
    [([0] * 3, [10] * 10, [20] * 4, [3] * 6), ([], [10] * 10, [11] * 2, [20] * 7)],
    ids=["all classes", "two classes"],
)
def test_fedpsl(shards):
    def local(w, shard):
        for rows in batches(shard):
            w = meta_step(w, rows[: len(rows) // 2], rows[len(rows) // 2 :])
        return w

    w, sizes = START, np.array([len(shard) for shard in shards])
    for outcome in three_rounds("fedpsl", shards, head_lr=0.2):
        ends, old = np.array([local(w, shard) for shard in shards]), w
        w = sizes / sizes.sum() @ ends
        for label in range(4):
            entries = [*KERNEL[label::4], BIAS[label]]
            votes = np.array([PIXELS.annotated[shard, label].sum() for shard in shards])
            w[entries] = votes / votes.sum() @ ends[:, entries] if votes.any() else old[entries]
        outcome.assert_global(w)


def test_fedpsl_halves_a_site_smaller_than_a_batch_anew_in_each_epoch():
    """With fixed halves, the body would never learn from the second half of such a site."""
    halves = [([n], [m for m in range(3) if m != n]) for n in range(3)]
    ends = np.array([meta_step(meta_step(START, *a), *b) for a, b in itertools.product(halves, halves)])
    drawn = set()
    for seed in range(60):
        state = Simulation("fedpsl", [[0, 1, 2], [], [], []], seed=seed, head_lr=0.2).after(1)
        result = flat(pick(state.server, 0))
        drawn.add(nearest := np.abs(ends - result).max(1).argmin())
        assert_close(result, ends[nearest])
    assert len(drawn) == len(ends)


def pseudo_labelled(w, rows, alpha):
    logits, moved, backward = forward(w, PIXELS.inputs[rows])
    labels, guesses = annotations(rows), logits.argmax(-1)
    full = PIXELS.annotated[rows].all(1)[:, None, None]
    marked = PIXELS.annotated[rows].argmax(1)[:, None, None]
    pseudo = np.where(labels >= 0, labels, np.where(guesses == marked, 0, guesses))
    first, second = (
        cross_entropy(logits, np.where(full, labels, -1)),
        cross_entropy(logits, np.where(full, -1, pseudo)),
    )
    return first[0] + alpha * second[0], backward(first[1] + alpha * second[1]), moved


@pytest.mark.parametrize(
    ("settings", "alphas"),
    [
        ({"ramp_start": 1.0, "ramp_rounds": 2.0}, {0: 0, 1: 0, 2: 0.5, 3: 1, 4: 1}),
        ({}, {10: 0, 11: 1 / 30, 25: 0.5, 49: 1}),
        ({"supervised_rounds": 21.0}, {11: 0, 20: 0, 21: 11 / 30}),
    ],
    ids=["short", "default", "published"],
)
def test_central_ssup(settings, alphas):
    union = [10, 0, 20, 1]
    simulation = Simulation("central-ssup", [union], **settings)
    w, state = START, simulation.start()
    for epoch, alpha in alphas.items():
        state = simulation.advance(state, epoch + 1, epoch + 1)
        w = train(w, union if alpha else [0, 1], objective=functools.partial(pseudo_labelled, alpha=alpha))
        assert_close(flat(pick(state.server, 0)), w)


@pytest.mark.parametrize(
    ("name", "clients", "settings"),
    [
        ("fedavg", 4, {}),
        ("fedpsl", 4, {}),
        ("fed-consist", 4, {"threshold": 1.0}),
        ("central-ssup", 1, {"ramp_start": 0.0}),
    ],
)
def test_a_batch_with_no_counted_pixel_is_finite(name, clients, settings):
    simulation = Simulation(name, [[10, 11, 12, 13, 14], [20], [], []][:clients], **settings)
    blank = simulation.common.data._replace(targets=np.zeros_like(PIXELS.targets))
    simulation.common = simulation.common._replace(data=blank)
    state = pick(simulation.after(3), 0)
    assert not simulation.failed.any()
    assert state.tally["rounds"] > 0
    assert np.isfinite(flat(state.server)).all()
    if name != "central-ssup":
        assert_close(state.server.params, PIXELS.model.params)
