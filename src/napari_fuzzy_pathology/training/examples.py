"""Images with labelled nuclei, and the weighted sources that training samples them from."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from ..image.rgb import RGB
from ..models.nucleus_io import TYPE_CLASSES
from ..nuclei.arrays import Indices, Labels, Values

UNKNOWN = -1
"""The label of pixels that the loss ignores."""

Stain = Literal["h&e", "immunostain", "bright field", "fluorescence", "as it is"]
"""Determines how an image may be recoloured."""


def encode_types(names: Iterable[str]) -> int:
    """Return a partial label: a bit for each of the `TYPE_CLASSES` that a nucleus may have."""
    return sum(1 << TYPE_CLASSES.index(name) for name in set(names))


ANY_TYPE, UNTYPED = encode_types(TYPE_CLASSES), encode_types(["untyped"])
ANY_SECTION_TYPE = ANY_TYPE - UNTYPED

_MAX_RARITY = 10


@dataclass(frozen=True, eq=False)
class Example:
    """An image whose labels are 0 outside nuclei, 1 to n inside, or `UNKNOWN`."""

    image: RGB
    labels: Labels
    stain: Stain
    types: NDArray[np.uint8] | int = ANY_TYPE
    """The result of `encode_types` for each label, or for all."""
    default_diameter: float = 20.0
    """Replaces the typical diameter where there are no nuclei."""

    @cached_property
    def diameters(self) -> Values:
        """Of the disc with each label's area; 0 for the background and for unused labels."""
        return 2 * np.sqrt(np.bincount(self.labels[self.labels > 0], minlength=1) / np.pi)

    @cached_property
    def diameter(self) -> float:
        """Of the typical nucleus."""
        present = self.diameters[self.diameters > 0]
        return float(np.median(present)) if len(present) else self.default_diameter

    @cached_property
    def label_types(self) -> NDArray[np.uint8]:
        """``types`` with one entry for each of ``diameters``."""
        return np.resize(np.asarray(self.types, np.uint8), len(self.diameters))

    @cached_property
    def foreground_mask(self) -> NDArray[np.uint8]:
        return (self.labels > 0) * np.uint8(255)

    @cached_property
    def foreground_coordinates(self) -> Indices:
        """The (y, x) of a sparse sample of the pixels in nuclei."""
        return 4 * np.argwhere(self.labels[::4, ::4] > 0).astype(np.int32)


class Source:
    """Examples, and their sampling weight relative to other sources."""

    def __init__(self, examples: Sequence[Example], weight: float) -> None:
        self.examples, self.weight = examples, weight
        # Crowded images carry more information, and so do those with rare cell types.
        types = [example.label_types[example.diameters > 0] for example in examples]
        frequencies = np.bincount(np.concatenate(types), minlength=1)
        rarity = np.minimum(frequencies.max() / frequencies.clip(1) / 2, _MAX_RARITY).clip(1)
        counts = np.array([rarity[bits].sum() for bits in types])
        self._cumulative_weights = np.cumsum(np.sqrt(counts + 8))

    def sample_example(self, rng: np.random.Generator) -> Example:
        position = rng.random() * self._cumulative_weights[-1]
        return self.examples[np.searchsorted(self._cumulative_weights, position)]


def sample_source(sources: Sequence[Source], rng: np.random.Generator) -> Source:
    weights = np.array([source.weight for source in sources])
    return sources[rng.choice(len(sources), p=weights / weights.sum())]
