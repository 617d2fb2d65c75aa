from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import skfuzzy
from scipy.spatial.distance import pdist
from sklearn.datasets import load_iris
from sklearn.metrics import adjusted_rand_score

import napari_fuzzy_pathology as fp
from napari_fuzzy_pathology.clustering.cmeans import compute_memberships


def compute_reference_memberships(samples, centers, m):
    distances = np.linalg.norm(samples[:, None].astype(float) - centers, axis=2)
    weights = (distances.min(axis=1, keepdims=True) / distances) ** (2 / (m - 1))
    return weights / weights.sum(axis=1, keepdims=True)


def assert_matches_scikit_fuzzy(samples, initial_centers, m, iteration_count):
    partition = fp.fcm(
        samples, len(initial_centers), m=m, init=initial_centers, max_iter=iteration_count, tol=0
    )
    initial_memberships = compute_reference_memberships(samples, initial_centers, m).T
    centers, membership, *_ = skfuzzy.cmeans(
        samples.T.astype(float),
        len(initial_centers),
        m,
        error=0,
        maxiter=iteration_count,
        init=initial_memberships,
    )
    assert partition.n_iter == iteration_count
    np.testing.assert_allclose(partition.centers, centers, rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(partition.membership, membership.T, atol=1e-4)


@pytest.mark.parametrize("m", [1.2, 1.5, 2, 2.7])
@pytest.mark.parametrize("dimensions", [1, 2, 3, 8, 70])
def test_floats_match_scikit_fuzzy(m, dimensions):
    rng = np.random.default_rng(dimensions)
    means = rng.normal(0, 3, (4, dimensions))
    samples = means[rng.integers(4, size=700)] + rng.normal(size=(700, dimensions))
    assert_matches_scikit_fuzzy(samples, means + 0.5, m, iteration_count=7)


@pytest.mark.parametrize("channels", [1, 2, 3])
def test_pixels_match_scikit_fuzzy(tissue, channels):
    initial_centers = np.array([[200.5, 210, 220], [90.5, 60, 40], [150.5, 140, 130]])[:, :channels]
    assert_matches_scikit_fuzzy(
        tissue[:128, :, :channels].reshape(-1, channels), initial_centers, 1.5, 5
    )


def test_multiple_chunks_match_scikit_fuzzy():
    samples = np.random.default_rng(0).normal(size=(40_001, 120)).astype(np.float32)
    samples[::2] += 2
    assert_matches_scikit_fuzzy(samples, samples[:2] + 0.1, 1.5, iteration_count=2)


def test_memberships_and_objective_belong_to_the_final_centres(blobs):
    result = fp.fcm(blobs, 3, m=1.7, max_iter=1, init=blobs[:3] + 0.1)
    expected = compute_reference_memberships(blobs, result.centers, 1.7)
    squares = np.square(blobs[:, None] - result.centers).sum(axis=2)
    np.testing.assert_allclose(result.membership, expected, atol=1e-5)
    np.testing.assert_allclose(
        compute_memberships(blobs, result.centers, m=1.7), expected, atol=1e-5
    )
    np.testing.assert_array_equal(result.labels, result.membership.argmax(axis=1))
    assert result.objective == pytest.approx((expected**1.7 * squares).sum(), rel=1e-5)


@pytest.mark.parametrize("dtype", [np.int16, np.uint16, np.int64, np.float16, np.float32, ">f8"])
def test_dtype_does_not_matter(tissue, dtype):
    pixels = tissue[:32].reshape(-1, 3)
    expected = fp.fcm(pixels, 3).membership
    np.testing.assert_array_equal(fp.fcm(pixels.astype(dtype), 3).membership, expected)


@pytest.mark.parametrize(("scale", "shift"), [(1e-100, 0), (1e100, 0), (1, 1e9), (300, -1e4)])
def test_units_do_not_matter(blobs, scale, shift):
    transformed = fp.fcm(blobs * scale + shift, 3)
    np.testing.assert_allclose(transformed.membership, fp.fcm(blobs, 3).membership, atol=1e-3)


def test_weights_count_as_repeats(blobs):
    repeats = np.random.default_rng(0).integers(0, 4, len(blobs))
    weighted = fp.fcm(blobs, 3, weights=repeats, tol=1e-6)
    repeated = fp.fcm(np.repeat(blobs, repeats, axis=0), 3, tol=1e-6)
    np.testing.assert_allclose(weighted.centers, repeated.centers, atol=1e-4)
    assert weighted.objective == pytest.approx(repeated.objective, rel=1e-5)


def test_default_init_finds_small_distant_cluster():
    samples = np.random.default_rng(0).normal(size=(50_000, 2))
    samples[:60] += 200
    assert np.flatnonzero(fp.fcm(samples, 2).labels).tolist() == list(range(60))


@pytest.mark.parametrize("seed", range(25))
@pytest.mark.filterwarnings("ignore:Some centres have merged")
def test_valid_input_gives_normalized_memberships(seed):
    rng = np.random.default_rng(seed)
    n, d, c = rng.integers(6, 900), rng.integers(1, 9), int(rng.integers(1, 7))
    samples = rng.integers(0, rng.choice([1, 2, 1000]), (n, d)) * 10.0 ** rng.integers(-8, 9)
    m = rng.choice([1.0001, 1.05, 1.5, 2, 9, 500])
    for cluster in (fp.fcm, fp.fcm_gwo):
        result = cluster(samples, c, m=m)
        assert np.isfinite(result.centers).all()
        assert result.membership.min() >= 0
        np.testing.assert_allclose(result.membership.sum(axis=1), 1, atol=1e-5)


@pytest.mark.parametrize("m", [1.1, 1.5, 3])
def test_objective_never_increases(blobs, m):
    runs = [fp.fcm(blobs, 4, m=m, init=blobs[:4], max_iter=n, tol=0) for n in range(15)]
    objectives = np.array([run.objective for run in runs])
    assert (objectives[1:] <= objectives[:-1] * (1 + 1e-6)).all()


@pytest.mark.parametrize("seed", range(12))
def test_the_order_of_samples_does_not_matter(seed):
    rng = np.random.default_rng(seed)
    size = (300, 5000, 60_000)[seed % 3]
    # Uniform data have many optima, so any overrides of the initialization would show.
    samples, order = rng.random((size, 4)) + 1000 * (seed % 2), rng.permutation(size)
    shuffled = fp.fcm(samples[order], 5, m=1.3)
    np.testing.assert_allclose(
        shuffled.membership, fp.fcm(samples, 5, m=1.3).membership[order], atol=2e-3
    )


@pytest.mark.parametrize("cores", [1, 3, 16])
def test_the_number_of_threads_does_not_matter(tissue, monkeypatch, cores):
    samples = tissue.reshape(-1, 3) / 7
    expected = fp.fcm(samples, 4)
    monkeypatch.setenv("FUZZY_PATHOLOGY_CORES", str(cores))
    with ThreadPoolExecutor(3) as executor:
        for result in executor.map(lambda _: fp.fcm(samples, 4), range(6)):
            assert result.n_iter == expected.n_iter
            np.testing.assert_array_equal(result.centers, expected.centers)


def test_a_long_run_reports_progress_and_makes_every_update():
    samples, fractions = np.random.default_rng(0).random((100_000, 20)), []
    options = {"init": samples[:9], "tol": 0}
    full_run = fp.fcm(samples, 9, max_iter=60, progress=lambda _, s: fractions.append(s), **options)
    first_half = fp.fcm(samples, 9, max_iter=30, **options)
    assert (full_run.n_iter, len(fractions) > 1) == (60, True)
    second_half = fp.fcm(samples, 9, max_iter=30, init=first_half.centers, tol=0)
    np.testing.assert_allclose(second_half.centers, full_run.centers, atol=1e-5)


def test_sample_on_center_has_membership_one():
    result = fp.fcm([[0], [10], [5]], 2, init=[[10], [0]], max_iter=0)
    np.testing.assert_allclose(result.membership, [[0, 1], [1, 0], [0.5, 0.5]], atol=1e-6)


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ({"m": 1}, "above 1"),
        ({"m": np.nan}, "above 1"),
        ({"n_clusters": 0}, "n_clusters must be a positive integer"),
        ({"n_clusters": 2.5}, "n_clusters must be a positive integer"),
        ({"n_clusters": 9}, "fewer clusters"),
        ({"samples": [[1.0], [np.nan]]}, "NaN"),
        ({"samples": np.zeros((0, 3))}, "at least one row"),
        ({"samples": [["a"], ["b"]]}, "real numbers"),
        ({"init": np.zeros((3, 3))}, "shape"),
        ({"init": "best"}, "'spread'"),
        ({"weights": [1, -1, 1, 1]}, "negative"),
        ({"weights": [1, 1]}, r"shape \(4,\)"),
        ({"tol": -1}, "negative"),
    ],
)
def test_invalid_input_names_its_cause(overrides, cause):
    with pytest.raises(fp.InputError, match=cause):
        fp.fcm(**{"samples": np.eye(4), "n_clusters": 2} | overrides)


def generate_blobs(dimensions, count=3):
    rng = np.random.default_rng(dimensions)
    centers = rng.normal(size=(count, dimensions))
    return centers, np.repeat(centers, 100, 0) + rng.normal(size=(100 * count, dimensions))


@pytest.mark.parametrize("method", [fp.fcm, fp.fcm_gwo])
@pytest.mark.parametrize(("dimensions", "count"), [(50, 3), (200, 3), (200, 8), (2048, 4)])
def test_default_settings_find_clusters_in_many_dimensions(method, dimensions, count):
    centers, samples = generate_blobs(dimensions, count)
    partition = method(samples, count)
    assert pdist(partition.centers).min() == pytest.approx(pdist(centers).min(), rel=0.15)
    assert adjusted_rand_score(partition.labels, np.arange(len(samples)) // 100) > 0.99


def test_the_default_fuzziness_is_2_wherever_that_works():
    assert fp.fcm(load_iris().data, 3).m == 2


@pytest.mark.parametrize("method", [fp.fcm, fp.fcm_gwo])
def test_merged_centers_warn(method):
    with pytest.warns(UserWarning, match="merged at m = 2"):
        method(generate_blobs(200)[1], 3, m=2)
