"""Arrays too large to hold, whose values are read or computed when they are sliced."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .window import Window

Box = tuple[slice, ...]
"""A start and a stop on every axis."""

_SMALLEST_LEVEL = 1024


class Array(Protocol):
    """What numpy's, dask's and zarr's arrays have in common."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...

    def __getitem__(self, key: Any) -> Any: ...


@dataclass(frozen=True, eq=False)
class Raster:
    """A read-only array whose values come from ``read`` on demand.

    Slice it like a numpy array; ``np.asarray`` computes all of it.
    """

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[Box], NDArray[Any]]
    coarser: tuple[Raster, ...] = ()
    """The same picture at lower resolutions, for drawing."""

    @classmethod
    def by_window(
        cls,
        shape: tuple[int, ...],
        dtype: DTypeLike,
        read: Callable[[Window], NDArray[Any]],
        row_axis: int = 0,
    ) -> Raster:
        """Make one whose ``read`` gives some rows and columns, with the other axes whole."""

        def read_box(box: Box) -> NDArray[Any]:
            others = (*box[:row_axis], slice(None), slice(None), *box[row_axis + 2 :])
            return read(Window.between(*box[row_axis : row_axis + 2]))[others]

        return cls(shape, np.dtype(dtype), read_box)

    @classmethod
    def multiscale(cls, levels: Sequence[Raster]) -> Raster:
        return replace(levels[0], coarser=tuple(levels[1:]))

    @property
    def levels(self) -> list[Raster]:
        return [self, *self.coarser]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self[...], dtype)

    def __deepcopy__(self, memo: object) -> Raster:
        return self  # napari copies the data of a duplicated layer, and open files have no copy.

    def __getitem__(self, key: Any) -> Any:
        keys = list(key) if isinstance(key, tuple) else [key]
        at = next((i for i, part in enumerate(keys) if part is Ellipsis), len(keys))
        keys[at:] = [slice(None)] * (self.ndim - at - len(keys[at + 1 :])) + keys[at + 1 :]
        box, picks = zip(*map(_span, keys, self.shape, strict=True), strict=True)
        shape = [part.stop - part.start for part in box]
        return (self.read(box) if all(shape) else np.zeros(shape, self.dtype))[picks]


def _span(key: Any, length: int) -> tuple[slice, Any]:
    """Return the range to read along an axis, and the key that then picks from it."""
    if isinstance(key, slice):
        picked = range(length)[key]
        first, last = sorted((picked[0], picked[-1])) if picked else (0, -1)
        return slice(first, last + 1), slice(None, None, key.step)
    indices = np.arange(length)[key]
    return slice(int(indices.min()), int(indices.max()) + 1), indices - indices.min()


def scales_of(array: Array) -> Sequence[Array]:
    """Return an array, and any smaller copies that it carries."""
    return array.levels if isinstance(array, Raster) else [array]


def picked(array: Array, indices: Mapping[int, int]) -> Any:
    """Return an array with one index chosen on some of its axes, still unread."""
    free = [axis for axis in range(len(array.shape)) if axis not in indices]

    def key(box: Sequence[slice]) -> tuple[int | slice, ...]:
        parts: dict[int, int | slice] = {**indices, **dict(zip(free, box, strict=True))}
        return tuple(parts[axis] for axis in sorted(parts))

    def lazily(level: Array) -> Raster:
        shape = tuple(level.shape[axis] for axis in free)
        return Raster(shape, level.dtype, lambda box: np.asarray(level[key(box)]))

    if isinstance(array, np.ndarray):
        return array[key([slice(None)] * len(free))]
    return Raster.multiscale([*map(lazily, scales_of(array))])


def moved_last(array: Array, axis: int, order: Sequence[int]) -> Array:
    """Return an array with one axis put in another ``order`` and at the end, still unread."""

    def moved(values: NDArray[Any]) -> NDArray[Any]:
        return np.stack([values[(slice(None),) * axis + (index,)] for index in order], axis=-1)

    def read(box: Box) -> NDArray[Any]:
        whole_axis = (*box[:axis], slice(None), *box[axis:-1])
        return moved(np.asarray(array[whole_axis]))[..., box[-1]]

    if axis == len(array.shape) - 1 and list(order) == [*range(array.shape[axis])]:
        return array
    if isinstance(array, np.ndarray):
        return moved(array)
    return Raster((*array.shape[:axis], *array.shape[axis + 1 :], len(order)), array.dtype, read)


def stacked_lazily(shape: tuple[int, ...], arrays: Sequence[Array], axis: int = 0) -> Raster:
    """Lay equal arrays out along new axes of this ``shape``, which begin at ``axis``."""
    numbers, after = np.arange(len(arrays)).reshape(shape), axis + len(shape)

    def level(parts: Sequence[Array]) -> Raster:
        def read(box: Box) -> NDArray[Any]:
            wanted, rest = numbers[box[axis:after]], box[:axis] + box[after:]
            return stacked(
                wanted.shape, [np.asarray(parts[i][rest]) for i in wanted.ravel().tolist()], axis
            )

        own = parts[0].shape
        dtype = np.result_type(*(part.dtype for part in parts))
        return Raster((*own[:axis], *shape, *own[axis:]), dtype, read)

    return Raster.multiscale([*map(level, zip(*map(scales_of, arrays), strict=True))])


def stacked(shape: tuple[int, ...], arrays: Sequence[Array], axis: int = 0) -> Any:
    """Do `stacked_lazily`, but give a numpy array for numpy arrays."""
    if not shape:
        return arrays[0]
    if not isinstance(arrays[0], np.ndarray):
        return stacked_lazily(shape, arrays, axis)
    own = arrays[0].shape
    return np.stack([np.asarray(a) for a in arrays], axis).reshape(*own[:axis], *shape, *own[axis:])


def halved_shapes(shape: tuple[int, ...]) -> list[tuple[int, int]]:
    """Return the shapes of a pyramid, each half the last, down to one that fits a screen."""
    shapes = [(shape[0], shape[1])]
    while max(shapes[-1]) > _SMALLEST_LEVEL:
        shapes.append((-(-shapes[-1][0] // 2), -(-shapes[-1][1] // 2)))
    return shapes
