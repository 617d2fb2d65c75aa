"""Convert an `Image` to layer data whose metadata refer back to it."""

import math
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from napari.layers import Image as ImageLayer

from ..image.axes import glimpse
from ..image.channels import nuclear_by_name
from ..image.image import FIELD_PIXELS, Image
from ..image.raster import Array, Raster, halved_shapes, stacked_lazily
from ..image.resizing import resized
from ..image.window import Window
from ..palette import channel_hues

LayerData = tuple[Any, dict[str, Any], str]

_IMAGE_KEY = "fuzzy_pathology_image"
_COLORMAP_BY_HUE = {
    (1, 0, 0): "red",
    (0, 1, 0): "green",
    (0, 0, 1): "blue",
    (1, 0, 1): "magenta",
    (1, 1, 0): "yellow",
    (0, 1, 1): "cyan",
}


class ImageLink(NamedTuple):
    """Links a layer to the image that it displays, and to the image's file and scene."""

    image: Image
    path: Path | None
    scene: int | None
    channel: str | None
    """Set if the layer displays one channel of several."""
    data: Array
    """The layer's original full-resolution data, to detect their replacement."""


def get_image_link(layer: ImageLayer) -> ImageLink | None:
    """Return the layer's link, unless its data have been replaced."""
    link: ImageLink | None = layer.metadata.get(_IMAGE_KEY)
    return link if link and link.data is get_levels(layer)[0] else None


def get_levels(layer: ImageLayer) -> list[Array]:
    return list(layer.data) if layer.multiscale else [layer.data]


def create_layer_data(
    image: Image, name: str, path: Path | None, scene: int | None, *, visible: bool = True
) -> list[LayerData]:
    """Return one layer for a grey or RGB image, and otherwise one for each channel."""

    def create_layer(channel: str | None, **options: Any) -> LayerData:
        displayed = image if channel is None else image.channel(channel)
        levels = _create_display_levels(displayed)
        options |= _get_scale_options(image) | {
            "visible": visible,
            "rgb": displayed.is_colour,
            "multiscale": len(levels) > 1,
            "metadata": {_IMAGE_KEY: ImageLink(image, path, scene, channel, levels[0])},
        }
        if not displayed.is_colour and (channel or levels[0].dtype != np.uint8):
            sample = glimpse(displayed.levels[-1], displayed.axes)[..., 0] * 1.0
            low, high = np.nanquantile(sample, [0, 0.999])
            options["contrast_limits"] = (low, high) if low < high else None
        return levels if len(levels) > 1 else levels[0], options, "image"

    if image.is_picture:
        return [create_layer(None, name=name)]
    nuclear_index = nuclear_by_name(image.channels)
    hues = channel_hues(len(image.channels), nuclear_index)
    # The nuclear channel goes on top, so that panels select it and results are named after it.
    return [
        create_layer(
            image.channels[index],
            name=f"{name} {image.channels[index]}",
            colormap=_COLORMAP_BY_HUE[hues[index]],
            blending="additive",
        )
        for index in sorted(range(len(hues)), key=lambda index: index == nuclear_index)
    ]


def _get_scale_options(image: Image) -> dict[str, Any]:
    if not image.pixel_size:
        return {}
    steps = [*(image.z_step if a == "Z" else None for a in image.stack.axes), *image.pixel_size]
    return {"scale": [s or 1 for s in steps], "units": ["um" if s else "pixel" for s in steps]}


def _create_display_levels(image: Image) -> list[Array]:
    """Return the pyramid in napari's axis order, extended until a level fits on a screen."""
    levels: list[Array] = list(image.levels)
    base, stack_shape, level_count = levels[0], image.stack.shape, len(levels)
    is_rgb8 = base.dtype == np.uint8 and base.shape[-1] == 3 and image.axes.endswith("YXC")
    is_grey = "C" not in image.axes and image.axes.endswith("YX")
    if not (is_rgb8 or is_grey):
        levels = [
            stacked_lazily(stack_shape, [_convert_level(plane, level) for plane in image.planes])
            for level in range(level_count)
        ]
        levels = [np.asarray(level) for level in levels] if image.is_small else levels
    smallest = image.level_shape(level_count - 1)
    for shape in halved_shapes(smallest)[1:] if math.prod(smallest) > FIELD_PIXELS else []:
        levels.append(stacked_lazily(stack_shape, [_downsample(p, shape) for p in image.planes]))
    return levels


def _convert_level(plane: Image, level: int) -> Raster:
    shape = plane.level_shape(level)
    if plane.is_colour:
        return Raster.by_window((*shape, 3), np.uint8, partial(plane.read, level=level))
    return Raster.by_window(shape, plane.levels[0].dtype, lambda w: plane.values(w, level)[..., 0])


def _downsample(plane: Image, shape: tuple[int, int]) -> Raster:
    rgb, dtype = resized(plane, shape), plane.levels[0].dtype

    def read_in_file_units(window: Window) -> Any:
        black, span = plane.exposure
        return (rgb[window.slices][..., 0] * (span / 255) + black).astype(dtype)

    return rgb if plane.is_colour else Raster.by_window(shape, dtype, read_in_file_units)
