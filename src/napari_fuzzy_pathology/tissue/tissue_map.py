"""A heatmap on the image's own pixels, with smooth borders."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import defaults
from ..errors import InputError
from ..image.blocks import computed
from ..image.image import FIELD_PIXELS, FIELDS_HELD, ImageLike
from ..image.raster import Raster, halved_shapes, stacked_lazily
from ..image.region import Outlines
from ..image.units import PixelSize
from ..image.window import Window
from ..models.backbones.backbone import BackboneLike
from ..palette import UNCERTAIN_BAND
from ..progress import Progress, silent
from .embedding import embed_tiles
from .grid import Pair, pixel_middles
from .head import Head, HeadLike
from .heatmaps import Heatmap, heatmap

_FINEST_STEPS = 32  # From one tile to the next.


@dataclass(frozen=True, eq=False)
class TissueMap:
    """The classes of a `heatmap`, interpolated from its tiles to the pixels.

    Attributes
    ----------
    classes : list of str
    membership : (k, rows, columns) array
        Of each tile, as in the heatmap. `membership_at` gives any other size.
    labels : (H, W) array
        1 to k in the order of the classes, and 0 for glass or no answer. A large slide's are
        computed when they are sliced. A stack's axes come first.
    heatmap : Heatmap
    """

    heatmap: Heatmap

    @property
    def classes(self) -> list[str]:
        return self.heatmap.classes

    @property
    def membership(self) -> NDArray[np.float32]:
        return self.heatmap.membership

    @property
    def head(self) -> Head:
        return self.heatmap.head

    @cached_property
    def labels(self) -> Any:
        tiles = self.heatmap.tiles

        def level(plane: int, shape: Pair) -> Raster:
            return Raster.by_window(shape, np.uint8, partial(self.labels_at, shape, plane))

        planes = [
            Raster.multiscale([level(plane, shape) for shape in halved_shapes(tiles.image_shape)])
            for plane in range(tiles.stack.size)
        ]
        labels = stacked_lazily(tiles.stack.shape, planes) if tiles.stack.axes else planes[0]
        if planes[0].size > FIELD_PIXELS or labels.size > FIELDS_HELD * FIELD_PIXELS:
            return labels
        return computed(labels, "Drawing the map", silent, row_axis=labels.ndim - 2)

    def membership_at(self, shape: Pair | None = None, plane: int = 0) -> NDArray[np.float32]:
        """Return one plane's memberships on a copy of the image: by default, of its own shape."""
        shape = shape or self.heatmap.tiles.image_shape
        *memberships, tissue, answered = self._spread(plane, shape, Window.of(shape))
        answered[(tissue < 0.5) | (2 * answered < tissue)] = np.nan
        return np.stack(memberships) / answered

    def verdicts_at(self, shape: Pair, plane: int = 0) -> NDArray[np.uint8]:
        """Return places among the heatmap's ``verdicts``, on a copy of the image of this shape."""
        return self._verdicts(plane, shape, UNCERTAIN_BAND[1], Window.of(shape))

    def labels_at(
        self, shape: Pair, plane: int = 0, window: Window | None = None
    ) -> NDArray[np.uint8]:
        """Return `labels` on a copy of the image of this shape, or on a window of that copy."""
        # Uncertain tissue is still most like one class, but an uncertain diagnosis is none.
        least = UNCERTAIN_BAND[1] if self.head.is_diagnostic else 0
        verdicts = self._verdicts(plane, shape, least, window or Window.of(shape))
        return verdicts * (verdicts <= len(self.classes))

    def smooth_shape(self, most_pixels: int) -> Pair:
        """Return a shape that shows the borders' curves within a budget, and loses no tile."""
        tiles = self.heatmap.tiles
        shrink = math.sqrt(tiles.stack.size * math.prod(tiles.image_shape) / most_pixels)
        step = min(tiles.grid.stride)
        shrink = min(max(shrink, step / _FINEST_STEPS, 1), step)
        return math.ceil(tiles.image_shape[0] / shrink), math.ceil(tiles.image_shape[1] / shrink)

    def _verdicts(self, plane: int, shape: Pair, least: float, window: Window) -> NDArray[np.uint8]:
        *memberships, tissue, answered = self._spread(plane, shape, window)
        top, verdicts = memberships[0], np.ones(window.shape, np.uint8)
        for number, values in enumerate(memberships[1:], start=2):
            np.maximum(verdicts, (values > top) * np.uint8(number), out=verdicts)
            np.maximum(top, values, out=top)
        verdicts[top <= least * answered] = len(memberships) + 1
        verdicts[2 * answered < tissue] = len(memberships) + 2
        return verdicts * (tissue >= 0.5)

    def _spread(self, plane: int, shape: Pair, window: Window) -> list[NDArray[np.float32]]:
        """Interpolate each class's membership, the tissue and the answered tiles, in a window."""
        tiles, places, inside = self.heatmap.tiles, [], []
        for axis, part in enumerate(window.slices):
            middles = pixel_middles(shape[axis], tiles.image_shape[axis])[part]
            edges, stride = tiles.grid.cell_edges(axis), tiles.grid.stride[axis]
            places.append(np.clip((middles - edges[0]) / stride - 0.5, 0, len(edges) - 2))
            low, high = tiles.grid.reach(axis, tiles.image_shape[axis])
            inside.append((low <= middles) & (middles < high))
        near = tuple(slice(int(each[0]), int(each[-1]) + 2) for each in places)
        index: Any = (*np.unravel_index(plane, tiles.stack.shape), *near)
        membership = self.membership[:, *index]
        cells = [*np.nan_to_num(membership), tiles.tissue[index], np.isfinite(membership[0])]
        ys, xs = (each - part.start for each, part in zip(places, near, strict=True))
        across, down = np.meshgrid(xs.astype(np.float32), ys.astype(np.float32))
        across[~inside[0]] = across[:, ~inside[1]] = -2
        return [
            np.asarray(
                cv2.remap(each.astype(np.float32), across, down, cv2.INTER_LINEAR), np.float32
            )
            for each in cells
        ]


def map_tissue(
    image: ImageLike,
    head: HeadLike = defaults.HEAD,
    painted: ArrayLike | None = None,
    *,
    names: Sequence[str] | Mapping[int, str] = (),
    abstain: bool = defaults.ABSTAIN,
    pixel_size: float | PixelSize | None = None,
    region: Outlines | None = None,
    backbone: BackboneLike = None,
    progress: Progress = silent,
) -> TissueMap:
    """Do `embed_tiles` and `heatmap` in one call. For research, not for diagnosis.

    Parameters
    ----------
    image : array, or what `read_image` gives
    head : Head, path or name
        "tissue" tells epithelium, stroma, lymphocytes, fat and mucus apart. "breast" tells benign
        from malignant breast tissue.
    painted, names : optional
        Learn the classes from these strokes instead, as `train_on_painting` does.
    abstain : bool
        As for `heatmap`.
    pixel_size, region, backbone, progress
        As for `embed_tiles`.
    """
    if painted is not None and head not in (None, defaults.HEAD):
        raise InputError("Give either a head or a painting to train one on, not both.")
    tiles = embed_tiles(
        image,
        head=head if painted is None else None,
        pixel_size=pixel_size,
        region=region,
        backbone=backbone,
        progress=progress,
    )
    if painted is not None:
        from .painting import train_on_painting  # Imports torch.

        head = train_on_painting(tiles, painted, names=names)
    return TissueMap(heatmap(tiles, head, abstain=abstain))
