"""Synthetic images of what the data hold too little of."""

import cv2
import numpy as np
from examples import PIXEL_SIZE
from scipy.spatial import KDTree

SIDE = 400


def sample_field(rng: np.random.Generator, grain: float) -> np.ndarray:
    field = cv2.GaussianBlur(rng.normal(size=(SIDE, SIDE)), (0, 0), grain)
    return field / field.std()


def synthesize_fat(rng: np.random.Generator) -> np.ndarray:
    """Return thin, wavy walls round clear cells, with a few nuclei where the walls meet."""
    width = rng.uniform(40, 105) / PIXEL_SIZE
    middles = rng.uniform(-width, SIDE + width, (1, 2))
    for candidate in rng.uniform(-width, SIDE + width, (600, 2)):
        if np.linalg.norm(middles - candidate, axis=1).min() > width * rng.uniform(0.65, 1):
            middles = np.vstack([middles, candidate])
    coordinates = np.indices((SIDE, SIDE), float)
    for axis in coordinates:
        axis += 3.5 * sample_field(rng, 22) + rng.uniform(0, 0.9) * sample_field(rng, 4)
    gaps = KDTree(middles).query(np.moveaxis(coordinates, 0, -1), 4)[0]
    # A soft minimum rounds the cells' corners off.
    rounding = rng.uniform(1.5, 9)
    depth = -rounding * np.log(np.exp((gaps[..., :1] - gaps[..., 1:]) / rounding).sum(axis=2))
    thickness = rng.uniform(1, 3.5) * np.exp(0.45 * sample_field(rng, 9))
    walls = np.clip(thickness - depth, 0, 1) * np.clip(1 + 0.4 * sample_field(rng, 1.5), 0.1, 2)
    nuclei = (depth < thickness + 2) * np.clip(4 * (sample_field(rng, 3.5) - 1.9), 0, 1)
    density = rng.uniform(0.35, 1) * walls[..., None] * [0.2, 0.85, 0.42]
    density += nuclei[..., None] * [0.9, 1.2, 0.55] + 0.004 * sample_field(rng, 1)[..., None]
    return (244 * np.exp(-cv2.GaussianBlur(density, (0, 0), 0.7))).clip(0, 255).astype(np.uint8)


def synthesize_clutter(rng: np.random.Generator) -> np.ndarray:
    """Return shaded shapes that hide each other, whose statistics are a photograph's."""
    image = np.full((SIDE, SIDE, 3), rng.uniform(0, 255, 3))
    palette = rng.uniform(0, 255, (6, 1)) + rng.normal(0, rng.uniform(5, 70), (6, 3))
    for radius in np.sort(3 / rng.uniform(0.015, 1, rng.integers(30, 900)))[::-1]:
        corners = rng.uniform(0, SIDE, 2) + rng.normal(0, radius, (rng.integers(3, 12), 2))
        colour = palette[rng.integers(6)] + rng.normal(0, 18)
        cv2.fillConvexPoly(image, cv2.convexHull(corners.astype(np.int32)), colour.tolist())
    shading = sum(rng.uniform(0, 0.16) * sample_field(rng, grain) for grain in (0.7, 2, 8, 40))
    image = cv2.GaussianBlur(image, (0, 0), rng.uniform(0.4, 2)) * np.exp(shading)[..., None]
    return image.clip(0, 255).astype(np.uint8)
