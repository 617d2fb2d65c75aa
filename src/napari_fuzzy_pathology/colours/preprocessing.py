"""The cytology paper's clean-up: a median filter, then a morphological closing."""

from dataclasses import replace
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from .. import defaults
from ..errors import InputError
from ..image.blocks import computed
from ..image.footprints import disc
from ..image.image import Image, ImageLike, checked_values
from ..image.raster import Array, Box, Raster
from ..progress import Progress, silent

_OPENCV_DTYPES = (np.uint8, np.uint16, np.int16, np.float32)
_OPENCV_MEDIAN_LIMIT = 5  # Above this size it takes only uint8.


def preprocess(
    image: ImageLike,
    *,
    median: int | None = defaults.MEDIAN,
    closing: int | None = defaults.CLOSING,
    progress: Progress = silent,
) -> NDArray[Any] | Raster:
    """Remove camera noise and small dark specks, keeping edges sharp.

    Parameters
    ----------
    image : array, or what `read_image` gives
        Of any numeric dtype. Each channel of each plane is filtered, and alpha is left as it is.
    median : int or None
        The side of the median filter's window in pixels, an odd number. 0 or None skips it.
    closing : int or None
        The width of the closing's disc in pixels, an odd number. 0 or None skips it.
    progress : callable
        Called with a step's name and the share done. Raise from it to cancel.

    Returns
    -------
    array
        A new picture of the same shape and dtype. For a slide it is computed where it is looked at.
    """
    image = Image.of(image)
    result = Raster.multiscale(_cleaned_levels(image, median, closing))
    row_axis = min(map(image.axes.index, "YX"))
    return computed(result, "Filtering", progress, row_axis) if image.in_memory else result


def cleaned(
    image: Image, median: int | None = defaults.MEDIAN, closing: int | None = defaults.CLOSING
) -> Image:
    """Return an image that is preprocessed as it is read, and keeps its channels and axes."""
    levels = _cleaned_levels(image, median, closing)
    return replace(image, levels=levels, stated_modality=image.modality)


def _cleaned_levels(image: Image, median: int | None, closing: int | None) -> list[Raster]:
    for name, size in (("median filter", median), ("closing", closing)):
        if size and (size < 0 or size % 2 != 1):
            raise InputError(f"The size of the {name} must be odd, such as 3 or 5, not {size}.")
    sizes = int(median or 0), int(closing or 0)
    reach = sizes[0] // 2 + sizes[1]
    margins = [{"Y": reach, "X": reach, "C": len(image.channels) + 1}.get(a, 0) for a in image.axes]

    def lazily(level: Array) -> Raster:
        def read(box: Box) -> NDArray[Any]:
            around = [
                slice(max(part.start - margin, 0), min(part.stop + margin, length))
                for part, margin, length in zip(box, margins, level.shape, strict=True)
            ]
            values = checked_values(level[tuple(around)]).copy()
            _clean(values, image, *sizes)
            pairs = zip(box, around, strict=True)
            return values[tuple(slice(b.start - a.start, b.stop - a.start) for b, a in pairs)]

        return Raster(tuple(level.shape), np.dtype(level.dtype).newbyteorder("="), read)

    return [*map(lazily, image.levels)]


def _clean(values: NDArray[Any], image: Image, median: int, closing: int) -> None:
    """Filter, in place, values that have an image's axes."""
    places = [image.axes.index(axis) for axis in "YXC" if axis in image.axes]
    planes = np.moveaxis(values, places, range(-len(places), 0))
    planes = planes if "C" in image.axes else planes[..., None]
    together = 3 if image.is_colour else 1
    for index in np.ndindex(planes.shape[:-3]):
        for first in range(0, len(image.channels), together):
            colour = planes[index][..., first : first + together]
            if median:
                colour[:] = _median(colour, median).reshape(colour.shape)
            if closing:
                colour[:] = _closing(colour, closing).reshape(colour.shape)


def _median(colour: NDArray[Any], size: int) -> NDArray[Any]:
    small = size <= _OPENCV_MEDIAN_LIMIT
    if colour.dtype == np.uint8 or (small and colour.dtype in _OPENCV_DTYPES):
        return cv2.medianBlur(colour, size)
    from scipy.ndimage import median_filter  # Slow to import, and seldom needed.

    return np.asarray(median_filter(colour.astype(np.float64), (size, size, 1), mode="nearest"))


def _closing(colour: NDArray[Any], size: int) -> NDArray[Any]:
    usable = colour if colour.dtype in _OPENCV_DTYPES else colour.astype(np.float64)
    return cv2.morphologyEx(usable, cv2.MORPH_CLOSE, disc(size / 2))
