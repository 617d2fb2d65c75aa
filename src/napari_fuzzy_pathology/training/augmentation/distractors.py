"""Add stained structures that resemble nuclei: mucin vacuoles, pigment and platelets."""

import cv2
import numpy as np

from ...nuclei.arrays import Labels, Plane
from .random_fields import Random, blur, from_density, sample_log_uniform, sample_noise, to_density
from .stains import DAB, HAEMATOXYLIN

# Periodic acid–Schiff, Alcian blue and mucicarmine.
_MUCIN_STAINS = np.array([(0.17, 0.96, 0.22), (0.86, 0.48, 0.17), (0.2, 0.88, 0.42)])
# Carbon, melanin or haemosiderin, and Prussian blue.
_PIGMENTS = np.array([(0.58, 0.58, 0.58), (0.58, 0.58, 0.58), DAB, (0.85, 0.5, 0.1)])
_MAX_MUCIN_COSINE = 0.93  # Mucin is stained to contrast with the nuclei.


def add_distractors(image: Plane, labels: Labels, diameter: float, rng: Random) -> Plane:
    """Return a bright-field image with one kind of distractor between its nuclei."""
    clearance = np.asarray(cv2.distanceTransform((labels == 0).view(np.uint8), cv2.DIST_L2, 3))
    density, choice = to_density(image), rng.random()
    if choice < 0.6:
        nuclear = density[labels > 0].mean(axis=0) if (labels > 0).any() else np.array(HAEMATOXYLIN)
        nuclear = nuclear - np.percentile(density[::4, ::4], 2, axis=(0, 1)) + 1e-3
        cosines = _MUCIN_STAINS @ nuclear / np.linalg.norm(nuclear)
        if len(stains := _MUCIN_STAINS[cosines < _MAX_MUCIN_COSINE]) == 0:
            return image
        mask, stain = _sample_vacuoles(clearance, diameter, rng), rng.choice(stains)
        smoothing = rng.choice([0, 1]) * mask[..., None]
        density += smoothing * (0.5 * blur(density, 0.3 * diameter) - density)
        foam = rng.choice([0, 0.1, 0.25]) * sample_noise(rng, mask.shape, 0.2 * diameter + 1)
        amount = mask * (1 + foam) * sample_log_uniform(rng, 0.6, 2.6)
    else:
        is_platelet = choice > 0.88
        mask = _sample_granules(clearance, diameter, rng, clustered=not is_platelet)
        stain = np.array(HAEMATOXYLIN) if is_platelet else rng.choice(_PIGMENTS)
        amount = mask * (rng.uniform(0.5, 1.5) if is_platelet else sample_log_uniform(rng, 1.5, 5))
    vector = np.abs(stain + rng.normal(0, 0.05, 3)).astype(np.float32)
    return from_density(density + amount[..., None] * vector)


def _sample_vacuoles(clearance: Plane, diameter: float, rng: Random) -> Plane:
    mask, radius = np.zeros(clearance.shape, np.uint8), diameter * rng.uniform(0.4, 0.9)
    count = int(clearance.size / radius**2 * sample_log_uniform(rng, 0.01, 0.15)) + 1
    for y, x in rng.integers(clearance.shape, size=(min(count, 300), 2)).tolist():
        if (length := min(radius * rng.uniform(0.8, 1.3), clearance[y, x])) > 0.35 * diameter:
            axes = 2 * length, 2 * length * rng.uniform(0.65, 1)
            cv2.ellipse(mask, ((x, y), axes, rng.uniform(0, 180)), 1, -1)
    return blur(mask, diameter * rng.uniform(0.02, 0.07) + 0.2)


def _sample_granules(clearance: Plane, diameter: float, rng: Random, *, clustered: bool) -> Plane:
    mask = np.zeros(clearance.shape, np.uint8)
    centres: np.ndarray = rng.integers(clearance.shape, size=(rng.integers(2, 14), 2))
    if clustered:
        spread = diameter * rng.uniform(0.12, 0.4)
        centres = rng.normal(np.repeat(centres, rng.integers(5, 25), axis=0), spread)
    max_radius = diameter * (rng.uniform(0.06, 0.15) if clustered else 0.16)
    for y, x in np.clip(centres, 0, np.subtract(mask.shape, 1)).astype(int).tolist():
        if clearance[y, x] > max_radius:
            cv2.circle(mask, (x, y), int(max_radius * rng.uniform(0.3, 1) + 0.3), 1, -1)
    return blur(mask, 0.02 * diameter + 0.3)
