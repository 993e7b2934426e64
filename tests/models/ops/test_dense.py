import jax
import numpy as np
import pytest

from fedjax_cvd.models.ops.dense import dense


@pytest.mark.parametrize("rows, outputs", [(1, 3), (7, 1), (17, 2)])
def test_values_and_gradients_equal_numpy_under_vmap_and_scan(rows, outputs):
    rng = np.random.default_rng(rows)
    shapes = (rows, 5), (5, outputs), (outputs,), (rows, outputs)
    x, kernel, bias, dy = (rng.normal(size=(2, 3, *shape)).astype(np.float32) for shape in shapes)

    def both_ways(x, kernel, bias, dy):
        y, back = jax.vjp(dense, x, kernel, bias)
        return y, *back(dy)

    found = jax.lax.map(lambda arrays: jax.vmap(both_ways)(*arrays), (x, kernel, bias, dy))
    expected = x @ kernel + bias[:, :, None], dy @ kernel.mT, x.mT @ dy, dy.sum(2)
    for ours, numpys in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, numpys, atol=1e-5)
