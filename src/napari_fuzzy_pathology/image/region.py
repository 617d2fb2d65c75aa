"""A region of interest: the part of an image that an analysis is restricted to."""

from collections.abc import Iterable
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..errors import InputError
from .window import Window

Outlines = Iterable[ArrayLike]
"""Polygons, each an ``(n, 2)`` array of (y, x) vertices in full-resolution pixels."""


@dataclass(frozen=True, eq=False)
class Region:
    """The union of some polygons, within an image."""

    polygons: list[NDArray[np.float64]]
    bounds: Window
    image_shape: tuple[int, int]

    @classmethod
    def of(cls, outlines: Outlines | None, shape: tuple[int, int]) -> Region:
        """Validate ``outlines`` for an image of ``shape``. None selects the whole image."""
        if outlines is None:
            return cls([], Window.of(shape), shape)
        requirement = "region must be a list of polygons with 3 or more finite (y, x) vertices"
        try:
            polygons = [np.asarray(outline, np.float64) for outline in outlines]
        except (TypeError, ValueError) as error:
            raise InputError(f"{requirement}: {error}") from error
        if not (polygons and all(map(_is_polygon, polygons))):
            raise InputError(f"{requirement}, got shapes {[p.shape for p in polygons]}.")
        vertices = np.concatenate(polygons)
        low, high = np.ceil(vertices.min(axis=0)), np.floor(vertices.max(axis=0)) + 1
        bounds = Window(*map(int, low), *map(int, high)) & Window.of(shape)
        if not bounds.area:
            raise InputError(
                f"The region lies outside the image of shape {shape}: draw it on the image."
            )
        return cls(polygons, bounds, shape)

    def contains(self, points: ArrayLike) -> NDArray[np.bool_]:
        """Return whether each of the ``(..., 2)`` points (y, x) is inside."""
        y, x = np.moveaxis(np.asarray(points, np.float64), -1, 0)
        if not self.polygons:
            return np.ones(y.shape, bool)
        import shapely

        inside = [shapely.intersects_xy(shapely.Polygon(p), y, x) for p in self.polygons]
        return np.asarray(np.any(inside, axis=0))

    def intersects(self, window: Window) -> bool:
        """Return whether any part of ``window`` is inside."""
        if not self.polygons:
            return True
        import shapely

        box = shapely.box(*window.grown(1))
        return any(shapely.Polygon(polygon).intersects(box) for polygon in self.polygons)

    def mask(self, window: Window, shape: tuple[int, ...] | None = None) -> NDArray[np.bool_]:
        """Rasterize the region in ``window`` of the image resized to ``shape``."""
        downsample = np.divide(self.image_shape, shape or self.image_shape)
        mask = np.full(window.shape, not self.polygons, np.uint8)
        for polygon in self.polygons:  # One at a time, or their overlaps would cancel.
            vertices = np.rint((polygon + 0.5) / downsample - 0.5) - window[:2]
            cv2.fillPoly(mask, [vertices[:, ::-1].astype(np.int32)], 1)
        return mask.view(bool)


def _is_polygon(vertices: NDArray[np.float64]) -> bool:
    return vertices.shape[1:] == (2,) and len(vertices) > 2 and bool(np.isfinite(vertices).all())
