"""The axes along which an image has several planes."""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

if TYPE_CHECKING:
    import pandas as pd


class Stack(NamedTuple):
    """Their letters and lengths, and the micrometres between depths. One plane has no axes."""

    axes: str = ""
    shape: tuple[int, ...] = ()
    z_step: float | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def as_z_and_t(self) -> Stack:
        """The same planes on the two axes that QuPath and OME-TIFF know.

        An axis without a name is depth if no other is, and otherwise time.
        """
        if len(self.axes) > 2:
            return self._replace(axes="TZ", shape=(math.prod(self.shape[:-1]), self.shape[-1]))
        if len(self.axes) == 2:
            depth_first = self.axes[0] == "Z" or self.axes[1] == "T"
            return self._replace(axes="ZT" if depth_first else "TZ")
        return self if self.axes in "T" else self._replace(axes="Z")

    def indices(self, plane: int) -> tuple[int, ...]:
        """Return where along each axis the plane of this number lies."""
        return tuple(map(int, np.unravel_index(plane, self.shape)))

    def placed(self, table: pd.DataFrame, planes: ArrayLike) -> pd.DataFrame:
        """Add the columns that place a table's rows: ``plane``, and ``z`` or ``t`` or both."""
        if not self.axes:
            return table
        axes, shape, _ = self.as_z_and_t
        numbers = np.full(len(table), planes, np.int64)
        places = dict(zip(axes.lower(), np.unravel_index(numbers, shape), strict=True))
        return table.assign(plane=numbers, **places)


SINGLE_PLANE = Stack()
