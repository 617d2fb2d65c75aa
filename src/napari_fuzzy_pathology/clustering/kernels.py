"""The arithmetic of fuzzy c-means, as plain loops that the compiler vectorises.

Samples are stored in blocks of shape ``(axes, BLOCK_SIZE)``, so that one instruction processes many
samples and a block's distances stay in the cache. Axes are processed three at a time, which suits
RGB, and are zero-padded to a multiple of three.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..compiled import inner_kernel, kernel

Singles = NDArray[np.float32]
Doubles = NDArray[np.float64]

BLOCK_SIZE = 256

# Added to every squared distance, to avoid division by zero for a sample on a centre.
_EPSILON = np.float32(1e-30)
_PACKED_ROW_COUNT = 16

_MANTISSA_BITS = 23
_ROOT_HALF_BITS = int(np.float32(math.sqrt(0.5)).view(np.int32))
# Series, highest term first, for log2((1 + t) / (1 − t)) / t in t², and for 2 ** t.
_LOG2_SERIES = tuple(np.float32(2 / math.log(2) / k) for k in (9, 7, 5, 3, 1))
_EXP2_SERIES = tuple(np.float32(math.log(2) ** k / math.factorial(k)) for k in range(7, -1, -1))
# Smaller results become 0, because CPUs are very slow on subnormal numbers.
_MIN_EXPONENT = np.float32(-60)


@kernel
def pack_samples(samples: NDArray[Any], origin: Doubles, scale: float, blocks: Singles) -> float:
    """Fill ``blocks`` with ``(samples − origin) / scale``, and return the sum of their squares."""
    sum_of_squares = 0.0
    for index in range(len(blocks)):
        rows = samples[index * BLOCK_SIZE : (index + 1) * BLOCK_SIZE]
        # A small batch of rows stays in the cache while its columns are written.
        for first in range(0, len(rows), _PACKED_ROW_COUNT):
            batch = rows[first : first + _PACKED_ROW_COUNT]
            for axis in range(len(origin)):
                for i in range(len(batch)):
                    value = (batch[i, axis] - origin[axis]) / scale
                    blocks[index, axis, np.uintp(first + i)] = value
        for axis in range(len(origin)):
            for i in range(BLOCK_SIZE):
                sum_of_squares += blocks[index, axis, i] ** 2
    return sum_of_squares


@inner_kernel
def _compute_squared_distances(block: Singles, centers: Doubles, out: Singles) -> None:
    dimensions = centers.shape[1]
    for axis in range(0, dimensions, 3):
        xs, ys, zs = block[axis], block[axis + 1], block[axis + 2]
        for k in range(len(centers)):
            x = np.float32(centers[k, axis])
            y = np.float32(centers[k, axis + 1] if axis + 1 < dimensions else 0)
            z = np.float32(centers[k, axis + 2] if axis + 2 < dimensions else 0)
            for i in range(BLOCK_SIZE):
                partial_sum = out[k, i] if axis else _EPSILON
                out[k, i] = partial_sum + (xs[i] - x) ** 2 + (ys[i] - y) ** 2 + (zs[i] - z) ** 2


@inner_kernel
def _compute_membership_factors(
    powers: Singles, numerators: Singles, rows: Singles, weights: Singles, m: float
) -> float:
    """Return the objective for the squared distances in ``powers``, and overwrite the buffers.

    Afterwards a membership u is ``numerators * rows[1]``, and the weighted u ** m is ``powers *
    rows[0]``. Distances are relative to the nearest, so that nothing overflows as m approaches 1.
    """
    nearest, total, objective = rows[0], rows[1], np.float32(0)
    for i in range(BLOCK_SIZE):
        nearest[i], total[i] = powers[0, i], 0
    for k in range(1, len(powers)):
        for i in range(BLOCK_SIZE):
            nearest[i] = powers[k, i] if powers[k, i] < nearest[i] else nearest[i]
    for k in range(len(powers)):
        for i in range(BLOCK_SIZE):
            ratio = nearest[i] / powers[k, i]
            numerator = compute_power(ratio, np.float32(1 / (m - 1)))
            powers[k, i], numerators[k, i] = ratio * numerator, numerator
            total[i] += numerator
    for i in range(BLOCK_SIZE):
        largest = np.float32(1) / total[i]
        weight = compute_power(largest, np.float32(m - 1)) * weights[i]
        objective += weight * nearest[i]
        nearest[i], total[i] = weight * largest, largest
    return float(objective)


@inner_kernel
def _accumulate_sums(block: Singles, powers: Singles, factors: Singles, sums: Doubles) -> None:
    for axis in range(0, len(block), 3):
        xs, ys, zs = block[axis], block[axis + 1], block[axis + 2]
        for k in range(len(sums)):
            total = x = y = z = np.float32(0)
            for i in range(BLOCK_SIZE):
                weight = powers[k, i] * factors[i]
                total += weight
                x, y, z = x + weight * xs[i], y + weight * ys[i], z + weight * zs[i]
            sums[k, axis] += x
            sums[k, axis + 1] += y
            sums[k, axis + 2] += z
            sums[k, -1] += total if axis == 0 else 0


@kernel
def scan_blocks(
    blocks: Singles,
    weights: Singles,
    centers: Doubles,
    m: float,
    sums: Doubles,
    memberships: Singles,
    start: int,
) -> float:
    """Make one pass over the samples, and return the objective.

    ``sums`` is ``(c, axes + 1)``, and accumulates u ** m times each sample and times 1.
    ``memberships`` is ``(c, n)``, and is written from column ``start``. Either may be empty.
    """
    powers = np.empty((len(centers), BLOCK_SIZE), np.float32)
    numerators = np.empty((len(centers), BLOCK_SIZE), np.float32)
    rows = np.empty((2, BLOCK_SIZE), np.float32)
    objective = 0.0
    for index in range(len(blocks)):
        _compute_squared_distances(blocks[index], centers, powers)
        if m == 2:  # With a constant m, the powers are compiled to a product or a root.
            objective += _compute_membership_factors(powers, numerators, rows, weights[index], 2.0)
        elif m == 1.5:
            objective += _compute_membership_factors(powers, numerators, rows, weights[index], 1.5)
        else:
            objective += _compute_membership_factors(powers, numerators, rows, weights[index], m)
        _accumulate_sums(blocks[index], powers, rows[0], sums)
        for k in range(len(memberships)):
            output = memberships[k, start + index * BLOCK_SIZE : start + (index + 1) * BLOCK_SIZE]
            for i in range(len(output)):
                output[i] = numerators[k, i] * rows[1, i]
    return objective


@kernel
def move_centers(centers: Doubles, sums: Doubles) -> float:
    """Move ``centers`` to their weighted means, and return the largest squared shift."""
    max_squared_shift = 0.0
    for k in range(len(centers)):
        if sums[k, -1] > 0:  # A centre with no members stays where it is.
            squared_shift = 0.0
            for axis in range(centers.shape[1]):
                mean = sums[k, axis] / sums[k, -1]
                squared_shift += (mean - centers[k, axis]) ** 2
                centers[k, axis] = mean
            max_squared_shift = max(max_squared_shift, squared_shift)
    return max_squared_shift


@kernel
def assign_labels(memberships: Singles, start: int, stop: int, labels: NDArray[np.int32]) -> None:
    """Write the argmax over clusters to ``labels[start:stop]``, several times as fast as numpy."""
    for first in range(start, stop, BLOCK_SIZE):
        block_labels = labels[first : first + BLOCK_SIZE]
        best = memberships[0, first : first + BLOCK_SIZE].copy()
        for k in range(1, len(memberships)):
            row = memberships[k, first : first + BLOCK_SIZE]
            for i in range(len(block_labels)):
                block_labels[i] = k if row[i] > best[i] else block_labels[i]
                best[i] = row[i] if row[i] > best[i] else best[i]


@kernel
def gather_values(values: NDArray[Any], indices: NDArray[np.uint32], out: NDArray[Any]) -> None:
    """Set ``out[:] = values[indices]`` without numpy's int64 copy of ``indices``."""
    for i in range(len(indices)):
        out[i] = values[indices[i]]


