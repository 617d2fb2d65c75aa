"""Run a backbone on whole tiles: one by one, or on patches that overlapping tiles share."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..errors import InputError
from ..image.image import Image
from ..image.resizing import read_each, resize
from ..image.rgb import RGB
from ..image.window import Window
from ..models.backbones.backbone import Backbone, BackboneLike
from ..models.backbones.layout import COLUMNS, RESNET50, Features
from ..progress import Progress, part_of, silent
from .grid import Grid
from .scaling import in_parts

Places = NDArray[np.intp]

_SIDE, _CELL = RESNET50.side, RESNET50.side // RESNET50.positions
_PATCH_TILES = 4  # A patch is this many tiles wide.
_CHECK_TILES = 48
_LEAST_SAVING = 2


def extract_features(
    tiles: ArrayLike, backbone: BackboneLike = None, *, progress: Progress = silent
) -> Features:
    """Return a row of pooled features for each tile: by default, ImageNet ResNet50's 2048.

    Parameters
    ----------
    tiles : (n, h, w, 3) array
        RGB tiles, usually uint8 and 224 pixels a side. ResNet50 takes them at their own size, and
        for a timm model they are resized to the one that it was trained on.
    backbone : str, path or Backbone, optional
        "resnet50", or a timm model's hub name or folder. A `Backbone` also chooses the device, the
        precision and local weights.
    progress : callable
        Called with a step's name and the share done. Raise from it to cancel.
    """
    stack = np.asarray(tiles)
    if stack.ndim != 4 or stack.shape[3] != 3:
        raise InputError(f"Tiles must have the shape (n, height, width, 3), not {stack.shape}.")
    if len(stack):  # As one tall picture, so that all tiles get the same white level.
        stack = Image.of(stack.reshape(-1, *stack.shape[2:])).read().reshape(stack.shape)
    chosen = Backbone.of(backbone, RESNET50.identity.name)
    layout = chosen.layout(progress)
    if layout.is_dense:
        raise InputError("The histology backbone needs a picture's scale: use embed_tiles.")
    shape = stack.shape[1:3] if layout.pools_tiles else (layout.side, layout.side)

    def read(some: Sequence[RGB]) -> list[RGB]:
        return [resize(tile, shape) for tile in some]

    columns = COLUMNS[layout.tile_stage]
    pooled = chosen.run(
        read, list(stack), progress, pooled=True, pixels=max(shape[0] * shape[1], _SIDE**2)
    )
    rows = [each[0, 0, columns] for each in pooled]
    return np.stack(rows) if rows else np.empty((0, layout.identity.width), np.float32)[:, columns]


def fill_tile_features(
    out: NDArray[np.float16],
    plane: Image,
    grid: Grid,
    places: Places,
    backbone: Backbone,
    progress: Progress,
) -> None:
    """Write ResNet50's features of the tiles at ``(n, 2)`` places into ``out``."""
    per_patch = (_PATCH_TILES - 1) * np.array(grid.tile) // grid.stride + 1
    corners, patch_of = np.unique(places // per_patch * per_patch, axis=0, return_inverse=True)
    patch_size = np.minimum(_PATCH_TILES * np.array(grid.tile), plane.shape)
    shared_cost = len(corners) * np.prod(patch_size / grid.tile) + _CHECK_TILES
    if len(places) < _LEAST_SAVING * shared_cost:
        _fill_one_by_one(out, plane, grid, places, backbone, progress)
        return

    # Patches that would stick out are pushed back in, so that all have one size.
    starts = np.minimum(corners * grid.stride + grid.origin, plane.shape - patch_size)
    patches = [
        Window(*start, *stop)
        for start, stop in zip(starts.tolist(), (starts + patch_size).tolist(), strict=True)
    ]
    rows, columns = np.rint(patch_size / grid.tile * _SIDE / _CELL).astype(int).tolist()
    maps = backbone.run(
        partial(read_each, plane, shape=(rows * _CELL, columns * _CELL)),
        patches,
        part_of(progress, 0, 0.9),
        pooled=False,
        pixels=rows * columns * _CELL**2,
    )
    for index, cells in enumerate(maps):
        members = np.flatnonzero(patch_of.ravel() == index)
        offsets = places[members] * grid.stride + grid.origin - starts[index]
        out[members] = _pool(cells, offsets / patch_size, grid.tile / patch_size)

    checked = np.linspace(0, len(places) - 1, _CHECK_TILES).astype(np.intp)
    alone = np.empty_like(out[checked])
    _fill_one_by_one(alone, plane, grid, places[checked], backbone, part_of(progress, 0.9, 1))
    _match(out, out[checked], alone)


def _fill_one_by_one(
    out: NDArray[np.float16],
    plane: Image,
    grid: Grid,
    places: Places,
    backbone: Backbone,
    progress: Progress,
) -> None:
    windows = [grid.window(*place) for place in places]
    read = partial(read_each, plane, shape=(_SIDE, _SIDE))
    pooled = backbone.run(read, windows, progress, pooled=True, pixels=_SIDE**2)
    for index, features in enumerate(pooled):
        out[index] = features[0, 0]


def _pool(cells: Features, starts: NDArray[np.float64], size: NDArray[np.float64]) -> Features:
    """Average a map over windows, whose ``(n, 2)`` starts and size are in shares of the map."""
    weights = []
    for axis in (0, 1):
        edges = np.linspace(0, 1, cells.shape[axis] + 1)
        start = starts[:, axis, None]
        weights.append(np.diff(np.clip(edges, start, start + size[axis])) / size[axis])
    both = (weights[0][:, :, None] * weights[1][:, None]).astype(np.float32)
    return np.asarray(both.reshape(len(both), -1) @ cells.reshape(-1, cells.shape[2]))


def _match(
    features: NDArray[np.float16], shared: NDArray[np.float16], alone: NDArray[np.float16]
) -> None:
    """Shift pooled features, in place, to where some tiles run alone say that they belong.

    A tile run alone sees blank padding all round it. Heads are trained on that, and it moves each
    channel by a roughly steady amount on the square-root scale.
    """
    shift = (np.sqrt(alone, dtype=np.float32) - np.sqrt(shared, dtype=np.float32)).mean(axis=0)
    for part in in_parts(features):
        part[:] = np.square(np.maximum(np.sqrt(part, dtype=np.float32) + shift, 0))
