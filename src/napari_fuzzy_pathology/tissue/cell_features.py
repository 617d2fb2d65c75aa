"""Run a backbone over a plane once, block by block, and average its map over each tile."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from ..image.image import Image
from ..image.resizing import read_each
from ..image.rgb import RGB
from ..image.units import PixelSize
from ..image.window import Window
from ..models.backbones.backbone import Backbone
from ..models.backbones.layout import Features, Layout
from ..progress import Progress
from .grid import Grid

_ALIGNMENT = 2  # In positions. The shipped network's coarsest level has half as many.


@dataclass(frozen=True)
class _Axis:
    """Where a map's positions and a grid's tiles lie along one side of a plane, in its pixels."""

    origin: int
    spacing: float
    starts: NDArray[np.float64]
    stops: NDArray[np.float64]

    @classmethod
    def of(cls, grid: Grid, axis: int, length: int, spacing: float) -> _Axis:
        """Nudge the spacing to make a stride a whole number of positions, if it nearly is."""
        fitted = grid.stride[axis] / max(1, round(grid.stride[axis] / spacing))
        starts = grid.origin[axis] + grid.stride[axis] * np.arange(grid.shape[axis], dtype=float)
        stops = np.minimum(starts + grid.tile[axis], length)
        spacing = fitted if abs(math.log(fitted / spacing)) < 0.16 else spacing
        return cls(grid.origin[axis], spacing, starts, stops)

    def position(self, pixel: float) -> float:
        return round((pixel - self.origin) / self.spacing, 6)

    def pixel(self, position: int) -> int:
        return self.origin + round(position * self.spacing)

    def tiles_at(self, start: int, stop: int) -> slice:
        """Return the tiles that overlap a range of positions."""
        low, high = (self.origin + self.spacing * at for at in (start + 1e-6, stop - 1e-6))
        return slice(int(np.searchsorted(self.stops, low)), int(np.searchsorted(self.starts, high)))

    def shares(self, start: int, stop: int) -> NDArray[np.float32]:
        """Return how much of each of those tiles lies in each of these positions."""
        tiles = self.tiles_at(start, stop)
        starts, stops = self.starts[tiles, None], self.stops[tiles, None]
        edges = self.origin + self.spacing * np.arange(start, stop + 1)
        return (np.diff(np.clip(edges, starts, stops)) / (stops - starts)).astype(np.float32)


def fill_cell_features(
    out: NDArray[np.float16],
    plane: Image,
    grid: Grid,
    wanted: NDArray[np.bool_],
    pixel_size: PixelSize,
    backbone: Backbone,
    progress: Progress,
) -> None:
    """Add the features of the ``wanted`` tiles, row by row, to ``out``, which starts at zero."""
    layout = backbone.layout()
    down, across = (
        _Axis.of(grid, axis, plane.shape[axis], layout.spacing / pixel_size[axis])
        for axis in (0, 1)
    )
    numbers = np.where(wanted, wanted.cumsum(dtype=np.int32).reshape(wanted.shape) - 1, -1)
    blocks, margin = _blocks(layout, down, across, wanted), layout.margin

    def read(some: Sequence[Window]) -> list[RGB]:
        return [_picture(plane, block.grown(margin), down, across, layout) for block in some]

    maps = backbone.run(read, blocks, progress, pooled=False, pixels=layout.side**2)
    for (top, left, bottom, right), found in zip(blocks, maps, strict=True):
        inner = found[margin : margin + bottom - top, margin : margin + right - left]
        pooled = _averaged(across.shares(left, right), _averaged(down.shares(top, bottom), inner))
        rows = numbers[down.tiles_at(top, bottom), across.tiles_at(left, right)]
        out[rows[rows >= 0]] += pooled[rows >= 0]


def _averaged(shares: Features, maps: Features) -> Features:
    """Average along the first axis, which then comes second.

    Not by BLAS, whose threads go on spinning afterwards, on the cores that the network needs.
    """
    means = csr_array(shares) @ maps.reshape(len(maps), -1)
    return np.asarray(means).reshape(len(shares), *maps.shape[1:]).swapaxes(0, 1)


def _blocks(layout: Layout, down: _Axis, across: _Axis, wanted: NDArray[np.bool_]) -> list[Window]:
    """Return windows of positions that do not overlap, and cover the wanted tiles."""
    any_size, side = layout.is_dense, layout.positions - 2 * layout.margin
    counts = [math.ceil(axis.position(axis.stops[-1])) for axis in (down, across)]
    steps = [_aligned(count / math.ceil(count / side)) if any_size else side for count in counts]
    blocks = []
    for top in range(0, counts[0], steps[0]):
        for left in range(0, counts[1], steps[1]):
            block = Window(top, left, top + steps[0], left + steps[1])
            rows, columns = down.tiles_at(top, block.bottom), across.tiles_at(left, block.right)
            x, y, width, height = cv2.boundingRect(wanted[rows, columns].astype(np.uint8))
            if width and any_size:
                y, x = y + rows.start, x + columns.start
                block &= Window(
                    -_aligned(-down.position(down.starts[y])),
                    -_aligned(-across.position(across.starts[x])),
                    _aligned(down.position(down.stops[y + height - 1])),
                    _aligned(across.position(across.stops[x + width - 1])),
                )
            if width:
                blocks.append(block)
    return blocks


def _aligned(position: float) -> int:
    return _ALIGNMENT * math.ceil(position / _ALIGNMENT)


def _picture(plane: Image, block: Window, down: _Axis, across: _Axis, layout: Layout) -> RGB:
    """Read a window of positions at the backbone's scale, mirrored beyond the plane's edge."""
    top, left, bottom, right = block
    window = Window(down.pixel(top), across.pixel(left), down.pixel(bottom), across.pixel(right))
    height, width = (-(-count * layout.side // layout.positions) for count in block.shape)
    shown = window & plane.whole
    part = Window.between(*shown.within(window)).rescaled(window.shape, (height, width))
    (picture,) = read_each(plane, [shown], part.shape)
    rim = part.top, height - part.bottom, part.left, width - part.right
    return np.asarray(cv2.copyMakeBorder(picture, *rim, cv2.BORDER_REFLECT))
