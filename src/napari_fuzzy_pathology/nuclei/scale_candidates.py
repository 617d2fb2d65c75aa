"""Run the network at several magnifications, and summarize the sizes that it predicts."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..image.rgb import RGB
from ..models.backends.base import Backend
from ..models.nucleus_inference import predict
from ..models.nucleus_io import STRIDE, UNIT_DIAMETER, Output
from .arrays import Plane, Values
from .sample_windows import SampleWindows
from .votes import sigmoid

_FACTORS = 16 * STRIDE, 4 * STRIDE, STRIDE
_RESOLVED_DIAMETERS = 5, 28  # In the network's pixels.


class ScaleFeatures(NamedTuple):
    """Statistics of the foreground that the network predicts when it is not told the scale.

    Sizes are logarithms of diameters in its own pixels.
    """

    typical_size: float
    """The median, approximately by nucleus."""
    size_by_area: float
    size_spread: float
    foreground: float
    offset_confidence: float
    log_area: float
    log_count: float
    """Of the nuclei that are confident and well resolved."""

    @classmethod
    def from_predictions(cls, predictions: Plane) -> ScaleFeatures:
        """Summarize a column of `Output` for each pixel."""
        foreground, offset_confidence = sigmoid(
            predictions[[Output.FOREGROUND, Output.OFFSET_CONFIDENCE]]
        )
        sizes = predictions[Output.SIZE].clip(-3, 3) + np.log(UNIT_DIAMETER)
        weights, diameters = foreground**4, np.exp(sizes)
        # A speck's few pixels must not count as much as a whole nucleus.
        confidences, floored = weights * offset_confidence**4 + 1e-9, diameters.clip(8)
        low, median, high = compute_quantiles(sizes, weights, [0.1, 0.5, 0.9])
        is_resolved = (_RESOLVED_DIAMETERS[0] < diameters) & (diameters < _RESOLVED_DIAMETERS[1])
        return cls(
            typical_size=compute_quantiles(sizes, confidences / floored**1.5, [0.5])[0],
            size_by_area=median,
            size_spread=high - low,
            foreground=float(weights.mean()),
            offset_confidence=float(np.average(offset_confidence, weights=weights)),
            log_area=math.log(weights.sum() + 10),
            log_count=math.log(np.sum(is_resolved * confidences / floored**2) + 0.05),
        )


class ScaleCandidate(NamedTuple):
    """One magnification at which the network predicts any foreground."""

    factor: int
    features: ScaleFeatures
    interest: list[Plane]
    """For each image, a small map of the foreground, which guides the next finer pass."""

    @property
    def diameter(self) -> float:
        """Of the typical nucleus, in the images' pixels."""
        return math.exp(self.features.typical_size) * self.factor / STRIDE


def list_candidates(images: Sequence[RGB], backend: Backend) -> list[ScaleCandidate]:
    """Return the candidates from the finest to the coarsest."""
    max_length = max(max(image.shape[:2]) for image in images)
    candidates: list[ScaleCandidate] = []
    for factor in _FACTORS:
        if factor == STRIDE or 0.75 * factor <= max_length:
            interest = candidates[0].interest if candidates else None
            if candidate := evaluate_scale(images, factor, backend, interest):
                candidates.insert(0, candidate)
    return candidates


def evaluate_scale(
    images: Sequence[RGB], factor: int, backend: Backend, interest: list[Plane] | None = None
) -> ScaleCandidate | None:
    """Run the network at one magnification, preferably where a coarser pass has ``interest``."""
    windows = SampleWindows.select(images, factor, interest)
    outputs = [maps for maps, _ in predict(windows.images, backend, scale_known=False)]
    foreground = windows.assemble([sigmoid(maps[Output.FOREGROUND]) ** 4 for maps in outputs])
    predictions = np.hstack([maps[:, maps[Output.FOREGROUND] > 0] for maps in outputs])
    if not predictions.size:
        return None
    return ScaleCandidate(factor, ScaleFeatures.from_predictions(predictions), foreground)


def compute_quantiles(
    values: Plane | Values, weights: Plane | Values, fractions: list[float]
) -> list[float]:
    return np.quantile(values, fractions, weights=weights, method="inverted_cdf").tolist()
