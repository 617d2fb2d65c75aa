"""Fuzzy c-means."""

import warnings
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import defaults
from ..errors import InputError
from ..progress import Progress, silent
from .initialization import (
    DEFAULT_FUZZINESS,
    Init,
    Seed,
    compute_min_distance,
    initialize_centers,
    is_explicit,
    select_fuzziness,
)
from .kernels import Doubles
from .packed import PackedSamples
from .partition import Partition

# Centres nearer than this fraction of the samples' RMS distance from their centres have merged.
_MERGED_FRACTION = 0.03


def fcm(
    samples: ArrayLike,
    n_clusters: int,
    *,
    m: float | None = None,
    max_iter: int = 300,
    tol: float = 1e-4,
    init: Init | None = None,
    weights: ArrayLike | None = None,
    rng: Seed = defaults.SEED,
    progress: Progress = silent,
) -> Partition:
    """Cluster samples by fuzzy c-means (Bezdek, 1981).

    Parameters
    ----------
    samples : (n, d) array
        Of any numeric dtype. 8-bit colours are clustered once per unique colour.
    n_clusters : int
        The number of clusters, c.
    m : float, optional
        The fuzziness, above 1. Near 1, memberships are almost 0 or 1. The default is 2, or less if
        the centres would merge, as they do in many dimensions.
    max_iter : int
        The maximum number of centre updates.
    tol : float
        Stop once no centre moves by more than this fraction of the samples' RMS distance from
        their mean. With 0, exactly ``max_iter`` updates are made.
    init : (n_clusters, d) array, "spread" or "random"
        The initial centres, whose order is retained. The default, "spread", takes the best of
        several k-means++ initializations, and "random" starts from random memberships. With these
        two, clusters are sorted by the sum of their centre's coordinates.
    weights : (n,) array, optional
        The multiplicity of each sample.
    rng : int or numpy.random.Generator
        Seeds the initialization.
    progress : callable
        Called with a step's name and the fraction done. Raise from it to cancel.

    Returns
    -------
    Partition

    Warns
    -----
    UserWarning
        If centres have merged.

    Examples
    --------
    >>> partition = fcm([[0], [1], [10], [11]], 2)
    >>> partition.labels.tolist(), partition.centers.round(1).tolist()
    ([0, 0, 1, 1], [[0.5], [10.5]])
    """
    packed = validate_and_pack(samples, n_clusters, m, max_iter, tol, weights)
    m = float(m or select_fuzziness(packed, n_clusters, init))
    centers = initialize_centers(packed, n_clusters, m, init, rng)
    n_iter = fit_centers(packed, centers, m, max_iter, tol, progress)
    partition = packed.build_partition(sort_centers(centers, init), m, n_iter)
    if tol:
        warn_if_merged(partition, packed)
    return partition


def compute_memberships(
    samples: ArrayLike, centers: ArrayLike, *, m: float = DEFAULT_FUZZINESS
) -> NDArray[np.float32]:
    """Return the ``(n, c)`` memberships of ``samples`` for fixed ``centers``."""
    return assign_samples(samples, centers, m=m).membership


def assign_samples(
    samples: ArrayLike, centers: ArrayLike, *, m: float = DEFAULT_FUZZINESS
) -> Partition:
    """Return the partition of ``samples`` for fixed ``centers``."""
    _check_fuzziness(m)
    packed = PackedSamples.from_samples(samples, merge=False)
    normalized = initialize_centers(packed, len(np.asarray(centers)), m, centers, rng=None)
    return packed.build_partition(normalized, float(m), 0)


def validate_and_pack(
    samples: ArrayLike,
    n_clusters: int,
    m: float | None,
    max_iter: int,
    tol: float,
    weights: ArrayLike | None,
) -> PackedSamples:
    """Validate the arguments of `fcm`, and pack the samples."""
    _check_fuzziness(DEFAULT_FUZZINESS if m is None else m)
    if not isinstance(n_clusters, Integral) or n_clusters < 1:
        raise InputError(f"n_clusters must be a positive integer, got {n_clusters}.")
    if not (max_iter >= 0 and tol >= 0):
        raise InputError(f"max_iter and tol must be non-negative, got {max_iter} and {tol}.")
    packed = PackedSamples.from_samples(samples, weights)
    if packed.n_samples < n_clusters:
        raise InputError(
            f"n_clusters must not exceed the sample count {packed.n_samples}, got {n_clusters}: "
            "ask for fewer clusters."
        )
    return packed


def fit_centers(
    packed: PackedSamples, centers: Doubles, m: float, max_iter: int, tol: float, progress: Progress
) -> int:
    """Update ``centers`` in place until convergence, and return the iteration count."""
    return packed.update_centers(
        centers, m, max_iter, tol**2 * packed.variance if tol else -1.0, progress
    )


def sort_centers(centers: Doubles, init: Init | None) -> Doubles:
    """Sort ``centers`` by the sum of their coordinates, unless ``init`` defines their order."""
    if not is_explicit(init):
        return centers[np.argsort(centers.sum(axis=1), kind="stable")]
    return centers


def warn_if_merged(partition: Partition, packed: PackedSamples) -> None:
    rms_distance = np.sqrt(partition.objective / float(packed.weights.sum()))
    has_merged = compute_min_distance(partition.centers) < _MERGED_FRACTION * rms_distance
    # With fewer unique samples than clusters, no fuzziness could keep the centres apart.
    if has_merged and len(np.unique(packed.coreset.samples, axis=0)) >= len(partition.centers):
        warnings.warn(
            f"Some centres have merged at m = {partition.m:g}, so there are fewer distinct "
            "clusters than n_clusters: lower m, for example to 1.1, or lower n_clusters.",
            stacklevel=3,
        )


def _check_fuzziness(m: float) -> None:
    if not 1 < m < np.inf:
        raise InputError(f"The fuzziness m must be finite and above 1, got {m}.")
