"""Add the artifacts of slides and scans: pen, dust, borders and scale bars.

Each function changes an image and its labels in place.
"""

import cv2
import numpy as np

from ...nuclei.arrays import Labels, Mask, Plane
from ..examples import UNKNOWN
from .random_fields import Random, blur, sample_log_uniform, sample_noise

_OCCLUDED = -2
# Transmittance in red, green and blue.
_INKS = ((0.12, 0.25, 0.7), (0.1, 0.12, 0.45), (0.1, 0.5, 0.3), (0.1, 0.1, 0.1), (0.8, 0.12, 0.2))
_LEGENDS = ("50 um", "100 um", "20 um", "10", "200 um", "A", "B", "40x", "0.5 mm", "H&E 863")


def add_artifacts(image: Plane, labels: Labels, diameter: float, rng: Random) -> Mask:
    """Add one or two artifacts, and return the occluded pixels, whose labels become 0."""
    if rng.random() < 0.35:  # Artifacts often lie outside the tissue.
        distance = _sample_edge_distance(labels.shape, rng) + rng.uniform(0, len(labels))
        background = 0 if image.mean() < 50 else rng.uniform(225, 255)
        _occlude(image, labels, distance.clip(0, 1), background)
    artifacts = (*2 * (_add_pen, _add_border, _add_dust), _add_stitching_step, _add_scale_bar)
    for index in rng.integers(len(artifacts), size=1 + (rng.random() < 0.2)):
        artifacts[index](image, labels, diameter, rng)
    occluded = labels == _OCCLUDED
    labels[occluded] = 0
    return occluded


def _occlude(
    image: Plane, labels: Labels, opacity: Plane, colour: np.ndarray | np.integer | float
) -> None:
    image += opacity[..., None] * (colour - image)
    labels[opacity > 0.6] = _OCCLUDED


def _sample_edge_distance(shape: tuple[int, ...], rng: Random) -> Plane:
    """Return the signed distance to a random straight or circular edge."""
    y, x = np.indices(shape, np.float32) - rng.uniform(0, shape).astype(np.float32)[:, None, None]
    angle, choice = rng.uniform(0, 2 * np.pi), rng.random()
    if choice < 0.35:
        radius = sample_log_uniform(rng, 0.4, 4) * max(shape)
        return np.hypot(y + radius * np.sin(angle), x + radius * np.cos(angle)) - radius
    if choice < 0.8:
        angle = rng.integers(4) * np.pi / 2
    return y * np.sin(angle) + x * np.cos(angle)


def _add_border(image: Plane, labels: Labels, diameter: float, rng: Random) -> None:
    """End the image in black, as scanners and eyepieces do, or in white."""
    ramp_width = 0.5 if rng.random() < 0.6 else sample_log_uniform(rng, 1, diameter + 1)
    opacity = np.clip(_sample_edge_distance(labels.shape, rng) / ramp_width, 0, 1)
    level = rng.choice([0, rng.uniform(0, 25), 255, rng.uniform(225, 250)])
    _occlude(image, labels, opacity, level)


def _add_stitching_step(image: Plane, labels: Labels, diameter: float, rng: Random) -> None:
    region = _sample_edge_distance(labels.shape, rng) > 0
    gammas = np.float32(sample_log_uniform(rng, 0.5, 2.5) * np.exp(rng.normal(0, 0.12, 3)))
    image[region] = 255 * (np.maximum(image[region], 0) / 255) ** gammas


def _sample_stroke(shape: tuple[int, ...], length: float, width: float, rng: Random) -> np.ndarray:
    """Return the mask of a slightly curved line."""
    angles = rng.uniform(0, 2 * np.pi) + np.cumsum(rng.normal(0, rng.uniform(0, 0.5), 8))
    path = np.cumsum(np.column_stack([np.cos(angles), np.sin(angles)]) * length / 8, axis=0)
    path += rng.uniform(0, shape[::-1]) - path[4]
    mask = np.zeros(shape, np.uint8)
    return cv2.polylines(mask, [path.astype(np.int32)], False, 1, max(1, round(width)))


