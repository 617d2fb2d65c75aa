"""The per-pixel training targets of a nucleus network."""

from enum import IntEnum

import cv2
import numpy as np

from ..compiled import kernel
from ..models.nucleus_io import UNIT_DIAMETER, Maps
from ..nuclei.arrays import Labels, Plane, Values

# Calibration can reject a false nucleus, but cannot recover a missed one. Weighting only the
# centres raises recall without moving the outlines.
_CENTRE_WEIGHT = 1.5


class Target(IntEnum):
    """The channels that the loss compares predictions with, and their weights."""

    COVERAGE = 0
    """The fraction of the pixel that nuclei cover."""
    OFFSET_Y = 1
    OFFSET_X = 2
    DEPTH = 3
    SIZE = 4
    WEIGHT = 5
    """0 where the truth is unknown. Small nuclei weigh more, since each counts as one."""
    SHAPE_WEIGHT = 6
    """The weight inside nuclei whose size can be outlined, and 0 elsewhere."""


def compute_targets(labels: Labels, coverage: Plane, diameters: Values) -> Maps:
    """Return the channels of `Target`. ``diameters`` are those of the uncropped nuclei."""
    cross = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
    interior = cv2.morphologyEx(labels.astype(np.float32), cv2.MORPH_GRADIENT, cross) == 0
    distance = cv2.distanceTransform((interior & (labels > 0)).view(np.uint8), cv2.DIST_L2, 3)
    depth = np.minimum(np.asarray(distance, np.float32), max(labels.shape)) + np.float32(0.5)
    targets = np.zeros((len(Target), *labels.shape), np.float32)
    targets[Target.COVERAGE], targets[Target.WEIGHT] = coverage, labels == 0
    _fill_nucleus_targets(labels, depth, np.maximum(diameters, 0.5) / UNIT_DIAMETER, targets)
    return targets


@kernel
def _fill_nucleus_targets(labels: Labels, depth: Plane, sizes: Values, targets: Maps) -> None:
    sums, max_depths = np.zeros((len(sizes), 3)), np.zeros(len(sizes))
    for (y, x), label in np.ndenumerate(labels):
        if label > 0:
            sums[label, 0] += 1
            sums[label, 1] += y
            sums[label, 2] += x
            max_depths[label] = max(max_depths[label], depth[y, x])
    for (y, x), label in np.ndenumerate(labels):
        if label > 0:
            size, area = sizes[label], sums[label, 0]
            weight = min(max(1 / size, 0.4), 2.5)
            targets[Target.OFFSET_Y.value, y, x] = (sums[label, 1] / area - y) / UNIT_DIAMETER
            targets[Target.OFFSET_X.value, y, x] = (sums[label, 2] / area - x) / UNIT_DIAMETER
            targets[Target.DEPTH.value, y, x] = relative_depth = depth[y, x] / max_depths[label]
            targets[Target.SIZE.value, y, x] = np.log(size)
            centre_weight = 1 + _CENTRE_WEIGHT * relative_depth**2
            targets[Target.WEIGHT.value, y, x] = max(np.sqrt(weight), 1) * centre_weight
            targets[Target.SHAPE_WEIGHT.value, y, x] = weight if 0.25 < size < 4 else 0
