"""Convert between world coordinates, a layer's pixels and the view."""

from collections.abc import Sequence

import numpy as np
from napari.components import ViewerModel
from napari.layers import Image, Layer
from numpy.typing import ArrayLike, NDArray

from ..image.region import Region
from ..image.units import PixelSize
from ..image.window import Window
from .file_metadata import get_stack_axes

Polygon = NDArray[np.float64]

_VIEW_SCREEN_PIXELS = 600


def to_world(layer: Layer, point: ArrayLike) -> NDArray[np.float64]:
    """Convert a layer's (y, x) pixel coordinates to world coordinates."""
    return np.asarray(layer.data_to_world([0] * (layer.ndim - 2) + list(np.ravel(point))))[-2:]


def to_pixels(layer: Layer, point: ArrayLike) -> NDArray[np.float64]:
    """Convert world coordinates to a layer's (y, x) pixel coordinates."""
    return np.asarray(layer.world_to_data([0] * (layer.ndim - 2) + list(np.ravel(point))[-2:]))[-2:]


def compute_pixel_size(layer: Layer) -> PixelSize | None:
    """Return micrometres per pixel, or None unless the layer's units are lengths."""
    units = layer.units[-2:]
    if not all(unit.is_compatible_with("um") for unit in units):
        return None
    origin, *neighbours = (to_world(layer, point) for point in ((0, 0), (1, 0), (0, 1)))
    micrometres = [(1 * unit).to("um").magnitude for unit in units]
    height, width = (float(np.hypot(*(point - origin) * micrometres)) for point in neighbours)
    return height, width


def get_current_plane(viewer: ViewerModel, layer: Layer, stack_shape: tuple[int, ...]) -> int:
    """Return the flat index of the displayed plane of a stack."""
    point = np.rint(layer.world_to_data(viewer.dims.point)).astype(int)
    indices = tuple(point[get_stack_axes(layer, len(stack_shape))])
    return int(np.ravel_multi_index(indices, stack_shape, mode="clip")) if stack_shape else 0


def get_view_polygon(layer: Image) -> Polygon:
    """Return the corners of the view, in the layer's full-resolution pixels."""
    factors = layer.downsample_factors[layer.data_level][-2:]
    first, last = np.asarray(layer.corner_pixels)[:, -2:]
    (top, left), (bottom, right) = first * factors, (last + 1) * factors - 1
    return np.array([(top, left), (top, right), (bottom, right), (bottom, left)], np.float64)


def get_view_bounds(layer: Image, image_shape: tuple[int, int]) -> Window:
    """Return the bounding box of the view, clipped to ``image_shape``."""
    return Region.of([get_view_polygon(layer)], image_shape).bounds


def center_view(viewer: ViewerModel, layer: Layer, point: Sequence[float], width: float) -> None:
    """Centre the view on ``point``, and zoom to show about ``width`` of the layer's pixels.

    ``point`` ends in (y, x). Any leading indices select the plane of a stack.
    """
    *plane, y, x = point
    if plane:
        axes, indices = get_stack_axes(layer, len(plane)), np.zeros(layer.ndim)
        indices[axes] = plane
        world = layer.data_to_world(indices)
        viewer.dims.set_point([axis - layer.ndim for axis in axes], [world[axis] for axis in axes])
    center = to_world(layer, (y, x))
    world_width = np.hypot(*to_world(layer, (y, x + width)) - center)
    viewer.scene.camera.center = (0, center[0], center[1])
    viewer.scene.camera.zoom = _VIEW_SCREEN_PIXELS / world_width
