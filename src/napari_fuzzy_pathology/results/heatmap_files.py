"""Export heatmaps."""

import numpy as np
import pandas as pd

from ..storage import PathLike
from ..tissue.heatmaps import Heatmap
from ..tissue.tissue_map import TissueMap
from .geojson import Feature, features, write_geojson
from .label_tiffs import write_tiff
from .outlines import region_outline

_TILE_BATCH_SIZE = 10_000
_OUTLINED_PIXELS = 4_000_000


def write_membership_tiff(path: PathLike, heatmap: Heatmap) -> None:
    """Write the memberships as they are. The description tells where they lie."""
    grid, size = heatmap.tiles.grid, heatmap.tiles.pixel_size
    cell_size = size and (size[0] * grid.stride[0], size[1] * grid.stride[1])
    geometry = {"origin": grid.origin, "tile": grid.tile, "stride": grid.stride}
    write_tiff(
        path,
        heatmap.membership,
        heatmap.tiles.stack,
        cell_size,
        classes=heatmap.classes,
        description={"classes": heatmap.classes, **geometry},
    )


def write_classes_tiff(path: PathLike, mapped: TissueMap) -> None:
    """Write the map's labels, as large as the image."""
    tiles = mapped.heatmap.tiles
    write_tiff(
        path, mapped.labels, tiles.stack, tiles.pixel_size, description={"classes": mapped.classes}
    )


def write_classes_geojson(path: PathLike, mapped: TissueMap) -> None:
    """Write one QuPath annotation for each class in each plane."""
    tiles, shape = mapped.heatmap.tiles, mapped.smooth_shape(_OUTLINED_PIXELS)
    step = np.divide(tiles.image_shape, shape)[::-1]

    def build_features(plane: int) -> list[Feature]:
        labels = mapped.labels_at(shape, plane)
        counts = np.bincount(labels.ravel())
        present = np.flatnonzero(counts[1:])
        areas = counts[present + 1] * step.prod() * np.prod(tiles.pixel_size or 1)
        table = pd.DataFrame({"area_um2" if tiles.pixel_size else "area_px2": areas})
        shapes = [region_outline(labels == k + 1, step, tiles.origin) for k in present]
        classes = [mapped.heatmap.verdicts[k] for k in present]
        return features("annotation", shapes, classes, tiles.stack.placed(table, plane))

    write_geojson(path, build_features, range(tiles.stack.size))


def write_tiles_geojson(
    path: PathLike, heatmap: Heatmap, origin: tuple[int, int] | None = None
) -> None:
    """Write the heatmap's cells for QuPath, counted from ``origin``: by default, the scan's."""
    origin = heatmap.tiles.origin if origin is None else origin
    table, categories = heatmap.table, heatmap.verdicts
    labels = heatmap.labels[heatmap.tiles.tissue]
    grid, shape = heatmap.tiles.grid, heatmap.tiles.image_shape
    ys, xs = (grid.cell_edges(axis).clip(0, shape[axis]) - origin[axis] for axis in (0, 1))
    rows, columns = heatmap.tiles.places.T[:, :, None]
    corners = xs[columns + np.array([0, 1, 1, 0, 0])], ys[rows + np.array([0, 0, 1, 1, 0])]
    rings = np.stack(corners, axis=-1)

    def build_features(start: int) -> list[Feature]:
        part = slice(start, start + _TILE_BATCH_SIZE)
        squares = [{"type": "Polygon", "coordinates": [ring.tolist()]} for ring in rings[part]]
        return features("tile", squares, [categories[i - 1] for i in labels[part]], table[part])

    write_geojson(path, build_features, range(0, len(table), _TILE_BATCH_SIZE))
