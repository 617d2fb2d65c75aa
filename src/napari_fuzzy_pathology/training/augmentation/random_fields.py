"""The random numbers, noise and colour conversions that the augmentations share."""

import math

import cv2
import numpy as np

from ...nuclei.arrays import Plane

Random = np.random.Generator


def sample_log_uniform(rng: Random, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def sample_noise(rng: Random, shape: tuple[int, ...], wavelength: float) -> Plane:
    """Return smooth noise of about unit variance, with blobs of ``wavelength`` pixels."""
    grid_shape = int(shape[0] / wavelength) + 2, int(shape[1] / wavelength) + 2
    coarse = rng.standard_normal(grid_shape, np.float32)
    return np.asarray(cv2.resize(coarse, shape[1::-1], interpolation=cv2.INTER_CUBIC), np.float32)


def blur(array: np.ndarray, sigma: float) -> Plane:
    return np.asarray(cv2.GaussianBlur(array.astype(np.float32), (0, 0), sigma), np.float32)


def to_density(image: Plane) -> Plane:
    """Return the optical density, in natural logarithms."""
    return -np.log((np.maximum(image, 0) + 4) / 259)


def from_density(density: np.ndarray) -> Plane:
    return (259 * np.exp(-density) - 4).astype(np.float32, copy=False)
