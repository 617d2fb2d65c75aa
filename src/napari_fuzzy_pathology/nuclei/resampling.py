"""Resample an image to the scale at which the network sees its nuclei."""

import math

import cv2
import numpy as np

from ..image.rgb import RGB
from ..models.nucleus_io import STRIDE, compute_working_diameter

_MIN_FACTOR = 5  # Upsampling further shows nothing more.


def compute_resampling_factor(diameter: float) -> int:
    """Return how many of an image's pixels become `STRIDE` of the network's.

    Being an integer, it lets the tiles of a slide share one grid of resampled pixels.
    """
    return max(_MIN_FACTOR, round(STRIDE * diameter / compute_working_diameter(diameter)))


def resample_image(image: RGB, factor: int) -> RGB:
    """Return the image with `STRIDE` pixels for every ``factor``, on a grid from its origin."""
    height, width = image.shape[:2]
    rows, columns = math.ceil(height / factor), math.ceil(width / factor)
    bottom, right = rows * factor - height, columns * factor - width
    padded = cv2.copyMakeBorder(image, 0, bottom, 0, right, cv2.BORDER_REPLICATE)
    method = cv2.INTER_AREA if factor > STRIDE else cv2.INTER_LINEAR
    resampled = cv2.resize(padded, (columns * STRIDE, rows * STRIDE), interpolation=method)
    height, width = compute_resampled_shape(image.shape, factor)
    return np.asarray(resampled, np.uint8)[:height, :width]


def compute_resampled_shape(shape: tuple[int, ...], factor: int) -> tuple[int, int]:
    return math.ceil(shape[0] * STRIDE / factor), math.ceil(shape[1] * STRIDE / factor)
