import numba
import numpy as np
import pytest

from napari_fuzzy_pathology.clustering.kernels import compute_power


@numba.njit
def compute_powers(values, exponent):
    return np.array([compute_power(value, np.float32(exponent)) for value in values])


@pytest.mark.parametrize("exponent", [0.01, 0.5, 0.7, 1.0, 2.0, 3.3, 1e4])
def test_power_matches_numpy(exponent):
    values = np.geomspace(1e-30, 1, 5000).astype(np.float32)
    expected = values.astype(float) ** exponent
    np.testing.assert_allclose(compute_powers(values, exponent), expected, rtol=2e-5, atol=1e-17)


def test_power_of_one_is_exact():
    assert compute_powers(np.ones(1, np.float32), 1e6) == 1
