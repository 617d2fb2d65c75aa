"""Select the initial centres, and a fuzziness at which the centres stay apart."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from ..compiled import kernel
from ..errors import InputError
from .kernels import Doubles
from .packed import PackedSamples

Init = Literal["spread", "random"] | ArrayLike
Seed = int | np.random.Generator | None

DEFAULT_FUZZINESS = 2.0

_TRIAL_COUNT, _TRIAL_ITERATIONS = 6, 15
_LOWER_FUZZINESSES = 1.5, 1.25, 1.1, 1.05
_MAX_SAFE_DIMENSIONS = 3
_FUZZINESS_ITERATIONS = 60
# The smallest distance between centres, as a fraction of that between nearly crisp clusters.
_COLLAPSED_FRACTION, _SEPARATED_FRACTION = 0.5, 0.9


def initialize_centers(
    packed: PackedSamples, n_clusters: int, m: float, init: Init | None, rng: Seed
) -> Doubles:
    """Return ``(c, d)`` centres in the normalized coordinates of ``packed``."""
    if init is None or isinstance(init, str):
        if init in (None, "spread"):
            return _select_best_trial(packed.coreset, n_clusters, m, np.random.default_rng(rng))
        if init == "random":
            return _initialize_randomly(packed, n_clusters, m, np.random.default_rng(rng))
        raise InputError(f"init must be 'spread', 'random' or an array of centres, got {init!r}.")
    centers = np.asarray(init, np.float64)
    shape = (n_clusters, len(packed.origin))
    if centers.ndim == 1 and shape[1] == 1:
        centers = centers[:, None]
    if centers.shape != shape or not np.isfinite(centers).all():
        raise InputError(
            f"The centres must be finite and have shape {shape}, got shape {centers.shape}."
        )
    return packed.normalize(centers)


def _select_best_trial(
    coreset: PackedSamples, n_clusters: int, m: float, rng: np.random.Generator
) -> Doubles:
    draws = rng.random((_TRIAL_COUNT, n_clusters))
    trials = _sample_kmeans_plus_plus(
        coreset.get_points(), coreset.point_weights.astype(np.float64), draws
    )
    best: Doubles = trials[coreset.refine_candidates(trials, m, _TRIAL_ITERATIONS).argmin()]
    return best


@kernel
def _sample_kmeans_plus_plus(points: Doubles, weights: Doubles, draws: Doubles) -> Doubles:
    """Return a k-means++ initialization for each row of the uniform random ``draws``."""
    trials = np.empty((draws.shape[0], draws.shape[1], points.shape[1]))
    for trial in range(len(trials)):
        nearest = np.ones(len(points))
        for k in range(draws.shape[1]):
            total = 0.0
            for i in range(len(points)):
                total += weights[i] * nearest[i]
            remaining, selected = draws[trial, k] * total, 0
            while selected < len(points) - 1 and remaining >= weights[selected] * nearest[selected]:
                remaining -= weights[selected] * nearest[selected]
                selected += 1
            for axis in range(points.shape[1]):
                trials[trial, k, axis] = points[selected, axis]
            for i in range(len(points)):
                distance = 0.0
                for axis in range(points.shape[1]):
                    distance += (points[i, axis] - points[selected, axis]) ** 2
                nearest[i] = distance if k == 0 else min(nearest[i], distance)
    return trials


def _initialize_randomly(
    packed: PackedSamples, n_clusters: int, m: float, rng: np.random.Generator
) -> Doubles:
    """Initialize as the cytology paper does, which puts every centre near the mean."""
    membership = rng.random((n_clusters, packed.n_samples), np.float32)
    weights = (membership / membership.sum(axis=0)) ** m
    if packed.inverse_indices is None:
        weights = weights * packed.point_weights
    else:
        weights = np.stack([np.bincount(packed.inverse_indices, row) for row in weights])
    return weights @ packed.get_points() / weights.sum(axis=1, keepdims=True, dtype=np.float64)


def select_fuzziness(packed: PackedSamples, n_clusters: int, init: Init | None) -> float:
    """Return 2, or if the centres would collapse, the largest m that keeps them apart.

    In many dimensions, FCM's centres merge unless m is near 1.
    """
    if is_explicit(init) or n_clusters < 2 or len(packed.origin) <= _MAX_SAFE_DIMENSIONS:
        return DEFAULT_FUZZINESS
    crisp_centers = initialize_centers(packed, n_clusters, _LOWER_FUZZINESSES[-1], None, 0)

    def compute_gap(m: float) -> float:
        candidates = crisp_centers[None].copy()
        packed.coreset.refine_candidates(candidates, m, _FUZZINESS_ITERATIONS)
        return compute_min_distance(candidates[0])

    crisp_gap = compute_min_distance(crisp_centers)
    if compute_gap(DEFAULT_FUZZINESS) >= _COLLAPSED_FRACTION * crisp_gap:
        return DEFAULT_FUZZINESS
    separating = (
        m for m in _LOWER_FUZZINESSES if compute_gap(m) >= _SEPARATED_FRACTION * crisp_gap
    )
    return next(separating, _LOWER_FUZZINESSES[-1])


def is_explicit(init: Init | None) -> bool:
    """Return whether ``init`` is an array of centres and not the name of a method."""
    return not (init is None or isinstance(init, str))


def compute_min_distance(centers: Doubles) -> float:
    """Return the smallest distance between two centres, or infinity for a single one."""
    gaps = (np.linalg.norm(centers[:k] - centers[k], axis=1).min() for k in range(1, len(centers)))
    return float(min(gaps, default=np.inf))
