"""Reconstruct the `Image` that a layer displays, alone or with its sibling channel layers."""

import re
from dataclasses import replace

import numpy as np
from napari.layers import Image as ImageLayer
from napari.layers import Layer

from ..image.channels import COLOURS, colour_order, named
from ..image.image import Image
from ..image.raster import stacked_lazily
from ..image.units import PixelSize
from .file_metadata import read_converted_image, read_file_layout, read_file_pixel_size
from .geometry import compute_pixel_size
from .image_layers import get_image_link, get_levels
from .model import LayerModel, get_link

PIXEL_SIZE_KEY = "pixel_size_um"
"""The metadata key of the user's override of a layer's pixel size. 0 means none."""
MODALITY_KEY = "stated_modality"
"""The metadata key of the user's override of a layer's modality."""

_AXIS_BY_LABEL = {"t": "T", "time": "T", "z": "Z", "c": "C", "channel": "C"}


def get_image(model: LayerModel, layer: ImageLayer) -> Image:
    """Return the layer's image with all its channels. Lazy data are not read."""
    link = get_image_link(layer)
    image = link.image if link else read_converted_image(layer) or _build_image(model, layer)
    pixel_size = _resolve_pixel_size(model, layer)
    return Image.of(image, pixel_size, modality=layer.metadata.get(MODALITY_KEY))


def get_channel_name(layer: ImageLayer, image: Image) -> str | None:
    """Return the channel that ``layer`` displays, if it is one of several in ``image``."""
    link = get_image_link(layer)
    name = link.channel if link else layer.name
    return name if name in image.channels and not image.is_picture else None


def _build_image(model: LayerModel, layer: ImageLayer) -> Image:
    levels, layout = get_levels(layer), read_file_layout(model.get_source(layer) or layer)
    if layout and layout.levels[0].shape == levels[0].shape:
        return replace(layout, levels=levels, pixel_size=None).with_colours_joined()
    axes = "".join(_AXIS_BY_LABEL.get(x.casefold(), "Q") for x in layer.axis_labels[:-2]) + "YX"
    if layer.rgb:
        return Image(levels, axes=axes + "C", channels=COLOURS)
    siblings = _find_channel_layers(model, layer)
    if len(siblings) < 2 or "C" in axes:
        return Image(levels, axes=axes).with_colours_joined()

    def join_channels(layers: list[ImageLayer], names: tuple[str, ...]) -> Image:
        channels_by_level = zip(*map(get_levels, layers), strict=True)
        joined = [stacked_lazily((len(layers),), x, layer.ndim) for x in channels_by_level]
        return Image(joined, axes=axes + "C", channels=names)

    if order := colour_order([sibling.colormap.name for sibling in siblings]):
        rgb = join_channels([siblings[index] for index in order], COLOURS)
        if rgb.modality == "brightfield":  # Fluorescence channels may be red, green and blue too.
            return rgb
    return join_channels(siblings, named([sibling.name for sibling in siblings]))


def _find_channel_layers(model: LayerModel, layer: ImageLayer) -> list[ImageLayer]:
    """Return the consecutive layers, including ``layer``, that napari split from one image."""
    group: list[ImageLayer] = []
    for candidate in filter(_is_channel_layer, model.viewer.layers):
        if not (group and _is_next_channel(group, candidate)):
            if layer in group:
                break
            group = []
        group.append(candidate)
    return group if layer in group else [layer]


def _is_channel_layer(layer: Layer) -> bool:
    if not isinstance(layer, ImageLayer) or layer.rgb or get_link(layer) or get_image_link(layer):
        return False
    return layer.colormap.name != "gray"


def _is_next_channel(group: list[ImageLayer], layer: ImageLayer) -> bool:
    first = group[0]
    return (
        (layer.blending == "additive" or _get_base_name(layer) == _get_base_name(first))
        and layer.colormap.name not in [member.colormap.name for member in group]
        and layer.source.path == first.source.path
        and np.array_equal(layer.level_shapes, first.level_shapes)
        and np.array_equal(layer.extent.world, first.extent.world)
    )


def _get_base_name(layer: Layer) -> str:
    """Strip the suffix with which napari makes names unique, as in "smear [1]"."""
    return re.sub(r"( \[\d+\])$", "", layer.name)


def _resolve_pixel_size(model: LayerModel, layer: Layer) -> float | PixelSize | None:
    """Prefer the user's override, then the source layer's size, then the units, then the file."""
    if override := layer.metadata.get(PIXEL_SIZE_KEY):
        return float(override)
    if (source := model.get_source(layer)) is not None:
        return _resolve_pixel_size(model, source)
    return compute_pixel_size(layer) or read_file_pixel_size(layer)
