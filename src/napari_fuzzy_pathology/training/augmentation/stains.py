"""Render labelled nuclei in other stains."""

import cv2
import numpy as np

from ...nuclei.arrays import Labels, Plane
from ..examples import Stain
from .random_fields import (
    Random,
    blur,
    from_density,
    sample_log_uniform,
    sample_noise,
    to_density,
)

# Optical densities in red, green and blue, after Ruifrok and Johnston (2001).
HAEMATOXYLIN, _EOSIN, DAB = (0.65, 0.70, 0.29), (0.07, 0.99, 0.11), (0.27, 0.57, 0.78)
# The blued haematoxylin of an immunostain transmits more green.
_BLUED_HAEMATOXYLIN = (0.78, 0.58, 0.24)
_FLUOROPHORES = ((0.05, 0.1, 1), (0, 0.6, 1), (0, 1, 0.05), (1, 0.05, 0), (1, 0, 1), (0, 1, 1))


def augment_stains(
    image: Plane, labels: Labels, stain: Stain, diameter: float, rng: Random
) -> tuple[Plane, Stain]:
    """Return the image as another laboratory or stain might give it, and the resulting stain."""
    choice = rng.random()
    if stain == "as it is":
        return _jitter_stains(image, 0.4 * choice, rng), stain
    if stain == "fluorescence":
        signal = image.max(axis=2)
        if choice < 0.07:
            return _jitter_stains(_render_bright_field(signal, rng), 0.5, rng), "bright field"
        if choice < 0.3:
            return image, stain
        return _render_fluorescence(signal, labels, diameter, rng), stain
    if stain == "h&e" and choice < 0.36 and (labels > 0).any():
        nuclear = _estimate_nuclear_density(image, labels)
        if choice < 0.19:
            rendered = _render_immunostain(image, nuclear, labels, diameter, rng)
            return _jitter_stains(rendered, 0.4, rng), "immunostain"
        if choice < 0.335:
            return _render_special_stain(image, nuclear, labels, diameter, rng), "bright field"
        signal = nuclear * _attenuate_background(labels, diameter, rng.uniform(0.1, 0.5))
        return _render_fluorescence(signal, labels, diameter, rng), "fluorescence"
    if stain == "bright field" and choice < 0.12:
        return _rotate_hue(image, rng), stain
    image = _jitter_stains(image, rng.uniform(0, 1), rng)
    if choice > 0.97:
        grey = image @ rng.dirichlet([2, 3, 1], 1).T.astype(np.float32)
        return np.repeat(grey, 3, axis=2), "bright field"
    return image, stain


def _jitter_stains(image: Plane, strength: float, rng: Random) -> Plane:
    """Vary the amount and hue of each stain, and the exposure."""
    stains = np.array([HAEMATOXYLIN, _EOSIN, DAB])
    amounts = np.exp(strength * (rng.normal(0, 0.22, (3, 1)) + rng.normal(0, 0.25)))
    mixing = np.linalg.inv(stains) @ (amounts * (stains + strength * rng.normal(0, 0.05, (3, 3))))
    offset = strength * (
        rng.normal(0, 0.04, 3) + 0.3 * (rng.random() < 0.12) - rng.uniform(-0.08, 0.12)
    )
    return from_density(cv2.transform(to_density(image), np.column_stack([mixing.T, offset])))


def _rotate_hue(image: Plane, rng: Random) -> Plane:
    rotation = cv2.Rodrigues(np.full(3, rng.uniform(-np.pi, np.pi) / np.sqrt(3)))[0]
    return from_density(cv2.transform(to_density(image), rotation))


def _estimate_nuclear_density(image: Plane, labels: Labels) -> Plane:
    """Return haematoxylin, 1 in the typical nucleus. Eosin transmits nearly all red light."""
    red = to_density(image[..., 0])
    red = np.maximum(red - np.percentile(red[::3, ::3], 2), 0)
    return np.minimum(red / max(float(np.median(red[labels > 0])), 0.1), 2.5)


def _attenuate_background(labels: Labels, diameter: float, level: float) -> Plane:
    """Return 1 inside nuclei and ``level`` outside."""
    return level + (1 - level) * blur(labels > 0, 0.08 * diameter + 0.3)


def _paint_nuclei(values: np.ndarray, labels: Labels, diameter: float) -> Plane:
    return blur(np.where(labels > 0, values[labels], 0), 0.05 * diameter + 0.3)


