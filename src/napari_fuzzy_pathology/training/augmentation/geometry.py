"""Crop, scale, stretch, rotate and flip an image together with its labels."""

from dataclasses import dataclass

import cv2
import numpy as np

from ...nuclei.arrays import Indices
from .random_fields import Random

_ANCHOR_PROBABILITY = 0.4  # Otherwise most crops of a smear would be empty.
_MAX_ROTATED_EXTENT = 400  # Rotating larger windows costs more than it gains.


@dataclass(frozen=True)
class CropTransform:
    """From a window of an image, in (y, x) order, to a crop of ``shape`` before any transpose."""

    origin: tuple[int, int]
    extent: tuple[int, int]
    shape: tuple[int, int]
    angle: float
    flips: tuple[int, ...]
    transposed: bool

    def warp_image(self, image: np.ndarray) -> np.ndarray:
        window = self._extract(image, cv2.INTER_LINEAR, cv2.BORDER_REFLECT, 0)
        shrinks = self.shape[0] < self.extent[0]
        return self._resize(window, cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR)

    def warp_labels(self, labels: np.ndarray, fill: int) -> np.ndarray:
        """Warp a label image. Pixels outside it get ``fill``."""
        window = self._extract(labels, cv2.INTER_NEAREST, cv2.BORDER_CONSTANT, fill)
        return self._resize(window, cv2.INTER_NEAREST_EXACT)

    def _extract(self, array: np.ndarray, method: int, border: int, fill: int) -> np.ndarray:
        (top, left), (height, width) = self.origin, self.extent
        if not self.angle:
            return array[top : top + height, left : left + width]
        matrix = cv2.getRotationMatrix2D((left + width / 2, top + height / 2), self.angle, 1)
        matrix[:, 2] -= left, top
        return cv2.warpAffine(array, matrix, (width, height), None, method, border, fill)

    def _resize(self, window: np.ndarray, method: int) -> np.ndarray:
        crop = np.flip(cv2.resize(window, self.shape[::-1], interpolation=method), self.flips)
        return np.ascontiguousarray(crop.swapaxes(0, 1) if self.transposed else crop)


def sample_transform(
    image_shape: tuple[int, ...],
    zoom: float,
    size: int,
    rng: Random,
    anchors: Indices | None = None,
) -> CropTransform:
    """Return a random crop of at most ``size`` pixels a side, often around one of ``anchors``."""
    full = np.array(image_shape[:2])
    zooms = zoom * rng.lognormal(0, 0.08) ** np.array([1, -1])
    shape = np.clip(np.rint(full * zooms), 1, size).astype(int)
    extent = np.clip(np.rint(shape / zooms), 1, full).astype(int)
    # Sampling beyond the ends makes an image's margin as frequent as its centre.
    origin = rng.integers(-extent // 4, full - extent * 3 // 4 + 1)
    if anchors is not None and len(anchors) and rng.random() < _ANCHOR_PROBABILITY:
        origin = rng.choice(anchors) - rng.integers(extent)
    can_rotate = extent.max() < _MAX_ROTATED_EXTENT and (extent < 0.8 * full).all()
    return CropTransform(
        origin=tuple(np.clip(origin, 0, full - extent).tolist()),
        extent=tuple(extent.tolist()),
        shape=tuple(shape.tolist()),
        angle=rng.uniform(-45, 45) if can_rotate and rng.random() < 0.5 else 0,
        flips=tuple(axis for axis in (0, 1) if rng.random() < 0.5),
        transposed=rng.random() < 0.5,
    )
