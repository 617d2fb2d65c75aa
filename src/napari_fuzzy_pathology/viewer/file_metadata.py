"""Recover what napari's built-in reader discards: pixel size, axes and photometric interpretation.

That reader returns CMYK samples, palette indices and channels as if they were pixels and planes.
"""

from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import imageio.v3
import numpy as np
import PIL.Image
from napari.layers import Image as ImageLayer
from napari.layers import Layer
from numpy.typing import NDArray

from ..errors import InputError
from ..image.image import Image
from ..image.readers import pictures, tiffs
from ..image.readers.opening import blaming, read_as_stored, read_image
from ..image.readers.suffixes import TIFF_SUFFIXES
from ..image.readers.tiff_series import open_file
from ..image.units import PixelSize

OPEN_SLIDE_HINT = "open it with File > IO Utilities > Open a slide"


class _Header(NamedTuple):
    layout: Image
    """The file's shape, axes, channels and pixel size, with blank pixels."""
    has_plain_samples: bool
    """Whether the samples that napari reads need no conversion."""


def get_builtin_reader_path(layer: Layer) -> Path | None:
    """Return the file that napari's built-in reader read ``layer`` from, if it still exists."""
    path = layer.source.path
    is_file = path and layer.source.reader_plugin == "napari" and Path(path).is_file()
    return Path(str(path)) if is_file else None


def read_file_pixel_size(layer: Layer) -> PixelSize | None:
    """Return the pixel size in the layer's file, if the layer still has the file's shape."""
    header = _get_header(layer)
    matches = header and tuple(layer.level_shapes[0][: layer.ndim][-2:]) == header.layout.shape
    return header.layout.pixel_size if header and matches else None


def read_file_layout(layer: Layer) -> Image | None:
    """Return a blank image with the file's axes and channels, if they describe the layer's data."""
    header = _get_header(layer)
    if header and header.has_plain_samples and header.layout.levels[0].shape == layer.data.shape:
        return header.layout
    return None


def get_stack_axes(layer: Layer, axis_count: int) -> list[int]:
    """Return the indices of the layer's ``axis_count`` stack axes, skipping a channel axis."""
    axes = list(range(layer.ndim - 2))
    if axis_count and len(axes) == axis_count + 1:
        layout = read_file_layout(layer)
        del axes[layout.axes[: len(axes)].find("C") if layout else -1]
    return axes[len(axes) - axis_count :]


def read_converted_image(layer: ImageLayer) -> Image | None:
    """Return the file's image, if the layer holds unmodified samples that need conversion."""
    header, path = _get_header(layer), get_builtin_reader_path(layer)
    if not (path and header) or header.has_plain_samples:
        return None
    samples, image = _read_samples_and_image(path, path.stat().st_mtime_ns)
    if not np.array_equal(layer.data, samples):
        return None
    if layer.data.shape[: layer.ndim][-2:] != image.shape:
        raise InputError(f"napari took {path.name} for a stack: {OPEN_SLIDE_HINT}.")
    return image


def _get_header(layer: Layer) -> _Header | None:
    if path := get_builtin_reader_path(layer):
        with suppress(InputError):  # napari also reads formats that are not images.
            return _read_header(path, path.stat().st_mtime_ns)
    return None


@lru_cache
def _read_header(path: Path, mtime_ns: int) -> _Header:
    with blaming(path):
        if path.suffix.lower() in TIFF_SUFFIXES:
            stored = read_as_stored(path)
            layout = replace(stored, levels=[np.broadcast_to(np.uint8(0), stored.levels[0].shape)])
            return _Header(layout, tiffs.holds_plain_samples(open_file(path)))
        with PIL.Image.open(path) as file:
            blank = np.broadcast_to(np.uint8(0), file.size[::-1])
            # Pillow truncates 16-bit RGB to 8 bits.
            is_truncated = "RGB" in file.mode and any(";16" in str(tile.args) for tile in file.tile)
            is_plain = not is_truncated and file.mode not in ("CMYK", "LA")
            return _Header(Image([blank], pictures.pixel_size(file)), is_plain)


@lru_cache(maxsize=1)
def _read_samples_and_image(path: Path, mtime_ns: int) -> tuple[NDArray[Any], Image]:
    return imageio.v3.imread(path), read_image(path)
