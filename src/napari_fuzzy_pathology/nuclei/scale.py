"""Estimate the diameter of an image's nuclei."""

import math
from collections.abc import Sequence

import numpy as np

from ..image.image import Image
from ..image.region import Region
from ..image.rgb import RGB
from ..image.sampling import sample
from ..image.units import PixelSize
from ..models.backends.base import Backend
from ..models.nucleus_inference import get_backend, predict
from ..models.nucleus_io import STRIDE
from ..models.nucleus_network import NucleusNetwork
from ..progress import Progress, silent
from ..threads import map_on_cores
from .arrays import Plane, Values
from .instances import Instances
from .resampling import compute_resampling_factor
from .sample_windows import SampleWindows
from .scale_candidates import ScaleCandidate, compute_quantiles, evaluate_scale, list_candidates

MAX_SCALE_ERROR = math.log(1.6)
"""The network tolerates nuclei that are this much larger or smaller than it was told."""
DEFAULT_DIAMETER = 20.0

_TYPICAL_MICROMETRES = 6.0
_MICROMETRE_RANGE = 3.0, 22.0  # From a mouse's lymphocytes to flat cells in culture.
_PLAUSIBLE_PIXEL_SIZES = 0.03, 2.0
_MIN_NUCLEUS_COUNT, _MIN_REFUTING_COUNT = 3, 12
_MIN_CONFIDENCE = 0.6
_NOISE_DIAMETER = 3  # In pixels. Anything smaller is the camera's noise.
_PATCH_COUNT = 24
_QUANTILES = [0.3, 0.4, 0.5, 0.6, 0.7]  # Their mean is more stable than the median.


def read_patches(
    stain: Image, area: Region, progress: Progress = silent, count: int = _PATCH_COUNT
) -> list[RGB]:
    """Return the images that the diameter of a plane's nuclei is estimated from."""
    patches = sample(stain, area, count, progress=progress)
    return map_on_cores(stain.read, [patch.window for patch in patches])


def estimate_diameter(
    images: Sequence[RGB],
    network: NucleusNetwork,
    device: str,
    expected: float | None = None,
    pixel_size: PixelSize | None = None,
) -> float:
    """Return the diameter of the typical nucleus, in pixels.

    One pass suffices if the nuclei have about the ``expected`` size. Otherwise, they are measured
    at the first candidate scale at which the network finds a confident one. A plausible
    ``pixel_size`` gives the default of ``expected``, and bounds the result unless many confident
    nuclei refute it.
    """
    backend, low, high = get_backend(network, device), 0.0, math.inf
    if typical := compute_typical_diameter(pixel_size):
        low, high = (typical * size / _TYPICAL_MICROMETRES for size in _MICROMETRE_RANGE)
    expected, correction = expected or typical, network.calibration.diameter_factor
    if expected and (first := evaluate_scale(images, compute_resampling_factor(expected), backend)):
        agrees = abs(math.log(first.diameter / expected)) < MAX_SCALE_ERROR
        if agrees and first.features.log_count > math.log(_MIN_NUCLEUS_COUNT):
            return round(min(max(first.diameter * correction, low), high), 1)
    candidates = list_candidates(images, backend)
    # A candidate outside the bounds shows the parts of nuclei, or groups of them.
    plausible = [each for each in candidates if low <= each.diameter <= high] or candidates
    for candidate in _rank_candidates(plausible, network.calibration.scale):
        factor = compute_resampling_factor(candidate.diameter)
        windows = SampleWindows.select(images, factor, candidate.interest)
        diameter, count = _measure_diameter(windows.images, backend, network.calibration.membership)
        if (diameter := diameter * factor / STRIDE * correction) > _NOISE_DIAMETER:
            # Many confident nuclei of another size show that the stated pixel size is wrong.
            is_refuted = count >= _MIN_REFUTING_COUNT
            return round(diameter if is_refuted else min(max(diameter, low), high), 1)
    return expected or DEFAULT_DIAMETER


def _measure_diameter(
    images: Sequence[RGB], backend: Backend, calibration: Plane
) -> tuple[float, int]:
    """Return the typical diameter in the network's pixels, and the count of confident nuclei."""
    tiles = [Instances.from_maps(maps) for maps, _ in predict(images, backend, scale_known=True)]
    confidences = np.hstack([tile.compute_confidences(calibration) for tile in tiles])
    if not (count := int(np.count_nonzero(confidences > _MIN_CONFIDENCE))):
        return 0, 0
    sizes = np.log(np.hstack([tile.predicted_diameters for tile in tiles]))
    weights = confidences**2 * np.hstack([tile.visible_fractions for tile in tiles])
    return math.exp(np.mean(compute_quantiles(sizes, weights, _QUANTILES))), count


def _rank_candidates(candidates: list[ScaleCandidate], calibration: Plane) -> list[ScaleCandidate]:
    """Return the most credible candidate, followed by the finer ones."""
    best = 0
    while (
        best + 1 < len(candidates) and join_features(*candidates[best : best + 2]) @ calibration > 0
    ):
        best += 1
    return candidates[best::-1]


def join_features(finer: ScaleCandidate, coarser: ScaleCandidate) -> Values:
    """Return the features that tell whether ``finer`` shows only the parts of larger nuclei."""
    return np.array([1, *finer.features, *coarser.features])


def compute_typical_diameter(pixel_size: PixelSize | None) -> float | None:
    """Return a typical nucleus's diameter in pixels, or None for an implausible ``pixel_size``."""
    side = math.sqrt(math.prod(pixel_size or [0]))
    is_plausible = _PLAUSIBLE_PIXEL_SIZES[0] <= side <= _PLAUSIBLE_PIXEL_SIZES[1]
    return _TYPICAL_MICROMETRES / side if is_plausible else None