def _sample_stain_vector(rng: Random, red_probability: float) -> np.ndarray:
    """Return a unit absorption vector of any hue, or a red one such as nuclear fast red's."""
    is_red = rng.random() < red_probability
    vector = rng.uniform([0.05, 0.55, 0.3], [0.35, 1, 0.9]) if is_red else rng.uniform(0.08, 1, 3)
    return vector / np.linalg.norm(vector)


def _render_special_stain(
    image: Plane, nuclear: Plane, labels: Labels, diameter: float, rng: Random
) -> Plane:
    """Replace haematoxylin and eosin by stains of random hues."""
    red, green = to_density(image[..., 0]), to_density(image[..., 1])
    inside = labels > 0
    eosin = np.maximum(
        green - red * (green[inside].mean() / max(float(red[inside].mean()), 0.05)), 0
    )
    eosin = np.minimum(eosin / max(float(eosin.mean()), 0.08), 3)
    nuclear = nuclear * _attenuate_background(labels, diameter, min(rng.uniform(0.3, 1.4), 1))
    nuclear_amount = sample_log_uniform(rng, 0.7, 2.2)
    stains = np.column_stack(
        [
            nuclear_amount * _sample_stain_vector(rng, 0.5),
            nuclear_amount * max(rng.uniform(-0.15, 0.4), 0) * _sample_stain_vector(rng, 0.1),
            rng.uniform(0.02, 0.12) + rng.normal(0, 0.01, 3),
        ]
    )
    return from_density(cv2.transform(np.dstack([nuclear, eosin]), stains))


def _sample_cell_marker(labels: Labels, diameter: float, rng: Random) -> Plane:
    """Return a marker in the cytoplasm and membranes of cells grown around some nuclei."""
    shape, outside = labels.shape, labels <= 0
    if outside.all():
        return np.zeros(shape, np.float32)
    distance, nearest = cv2.distanceTransformWithLabels(
        outside.view(np.uint8), cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL
    )
    cells = np.append(0, labels[labels > 0])[np.asarray(nearest, np.intp)].astype(np.float32)
    radius = diameter * rng.uniform(0.25, 1) * (1 + 0.3 * sample_noise(rng, shape, diameter))
    cells[distance > radius] = 0
    borders = cv2.morphologyEx(cells, cv2.MORPH_GRADIENT, np.ones((2, 2), np.uint8)) > 0
    membranes = blur(borders & outside, diameter * rng.uniform(0.03, 0.11) + 0.2)
    membranes *= np.maximum(1 + 0.7 * sample_noise(rng, shape, 0.7 * diameter + 1), 0)
    cytoplasm = blur((cells > 0) & outside, 0.08 * diameter + 0.3)
    granules = rng.uniform(0.1, 0.5) * sample_noise(rng, shape, 0.2 * diameter + 1)
    cytoplasm *= np.maximum(1 + granules, 0)
    patches = np.clip(rng.uniform(0.2, 2) + sample_noise(rng, shape, 4 * diameter), 0, 1)
    return patches * (rng.uniform(0, 1.5) * membranes + rng.uniform(0, 1) ** 2 * cytoplasm)


def _sample_epithelium(labels: Labels, diameter: float, rng: Random) -> Plane:
    """Return regions with sharp borders, as glands have: random, or where nuclei are dense."""
    if rng.random() < 0.5:
        height = sample_noise(rng, labels.shape, diameter * rng.uniform(5, 16))
        height += rng.uniform(-0.5, 1.5)
    else:
        density = blur(labels > 0, min(diameter, 16) * rng.uniform(0.6, 1.5))
        height = density / (density.mean() + 1e-3) - rng.uniform(0.4, 1.3)
    return blur(height > 0, 0.1 * diameter + 0.3)


