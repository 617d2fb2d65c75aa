"""Where tiles lie on a picture."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..image.units import PixelSize
from ..image.window import Window
from .magnification import USUAL_PIXEL_SIZE

Pair = tuple[int, int]


class TileScale(NamedTuple):
    """The side of the tiles that a head was trained on."""

    pixels: int
    micrometres: float | None = None

    @classmethod
    def of(cls, micrometres: float) -> TileScale:
        return cls(round(micrometres / USUAL_PIXEL_SIZE), micrometres)

    def pixels_at(self, pixel_size: PixelSize | None) -> Pair:
        """Return the height and width in pixels of such a tile, on another image."""
        if pixel_size is None or self.micrometres is None:
            return self.pixels, self.pixels
        height, width = (max(1, round(self.micrometres / side)) for side in pixel_size)
        return height, width


@dataclass(frozen=True)
class Grid:
    """Rows and columns of tiles. Each pair is (y, x), in full-resolution pixels."""

    origin: Pair
    tile: Pair
    stride: Pair
    shape: Pair

    @classmethod
    def covering(cls, bounds: Window, tile: Pair, stride: Pair) -> Grid:
        rows, columns = (np.subtract(bounds.shape, tile) // stride + 1).tolist()
        return cls((bounds.top, bounds.left), tile, stride, (rows, columns))

    @classmethod
    def of_cells(cls, bounds: Window, cell: Pair) -> Grid:
        """Return tiles side by side, of which the last may stick out by less than half."""
        rows, columns = np.maximum(
            (np.add(bounds.shape, np.subtract(cell, 1) // 2)) // cell, 1
        ).tolist()
        return cls((bounds.top, bounds.left), cell, cell, (rows, columns))

    def reach(self, axis: int, length: int) -> Pair:
        """Return the pixels that the tiles speak for: theirs, and a rim too narrow for another."""
        stop = self.origin[axis] + (self.shape[axis] - 1) * self.stride[axis] + self.tile[axis]
        return self.origin[axis], length if length - stop < self.stride[axis] else stop

    def spans(self, axis: int, length: int) -> NDArray[np.float64]:
        """Return `cell_edges`, with the outermost cells drawn out to the tiles' `reach`."""
        edges = self.cell_edges(axis)
        edges[[0, -1]] = self.reach(axis, length)
        return edges

    def window(self, row: int, column: int) -> Window:
        top = self.origin[0] + int(row) * self.stride[0]
        left = self.origin[1] + int(column) * self.stride[1]
        return Window(top, left, top + self.tile[0], left + self.tile[1])

    def centers(self, places: NDArray[np.integer] | Pair) -> NDArray[np.float64]:
        """Return the middle of the tiles at ``(..., 2)`` rows and columns, in pixel centres."""
        return np.asarray(
            np.multiply(places, self.stride) + self.origin + np.subtract(self.tile, 1) / 2
        )

    def cell_edges(self, axis: int) -> NDArray[np.float64]:
        """Return the edges of the heatmap's cells, each a stride wide about its tile's middle.

        They count from pixel corners, so that a cell from 0 to 2 covers pixels 0 and 1.
        """
        first = self.origin[axis] + (self.tile[axis] - self.stride[axis]) / 2
        return first + self.stride[axis] * np.arange(self.shape[axis] + 1.0)


def pixel_middles(count: int, length: int) -> NDArray[np.float64]:
    """Return where the pixels of a copy ``count`` long lie on an image, as `cell_edges` counts."""
    return (np.arange(count) + 0.5) * length / count
