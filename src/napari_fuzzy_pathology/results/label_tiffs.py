"""Write label images and memberships as OME-TIFF."""

import json
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import product
from typing import Any
from uuid import UUID

import imagecodecs
import numpy as np
import tifffile
from numpy.typing import NDArray

from ..image.raster import Raster
from ..image.stack import Stack
from ..image.units import PixelSize
from ..image.window import Window
from ..progress import Progress, part_of, silent
from ..storage import PathLike, atomically
from ..threads import core_count, stream_on_cores

_TILE = 512
_FASTEST = 1  # Labels shrink a hundredfold even so.
_SHRINK = 4  # As in a scanner's pyramid. A half-size level would read the slide again.


def write_tiff(
    path: PathLike,
    pixels: NDArray[Any] | Raster,
    stack: Stack,
    pixel_size: PixelSize | None,
    *,
    classes: Sequence[str] = (),
    description: dict[str, Any] | None = None,
    progress: Progress = silent,
) -> None:
    """Write an array in strips, which plain ImageJ reads, or a lazy one as a tiled pyramid.

    Its axes are the ``classes``, if there are any, then the stack's, then rows and columns.
    """
    axes, shape, z_step = stack.as_z_and_t
    leading = (len(classes), *shape) if classes else shape
    # The same result must give the same bytes, so the file gets no random name.
    metadata: dict[str, Any] = {"axes": f"{'C' * bool(classes)}{axes}YX", "UUID": UUID(int=0).urn}
    steps = zip("ZYX", (z_step, *(pixel_size or (None, None))), strict=True)
    metadata |= {f"PhysicalSize{axis}": step for axis, step in steps if step}
    if classes:
        metadata["Channel"] = {"Name": list(classes)}
    if description:
        metadata["Description"] = json.dumps(description)
    common: dict[str, Any] = {"photometric": "minisblack", "compression": "zlib"}
    lazy = isinstance(pixels, Raster)
    with (
        atomically(path) as temporary_path,
        tifffile.TiffWriter(temporary_path, bigtiff=lazy, ome=True) as writer,
    ):
        if not isinstance(pixels, Raster):
            writer.write(
                pixels.reshape(leading + pixels.shape[-2:]),
                compressionargs={"level": _FASTEST},
                metadata=metadata,
                **common | _get_resolution_tags(pixel_size, 1),
            )
            return
        levels = pixels.levels[:: _SHRINK // 2]
        for index, level in enumerate(levels):
            first = {"subifds": len(levels) - 1, "metadata": metadata}
            role = {"subfiletype": 1, "metadata": None} if index else first
            writer.write(
                _compress_tiles(level, part_of(progress, 1 - 16**-index, 1 - 16 ** -(index + 1))),
                shape=leading + level.shape[-2:],
                dtype=level.dtype,
                tile=(_TILE, _TILE),
                **common | role | _get_resolution_tags(pixel_size, _SHRINK**index),
            )


def _get_resolution_tags(pixel_size: PixelSize | None, shrink: int) -> dict[str, Any]:
    if pixel_size is None:
        return {}
    down, across = (1e4 / (size * shrink) for size in pixel_size)
    return {"resolution": (across, down), "resolutionunit": "CENTIMETER"}


def _compress_tiles(level: Raster, progress: Progress) -> Iterator[bytes]:
    def compress(values: NDArray[Any]) -> bytes:
        padded = np.pad(values, [(0, _TILE - length) for length in values.shape])
        return bytes(imagecodecs.deflate_encode(padded.tobytes(), level=_FASTEST))

    @cache
    def compress_constant(value: float) -> bytes:
        return compress(np.full((_TILE, _TILE), value, level.dtype))

    def tile(position: tuple[tuple[int, ...], Window]) -> bytes:
        values = level[*position[0], *position[1].slices]
        return compress_constant(values[0, 0]) if values.min() == values.max() else compress(values)

    positions = [*product(np.ndindex(level.shape[:-2]), Window.of(level.shape[-2:]).blocks(_TILE))]
    for done, data in enumerate(stream_on_cores(tile, positions, 4 * core_count())):
        progress("Writing", done / len(positions))
        yield data