def _render_immunostain(
    image: Plane, nuclear: Plane, labels: Labels, diameter: float, rng: Random
) -> Plane:
    """Turn H&E into a pale counterstain, with a chromogen in some nuclei or around them."""
    label_count, inside = labels.max() + 1, _attenuate_background(labels, diameter, 0)
    background = min(rng.uniform(0.35, 1.3), 1)
    counterstain = nuclear ** rng.uniform(0.8, 1.4) * (background + (1 - background) * inside)
    counterstain *= sample_log_uniform(rng, 0.35, 1.4)
    chromogen, compartment = np.zeros_like(counterstain), rng.random()
    if compartment < 0.45:
        positive = rng.random(label_count) < rng.uniform(0.05, 1)
        amounts = positive * sample_log_uniform(rng, 0.8, 3.5) * rng.uniform(0.25, 1.3, label_count)
        texture = rng.uniform(0.2, 1)
        chromogen += _paint_nuclei(amounts, labels, diameter) * (1 - texture + texture * nuclear)
        counterstain *= 1 - rng.uniform(0, 0.8) * _paint_nuclei(positive, labels, diameter)
    if compartment > 0.35:
        eosin = np.maximum(to_density(image[..., 1]) - 0.1, 0)
        eosin = np.minimum(eosin / max(float(eosin.mean()), 0.1), 2)
        diffuse = float(rng.choice([0, 0.1, 0.5, 1])) * (1 - rng.uniform(0.45, 1) * inside)
        diffuse *= _sample_epithelium(labels, diameter, rng)
        marker = _sample_cell_marker(labels, diameter, rng) + diffuse
        chromogen += sample_log_uniform(rng, 0.5, 2.2) * eosin * marker
    blue = np.add(
        _BLUED_HAEMATOXYLIN, rng.random() * np.subtract(HAEMATOXYLIN, _BLUED_HAEMATOXYLIN)
    )
    # Dense DAB scatters light, and so turns black rather than red.
    brown = np.add(DAB, rng.uniform(0, 1) * np.array([0.25, 0.08, 0]))
    vector = _sample_stain_vector(rng, 1) if rng.random() < 0.15 else brown
    stains = np.column_stack([blue, vector, rng.uniform(0.02, 0.13) + rng.normal(0, 0.01, 3)])
    return from_density(cv2.transform(np.dstack([counterstain, chromogen]), stains))


def _render_bright_field(signal: Plane, rng: Random) -> Plane:
    amount = signal / max(float(signal.max()), 20) * rng.uniform(0.7, 2.5)
    stain = np.array([HAEMATOXYLIN, _BLUED_HAEMATOXYLIN, DAB, (0.6, 0.6, 0.6)][rng.integers(4)])
    return from_density(amount[..., None] * stain + 0.06)


def _sample_foci(labels: Labels, diameter: float, rng: Random) -> Plane:
    """Return the gain of bright chromocentres or dark nucleoli inside nuclei."""
    noise = sample_noise(rng, labels.shape, max(diameter * rng.uniform(0.06, 0.16), 1))
    foci = blur((noise > rng.uniform(0.8, 1.6)) & (labels > 0), 0.012 * diameter + 0.3)
    return 1 + foci * (sample_log_uniform(rng, 0.3, 2.5) if rng.random() < 0.85 else -0.6)


def _render_fluorescence(signal: Plane, labels: Labels, diameter: float, rng: Random) -> Plane:
    """Vary a nuclear channel's foci, exposure, background and colour, and add a second marker."""
    nuclear = signal[labels > 0]
    level = float(np.median(nuclear)) if nuclear.size else 60
    exposure = sample_log_uniform(rng, 14, 240)
    gamma = sample_log_uniform(rng, 0.7, 1.3)
    signal = exposure * np.power(signal / max(level, 0.05), gamma, dtype=np.float32)
    if rng.random() < (0.7 if diameter > 24 else 0.3):
        signal *= _sample_foci(labels, diameter, rng)
    if rng.random() < 0.45:
        background = rng.uniform(0, min(3 * exposure, 160))
        shading = sample_noise(rng, signal.shape, diameter * rng.uniform(4, 12))
        shading = np.maximum(1 + rng.uniform(0, 0.4) * shading, 0)
        signal = signal * (1 - background / 255) + background * shading
    if rng.random() < 0.6:
        return np.repeat(signal[..., None], 3, axis=2)
    index = max(int(rng.integers(-2, len(_FLUOROPHORES))), 0)
    image = signal[..., None] * np.array(_FLUOROPHORES[index], np.float32)
    if index == 0 and rng.random() < 0.5:
        marker = _sample_cell_marker(labels, diameter, rng) * rng.uniform(50, 220)
        image += marker[..., None] * np.array(_FLUOROPHORES[rng.integers(2, 4)], np.float32)
    return image
