import numpy as np
import pytest

import napari_fuzzy_pathology as fp
from napari_fuzzy_pathology.clustering.grey_wolf import search_minimum, update_positions


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("shift", [0, -500])
def test_search_escapes_local_optimum_of_fcm(seed, shift):
    means = np.array([[0, 0], [60, 0], [60, 12]]) + shift
    samples = np.random.default_rng(0).normal(np.repeat(means, 200, axis=0), 1)
    local_optimum = np.array([[-1, 0], [1, 0], [60, 6]]) + shift
    fcm_result = fp.fcm(samples, 3, m=1.5, init=local_optimum)
    gwo_result = fp.fcm_gwo(samples, 3, m=1.5, init=local_optimum, rng=seed)
    assert (np.linalg.norm(fcm_result.centers - means[0], axis=1) < 2).sum() == 2
    assert gwo_result.objective < fcm_result.objective / 5
    assert np.linalg.norm(gwo_result.centers[:, None] - means, axis=2).min(axis=0).max() < 0.3


@pytest.mark.parametrize("seed", range(10))
def test_never_worse_than_fcm(seed):
    samples = np.random.default_rng(seed).random((1500, 3)) ** 3
    options = {"m": 1.3, "rng": seed, "max_iter": 3 + 30 * seed}
    assert fp.fcm_gwo(samples, 6, **options).objective <= fp.fcm(samples, 6, **options).objective


def test_result_is_deterministic(blobs):
    np.testing.assert_array_equal(fp.fcm_gwo(blobs, 5).centers, fp.fcm_gwo(blobs, 5).centers)


def test_position_update_matches_published_equations():
    wolf, leaders, a = 7.0, [1.0, 4.0, 10.0], 1.2
    r1, r2 = np.random.default_rng(5).random((2, 3))
    steps = [
        leader - (2 * a * r1[i] - a) * abs(2 * r2[i] * leader - wolf)
        for i, leader in enumerate(leaders)
    ]
    moved = update_positions(np.array([wolf]), np.array(leaders), a, np.random.default_rng(5))
    assert moved == pytest.approx([sum(steps) / 3])


def test_search_minimizes_quadratic():
    def compute_objective(population):
        return np.square(population - [3, 8]).sum(axis=1)

    best = search_minimum(
        np.ones((10, 2)), compute_objective, (0, 10), 60, np.random.default_rng(0)
    )
    assert best == pytest.approx([3, 8], abs=0.1)


def test_plain_search_respects_bounds(blobs):
    centers = fp.fcm_gwo(blobs, 3, bounds=(1, 4), polish=False).centers
    assert centers.min() >= 1 - 1e-9
    assert centers.max() <= 4 + 1e-9


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"n_wolves": 2}, "n_wolves must be at least 3"), ({"bounds": (5, 1)}, "low, high")],
)
def test_invalid_options_name_their_cause(blobs, options, cause):
    with pytest.raises(fp.InputError, match=cause):
        fp.fcm_gwo(blobs, 3, **options)
