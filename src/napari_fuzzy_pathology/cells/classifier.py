"""A triplet head and FCM centres that sort nuclei into classes."""

from dataclasses import dataclass, field, fields

import numpy as np
from numpy.typing import NDArray

from ..clustering.cmeans import compute_memberships
from ..formats import Content, Format, all_finite, parsed, require
from ..models.backbones.layout import Features
from ..storage import PathLike
from ..tissue.scaling import unit_length
from ..tissue.specimen import SECTIONS

UNKNOWN = "unknown"
"""The class of nuclei that are unlike any that a classifier has seen."""
ANY_SECTION = "section"
"""The specimen of a section whose stain is unclear, which matches either kind."""

_FORMAT = Format("nucleus classifier", 2)
_FURTHEST = 4  # In standard deviations. One wild measurement must not decide a class.


@dataclass(frozen=True, eq=False)
class Classifier:
    """Pass it to `classify_nuclei` to sort the nuclei of other images alike.

    Attributes
    ----------
    classes : tuple of str
    features : tuple of str
        The names of what it takes.
    mean, spread : (features,) arrays
        Over the nuclei of the image that it was trained on.
    weight, bias, centers, m
        The linear layer on standardised features, and FCM in its output.
    limit : float
        Nuclei whose mean absolute z-score is higher get no class.
    specimen : str
        What that image looked like. Another kind gets no classes.
    pixel_size, diameter : float
        The micrometres that its pixels were taken to have, and its typical nucleus in pixels.
    network : str or None
        The digest of the nucleus network whose embedding it takes. With None, it takes the
        histology backbone's features.
    """

    classes: tuple[str, ...]
    features: tuple[str, ...] = field(repr=False)
    mean: Features = field(repr=False)
    spread: Features = field(repr=False)
    weight: Features = field(repr=False)
    bias: Features = field(repr=False)
    centers: NDArray[np.float64] = field(repr=False)
    m: float
    limit: float
    specimen: str
    pixel_size: float
    diameter: float
    network: str | None = field(default=None, repr=False)

    def memberships(self, rows: Features, specimen: str) -> Features:
        """Return ``(n, k)`` memberships, which are NaN where it abstains."""
        found = np.full((len(rows), len(self.classes)), np.nan, np.float32)
        kinds = {specimen, self.specimen}
        if len(rows) and (len(kinds) == 1 or kinds in ({ANY_SECTION, kind} for kind in SECTIONS)):
            scores = standardised(rows, self.mean, self.spread)
            embedding = unit_length(scores @ self.weight.T + self.bias)
            found[:] = compute_memberships(embedding, self.centers, m=self.m)
            found[strangeness(scores) > self.limit] = np.nan
        return found

    def content(self) -> Content:
        values = {each.name: getattr(self, each.name) for each in fields(self)}
        return {name: value for name, value in values.items() if value is not None}

    def save(self, path: PathLike) -> None:
        """Write the classifier as safetensors, for `load_classifier`."""
        _FORMAT.write_arrays(path, self.content())


def standardised(rows: Features, mean: Features, spread: Features) -> Features:
    scores = (rows - mean) / spread
    return np.clip(scores, -_FURTHEST, _FURTHEST, out=scores)


def strangeness(scores: Features) -> Features:
    return np.asarray(np.abs(scores).mean(axis=1))


def load_classifier(path: PathLike) -> Classifier:
    """Read what `Classifier.save` wrote."""
    with _FORMAT.reading_arrays(path) as content:
        named: Content = {n: parsed(content[n], tuple[str, ...]) for n in ("classes", "features")}
        named["network"] = parsed(content.get("network"), str | None)
        found = Classifier(**content | named)
        usual = found.mean.reshape(1, len(found.features))
        require(
            found.mean.shape == found.spread.shape == (len(found.features),),
            found.centers.shape == (len(found.classes), *found.bias.shape),
            all(all_finite(each) for each in content.values() if isinstance(each, np.ndarray)),
            found.limit >= 0 and min(parsed([found.pixel_size, found.diameter], list[float])) > 0,
        )
        require(all_finite(found.memberships(usual, parsed(found.specimen, str))))
        return found
