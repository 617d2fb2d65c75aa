"""Validate samples, and pack them into the layout that the kernels take."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..errors import InputError
from ..progress import Progress, silent
from ..threads import map_on_cores
from . import kernels
from .kernels import BLOCK_SIZE, Doubles, Singles
from .partition import Partition
from .reduction import find_unique_colours, select_coreset

# Values per chunk for a thread. Chunks do not depend on the core count, so neither do results.
_VALUES_PER_CHUNK = 1 << 20
# Memberships cost about as much per sample as this many more dimensions would.
_OVERHEAD_DIMENSIONS = 6
_NO_SUMS, _NO_MEMBERSHIPS = np.empty((0, 0)), np.empty((0, 0), np.float32)
# Samples with a mean square in this range need no scaling for float32.
_SAFE_MEAN_SQUARES = 1e-4, 1e6


def validate_samples(samples: ArrayLike) -> NDArray[Any]:
    """Return ``(n, d)`` samples as uint8, float32 or float64; a flat array has one dimension."""
    array = np.asarray(samples)
    if array.dtype.kind not in "buif":
        raise InputError(f"samples must be real numbers, got dtype {array.dtype}.")
    if array.ndim not in (1, 2) or array.size == 0:
        raise InputError(
            f"samples must have shape (n, d) with at least one row, got {array.shape}."
        )
    dtype = array.dtype if array.dtype in (np.uint8, np.float32) else np.float64
    return np.ascontiguousarray(array.reshape(len(array), -1), dtype)


@dataclass(frozen=True, eq=False)
class PackedSamples:
    """Weighted points in float32 blocks, shifted and scaled so that any data keep their precision.

    The methods take and return centres in these normalized coordinates.
    """

    samples: NDArray[Any]
    """The points in the input's coordinates."""
    blocks: Singles
    weights: Singles
    origin: Doubles
    scale: float
    inverse_indices: NDArray[np.uint32] | None = None
    """Each input sample's point index, if equal samples were merged."""

    @classmethod
    def from_samples(
        cls, samples: ArrayLike, weights: ArrayLike | None = None, *, merge: bool = True
    ) -> PackedSamples:
        """Pack ``samples``. Merging equal colours is faster only over several passes."""
        points = validate_samples(samples)
        inverse_indices = None
        if weights is not None:
            weights = _validate_weights(weights, len(points))
        elif merge and (colours := find_unique_colours(points)):
            points, weights, inverse_indices = colours
        subsample = points[:: max(1, len(points) // 64)].astype(np.float64)
        origin = np.sort(subsample, axis=0)[len(subsample) // 2]
        packed, mean_square = cls._pack_points(points, weights, origin, 1.0)
        if not _SAFE_MEAN_SQUARES[0] < mean_square < _SAFE_MEAN_SQUARES[1]:
            max_magnitude = max(abs(float(points.max())), abs(float(points.min())))
            if not np.isfinite(max_magnitude):
                raise InputError("samples must be finite, got NaN or infinity: drop those rows.")
            packed, _ = cls._pack_points(points, weights, origin, max_magnitude or 1.0)
        return replace(packed, inverse_indices=inverse_indices)

    @classmethod
    def _pack_points(
        cls, points: NDArray[Any], weights: ArrayLike | None, origin: Doubles, scale: float
    ) -> tuple[PackedSamples, float]:
        """Return the packed points, and the mean square of their normalized coordinates."""
        size, dimensions = points.shape
        count = -(-size // BLOCK_SIZE)
        blocks = _allocate_aligned(count, -(-dimensions // 3) * 3, BLOCK_SIZE)
        padded_weights = _allocate_aligned(count, BLOCK_SIZE)
        blocks[-1] = blocks[:, dimensions:] = padded_weights[-1] = 0
        padded_weights.reshape(-1)[:size] = 1 if weights is None else weights
        packed = cls(points, blocks, padded_weights, origin, scale)
        squares = map_on_cores(
            lambda chunk: kernels.pack_samples(
                points[chunk.start * BLOCK_SIZE :], origin, scale, packed.blocks[chunk]
            ),
            packed._chunks,
        )
        return packed, sum(squares) / points.size

    @property
    def size(self) -> int:
        return len(self.samples)

    @property
    def n_samples(self) -> int:
        return self.size if self.inverse_indices is None else len(self.inverse_indices)

    def normalize(self, centers: ArrayLike) -> Doubles:
        return np.ascontiguousarray((np.asarray(centers, np.float64) - self.origin) / self.scale)

    def to_input_coordinates(self, centers: Doubles) -> Doubles:
        return centers * self.scale + self.origin

    def get_points(self) -> Doubles:
        return self.normalize(self.samples)

    @property
    def point_weights(self) -> Singles:
        return self.weights.reshape(-1)[: self.size]

    @cached_property
    def mean(self) -> Doubles:
        """The weighted mean, as the ``(1, d)`` centre of a single cluster."""
        center = np.zeros((1, len(self.origin)))
        self.update_centers(center, 2.0, 1)
        return center

    @cached_property
    def variance(self) -> float:
        """The mean squared distance from the mean."""
        return self.compute_objective(self.mean, 2.0) / float(self.weights.sum())

    def compute_objective(self, centers: Doubles, m: float) -> float:
        return self._compute_sums(centers, m)[0]

    def update_centers(
        self,
        centers: Doubles,
        m: float,
        max_iter: int,
        squared_tolerance: float = -1.0,
        progress: Progress = silent,
    ) -> int:
        """Update ``centers`` in place until they converge, and return the iteration count."""
        for iteration in range(max_iter):
            progress("Clustering", iteration / max_iter)
            sums = self._compute_sums(centers, m)[1]
            if kernels.move_centers(centers, sums) <= squared_tolerance:
                return iteration + 1
        return max_iter

    def refine_candidates(self, candidates: Doubles, m: float, iteration_count: int) -> Doubles:
        """Update each set of centres in ``candidates`` in place, and return their objectives."""
        sums = np.zeros(
            (len(candidates), iteration_count, candidates.shape[1], self.blocks.shape[1] + 1)
        )
        scan = partial(kernels.scan_blocks, self.blocks, self.weights)
        for centers, candidate_sums in zip(candidates, sums, strict=True):
            for iteration_sums in candidate_sums:
                scan(centers, m, iteration_sums, _NO_MEMBERSHIPS, 0)
                kernels.move_centers(centers, iteration_sums)
        return np.array([scan(centers, m, _NO_SUMS, _NO_MEMBERSHIPS, 0) for centers in candidates])

    def _compute_sums(self, centers: Doubles, m: float) -> tuple[float, Doubles]:
        """Return the objective and the weighted sums, processing the chunks in parallel."""
        sums = np.zeros((len(self._chunks), len(centers), self.blocks.shape[1] + 1))

        def process_chunk(chunk_index: int) -> float:
            chunk = self._chunks[chunk_index]
            blocks, weights = self.blocks[chunk], self.weights[chunk]
            return kernels.scan_blocks(
                blocks, weights, centers, m, sums[chunk_index], _NO_MEMBERSHIPS, 0
            )

        return sum(map_on_cores(process_chunk, range(len(sums)))), sums.sum(axis=0)

    @cached_property
    def coreset(self) -> PackedSamples:
        """A small weighted subset, on which many initializations can be compared cheaply."""
        indices, weights = select_coreset(self.samples, self.point_weights, self.origin, self.scale)
        points, weights = self.samples[indices], weights / weights.max()
        return self._pack_points(points, weights, self.origin, self.scale)[0]

    def build_partition(self, centers: Doubles, m: float, n_iter: int) -> Partition:
        """Compute every sample's memberships and label for ``centers``."""
        membership = np.empty((len(centers), self.size), np.float32)
        labels = np.zeros(self.size, np.int32)

        def assign_chunk(chunk: slice) -> float:
            start, stop = chunk.start * BLOCK_SIZE, chunk.stop * BLOCK_SIZE
            blocks, weights = self.blocks[chunk], self.weights[chunk]
            objective = kernels.scan_blocks(
                blocks, weights, centers, m, _NO_SUMS, membership, start
            )
            kernels.assign_labels(membership, start, stop, labels)
            return objective

        objectives = map_on_cores(assign_chunk, self._chunks)
        if (inverse_indices := self.inverse_indices) is not None:
            merged = [labels.view(np.float32), *membership]  # One dtype compiles one kernel.
            membership = np.empty((len(centers), len(inverse_indices)), np.float32)
            labels = np.empty(len(inverse_indices), np.int32)
            pairs = list(zip(merged, [labels.view(np.float32), *membership], strict=True))
            map_on_cores(
                lambda pair: kernels.gather_values(pair[0], inverse_indices, pair[1]), pairs
            )
        objective = sum(objectives) * self.scale * self.scale
        return Partition(
            self.to_input_coordinates(centers), membership.T, labels, objective, m, n_iter
        )

    @cached_property
    def _chunks(self) -> list[slice]:
        """Slices of the blocks. Their count is a power of two, to divide evenly among cores."""
        values = self.blocks.size + _OVERHEAD_DIMENSIONS * self.weights.size
        count = min(1 << (values // _VALUES_PER_CHUNK).bit_length(), len(self.blocks))
        return [
            slice(*ends)
            for ends in pairwise(i * len(self.blocks) // count for i in range(count + 1))
        ]


def _allocate_aligned(*shape: int) -> Singles:
    """Return an empty array that is aligned to a cache line, because unaligned loads are slow."""
    buffer = np.empty(math.prod(shape) + 16, np.float32)
    return buffer[-buffer.ctypes.data % 64 // 4 :][: math.prod(shape)].reshape(shape)


def _validate_weights(weights: ArrayLike, n_samples: int) -> Doubles:
    array = np.asarray(weights, np.float64)
    if array.shape != (n_samples,):
        raise InputError(f"weights must have shape ({n_samples},), got {array.shape}.")
    if not (array.min() >= 0 and 0 < array.sum() < np.inf):
        raise InputError(
            "weights must be non-negative with a positive, finite sum, "
            f"got minimum {array.min():g} and sum {array.sum():g}."
        )
    return array
