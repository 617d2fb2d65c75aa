"""Choose the few windows of some images that tell most about their nuclei."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import cv2
import numpy as np

from ..image.rgb import RGB
from ..image.window import Window
from ..models.nucleus_io import STRIDE, compute_padded_shape
from .arrays import Indices, Plane
from .resampling import compute_resampled_shape, resample_image

_WINDOW_SIDE = 96
# The network's pixels that the windows may hold, as a fraction of the images' and as limits.
_PIXEL_FRACTION, _PIXEL_LIMITS = 0.045, (5 * _WINDOW_SIDE**2, 40 * _WINDOW_SIDE**2)
_MAP_STRIDE = 4  # An image this many times smaller shows nuclei as spots.


@dataclass(frozen=True, eq=False)
class SampleWindows:
    """Windows at the network's scale, each with its image's index, and their pixels."""

    shapes: list[tuple[int, int]]
    """Of the whole images, at that scale."""
    windows: list[tuple[int, Window]]
    images: list[RGB]

    @classmethod
    def select(
        cls, images: Sequence[RGB], factor: int, interest: list[Plane] | None
    ) -> SampleWindows:
        """Take in turn the most textured windows, and those of most ``interest``."""
        shapes = [compute_resampled_shape(image.shape, factor) for image in images]
        windows = [
            (i, window) for i, shape in enumerate(shapes) for window in _split_into_windows(shape)
        ]
        allowed = np.clip(_PIXEL_FRACTION * sum(image.size / 3 for image in images), *_PIXEL_LIMITS)
        count = int(
            allowed / np.prod(compute_padded_shape([window.shape for _, window in windows]))
        )
        if len(windows) > count:
            textures = [*map(_measure_texture, images, shapes, strict=True)]
            guides = [textures, *([interest] if interest else [])]
            ranks = np.min([_rank_windows(windows, shapes, guide) for guide in guides], axis=0)
            windows = [windows[i] for i in np.argsort(ranks, kind="stable")[:count]]
        return cls(shapes, windows, [_resample_window(images[i], w, factor) for i, w in windows])

    def assemble(self, values: Sequence[Plane]) -> list[Plane]:
        """Return a small map of each image, with the windows' values in their positions."""
        maps = [np.zeros(_compute_map_shape(shape), np.float32) for shape in self.shapes]
        for (i, window), plane in zip(self.windows, values, strict=True):
            part = window.rescaled(self.shapes[i], maps[i].shape)
            maps[i][part.slices] = cv2.resize(plane, part.shape[::-1], interpolation=cv2.INTER_AREA)
        return maps


def _resample_window(image: RGB, window: Window, factor: int) -> RGB:
    source = window.rescaled((STRIDE, STRIDE), (factor, factor))
    return resample_image(image[source.slices], factor)[: window.shape[0], : window.shape[1]]


def _split_into_windows(shape: tuple[int, ...]) -> list[Window]:
    """Cut an image into equal windows, so that none is a sliver."""
    rows, columns = (
        [*pairwise(np.linspace(0, length, -(-length // _WINDOW_SIDE) + 1).astype(int).tolist())]
        for length in shape[:2]
    )
    return [Window(top, left, bottom, right) for top, bottom in rows for left, right in columns]


def _compute_map_shape(shape: tuple[int, ...]) -> tuple[int, int]:
    return -(-shape[0] // _MAP_STRIDE), -(-shape[1] // _MAP_STRIDE)


def _measure_texture(image: RGB, shape: tuple[int, int]) -> Plane:
    """Return a small map of spots. Noise counts for nothing, and one sharp edge for little."""
    # Averaging by an integer factor is several times faster than by any other.
    sampled = cv2.resize(image, [_MAP_STRIDE * n for n in _compute_map_shape(shape)[::-1]])
    fraction = 1 / _MAP_STRIDE
    small = cv2.resize(sampled, None, fx=fraction, fy=fraction, interpolation=cv2.INTER_AREA)
    spots = cv2.absdiff(small, cv2.medianBlur(small, 5))
    return np.asarray(cv2.cvtColor(spots, cv2.COLOR_RGB2GRAY)).clip(2, 24).astype(np.float32)


def _rank_windows(
    windows: list[tuple[int, Window]], shapes: list[tuple[int, int]], guides: list[Plane]
) -> Indices:
    """Return each window's rank, from 0, by the mean of its image's guide over it."""
    parts = (guides[i][w.rescaled(shapes[i], guides[i].shape).slices] for i, w in windows)
    means = [cv2.mean(part)[0] for part in parts]
    return np.argsort(np.argsort(np.negative(means), kind="stable"))
