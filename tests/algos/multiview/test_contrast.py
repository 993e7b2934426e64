import jax
import numpy as np
import pytest

from fedjax_cvd.algos.multiview.contrast import feature_contrast, model_contrast
from fedjax_cvd.algos.multiview.heterogeneity import mantissa, ratio
from fedjax_cvd.models.autoencoder import unit
from fedjax_cvd.tasks.clustering import Clustering

ALL = np.ones(6, bool)


def unit_rows(seed, count=3):
    x = np.random.default_rng(seed).normal(size=(count, 6, 4))
    return np.float32(x / np.linalg.norm(x, axis=-1, keepdims=True))


@pytest.mark.parametrize("real", [1, 2, 4, 6])
@pytest.mark.parametrize("tau", [0.01, 0.5, 10])
def test_both_losses_match_their_equations_whatever_the_padding_holds(real, tau):
    h, other, third = unit_rows(real)
    r, terms = np.concatenate([h[:real], other[:real]]).astype(float), []
    for j, similar in enumerate(np.exp(r @ r.T / tau)):
        terms.append(-np.log(similar[(j + real) % (2 * real)] / np.delete(similar, j).sum()))
    mask = np.arange(6) < real
    assert feature_contrast(h, other, mask, tau) == pytest.approx(np.mean(terms), rel=1e-4, abs=1e-4)
    margins = ((h * third).sum(1) - (h * other).sum(1))[:real].astype(float) / tau
    assert model_contrast(h, other, third, mask, tau) == pytest.approx(
        np.log1p(np.exp(margins)).mean(), abs=1e-4
    )
    gradient = jax.grad(feature_contrast)(h, other, mask, tau)
    assert np.isfinite(gradient).all()
    assert not gradient[real:].any()


def test_the_feature_contrasts_closed_forms():
    h, other, _ = unit_rows(0)
    order, eye, same = [3, 0, 5, 1, 4, 2], np.eye(6, dtype=np.float32), np.tile(h[:1], (6, 1))
    loss = feature_contrast(h, other, ALL, 0.5)
    assert feature_contrast(other, h, ALL, 0.5) == pytest.approx(loss)
    assert feature_contrast(h[order], other[order], ALL, 0.5) == pytest.approx(loss)
    assert feature_contrast(eye, eye, ALL, 0.5) == pytest.approx(np.log(1 + 10 * np.exp(-2)))
    assert feature_contrast(same, same, ALL, 0.5) == pytest.approx(np.log(11))


def test_the_model_contrasts_closed_forms():
    h, averaged, previous = unit_rows(1)
    value, gradient = jax.value_and_grad(model_contrast)(h, averaged, averaged, ALL, 0.5)
    assert value == pytest.approx(np.log(2))
    assert not gradient.any()
    first = np.arange(6) == 0
    gap = model_contrast(h, averaged, previous, first, 0.5) - model_contrast(
        h, previous, averaged, first, 0.5
    )
    assert gap == pytest.approx((h[0] @ previous[0] - h[0] @ averaged[0]) / 0.5, abs=1e-6)


def test_normalising_is_safe_at_zero():
    assert np.isfinite(jax.grad(lambda x: unit(x).sum())(np.zeros(3))).all()
    np.testing.assert_allclose(unit(np.float32([3, 4])), [0.6, 0.8], rtol=1e-6)


def test_the_heterogeneity_rule_on_four_points():
    assert [mantissa(x) for x in (4700, 0.047, 0, 1000)] == pytest.approx([4.7, 4.7, 0, 1])
    clusters = Clustering(2).k_means(np.array([[0], [2], [10], [12]]))
    assert (clusters.inertia, ratio(clusters), mantissa(ratio(clusters))) == pytest.approx((4, 0.8, 8))
