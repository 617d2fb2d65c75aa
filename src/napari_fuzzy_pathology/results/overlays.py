"""Small pictures for a quick check of a result."""

import cv2
import numpy as np
from numpy.typing import NDArray

from ..cells.result import Cells
from ..colours.pixel_clusters import Segmentation
from ..image.image import Image
from ..image.raster import Array, scales_of
from ..image.resizing import overview
from ..image.rgb import RGB
from ..nuclei.result import Nuclei, planes_of
from ..palette import OUTLINE, as_bytes
from ..storage import PathLike, atomically
from .nucleus_classes import get_display_kinds

_MAX_SIDE = 1024
# Colour at full resolution, or outlines one pixel wide would blur.
_JPEG_OPTIONS = (
    *(cv2.IMWRITE_JPEG_QUALITY, 90),
    *(cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444),
)


def create_thumbnail(image: Image) -> RGB:
    """Return a small copy of an image's first plane."""
    return overview(image.planes[0], max(1, max(image.shape) / _MAX_SIDE))


def draw_outlines(pixels: RGB, nuclei: Nuclei) -> RGB:
    """Return a copy of a picture or its thumbnail, with outlines in their classes' colours."""
    fitted = cv2.resize(
        _read_smallest_level(nuclei.labels),
        pixels.shape[1::-1],
        interpolation=cv2.INTER_NEAREST_EXACT,
    )
    around = np.pad(fitted, 1, mode="edge")
    neighbours = around[:-2, 1:-1], around[2:, 1:-1], around[1:-1, :-2], around[1:-1, 2:]
    drawn, edges = pixels.copy(), (fitted > 0) & np.any([fitted != n for n in neighbours], axis=0)
    drawn[edges] = as_bytes(OUTLINE)
    if isinstance(nuclei, Cells) and (found := get_display_kinds(nuclei)):
        colours = np.array([as_bytes(colour) for _, colour in found[0]], np.uint8)
        first_plane = nuclei.table["label"][planes_of(nuclei.table) == 0]
        drawn[edges] = colours[found[1][np.searchsorted(first_plane, fitted[edges])]]
    return drawn


def render_clusters(clusters: Segmentation) -> RGB:
    """Paint each pixel in the colour of its cluster's centre."""
    rgb = clusters.centers[:, np.arange(3) % clusters.centers.shape[1]]
    colours = np.vstack([np.full(3, 255), rgb]).round().astype(np.uint8)
    return np.asarray(colours[_read_smallest_level(clusters.labels)])


def write_rgb(path: PathLike, pixels: RGB) -> None:
    with atomically(path) as temporary_path:
        options = _JPEG_OPTIONS if temporary_path.suffix == ".jpg" else ()
        temporary_path.write_bytes(
            cv2.imencode(temporary_path.suffix, cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR), options)[
                1
            ].data
        )


def _read_smallest_level(labels: Array) -> NDArray[np.int32]:
    """Return the first plane of the smallest level."""
    return np.asarray(scales_of(labels)[-1][(0,) * (len(labels.shape) - 2)], np.int32)
