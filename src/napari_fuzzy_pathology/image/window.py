"""Rectangles of pixels."""

import math
from typing import NamedTuple


class Window(NamedTuple):
    """The rows from ``top`` up to ``bottom``, and the columns from ``left`` up to ``right``."""

    top: int
    left: int
    bottom: int
    right: int

    @classmethod
    def of(cls, shape: tuple[int, ...]) -> Window:
        return cls(0, 0, shape[0], shape[1])

    @classmethod
    def between(cls, rows: slice, columns: slice) -> Window:
        return cls(rows.start, columns.start, rows.stop, columns.stop)

    @property
    def shape(self) -> tuple[int, int]:
        return max(self.bottom - self.top, 0), max(self.right - self.left, 0)

    @property
    def area(self) -> int:
        return math.prod(self.shape)

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.bottom), slice(self.left, self.right)

    def within(self, outer: Window) -> tuple[slice, slice]:
        """Return the slices that cut this window from an array holding ``outer``."""
        top, left = self.top - outer.top, self.left - outer.left
        return Window(top, left, top + self.shape[0], left + self.shape[1]).slices

    def grown(self, margin: int) -> Window:
        top, left, bottom, right = self
        return Window(top - margin, left - margin, bottom + margin, right + margin)

    def align_origin(self, step: int) -> Window:
        """Extend the window up and to the left, to multiples of ``step``."""
        return self._replace(top=self.top // step * step, left=self.left // step * step)

    def __and__(self, other: Window) -> Window:
        top, left = max(self.top, other.top), max(self.left, other.left)
        bottom, right = min(self.bottom, other.bottom), min(self.right, other.right)
        return Window(top, left, max(bottom, top), max(right, left))

    def __or__(self, other: Window) -> Window:
        top, left = min(self.top, other.top), min(self.left, other.left)
        return Window(top, left, max(self.bottom, other.bottom), max(self.right, other.right))

    def rescaled(self, old: tuple[int, ...], new: tuple[int, ...]) -> Window:
        """Return the window that covers this one once a picture's shape goes from old to new."""
        return Window(
            self.top * new[0] // old[0],
            self.left * new[1] // old[1],
            -(-self.bottom * new[0] // old[0]),
            -(-self.right * new[1] // old[1]),
        )

    def blocks(self, side: int) -> list[Window]:
        """Cut the window, row by row, along the lines of a grid that starts at pixel (0, 0)."""
        return [
            Window(top, left, top + side, left + side) & self
            for top in range(self.top // side * side, self.bottom, side)
            for left in range(self.left // side * side, self.right, side)
        ]
