"""Tell tissue from glass, at low resolution.

Glass may be tinted or unevenly lit, but it is smooth. So tissue is told mainly by its detail,
which also keeps fat: little more than thin walls around clear cells.
"""

import math
from dataclasses import dataclass, field
from functools import reduce
from weakref import WeakKeyDictionary

import cv2
import numpy as np
from numpy.typing import NDArray

from ..progress import Progress, silent
from .image import Image, ImageLike
from .ink import find_ink
from .resizing import overview
from .rgb import RGB
from .units import PixelSize
from .window import Window

# The mask shrinks the picture to about its usual side, within these limits.
_SHRINKS, _USUAL_SIDE, _LONGEST_SIDE = (8, 16), 512, 4000
_THUMBNAIL_SIDE = 128
_LEAST_CONTRAST = 3  # Grey levels darker than the surroundings.
_LONE_CONTRAST = 8  # A speck this dark may be a single cell.
_LEAST_STAIN = 40
# In cells of the mask:
_LARGEST_SPECK = 3
_WIDEST_GAP = 9
_WIDEST_FAT_CELL = 40


@dataclass(frozen=True, eq=False)
class Tissue:
    """Where a picture holds tissue.

    Attributes
    ----------
    mask : (h, w) bool array
        Tissue with its small gaps and fat cells filled, at low resolution.
    detail : (h, w) bool array
        The places in it where something can be seen.
    image_shape : (H, W)
        The picture's size at full resolution.
    overview : (h, w, 3) array
        The picture at the mask's resolution.
    ink : (h, w) bool array
        Pen marks and black borders, which the mask leaves out.
    pixel_size : (y, x) or None
        The picture's.
    """

    mask: NDArray[np.bool_]
    detail: NDArray[np.bool_]
    image_shape: tuple[int, int]
    overview: RGB = field(repr=False)
    ink: NDArray[np.bool_] = field(repr=False)
    pixel_size: PixelSize | None = None

    @property
    def area(self) -> float:
        """In µm², or in pixels if their size is unknown."""
        return float(self.mask.mean() * math.prod(self.image_shape + (self.pixel_size or ())))

    def cells_round(self, window: Window) -> tuple[slice, slice]:
        """Return the part of the mask that is in or just beside a full-resolution window."""
        cells = window.rescaled(self.image_shape, self.mask.shape).grown(1)
        return (cells & Window.of(self.mask.shape)).slices

    def shows_anything(self, window: Window) -> bool:
        return bool(self.detail[self.cells_round(window)].any())


def tile_shares(
    cells: NDArray[np.bool_],
    shape: tuple[int, int],
    tops: NDArray[np.integer],
    lefts: NDArray[np.integer],
    tile: tuple[int, int],
) -> NDArray[np.float64]:
    """Return the share of each tile of a grid that a small mask of a picture of ``shape`` marks."""
    (top, bottom), (left, right) = (
        (starts * count // pixels, np.minimum(-(-(starts + side) * count // pixels), count))
        for starts, side, count, pixels in zip((tops, lefts), tile, cells.shape, shape, strict=True)
    )
    sums = cv2.integral(cells.view(np.uint8))
    bands = sums[bottom] - sums[top]
    return np.asarray((bands[:, right] - bands[:, left]) / np.outer(bottom - top, right - left))


_found: WeakKeyDictionary[Image, Tissue] = WeakKeyDictionary()


def find_tissue(image: ImageLike, *, progress: Progress = silent) -> Tissue:
    """Find the tissue in a field or a slide, reading only a low resolution where there is one."""
    plane = Image.of(image)
    if plane not in _found:
        _found[plane] = _look_for_tissue(plane, progress)
    return _found[plane]


def _look_for_tissue(plane: Image, progress: Progress) -> Tissue:
    side = math.sqrt(plane.whole.area)
    shrink = max(np.clip(side / _USUAL_SIDE, *_SHRINKS), side / _LONGEST_SIDE)
    small = overview(plane, shrink, progress)
    difference = cv2.subtract if plane.modality == "brightfield" else cv2.absdiff
    darker = reduce(np.maximum, cv2.split(difference(cv2.blur(small, (5, 5)), small)))
    red, green, blue = cv2.split(small)
    # Haematoxylin and eosin both take green out of the light, more than any tint of glass does.
    stained = cv2.subtract(np.maximum(red, blue), green) > _LEAST_STAIN
    detail = (darker > _LEAST_CONTRAST) | stained
    # The closing would join dust and noise up into tissue.
    detail &= _piece_sizes(detail, connectivity=8) > _LARGEST_SPECK

    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (_WIDEST_GAP, _WIDEST_GAP))
    ink = _ink(plane, small)
    mask = cv2.morphologyEx((detail & ~ink).view(np.uint8), cv2.MORPH_CLOSE, disc)
    fat = _piece_sizes(mask == 0, connectivity=4) <= min(_WIDEST_FAT_CELL**2, mask.size / 4)
    lone = _LONE_CONTRAST if plane.modality == "brightfield" else _LEAST_CONTRAST
    filled = (fat | (mask > 0)) & ~ink
    return Tissue(filled, detail | (darker > lone), plane.shape, small, ink, plane.pixel_size)


def _ink(plane: Image, small: RGB) -> NDArray[np.bool_]:
    """Return the cells of the mask that ink touches."""
    if plane.modality != "brightfield" or not plane.is_colour:
        return np.zeros(small.shape[:2], bool)
    # On a thumbnail, a pen's line is thinner than a cell of the mask.
    shrink = max(1, max(plane.shape) / _THUMBNAIL_SIDE)
    marks = find_ink(small if max(small.shape) >= _THUMBNAIL_SIDE else overview(plane, shrink))
    grown = cv2.dilate(marks.view(np.uint8), np.ones((3, 3), np.uint8)) * np.uint8(255)
    return cv2.resize(grown, small.shape[1::-1], interpolation=cv2.INTER_AREA) > 20


def _piece_sizes(marks: NDArray[np.bool_], connectivity: int) -> NDArray[np.int32]:
    """Return, at each mark, the size of the connected piece that it is part of."""
    _, pieces, stats, _ = cv2.connectedComponentsWithStats(
        marks.view(np.uint8), None, None, None, connectivity
    )
    return np.asarray(stats, np.int32)[:, cv2.CC_STAT_AREA][np.asarray(pieces, np.int32)]
