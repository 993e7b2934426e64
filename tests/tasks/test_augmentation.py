import jax
import numpy as np

from fedjax_cvd.tasks.augmentation import flip_and_crop


def test_each_result_is_a_flip_and_a_shift_at_the_stated_odds():
    image = np.arange(2 * 10 * 11, dtype=np.float32).reshape(10, 11, 2)
    framed = [np.pad(x, ((4, 4), (4, 4), (0, 0)), constant_values=-1) for x in (image, image[:, ::-1])]
    choices = {
        framed[flip][y : y + 10, x : x + 11].tobytes(): (flip, y, x) for flip, y, x in np.ndindex(2, 9, 9)
    }
    results = np.asarray(flip_and_crop(np.stack([image] * 4000), -np.ones(2), jax.random.key(0)))
    drawn = np.array([choices[result.tobytes()] for result in results])
    unshifted = (drawn[:, 1:] == 4).all(1)
    assert len(np.unique(drawn, axis=0)) == len(choices)
    np.testing.assert_allclose(
        [drawn[:, 0].mean(), unshifted.mean(), drawn[unshifted, 0].mean()], 0.5, atol=0.04
    )
