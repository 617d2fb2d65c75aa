"""Sample the augmented crops that a nucleus network trains on."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..image.rgb import RGB
from ..models.nucleus_io import EMBEDDING_STRIDE, compute_working_diameter, pack_inputs
from ..nuclei.arrays import Labels, Mask, Plane, Values
from .augmentation.appearance import augment_appearance
from .augmentation.geometry import sample_transform
from .augmentation.random_fields import Random, blur, sample_log_uniform
from .examples import ANY_TYPE, UNKNOWN, UNTYPED, Example, Source, Stain, sample_source
from .targets import Target, compute_targets

CROP_SIZE = 112

_UNKNOWN_SCALE_PROBABILITIES = 0.15, 0.42
_WRONG_SCALE_PROBABILITY = 0.07
_SCALE_JITTER = 0.22
_MAX_TYPED_SCALE_ERROR = math.log(1.8)
_EMPTY_IMAGE_WEIGHT = 6  # A false nucleus costs more on an empty image than among hundreds.
_ARTIFACT_WEIGHT = 4
# Likewise, a false, missed or split nucleus costs more in a smear with few.
_DENSE_COUNT, _MAX_SPARSE_WEIGHT = 25, 3


class Crop(NamedTuple):
    """Pixels of one or more examples. ``diameters`` and ``types`` are indexed by label."""

    image: RGB
    labels: Labels
    stain: Stain
    coverage: Plane
    diameters: Values
    types: NDArray[np.uint8]
    occluded: Mask | None = None


def sample_training_crop(
    sources: Sequence[Source], size: int, rng: Random
) -> tuple[NDArray[np.uint8], NDArray[np.float16], NDArray[np.uint8]]:
    """Return a network's input, the channels of `Target`, and partial type labels."""
    source = sample_source(sources, rng)
    example = source.sample_example(rng)
    # Lobes, clumps and balls make a smear's scale the hardest to estimate.
    is_smear = example.label_types[-1] == UNTYPED and example.stain != "fluorescence"
    scale_known = rng.random() > _UNKNOWN_SCALE_PROBABILITIES[int(is_smear)]
    diameter = _sample_diameter(example.diameter, scale_known, rng)
    zoom = diameter / example.diameter
    if example.diameters.any() and zoom * max(example.labels.shape) < 0.55 * size:
        others = [source.sample_example(rng) for _ in range(3)]
        crop = _sample_mosaic([example, *others], diameter, size, rng)
    else:
        crop = crop_example(example, zoom, size, rng)
    crop = augment_crop(crop, diameter, rng)

    height, width = crop.labels.shape
    targets = np.zeros((len(Target), size, size), np.float16)
    targets[:, :height, :width] = compute_targets(crop.labels, crop.coverage, crop.diameters)
    if nucleus_count := len(np.unique(crop.labels[crop.labels > 0])):
        gain = min(max(math.sqrt(_DENSE_COUNT / nucleus_count), 1), _MAX_SPARSE_WEIGHT)
        targets[Target.SHAPE_WEIGHT] *= gain
        targets[Target.WEIGHT] *= math.sqrt(gain)
    if not example.diameters.any():
        targets[Target.WEIGHT] *= _EMPTY_IMAGE_WEIGHT
    elif crop.occluded is not None:
        targets[Target.WEIGHT, :height, :width][crop.occluded] = _ARTIFACT_WEIGHT
    types = np.full((size, size), ANY_TYPE, np.uint8)
    scale_error = abs(math.log(diameter / compute_working_diameter(example.diameter)))
    if scale_error < _MAX_TYPED_SCALE_ERROR:
        types[:height, :width] = np.where(crop.labels > 0, crop.types[crop.labels], ANY_TYPE)
    (inputs,) = pack_inputs([crop.image], scale_known=scale_known, shape=(size, size))
    centres = slice(EMBEDDING_STRIDE // 2, None, EMBEDDING_STRIDE)
    return inputs, targets, np.ascontiguousarray(types[centres, centres])


def crop_example(example: Example, zoom: float, size: int, rng: Random) -> Crop:
    """Return a random part of ``example``, of at most ``size`` pixels a side after ``zoom``."""
    transform = sample_transform(
        example.labels.shape, zoom, size, rng, example.foreground_coordinates
    )
    return Crop(
        transform.warp_image(example.image),
        transform.warp_labels(example.labels, UNKNOWN),
        example.stain,
        transform.warp_image(example.foreground_mask) / np.float32(255),
        example.diameters * zoom,
        example.label_types,
    )


def augment_crop(crop: Crop, diameter: float, rng: Random) -> Crop:
    """Apply `augment_appearance`, and update the labels to match."""
    image, labels, stain, occluded = augment_appearance(
        crop.image, crop.labels, crop.stain, diameter, rng
    )
    if occluded.any():
        crop.coverage[blur(occluded, 0.5) > 0.3] = 0
    if (stain == "fluorescence") != (crop.stain == "fluorescence"):
        crop = crop._replace(types=np.full_like(crop.types, ANY_TYPE))
    return crop._replace(image=image, labels=labels, stain=stain, occluded=occluded)


def _sample_diameter(diameter: float, scale_known: bool, rng: Random) -> float:
    """Return the typical diameter after zooming."""
    if not scale_known:
        limits = [(0.7, 110), (2.5, 110), (7, 50)][rng.integers(3)]
        return min(sample_log_uniform(rng, *limits), 4 * diameter)
    if rng.random() < _WRONG_SCALE_PROBABILITY:
        return compute_working_diameter(diameter) * sample_log_uniform(rng, 0.45, 7)
    return compute_working_diameter(diameter) * rng.lognormal(0, _SCALE_JITTER)


def _sample_mosaic(examples: Sequence[Example], diameter: float, size: int, rng: Random) -> Crop:
    """Put four small images into one crop, which one of them would leave mostly padding."""
    parts = [
        crop_example(example, diameter / example.diameter, size // 2, rng) for example in examples
    ]
    height, width = np.max([part.labels.shape for part in parts], axis=0)
    images, label_images, coverages, first_label = [], [], [], 0
    for part in parts:
        padding = (0, height - part.labels.shape[0]), (0, width - part.labels.shape[1])
        labels = np.where(part.labels > 0, part.labels + first_label, part.labels)
        images.append(np.pad(part.image, (*padding, (0, 0)), "edge"))
        label_images.append(np.pad(labels, padding, constant_values=UNKNOWN))
        coverages.append(np.pad(part.coverage, padding))
        first_label += len(part.diameters)
    mosaics: list[np.ndarray] = [
        np.vstack([np.hstack(tiles[:2]), np.hstack(tiles[2:])])
        for tiles in (images, label_images, coverages)
    ]
    image, labels, coverage = mosaics
    diameters = np.concatenate([part.diameters for part in parts])
    types = np.concatenate([part.types for part in parts])
    return Crop(image, labels, parts[0].stain, coverage, diameters, types)
