"""Turn points and boxes into model-labelled outlines, with a network that is already trained."""

import cv2
import numpy as np
from scipy.spatial import KDTree

from ..nuclei.arrays import Labels, Plane, Values
from .examples import UNKNOWN

_MAX_BACKGROUND_MEMBERSHIP = 0.12
_MIN_BOX_COVERAGE = 0.15


def label_from_points(
    detected: Labels, membership: Plane, points: Values, diameter: float
) -> Labels:
    """Label the detected nuclei that contain a (y, x) point, with that point's index plus 1.

    Points miss some nuclei. So possible nuclei without a point are unknown, as are the surroundings
    of a point without a detection.
    """
    pixels = np.clip(np.rint(points).astype(int), 0, np.subtract(detected.shape, 1))
    owners = detected[tuple(pixels.T)]
    is_near = cv2.dilate((detected > 0).view(np.uint8), np.ones((5, 5), np.uint8)) > 0
    is_unknown = np.where(is_near, detected > 0, membership > _MAX_BACKGROUND_MEMBERSHIP)
    labels = np.where(is_unknown, UNKNOWN, 0).astype(np.int32)
    for y, x in pixels[owners == 0].tolist():
        cv2.circle(labels, (x, y), round(0.7 * diameter), UNKNOWN, -1)
    if len(foreground := np.argwhere(np.isin(detected, owners[owners > 0]))):
        # As a third coordinate, the label separates the points of different nuclei.
        separation = float(sum(detected.shape))
        tree = KDTree(np.column_stack([pixels, owners * separation]))
        queries = np.column_stack([foreground, detected[tuple(foreground.T)] * separation])
        labels[tuple(foreground.T)] = tree.query(queries)[1] + 1
    return labels


def label_from_boxes(detected: Labels, boxes: Values) -> Labels:
    """Make one nucleus of the detections in each cell's (top, left, bottom, right) box.

    There are no nuclei elsewhere. A box with few detected pixels is unknown.
    """
    labels = np.zeros_like(detected)
    for label, (top, left, bottom, right) in enumerate(boxes.astype(int).clip(0), start=1):
        inside = detected[top:bottom, left:right] > 0
        is_covered = inside.mean() > _MIN_BOX_COVERAGE
        labels[top:bottom, left:right] = label * inside if is_covered else UNKNOWN
    return labels
