"""Validity indices: how crisp, compact and well separated a partition is."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..compiled import kernel
from ..errors import InputError
from .kernels import Doubles
from .packed import validate_samples
from .partition import Partition

_CHUNK_ROW_COUNT = 1 << 14


def validity(samples: ArrayLike, partition: Partition) -> dict[str, float]:
    """Return seven validity indices of a partition of ``(n, d)`` samples into c clusters.

    Parameters
    ----------
    samples : (n, d) array
        The samples that were clustered.
    partition : Partition
        The result of `fcm` or `fcm_gwo`, with memberships u.

    Returns
    -------
    dict
        An index that is undefined, as for a single cluster, is NaN.

        ======= =======================================================================
        ``pc``  partition coefficient: the mean over samples of Σ u²
        ``pe``  partition entropy: the mean over samples of −Σ u ln u
        ``mpc`` 1 − c / (c − 1) · (1 − pc)
        ``mpe`` n · pe / (n − c)
        ``db``  Davies-Bouldin on the labels, as scikit-learn defines it
        ``ch``  Calinski-Harabasz on the labels, as scikit-learn defines it
        ``xb``  Xie-Beni: the objective / (n · the minimum squared distance of centres)
        ======= =======================================================================

    Examples
    --------
    >>> from napari_fuzzy_pathology import fcm
    >>> samples = [[0], [1], [10], [11]]
    >>> round(validity(samples, fcm(samples, 2))["db"], 3)
    0.1
    """
    points = validate_samples(samples)
    n, c = partition.membership.shape
    if points.shape != (n, partition.centers.shape[1]):
        raise InputError(
            f"samples must match the partition's {n} samples in {partition.centers.shape[1]} "
            f"dimensions, got shape {points.shape}."
        )
    pc, pe = _compute_fuzzy_indices(partition.membership)
    separations = _compute_pairwise_distances(partition.centers)[np.triu_indices(c, 1)]
    return {
        "pc": pc,
        "pe": pe,
        "mpc": 1 - _compute_ratio(c * (1 - pc), c - 1),
        "mpe": _compute_ratio(n * pe, n - c),
        **_compute_hard_indices(points, partition.labels, c),
        "xb": _compute_ratio(partition.objective, n * separations.min() ** 2 if c > 1 else 0),
    }


def _compute_ratio(numerator: float, denominator: float) -> float:
    return float(numerator / denominator) if denominator else np.nan


def _compute_pairwise_distances(centers: Doubles) -> Doubles:
    separations: Doubles = np.linalg.norm(centers[:, None] - centers, axis=2)
    return separations


def _compute_fuzzy_indices(membership: NDArray[np.float32]) -> tuple[float, float]:
    sum_of_squares = entropy = 0.0
    for start in range(0, len(membership), _CHUNK_ROW_COUNT):
        chunk = membership[start : start + _CHUNK_ROW_COUNT]
        sum_of_squares += float(np.square(chunk).sum())
        entropy -= float((chunk * np.log(np.maximum(chunk, 1e-30))).sum())
    return sum_of_squares / len(membership), entropy / len(membership)


def _compute_hard_indices(
    points: NDArray[Any], labels: NDArray[np.int32], c: int
) -> dict[str, float]:
    counts, means, distances, within = _compute_scatter(points, labels, c)
    is_populated = counts > 0
    counts, means, radii = (
        counts[is_populated],
        means[is_populated],
        distances[is_populated] / counts[is_populated],
    )
    n, k = len(points), len(counts)
    if not 1 < k < n:
        return {"db": np.nan, "ch": np.nan}
    separations = _compute_pairwise_distances(means)
    separations[separations == 0] = np.inf
    between = counts @ np.square(means - counts @ means / n).sum(axis=1)
    return {
        "db": float(((radii[:, None] + radii) / separations).max(axis=1).mean()),
        "ch": float(between * (n - k) / (within * (k - 1))) if within else 1.0,
    }


@kernel
def _compute_scatter(
    points: NDArray[Any], labels: NDArray[np.int32], c: int
) -> tuple[Doubles, Doubles, Doubles, float]:
    """Return each cluster's size, mean and summed distances, and the total squared distance."""
    counts, means = np.zeros(c), np.zeros((c, points.shape[1]))
    for i in range(len(points)):
        k = np.uint32(labels[i])
        counts[k] += 1
        for axis in range(points.shape[1]):
            means[k, axis] += points[i, axis]
    for cluster in range(c):
        for axis in range(points.shape[1]):
            means[cluster, axis] /= max(counts[cluster], 1)
    distances, within = np.zeros(c), 0.0
    for i in range(len(points)):
        k, squared = np.uint32(labels[i]), 0.0
        for axis in range(points.shape[1]):
            squared += (points[i, axis] - means[k, axis]) ** 2
        distances[k] += np.sqrt(squared)
        within += squared
    return counts, means, distances, within
