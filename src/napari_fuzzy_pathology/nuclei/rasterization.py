"""Rasterize nuclei that were found at the network's scale onto the image's own pixels."""

import cv2
import numpy as np

from ..compiled import kernel
from ..models.nucleus_io import STRIDE
from ..threads import side_by_side
from .arrays import Labels, Plane, Values
from .instances import Instances
from .votes import EDGE_LOGIT, sigmoid

_FEW_PIXELS = 200_000


def rasterize_instances(
    instances: Instances, memberships: Values, factor: int, shape: tuple[int, ...]
) -> tuple[Labels, Plane]:
    """Return labels and each pixel's membership.

    A pixel's membership is that of the foreground times that of its cluster, shifted so that the
    mean over a nucleus is the nucleus's own.
    """
    zoom = STRIDE / factor
    rows, columns = (
        np.clip((np.arange(length) + 0.5) * zoom - 0.5, 0, small - 1).astype(np.float32)
        for length, small in zip(shape[:2], instances.labels.shape, strict=True)
    )

    def interpolate(plane: Plane) -> Plane:
        """Make outlines smooth, and finer than the network's pixels."""
        return np.asarray(cv2.resize(plane, None, fx=1 / zoom, fy=1 / zoom), np.float32)

    def compute_membership() -> Plane:
        small = sigmoid(instances.logits)
        np.multiply(small, instances.vote_membership, out=small, where=instances.labels > 0)
        return np.ascontiguousarray(interpolate(small)[: shape[0], : shape[1]])

    labels = np.zeros(shape[:2], np.int32)
    _, membership = side_by_side(
        lambda: _upsample_labels(
            instances.labels, interpolate(instances.logits), rows, columns, labels
        ),
        compute_membership,
        worthwhile=labels.size > _FEW_PIXELS,
    )
    _shift_means(labels, membership, memberships)
    return labels, membership


@kernel
def _upsample_labels(
    small: Labels, logits: Plane, rows: Plane, columns: Plane, labels: Labels
) -> None:
    """Give each pixel of the foreground the label with most weight among the four round it."""
    for row in range(len(rows)):
        y = int(rows[row])
        below, down = min(y + 1, small.shape[0] - 1), rows[row] - np.float32(y)
        for column in range(len(columns)):
            if not logits[row, column] > EDGE_LOGIT:
                continue
            x = np.uint32(columns[column])
            next_x = np.uint32(min(x + 1, small.shape[1] - 1))
            corners = small[y, x], small[y, next_x], small[below, x], small[below, next_x]
            if corners[0] == corners[1] == corners[2] == corners[3]:
                labels[row, column] = corners[0]
                continue
            right = columns[column] - np.float32(x)
            up, left = np.float32(1) - down, np.float32(1) - right
            weights, max_weight = (up * left, up * right, down * left, down * right), 0.0
            for label in corners:
                weight = 0.0
                for corner in range(4):
                    weight += weights[corner] * (corners[corner] == label)
                if label and weight > max_weight:
                    labels[row, column], max_weight = label, weight


def _shift_means(labels: Labels, membership: Plane, target: Values) -> None:
    """Shrink each nucleus's memberships toward 0 or toward 1, until their mean is the target."""
    sums, areas = np.zeros((2, len(target)))
    _add_up(labels.ravel(), membership.ravel(), sums, areas)
    means = sums / areas.clip(1)
    lower = target <= means
    slopes = np.where(lower, target, 1 - target) / np.where(lower, means, 1 - means).clip(1e-9)
    _rescale(labels.ravel(), membership.ravel(), slopes, np.where(lower, 0, 1 - slopes))


@kernel
def _add_up(labels: Labels, values: Plane, sums: Values, areas: Values) -> None:
    for i in range(len(labels)):
        if labels[i]:
            sums[labels[i]] += values[i]
            areas[labels[i]] += 1


@kernel
def _rescale(labels: Labels, values: Plane, slopes: Values, floors: Values) -> None:
    for i in range(len(labels)):
        if labels[i]:
            values[i] = floors[labels[i]] + slopes[labels[i]] * values[i]
