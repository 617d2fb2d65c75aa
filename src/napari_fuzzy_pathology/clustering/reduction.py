"""Reduce samples to fewer weighted points: exactly for 8-bit colours, or to a coreset."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..compiled import inner_kernel, kernel
from .kernels import Doubles, Singles

UniqueColours = tuple[NDArray[np.uint8], NDArray[np.uint32], NDArray[np.uint32]]

_MAX_CHANNELS = 3
# Below this, scanning the bitmap of all colours costs more than it saves.
_MIN_SAMPLES = 4096
_CORESET_SIZE = 1024
_TIE_BREAK_OFFSET = 1e-7


def find_unique_colours(samples: NDArray[Any]) -> UniqueColours | None:
    """Return the sorted unique rows, their counts, and the inverse indices, like `numpy.unique`.

    Returns None unless ``samples`` holds many 8-bit colours, in any dtype.
    """
    if samples.shape[1] > _MAX_CHANNELS or len(samples) < _MIN_SAMPLES:
        return None
    if samples.dtype != np.uint8:
        if not (_is_uint8_valued(samples[:_MIN_SAMPLES]) and _is_uint8_valued(samples)):
            return None
        samples = samples.astype(np.uint8)
    channels = samples.shape[1]
    padded = samples if channels == 3 else np.pad(samples, ((0, 0), (0, 3 - channels)))
    colours, counts, inverse = _rank_colours(np.ascontiguousarray(padded).reshape(-1))
    return np.ascontiguousarray(colours[:, :channels]), counts, inverse


def _is_uint8_valued(samples: NDArray[Any]) -> bool:
    with np.errstate(invalid="ignore"):
        return bool((samples.astype(np.uint8) == samples).all())


@inner_kernel
def _count_bits(word: np.uint64) -> np.uint32:
    count = 0
    while word:  # LLVM turns this loop into one instruction.
        word &= word - np.uint64(1)
        count += 1
    return np.uint32(count)


@kernel
def _rank_colours(rgb: NDArray[np.uint8]) -> UniqueColours:
    """Set each colour's bit in a bitmap of 2 ** 24. Its index is the count of lower set bits."""
    one = np.uint64(1)
    inverse = np.empty(len(rgb) // 3, np.uint32)
    for i in range(len(inverse)):
        inverse[i] = (rgb[3 * i] << 16) | (rgb[3 * i + 1] << 8) | rgb[3 * i + 2]
    bitmap = np.zeros(1 << 18, np.uint64)
    for code in inverse:
        bitmap[np.uint32(code >> 6)] |= one << np.uint64(code & 63)

    ranks = np.empty(len(bitmap), np.uint32)
    colours = np.empty((min(len(inverse), 1 << 24), 3), np.uint8)
    colour_count = 0
    for index in range(len(bitmap)):
        word = bitmap[index]
        if word:
            ranks[index] = colour_count
        while word:
            code = 64 * index + _count_bits(~word & (word - one))
            for channel in range(3):
                colours[np.uint32(colour_count), channel] = (code >> (16 - 8 * channel)) & 255
            colour_count += 1
            word &= word - one

    counts = np.zeros(colour_count, np.uint32)
    for i in range(len(inverse)):
        word_index = np.uint32(inverse[i] >> 6)
        lower_bits = (one << np.uint64(inverse[i] & 63)) - one
        inverse[i] = ranks[word_index] + _count_bits(bitmap[word_index] & lower_bits)
        counts[inverse[i]] += np.uint32(1)
    return colours[:colour_count], counts, inverse


def select_coreset(
    samples: NDArray[Any], weights: Singles, origin: Doubles, scale: float
) -> tuple[NDArray[np.intp], Doubles]:
    """Return the indices and weights of a small subset that approximates ``samples``.

    Half are sampled by squared distance from the mean, so that rare, distant groups are included.
    Sorting by that distance makes the result independent of the order of ``samples``.
    """
    distances = _compute_distances_from_mean(samples, weights, origin, scale)
    indices = np.argsort(distances)
    if len(samples) <= _CORESET_SIZE:
        return indices, weights[indices].astype(np.float64)
    importance = distances + (distances * weights).sum() / weights.sum(dtype=np.float64)
    cumulative = np.cumsum((weights * importance)[indices])
    quantiles = (np.arange(_CORESET_SIZE) + 0.5) * cumulative[-1] / _CORESET_SIZE
    indices = indices[np.searchsorted(cumulative, quantiles)]
    return indices, 1 / importance[indices]


@kernel
def _compute_distances_from_mean(
    samples: NDArray[Any], weights: Singles, origin: Doubles, scale: float
) -> Doubles:
    """Return squared distances from the mean. In float32, rounding would decide near ties."""
    mean, total = np.zeros(len(origin)), 0.0
    for i in range(len(samples)):
        total += weights[i]
        for axis in range(len(origin)):
            mean[axis] += weights[i] * (samples[i, axis] - origin[axis])
    for axis in range(len(origin)):
        # The offset keeps the samples of a symmetric set from tying.
        mean[axis] = mean[axis] / total / scale + _TIE_BREAK_OFFSET * np.sin(axis + 1)
    distances = np.empty(len(samples))
    for i in range(len(samples)):
        squared = 0.0
        for axis in range(len(origin)):
            squared += ((samples[i, axis] - origin[axis]) / scale - mean[axis]) ** 2
        distances[i] = squared
    return distances
