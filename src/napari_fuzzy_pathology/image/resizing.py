"""Read a plane at another size, from the smallest level that suffices."""

import math
from collections.abc import Sequence
from functools import reduce
from operator import or_

import cv2
import numpy as np

from ..progress import Progress, silent
from ..threads import map_on_cores
from .blocks import computed
from .image import FIELD_PIXELS, Image
from .raster import Raster
from .rgb import RGB
from .window import Window

_READ_SIDE = 2048


def field_sized(shape: tuple[int, int], most_pixels: int = FIELD_PIXELS) -> tuple[int, int]:
    """Return a shape, made smaller in proportion if it has too many pixels."""
    shrink = max(1, math.sqrt(math.prod(shape) / most_pixels))
    return max(1, round(shape[0] / shrink)), max(1, round(shape[1] / shrink))


def read_each(plane: Image, windows: Sequence[Window], shape: tuple[int, int]) -> list[RGB]:
    """Return equal windows at one size. Neighbours share a read, and so the file's tiles."""
    level = _level_for(plane, plane.shape[1] * shape[1] / windows[0].shape[1])
    parts = [window.rescaled(plane.shape, plane.level_shape(level)) for window in windows]
    around = reduce(or_, parts)
    if len(parts) > 1 and around.area > min(2 * len(parts) * parts[0].area, _READ_SIDE**2):
        halves = windows[: len(parts) // 2], windows[len(parts) // 2 :]
        return [picture for half in halves for picture in read_each(plane, half, shape)]
    picture = plane.read(around, level)
    return [resize(picture[part.within(around)], shape) for part in parts]


def resized(plane: Image, shape: tuple[int, int]) -> Raster:
    """Return a plane as 8-bit RGB at another size, lazily and in bounded memory."""

    def read(window: Window) -> RGB:
        def fill(block: Window) -> None:
            source = block.rescaled(shape, plane.shape)
            (out[block.within(window)],) = read_each(plane, [source], block.shape)

        out = np.empty((*window.shape, 3), np.uint8)
        map_on_cores(fill, window.blocks(_block_side(plane, shape[1])))
        return out

    return Raster.by_window((*shape, 3), np.uint8, read)


def overview(plane: Image, shrink: float, progress: Progress = silent) -> RGB:
    """Return a whole plane, ``shrink`` times smaller each way."""
    height, width = (max(1, round(length / shrink)) for length in plane.shape)
    small = resized(plane, (height, width))
    return computed(small, "Looking over the image", progress, side=_block_side(plane, width))


def resize(picture: RGB, shape: tuple[int, int]) -> RGB:
    """Resample a picture: by averaging where it shrinks, so that fine texture does not alias."""
    if picture.shape[:2] == shape:
        return picture
    shrinks = math.prod(shape) < math.prod(picture.shape[:2])
    method = cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR
    return np.asarray(cv2.resize(picture, shape[::-1], interpolation=method), np.uint8)


def _level_for(plane: Image, width: float) -> int:
    """Return the smallest level that is as wide. Levels often fall a pixel or so short."""
    widths = [plane.level_shape(level)[1] for level in range(len(plane.levels))]
    return max((level for level, own in enumerate(widths) if own >= 0.98 * width), default=0)


def _block_side(plane: Image, width: int) -> int:
    """Return how large a block of the plane, resized to this width, is cheap to read."""
    side = _READ_SIDE // math.ceil(math.sqrt(len(plane.channels) / 4))
    return max(1, side * width // plane.level_shape(_level_for(plane, width))[1])
