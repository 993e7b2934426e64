import jax
import numpy as np
import pytest
from skimage.transform import resize

from fedjax_cvd.models.ct.framing import Framing


def framed(framing, scans, seed=None):
    key = None if seed is None else jax.random.key(seed, impl="rbg")
    return np.asarray(jax.jit(framing)(scans[..., None].astype(np.float32), key))[..., 0]


def enlarged(image, side):
    return resize(image, (side, side), order=1, mode="edge", anti_aliasing=False)


@pytest.mark.parametrize(("zoom", "side"), [(1, 256), (224 / 256, 224)])
def test_scoring_sees_the_capped_middle_of_evenly_spaced_slices(zoom, side):
    scan = np.random.default_rng(0).uniform(-1, 2, (7, 256, 256))
    expected = [enlarged(scan[z, 50:206, 50:206].clip(0, 0.8), side) for z in (1, 3, 5)]
    np.testing.assert_allclose(framed(Framing(3, True, zoom), scan[None])[0], expected, atol=1e-4)


def test_training_draws_each_scans_corner_and_flip_for_all_its_slices():
    rows, columns = np.indices((256, 256))
    views = 1000 * framed(Framing(2, True), np.tile([rows, columns], (100, 1, 1, 1)) / 1000, seed=0)
    tops, lefts = views.min((2, 3)).round().astype(int).T
    flips = views[:, 1, 0, 0] > views[:, 1, 0, -1]
    assert set(tops) == set(lefts) == set(range(50, 66))
    assert (tops != lefts).any() and 35 < flips.sum() < 65
    for view, top, left, flip in zip(views[:6], tops, lefts, flips, strict=False):
        expected = [enlarged(1.0 * a[top : top + 140, left : left + 140], 256) for a in (rows, columns)]
        np.testing.assert_allclose(view[..., ::-1] if flip else view, expected, atol=0.01)


def test_the_crop_scales_with_each_side():
    ramps = np.stack(np.indices((64, 128))) / 1000
    view = 1000 * framed(Framing(2, True), ramps[None])[0]
    np.testing.assert_allclose([view.min((1, 2)), view.max((1, 2))], [[12.5, 25], [50.5, 102]], atol=1e-3)


def test_training_offsets_the_slices():
    scans = np.broadcast_to(np.arange(10)[:, None, None] / 100, (200, 10, 2, 2))
    found = (100 * framed(Framing(4, False), scans, seed=0)[..., 0, 0]).round()
    expected = np.floor((np.arange(4) + np.linspace(0.001, 0.999, 100)[:, None]) * 10 / 4)
    assert set(map(tuple, found)) == set(map(tuple, expected))


def test_without_the_crop_a_short_scan_is_only_mirrored():
    scans = np.random.default_rng(0).uniform(0, 0.8, (20, 3, 4, 5)).astype(np.float32)
    np.testing.assert_array_equal(framed(Framing(24, False), scans), scans)
    views = framed(Framing(24, False), scans, seed=0)
    kept, mirrored = ((views == other).all((1, 2, 3)) for other in (scans, scans[..., ::-1]))
    assert (kept ^ mirrored).all() and kept.any() and mirrored.any()
