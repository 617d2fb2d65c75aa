"""Simulate a microscope's lamp and camera."""

import cv2
import numpy as np

from ...image.rgb import RGB
from ...nuclei.arrays import Plane
from .random_fields import Random, blur, sample_log_uniform, sample_noise

_COLOUR_CAST_PROBABILITY = 0.25


def add_colour_cast(image: Plane, rng: Random) -> Plane:
    """Simulate a wrong white balance. Half of the casts are a tungsten lamp's yellow."""
    if rng.random() > _COLOUR_CAST_PROBABILITY:
        return image
    hue = np.array([0, rng.uniform(0.1, 0.5), 1]) if rng.random() < 0.5 else rng.random(3)
    gains = np.exp(-rng.uniform(0.1, 0.75) * (hue - hue.min()) + rng.uniform(-0.08, 0.12))
    return image * gains.astype(np.float32)


def simulate_camera(image: Plane, rng: Random) -> RGB:
    """Add uneven illumination, defocus or sharpening, noise and compression."""
    if rng.random() < 0.2:
        illumination = 1 + rng.uniform(0, 0.15) * sample_noise(rng, image.shape, 100)
        image = image * illumination[..., None]
    choice = rng.random()
    if choice < 0.2:
        image = blur(image, sample_log_uniform(rng, 0.35, 1.2))
    elif choice < 0.3:
        image = image + rng.uniform(0.2, 1) * (image - blur(image, 1))
    elif choice < 0.4 and min(image.shape[:2]) > 8:
        factor = rng.uniform(0.4, 0.8)
        small = cv2.resize(image, None, fx=factor, fy=factor, interpolation=cv2.INTER_AREA)
        image = np.asarray(cv2.resize(small, image.shape[1::-1], interpolation=cv2.INTER_CUBIC))
    if rng.random() < 0.25:
        sigma = sample_log_uniform(rng, 0.02, 0.25) * float(image.std(axis=(0, 1)).max()) + 0.5
        # An upsampled image has upsampled noise, which resembles small nuclei.
        wavelength = 1 if rng.random() < 0.6 else rng.uniform(1.3, 3.5)
        planes = [sample_noise(rng, image.shape, wavelength) for _ in range(rng.choice([1, 3]))]
        image = image + np.float32(sigma) * np.dstack(planes)
    pixels = np.rint(image.clip(0, 255)).astype(np.uint8)
    return compress_jpeg(pixels, int(rng.integers(55, 96))) if rng.random() < 0.2 else pixels


def compress_jpeg(image: RGB, quality: int) -> RGB:
    """Return ``image`` as it is decoded from a JPEG file."""
    encoded = cv2.imencode(".jpg", image[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, quality])[1]
    return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR_RGB), np.uint8)
