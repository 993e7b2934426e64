"""On parabolas a/2 (x − b)², k steps at rate η from x end at b + (1 − ηa)^k (x − b)."""

import numpy as np
import pytest

from fedjax_cvd.engine.layout import Layout
from fedjax_cvd.errors import UserError
from tests.engine.harness import PARABOLAS, A, B, Simulation, assert_close, pick

SHARDS, SIZES = [[0] * 2, [1] * 8, [2] * 4], np.array([2, 8, 4])
RUNS = 400


def simulate(algorithm="fedavg", **settings):
    usual = {"problem": PARABOLAS, "lr": 0.1, "batch_size": 1, "local_epochs": 1}
    return Simulation(algorithm, SHARDS, **usual | settings)


def after(steps, x=0):
    return B + (1 - 0.1 * A) ** steps * (x - B)


def many(**settings):
    simulation = simulate(layout=Layout(run_width=RUNS), seed=list(range(RUNS)), **settings)
    simulation.start = simulation.seeded_start  # All runs at once.
    return simulation


@pytest.mark.slow
def test_dropouts_send_nothing_and_the_others_share_their_weight():
    state = many(availability="dropouts", chance=0.3, spread=0.0, step_time=2.0).after(1)
    did = state.participation
    weights = SIZES * did.sent
    assert_close(state.server.params["x"], weights @ after(SIZES) / np.maximum(weights.sum(1), 1))
    assert (did.missed + did.sent == did.asked).all() and (did.steps == weights).all()
    np.testing.assert_allclose(did.missed.mean(0), 0.3, atol=0.07)
    assert_close(state.timing.elapsed, np.full(RUNS, 16.0))


@pytest.mark.slow
def test_a_dropout_keeps_its_state_and_its_error():
    simulation = many(
        algorithm="fedinit", availability="dropouts", chance=0.5, compression="qsgd", error_feedback=True
    )
    first = simulation.after(1)
    second = simulation.advance(first, 2, 2)
    absent = second.participation.missed > first.participation.missed
    for kept in (lambda s: s.clients["x"], lambda s: s.transforms[0]["compression"].own[..., 0]):
        assert ((kept(first) == kept(second)) == absent)[
            :, ::2
        ].all()  # The middle one starts at its optimum.


@pytest.mark.slow
def test_a_round_waits_for_the_slowest_whose_pace_is_log_normal_and_fixed():
    simulation = many(availability="stragglers", step_time=2.0, spread=0.5, local_steps=1, bandwidth=1e9)
    first, third = simulation.after(1), simulation.after(3)
    assert_close(third.timing.elapsed, 3 * first.timing.elapsed)
    # The greatest of three standard normals has mean 3 / (2√π) and SD 0.748.
    slowest = np.log(first.timing.elapsed / 2) / 0.5
    assert (slowest.mean(), slowest.std()) == pytest.approx((0.846, 0.748), abs=0.1)


@pytest.mark.parametrize(
    ("late", "steps"), [("partial", [2, 4, 4]), pytest.param("discard", [2, 0, 4], marks=pytest.mark.slow)]
)
def test_a_deadline_leaves_the_time_that_the_bytes_do_not_take(late, steps):
    """Four bytes each way at 32 bits a second take 2 s."""
    clock = {"step_time": 0.1, "spread": 0.0, "bandwidth": 32e-6}
    state = pick(simulate(availability="stragglers", deadline=2.4, late=late, **clock).after(1), 0)
    assert list(state.participation.steps) == steps
    assert_close(state.server.params["x"], np.average(after(np.array(steps)), 0, SIZES * np.sign(steps)))
    assert_close(state.timing.elapsed, 2.4)
    patient = pick(simulate(availability="stragglers", deadline=9.0, late=late, **clock).after(1), 0)
    assert_close(patient.timing.elapsed, 2.8)


@pytest.mark.slow
def test_a_straggler_draws_its_steps_and_scaffold_divides_by_those():
    state = many(
        algorithm="scaffold", control_variate="reference", availability="stragglers", chance=0.5
    ).after(1)
    steps = state.participation.steps
    np.testing.assert_allclose(np.bincount(steps[:, 2]) / RUNS, [0, 1 / 6, 1 / 6, 1 / 6, 0.5], atol=0.06)
    assert_close(state.clients["x"], -after(steps) / (0.1 * steps))


@pytest.mark.parametrize(
    "settings", [{"availability": "dropouts"}, {"availability": "stragglers", "chance": 0.5}]
)
def test_an_asynchronous_method_refuses_lost_work(settings):
    with pytest.raises(UserError, match="fedbuff counts on every job's arriving whole"):
        simulate("fedbuff", **settings)
