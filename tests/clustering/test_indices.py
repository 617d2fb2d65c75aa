import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist
from scipy.stats import entropy
from sklearn.metrics import calinski_harabasz_score, davies_bouldin_score

import napari_fuzzy_pathology as fp


@pytest.mark.parametrize("data", ["blobs", "tissue"])
def test_matches_the_definitions_and_scikit_learn(request, data):
    samples = request.getfixturevalue(data).reshape(-1, 3)[:40_000]
    partition = fp.fcm(samples, 4)
    u, n = partition.membership.astype(float), len(samples)
    pc, pe = np.square(u).sum() / n, entropy(u, axis=1).mean()
    compactness = (u**2 * cdist(samples, partition.centers) ** 2).sum()
    assert fp.validity(samples, partition) == pytest.approx(
        {
            "pc": pc,
            "pe": pe,
            "mpc": 1 - 4 / 3 * (1 - pc),
            "mpe": n * pe / (n - 4),
            "db": davies_bouldin_score(samples.astype(float), partition.labels),
            "ch": calinski_harabasz_score(samples.astype(float), partition.labels),
            "xb": compactness / (n * pdist(partition.centers).min() ** 2),
        },
        rel=1e-5,
    )


def test_empty_cluster_is_ignored_as_in_scikit_learn(blobs):
    partition = fp.fcm(blobs, 3, init=[[0, 0, 0], [99, 99, 99], [4, 4, 2]], max_iter=0)
    expected = davies_bouldin_score(blobs, partition.labels)
    assert fp.validity(blobs, partition)["db"] == pytest.approx(expected)


def test_one_cluster_leaves_separation_undefined(blobs):
    indices = fp.validity(blobs, fp.fcm(blobs, 1))
    assert {name for name, value in indices.items() if np.isnan(value)} == {"mpc", "db", "ch", "xb"}


def test_mismatched_samples_are_rejected(blobs):
    with pytest.raises(fp.InputError, match="600 samples"):
        fp.validity(blobs[:10], fp.fcm(blobs, 2))
