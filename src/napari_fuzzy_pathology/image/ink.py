"""Find pen marks and black borders in bright field, by colours that stains do not have."""

import cv2
import numpy as np
from numpy.typing import NDArray

from .rgb import RGB

_BLACK = 42
# A mark is far longer than a cell of the body: this many pixels, or this share of the picture.
_LEAST_LENGTH, _LEAST_SHARE = 40, 0.12
_LEAST_CORE = 0.15
_EOSIN_SHARE = 0.6
_GLASS = 0.85  # Of the brightest white.


def find_ink(picture: RGB) -> NDArray[np.bool_]:
    """Mark each piece of a doubtful colour that has enough of a certain one in it."""
    red, green, blue = (plane.astype(np.int16) for plane in cv2.split(picture))
    brightest = np.maximum(np.maximum(red, green), blue)
    chroma = brightest - np.minimum(np.minimum(red, green), blue)
    # Eosin and blood let more blue through than green, and DAB more green than blue.
    reddish = (red - green > 50) & (4 * np.abs(blue - green) < red - green)
    red_pen = reddish & (6 * np.maximum(green, blue) < red) & (red > 110)
    if _marks(reddish, red_pen).any():  # Paler smudges are then of the same pen, not of blood.
        red_pen |= reddish & (2 * green < red)
    # Haematoxylin takes out as much green as red.
    bluish = (blue - red > 30) & (4 * (green - red) > blue - red)
    greenish = (green - red > 30) & (green >= blue) & (4 * red < 3 * green)
    cold_pen = (bluish | greenish) & (5 * red < brightest) & (green - red > 35)
    pink = (np.minimum(red, blue) - green > 12) & (chroma > 20)
    if pink.sum() > _EOSIN_SHARE * (chroma > 20).sum():
        # Pale ink counts in H&E. Pap's blue is closer to cyan, and a trichrome's is off the glass.
        pale_blue = (blue - red > 80) & (2 * red < blue) & (5 * (green - red) < 3 * (blue - red))
        pale = (bluish & pale_blue) | (greenish & (4 * (green - blue) > green - red))
        darkest = brightest - chroma
        glass, others = (
            cv2.blur(each.astype(np.float32), (15, 15))
            for each in (darkest > _GLASS * darkest.max(), ~(bluish | greenish))
        )
        cold_pen |= pale & (2 * glass >= others)
        if _marks(bluish, cold_pen).any():  # A pen that runs dry leaves streaks.
            cold_pen |= bluish & (blue - red > 55) & (2 * glass >= others)
    dark = (brightest < 2 * _BLACK) & (3 * chroma < brightest + 20)
    black = dark & (brightest < _BLACK) & (chroma < 14)
    kinds = (reddish, red_pen), (bluish | greenish, cold_pen), (dark, black)
    return np.logical_or.reduce([_marks(doubtful, certain) for doubtful, certain in kinds])


def _marks(doubtful: NDArray[np.bool_], certain: NDArray[np.bool_]) -> NDArray[np.bool_]:
    if not certain.any():
        return certain
    count, numbers, stats, _ = cv2.connectedComponentsWithStats(doubtful.view(np.uint8))
    pieces = np.asarray(numbers, np.int32)
    *_, widths, heights, areas = np.asarray(stats).T
    long = np.maximum(widths, heights) >= min(_LEAST_LENGTH, _LEAST_SHARE * max(pieces.shape))
    inked = np.bincount(pieces[certain], minlength=count) >= _LEAST_CORE * areas
    return np.asarray(doubtful & (long & inked)[pieces])