@inner_kernel
def compute_power(value: np.float32, exponent: np.float32) -> np.float32:
    """Return ``value ** exponent`` for 0 < value <= 1 and exponent > 0.

    Unlike the C library's function, this vectorises.
    """
    if exponent == 1:
        return value
    if exponent == 2:
        return value * value
    if exponent == 0.5:
        return np.sqrt(value)
    return _compute_exp2(exponent * _compute_log2(value))


@inner_kernel
def _compute_log2(value: np.float32) -> np.float32:
    bits = np.float32(value).view(np.int32)
    integer_part = np.int32(bits - _ROOT_HALF_BITS) >> _MANTISSA_BITS
    mantissa = np.int32(bits - (integer_part << _MANTISSA_BITS)).view(np.float32)
    t = (mantissa - np.float32(1)) / (mantissa + np.float32(1))
    series = np.float32(0)
    for term in _LOG2_SERIES:
        series = series * (t * t) + term
    return np.float32(np.float32(np.int32(integer_part)) + t * series)


@inner_kernel
def _compute_exp2(value: np.float32) -> np.float32:
    clamped = max(value, _MIN_EXPONENT)
    integer_part = np.rint(clamped)
    series = np.float32(0)
    for term in _EXP2_SERIES:
        series = series * (clamped - integer_part) + term
    scale = np.int32((np.int32(integer_part) + 127) << _MANTISSA_BITS).view(np.float32)
    return np.float32(series * scale if value > _MIN_EXPONENT else 0)
