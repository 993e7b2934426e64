import jax
import numpy as np
from scipy import stats

from fedjax_cvd.engine.randomness import key_of


def test_draws_are_uniform_and_unrelated_along_a_stream_and_across_keys():
    def streams(seed):
        key = key_of(seed)
        keys = key, jax.random.fold_in(key, 0), jax.random.fold_in(key, 1), *jax.random.split(key)
        return jax.numpy.stack([jax.random.uniform(each, (50,)) for each in keys])

    draws = np.asarray(jax.jit(jax.vmap(streams))(np.arange(4000, dtype=np.uint32)))
    assert stats.kstest(draws.ravel(), "uniform").pvalue > 1e-3
    table = draws.reshape(len(draws), -1)
    neighbouring_seeds = np.concatenate([table[0::2], table[1::2]], 1)
    correlations = np.corrcoef(neighbouring_seeds.T)[np.triu_indices(500, 1)] * np.sqrt(2000)
    assert abs(correlations).max() < 5.5
    assert abs(correlations.std() - 1) < 0.02


def test_a_longer_draw_begins_with_the_shorter_one():
    short, long = (jax.random.normal(key_of(np.uint32(3)), (rows, 7)) for rows in (4, 9))
    np.testing.assert_array_equal(short, long[:4])
