import numpy as np
import pytest


@pytest.fixture
def blobs():
    rng = np.random.default_rng(0)
    means = np.array([[0, 0, 1], [5, 1, 0], [2, 8, 3]])
    return np.concatenate([rng.normal(mean, 1, (200, 3)) for mean in means])
