"""The range of a deep picture's values that holds its content.

Eight bits of the full range are too few for a faint signal on a raised ground, or for a picture
whose range a few hot pixels have set.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .rgb import white_level

# In fluorescence, the median lies in this lowest part of the range. Noise and shading centre it.
_GROUND_SHARE = 0.42
_SAMPLES_A_SIDE = 128
_FAR_ABOVE = 4
_SPAN_IN_NOISE = 64


class Exposure(NamedTuple):
    """The value that is shown as black, and how far above it white is."""

    black: float
    span: float

    @classmethod
    def of(cls, blocks: Iterable[NDArray[Any]], *, may_glow: bool) -> Exposure:
        """Judge a picture by its ``(H, W, colours)`` blocks. Only glow has a raised ground."""
        peaks, samples, steps = [], [], []
        for block in blocks:
            peaks.append(_peak(block))
            rows, columns = (length // _SAMPLES_A_SIDE + 1 for length in block.shape[:2])
            samples.append(block[::rows, ::columns].ravel())
            if may_glow:
                steps.append(np.diff(block[::rows, :_SAMPLES_A_SIDE].astype(float), axis=1).ravel())
        peak = np.max(peaks)
        low, median, high = np.quantile(np.hstack(samples).astype(float), [0.002, 0.5, 0.999])
        # A speck far above the rest is a fault of the camera, unless it is all that glows.
        saturated = peak.dtype.kind == "u" and peak == np.iinfo(peak.dtype).max
        alone = may_glow and not saturated and high - median <= 4 * (median - low)
        if peak > _FAR_ABOVE * high > 0 and not alone:
            peak = peak.dtype.type(high)
        raised = may_glow and low > peak / 2 and median - low < _GROUND_SHARE * (peak - low)
        black = low if raised or median < 0 else 0.0
        kind = np.uint64 if black and peak.dtype.kind != "f" else peak.dtype
        span = white_level(np.array(max(peak - black, 0), kind))
        # A channel with nothing in it must not have its noise stretched into specks.
        step = np.median(np.abs(np.hstack([*steps, 0])))
        return cls(black, max(span, _SPAN_IN_NOISE * step if _is_noise(step, low, high) else 0))


def _is_noise(step: float, low: float, high: float) -> bool:
    """Tell whether neighbours differ about as much as any two pixels do."""
    return high - low < 10 * step


def _peak(block: NDArray[Any]) -> Any:
    """Return the highest value that a whole square of four pixels reaches."""
    if min(block.shape[:2]) < 2:
        return block.max()
    pairs = np.minimum(block[1:], block[:-1])
    return np.minimum(pairs[:, 1:], pairs[:, :-1]).max()
