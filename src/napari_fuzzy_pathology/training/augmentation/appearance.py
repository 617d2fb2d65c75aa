"""The sequence of augmentations that follows the crop, for every network."""

from typing import NamedTuple

import numpy as np

from ...image.rgb import RGB
from ...nuclei.arrays import Labels, Mask
from ..examples import Stain
from .artifacts import add_artifacts
from .camera import add_colour_cast, simulate_camera
from .distractors import add_distractors
from .random_fields import Random
from .stains import augment_stains

_ARTIFACT_PROBABILITY = 0.15
_DISTRACTOR_PROBABILITY = {"h&e": 0.08, "immunostain": 0.1, "bright field": 0.3}


class Appearance(NamedTuple):
    """An augmented crop."""

    image: RGB
    labels: Labels
    stain: Stain
    occluded: Mask


def augment_appearance(
    crop: RGB, labels: Labels, stain: Stain, diameter: float, rng: Random
) -> Appearance:
    """Change a crop's stains, add distractors and artifacts, and simulate a camera."""
    labels, diameter = labels.copy(), max(diameter, 2)
    image, stain = augment_stains(crop.astype(np.float32), labels, stain, diameter, rng)
    if rng.random() < _DISTRACTOR_PROBABILITY.get(stain, 0):
        image = add_distractors(image, labels, diameter, rng)
    occluded = np.zeros(labels.shape, bool)
    if rng.random() < _ARTIFACT_PROBABILITY:
        occluded = add_artifacts(image, labels, diameter, rng)
    if stain not in ("fluorescence", "as it is"):
        image = add_colour_cast(image, rng)
    return Appearance(simulate_camera(image, rng), labels, stain, occluded)