def _add_pen(image: Plane, labels: Labels, diameter: float, rng: Random) -> None:
    width = min(diameter * sample_log_uniform(rng, 0.5, 7), 90)
    stroke = _sample_stroke(labels.shape, width * sample_log_uniform(rng, 3, 30), width, rng)
    ink = blur(stroke, sample_log_uniform(rng, 0.4, 3)) * sample_log_uniform(rng, 0.5, 1.8)
    texture = sample_noise(rng, ink.shape, sample_log_uniform(rng, 2, 20))
    ink *= np.maximum(1 + rng.choice([0, 0.15, 0.35]) * texture, 0)
    transmittance = np.exp(rng.normal(0, 0.2, 3)) * _INKS[rng.integers(len(_INKS))]
    image *= np.exp(ink[..., None] * np.log(transmittance.clip(0.02, 0.95), dtype=np.float32))
    labels[(ink > 0.7) & (labels == 0)] = _OCCLUDED
    labels[(ink > 0.7) & (labels > 0)] = UNKNOWN


def _add_scale_bar(image: Plane, labels: Labels, diameter: float, rng: Random) -> None:
    height = min(diameter * sample_log_uniform(rng, 0.5, 2), 40)
    left, top = (int(edge) for edge in rng.uniform(-0.1, 0.8, 2) * labels.shape[::-1])
    right = left + int(height * rng.uniform(3, 8))
    bottom = top + int(height * rng.uniform(0.1, 0.6))
    level, drawing = rng.choice([0, 0, 255]), np.zeros(labels.shape, np.uint8)
    if rng.random() < 0.3:
        box = np.zeros(labels.shape, np.float32)
        cv2.rectangle(box, (left - 4, top - int(1.6 * height)), (right + 4, bottom + 4), 1, -1)
        _occlude(image, labels, box, 255 - level)
    cv2.rectangle(drawing, (left, top), (right, bottom), 255, -1)
    legend, thickness = str(rng.choice(_LEGENDS)), 1 + int(height * rng.uniform(0, 0.2))
    cv2.putText(drawing, legend, (left, top - 3), 0, height / 22, 255, thickness, cv2.LINE_AA)
    _occlude(image, labels, blur(drawing, 0.4) / np.float32(255), level)


def _add_dust(image: Plane, labels: Labels, diameter: float, rng: Random) -> None:
    """Add grey or black particles, hairs and the edge of a bubble."""
    # In a grey image, only its corners distinguish a particle from a nucleus.
    min_roughness = 0 if np.ptp(image.mean(axis=(0, 1))) > 8 else 0.3
    dust = np.zeros(labels.shape, np.uint8)
    for _ in range(rng.integers(1, 12)):
        radius, vertex_count = diameter * sample_log_uniform(rng, 0.08, 0.8), rng.integers(4, 14)
        angles = np.linspace(0, 2 * np.pi, vertex_count, endpoint=False)
        outline = np.column_stack([np.cos(angles), np.sin(angles)])
        outline += rng.normal(0, rng.uniform(min_roughness, 0.9), outline.shape)
        outline = radius * outline + rng.uniform(0, labels.shape[::-1])
        cv2.fillPoly(dust, [outline.astype(np.int32)], 1)
    if rng.random() < 0.4:
        length, width = diameter * rng.uniform([3, 0.05], [15, 0.4])
        dust |= _sample_stroke(labels.shape, length, width, rng)
    if rng.random() < 0.15:
        dust |= np.abs(_sample_edge_distance(labels.shape, rng)) < diameter * rng.uniform(0.05, 0.3)
    opacity = blur(dust, sample_log_uniform(rng, 0.4, 2)) * min(rng.uniform(0.6, 1.3), 1)
    _occlude(image, labels, opacity, rng.uniform(0, 60) + rng.uniform(0, 6, 3))
