"""Sample the augmented crops that the histology network trains on."""

from typing import NamedTuple

import numpy as np
from examples import ANYTHING, PIXEL_SIZE, Example, encode_tissue

import napari_fuzzy_pathology as fp
from napari_fuzzy_pathology.models.backbones.layout import HISTOLOGY
from napari_fuzzy_pathology.models.histology_io import OUTPUT_STRIDE, SPECIMENS
from napari_fuzzy_pathology.tissue.magnification import NUCLEUS_MICROMETRES
from napari_fuzzy_pathology.training.augmentation.appearance import augment_appearance
from napari_fuzzy_pathology.training.augmentation.geometry import sample_transform
from napari_fuzzy_pathology.training.augmentation.random_fields import Random, sample_noise

CROP_SIZE = 24 * OUTPUT_STRIDE
SCALE_ERROR = 1.6  # A pixel size that is estimated from the nuclei can be this far off.
JOIN_PROBABILITY = 0.25
STAINS = {"H&E": "h&e", "fluorescence": "fluorescence"}
SIMULATED_SPECIMENS = {
    "immunostain": "immunostain",
    "fluorescence": "fluorescence",
    "bright field": "other",
}


class Crop(NamedTuple):
    """The labels are of every other pixel. ``malignant`` is −1 and ``texture`` NaN if unknown."""

    image: np.ndarray
    allowed: np.ndarray
    cell_types: np.ndarray
    specimen: int
    malignant: float
    texture: np.ndarray


class CropSampler:
    """Samples each source by its weight, and within it each patient by less than their images."""

    def __init__(
        self, examples: list[Example], textures: list[np.ndarray], weights: dict[str, float]
    ) -> None:
        self.examples, self.textures = examples, textures
        self._layers = [*map(create_layers, examples, textures, strict=True)]
        sources = np.array([example.source for example in examples])
        patients = [example.source + example.name for example in examples]
        _, patient_indices, counts = np.unique(patients, return_inverse=True, return_counts=True)
        self._probabilities = counts[patient_indices] ** -0.7
        for source in set(sources):
            selected = sources == source
            self._probabilities[selected] *= (
                weights.get(source, 0) / self._probabilities[selected].sum()
            )
        self._probabilities /= self._probabilities.sum()

    def __call__(self, rng: Random) -> Crop:
        example, zoom, layers = self._sample_layers(rng)
        is_free = example.specimen == "H&E" and example.malignant is None
        if is_free and rng.random() < JOIN_PROBABILITY:
            other, _, other_layers = self._sample_layers(rng)
            if other.specimen == "H&E" and other.malignant is None:
                mask = sample_noise(rng, (CROP_SIZE, CROP_SIZE), CROP_SIZE / 2) > 0
                for layer, other_layer in zip(layers, other_layers, strict=True):
                    step = CROP_SIZE // len(layer)
                    layer[mask[::step, ::step]] = other_layer[mask[::step, ::step]]
        image, nuclei, allowed, cell_types, texture = layers
        # An image with a diagnosis keeps its kind of stain, which "immunostain" only jitters.
        stain = (
            STAINS.get(example.specimen, "bright field")
            if example.malignant is None
            else "immunostain"
        )
        diameter = zoom * NUCLEUS_MICROMETRES / PIXEL_SIZE
        image, _, new_stain, occluded = augment_appearance(image, nuclei, stain, diameter, rng)
        specimen = SIMULATED_SPECIMENS.get(new_stain, "H&E") if is_free else example.specimen
        allowed[occluded], cell_types[occluded] = encode_tissue("empty"), 0
        texture[occluded[::OUTPUT_STRIDE, ::OUTPUT_STRIDE]] = np.nan
        malignant = np.float32(-1 if example.malignant is None else example.malignant)
        labels = (np.ascontiguousarray(layer[::2, ::2]) for layer in (allowed, cell_types))
        return Crop(
            image, *labels, SPECIMENS.index(specimen), malignant, np.moveaxis(texture, 2, 0)
        )

    def _sample_layers(self, rng: Random) -> tuple[Example, float, list[np.ndarray]]:
        index = rng.choice(len(self.examples), p=self._probabilities)
        example, (nuclei, patch_indices) = self.examples[index], self._layers[index]
        # What is not a section comes at any scale.
        exponent = rng.uniform(-1, 1 if example.specimen == "H&E" else 3)
        zoom = PIXEL_SIZE / HISTOLOGY.pixel_size * SCALE_ERROR**exponent
        transform = sample_transform(example.image.shape, zoom, CROP_SIZE, rng)
        crops = [
            transform.warp_image(example.image),
            transform.warp_labels(nuclei, 0).astype(np.int32),
            transform.warp_labels(example.allowed, ANYTHING),
            transform.warp_labels(example.cell_types, 0),
            transform.warp_labels(patch_indices, 0),
        ]
        padding = [(0, CROP_SIZE - length) for length in crops[1].shape]
        *layers, indices = (
            np.pad(c, padding + [(0, 0)] * (c.ndim - 2), "symmetric") for c in crops
        )
        textures = self.textures[index].reshape(-1, self.textures[index].shape[2])
        corners = [indices[y::OUTPUT_STRIDE, x::OUTPUT_STRIDE] for y in (2, 6) for x in (2, 6)]
        return example, zoom, [*layers, textures[corners].mean(axis=0)]


def create_layers(example: Example, texture: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return model-labelled nuclei, from which stains are simulated, and each pixel's patch."""
    nuclei = fp.find_nuclei(example.image, pixel_size=PIXEL_SIZE, model="fast").labels
    (y, x), (rows, columns, _) = np.indices(nuclei.shape, sparse=True), texture.shape
    patch_indices = y * rows // y.size * columns + x * columns // x.size
    return nuclei.astype(np.uint16), patch_indices.astype(np.uint16)
