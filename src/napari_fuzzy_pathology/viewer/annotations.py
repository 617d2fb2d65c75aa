"""Read the user's annotations in an image's pixels: regions in Shapes, and strokes in Labels."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from napari.components import ViewerModel
from napari.layers import Image, Labels, Layer, Shapes
from numpy.typing import NDArray

from ..errors import InputError
from ..image.raster import stacked
from ..image.resizing import field_sized
from ..image.window import Window
from .colormaps import create_class_colormap
from .geometry import Polygon, to_pixels, to_world
from .model import LayerSpec, align_with_source
from .overlays import fit_to_window

CLOSED_SHAPE_TYPES = "rectangle", "polygon", "ellipse"

_ELLIPSE_VERTEX_COUNT = 72
_STROKES_KEY = "fuzzy_pathology_strokes"
_STROKE_COLOUR_COUNT = 10


def extract_polygons(shapes: Shapes, source: Image) -> list[Polygon]:
    """Return the closed shapes as polygons, in the pixels of ``source``."""
    polygons = []
    for shape_type, vertices in zip(shapes.shape_type, shapes.data, strict=True):
        if shape_type in CLOSED_SHAPE_TYPES:
            points = np.array([to_pixels(source, to_world(shapes, v[-2:])) for v in vertices])
            polygons.append(_sample_ellipse(points) if shape_type == "ellipse" else points)
    if not polygons:
        raise InputError(f"'{shapes.name}' has no rectangle, ellipse or polygon: draw one first.")
    return polygons


def extract_regions(shapes: Shapes, source: Image) -> dict[str, list[Polygon]]:
    """Group the closed shapes by their ``name`` feature, or else number them after the layer."""
    default_names = [f"{shapes.name} {index + 1}" for index in range(shapes.nshapes)]
    pairs = zip(shapes.features.get("name", default_names), shapes.shape_type, strict=True)
    names = [str(name) for name, shape_type in pairs if shape_type in CLOSED_SHAPE_TYPES]
    regions: dict[str, list[Polygon]] = {}
    for name, polygon in zip(names, extract_polygons(shapes, source), strict=True):
        regions.setdefault(name, []).append(polygon)
    return regions


def _sample_ellipse(box: Polygon) -> Polygon:
    angles = np.linspace(0, 2 * np.pi, _ELLIPSE_VERTEX_COUNT, endpoint=False)[:, None]
    first_axis, second_axis = (box[1] - box[0]) / 2, (box[3] - box[0]) / 2
    return np.asarray(box.mean(axis=0) + np.cos(angles) * first_axis + np.sin(angles) * second_axis)


def add_strokes_layer(
    viewer: ViewerModel,
    source: Image,
    strokes: NDArray[Any],
    image_shape: tuple[int, int],
    class_names: Sequence[str],
) -> Labels:
    """Add a layer for painting examples of tissue, with ``strokes`` stretched over ``source``."""
    transform = fit_to_window(strokes.shape[-2:], Window.of(image_shape))
    data, options = align_with_source(source, LayerSpec("strokes", "labels", strokes, **transform))
    colormap = create_class_colormap(_STROKE_COLOUR_COUNT)
    layer = Labels(data, name=f"{source.name} strokes", opacity=1, colormap=colormap, **options)
    link_strokes(layer, source, class_names)
    viewer.add_layer(layer)
    return layer


def link_strokes(layer: Labels, source: Image, class_names: Sequence[str]) -> None:
    """Record the image that the strokes annotate, and the names of labels 1, 2, …."""
    layer.metadata[_STROKES_KEY] = source.unique_id, tuple(class_names)


def is_strokes_layer(layer: Layer, source: Layer | None = None) -> bool:
    """Return whether ``layer`` holds strokes, on ``source`` or on any image."""
    link = layer.metadata.get(_STROKES_KEY)
    return link is not None and (source is None or link[0] == source.unique_id)


def get_class_names(layer: Labels) -> tuple[str, ...]:
    return layer.metadata.get(_STROKES_KEY, (None, ()))[1]


def find_strokes_layer(viewer: ViewerModel, source: Layer | None) -> Labels | None:
    """Return the topmost strokes layer of ``source``."""
    layers = [] if source is None else reversed(viewer.layers)
    return next((layer for layer in layers if is_strokes_layer(layer, source)), None)


def resample_strokes(layer: Labels, source: Image, shape: tuple[int, ...]) -> NDArray[Any]:
    """Resample ``layer`` onto the extent of ``source``, whose stack and image have ``shape``.

    A Labels layer that napari created spans all open layers, on a different grid.
    """
    data = np.asarray(layer.data)
    planes = data.reshape(-1, *data.shape[-2:])
    stack_shape = shape[:-2] if len(planes) == np.prod(shape[:-2]) else ()
    height, width = field_sized((shape[-2], shape[-1]))
    step = np.divide(shape[-2:], (height, width))
    origin, below, right = (
        to_pixels(layer, to_world(source, (np.array(pixel) + 0.5) * step - 0.5))[::-1]
        for pixel in ((0, 0), (1, 0), (0, 1))
    )
    matrix = np.column_stack([right - origin, below - origin, origin])
    flags = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
    resampled = [
        cv2.warpAffine(plane.astype(np.uint16), matrix, (width, height), flags=flags)
        for plane in (planes if stack_shape else [planes.max(axis=0)])
    ]
    return np.asarray(stacked(stack_shape, resampled))
