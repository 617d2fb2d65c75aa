"""Fuzzy c-means refined by grey wolf search (FCMGWO)."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from .. import defaults
from ..errors import InputError
from ..progress import Progress, part_of, silent
from .cmeans import fit_centers, sort_centers, validate_and_pack, warn_if_merged
from .initialization import Init, Seed, initialize_centers, select_fuzziness
from .kernels import Doubles
from .packed import PackedSamples
from .partition import Partition

_LEADER_COUNT = 3  # Alpha, beta and delta.
# A candidate that has just entered a better basin scores worse than FCM's converged centres, so
# candidates are compared after this many FCM updates.
_POLISH_ITERATIONS = 4


def fcm_gwo(
    samples: ArrayLike,
    n_clusters: int,
    *,
    m: float | None = None,
    max_iter: int = 300,
    tol: float = 1e-4,
    init: Init | None = None,
    weights: ArrayLike | None = None,
    n_wolves: int = 12,
    n_hunts: int = 12,
    bounds: tuple[ArrayLike, ArrayLike] | None = None,
    polish: bool = True,
    rng: Seed = defaults.SEED,
    progress: Progress = silent,
) -> Partition:
    """Cluster by FCM, then search for better centres with the grey wolf optimizer.

    After Mohammdian-khoshnoud et al., BMC Molecular and Cell Biology 23:9 (2022). Each wolf is a
    candidate set of centres, initialized to FCM's.

    Parameters
    ----------
    samples, n_clusters, m, max_iter, tol, init, weights, rng, progress
        As for `fcm`.
    n_wolves : int
        The population size, at least 3.
    n_hunts : int
        The number of iterations of the search.
    bounds : (low, high), optional
        The search space, as scalars or one value per dimension. Defaults to the data's range.
    polish : bool
        Refine each candidate by a few FCM updates, and end with FCM from the best one: the
        objective is then never worse than FCM's. False gives the paper's plain search.

    Returns
    -------
    Partition

    Examples
    --------
    >>> fcm_gwo([[0], [1], [10], [11]], 2).labels.tolist()
    [0, 0, 1, 1]
    """
    if n_wolves < _LEADER_COUNT or n_hunts < 0:
        raise InputError(
            f"n_wolves must be at least 3 and n_hunts non-negative, got {n_wolves} and {n_hunts}."
        )
    packed = validate_and_pack(samples, n_clusters, m, max_iter, tol, weights)
    m = float(m or select_fuzziness(packed, n_clusters, init))
    generator = np.random.default_rng(rng)
    centers = initialize_centers(packed, n_clusters, m, init, generator)
    n_iter = fit_centers(packed, centers, m, max_iter, tol, part_of(progress, 0, 0.4))

    search_samples = packed.coreset if polish else packed
    polish_iterations = _POLISH_ITERATIONS if polish else 0
    low, high = _normalize_bounds(packed, bounds)
    # The step size grows with the distance from the origin. An origin one width outside the bounds
    # lets every centre move, wherever the data lie.
    origin = 2 * low - high if polish else packed.normalize(0)
    population = np.repeat(centers[None] - origin, n_wolves, axis=0)

    def evaluate_population(positions: Doubles) -> Doubles:
        candidates = positions + origin
        objectives = search_samples.refine_candidates(candidates, m, polish_iterations)
        positions[:] = candidates - origin
        return objectives

    search_bounds = low - origin, high - origin
    search_progress = part_of(progress, 0.4, 0.7)
    alpha = origin + search_minimum(
        population, evaluate_population, search_bounds, n_hunts, generator, search_progress
    )
    if polish:
        n_iter += fit_centers(packed, alpha, m, max_iter, tol, part_of(progress, 0.7, 1))
        # Ignore gains within rounding error, which could return the same optimum in another order.
        if packed.compute_objective(alpha, m) > packed.compute_objective(centers, m) * (1 - 1e-5):
            alpha = centers
    partition = packed.build_partition(sort_centers(alpha, init), m, n_iter)
    if tol:
        warn_if_merged(partition, packed)
    return partition


def search_minimum(
    population: Doubles,
    evaluate_population: Callable[[Doubles], Doubles],
    search_bounds: tuple[Doubles, Doubles],
    n_hunts: int,
    rng: np.random.Generator,
    progress: Progress = silent,
) -> Doubles:
    """Return the best position that the search finds within ``search_bounds``."""
    leaders, objectives = population[:0], np.empty(0)
    for iteration in range(n_hunts + 1):
        population = np.clip(population, *search_bounds)
        objectives = np.concatenate([objectives, evaluate_population(population)])
        best = np.argsort(objectives, kind="stable")[:_LEADER_COUNT]
        leaders, objectives = np.concatenate([leaders, population])[best], objectives[best]
        if iteration < n_hunts:
            progress("Grey wolf search", iteration / n_hunts)
            population = update_positions(population, leaders, 2 * (1 - iteration / n_hunts), rng)
    return leaders[0]


def update_positions(
    population: Doubles, leaders: Doubles, a: float, rng: np.random.Generator
) -> Doubles:
    """Move each wolf X to the mean over the leaders L of L − A·|C·L − X|.

    A = 2a·r1 − a and C = 2·r2, with r1 and r2 uniform in 0 to 1.
    """
    r1, r2 = rng.random((2, len(leaders), *population.shape))
    targets = leaders[:, None]
    distances = np.abs(2 * r2 * targets - population)
    return (targets - (2 * a * r1 - a) * distances).mean(axis=0)


def _normalize_bounds(
    packed: PackedSamples, bounds: tuple[ArrayLike, ArrayLike] | None
) -> tuple[Doubles, Doubles]:
    if bounds is None:
        points = packed.coreset.get_points()
        return points.min(axis=0), points.max(axis=0)
    low, high = (packed.normalize(bound) for bound in bounds)
    if not (np.isfinite(high - low).all() and (low <= high).all()):
        raise InputError(f"bounds must be finite and ordered as (low, high), got {bounds}.")
    return low, high
