"""Labels and memberships of a picture of any size, from centres that are already fitted."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from ..clustering.cmeans import assign_samples
from ..clustering.partition import Partition
from ..image.blocks import BLOCK_SIDE
from ..image.image import Image
from ..image.raster import Raster, halved_shapes
from ..image.region import Region
from ..image.resizing import resized
from ..image.tissue import Tissue
from ..image.window import Window
from .samples import read_colours

# In grey levels: glass that is this much nearer one centre than any other stays so with its noise.
_SAFE_LEAD = 32
Shape = tuple[int, int]


def cluster_maps(
    plane: Image, fitted: Partition, area: Region, tissue: Tissue | None
) -> tuple[Raster, Raster]:
    """Return lazy, multiscale labels and memberships: 0 and NaN outside the area.

    With ``tissue``, bare glass is labelled without being read, where its cluster is plain.
    """
    n_clusters = len(fitted.centers)

    def assigned(shape: Shape, block: Window) -> Partition:
        pixels = read_colours(plane, lambda each: resized(each, shape)[block.slices])
        return assign_samples(pixels.reshape(block.area, -1), fitted.centers, m=fitted.m)

    def labels(shape: Shape, window: Window) -> NDArray[np.uint8]:
        out = np.zeros(window.shape, np.uint8)
        for block in window.blocks(BLOCK_SIDE):
            if (inside := area.mask(block, shape)).any():
                glass = tissue and _cluster_of_glass(
                    tissue, block.rescaled(shape, plane.shape), fitted
                )
                numbers = glass or assigned(shape, block).labels.reshape(block.shape) + 1
                out[block.within(window)] = np.uint8(numbers) * inside
        return out

    def memberships(shape: Shape, window: Window) -> NDArray[np.float32]:
        out = np.full((n_clusters, *window.shape), np.nan, np.float32)
        for block in window.blocks(BLOCK_SIDE):
            if (inside := area.mask(block, shape)).any():
                planes = assigned(shape, block).membership.T.reshape(n_clusters, *block.shape)
                np.copyto(out[:, *block.within(window)], planes, where=inside)
        return out

    shapes = halved_shapes(area.image_shape)
    label_levels = [Raster.by_window(s, np.uint8, partial(labels, s)) for s in shapes]
    membership_levels = [
        Raster.by_window((n_clusters, *s), np.float32, partial(memberships, s), row_axis=1)
        for s in shapes
    ]
    return Raster.multiscale(label_levels), Raster.multiscale(membership_levels)


def _cluster_of_glass(tissue: Tissue, window: Window, fitted: Partition) -> int:
    """Return the label of a window of bare glass, or 0 if its pixels must be looked at."""
    if tissue.shows_anything(window):
        return 0
    cells = tissue.overview[tissue.cells_round(window)].reshape(-1, 1, 3)
    distances = np.linalg.norm(cells - fitted.centers, axis=2)
    nearest = int(distances[0].argmin())
    leads = np.delete(distances, nearest, axis=1) - distances[:, [nearest]]
    return nearest + 1 if (leads > _SAFE_LEAD).all() else 0
