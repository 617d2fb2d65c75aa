"""Outlines that follow the edges of labelled pixels, as valid GeoJSON geometries."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..compiled import kernel
from ..nuclei.runs import Runs, paint, shifted

Geometry = dict[str, Any]


def outlines(runs: Runs, origin: tuple[int, int] = (0, 0)) -> list[Geometry]:
    """Return one geometry per label, in order of label, with (x, y) counted from ``origin``.

    Pixel (0, 0) is the square from (0, 0) to (1, 1), as in QuPath.
    """
    if not len(runs):
        return []
    runs = shifted(runs, -origin[0], -origin[1])
    _, first_runs, label_indices = np.unique(runs[:, 3], return_index=True, return_inverse=True)
    areas = np.bincount(label_indices, runs[:, 2] - runs[:, 1])
    top, left = runs[:, :2].min(axis=0).tolist()
    canvas = np.zeros((runs[:, 0].max() - top + 3, runs[:, 2].max() - left + 2), np.int32)
    paint(runs, top - 1, left - 1, canvas)

    starts = runs[first_runs, :2] - np.array([top - 1, left - 1], np.int32)
    vertices, ends, ring_areas = _trace_rings(canvas, starts, 4 * len(runs) + len(first_runs))
    vertices += np.array([left - 1, top - 1], np.int32)
    geometries: list[Geometry] = [
        {"type": "Polygon", "coordinates": [vertices[start:end]]}
        for start, end in zip([0, *ends.tolist()], ends.tolist(), strict=False)
    ]
    for index in np.flatnonzero(ring_areas != areas):
        geometries[index] = _merge_runs(runs[label_indices == index])
    return geometries


def region_outline(
    mask: NDArray[np.bool_], step: NDArray[np.float64], origin: tuple[int, int]
) -> Geometry:
    """Return the smooth outline of a mask whose pixels measure ``step`` in (x, y)."""
    import contourpy
    import shapely

    xs, ys = (
        np.r_[0, np.arange(n) + 0.5, n] * size
        for n, size in zip(mask.shape[::-1], step, strict=True)
    )
    tracer = contourpy.contour_generator(xs - origin[1], ys - origin[0], np.pad(mask, 1, "edge"))
    polygons = []
    for points, offsets in zip(*tracer.filled(0.5, 2), strict=True):
        shell, *holes = np.split(points.round(2), offsets[1:-1])
        polygons.append(shapely.Polygon(shell, holes))
    return dict(shapely.MultiPolygon(polygons).simplify(0.6 * step.min()).__geo_interface__)


def _merge_runs(runs: Runs) -> Geometry:
    """Return the union of the runs: slower than tracing, but valid with holes or several parts."""
    import shapely

    boxes = shapely.box(runs[:, 1], runs[:, 0], runs[:, 2], runs[:, 0] + 1)
    return dict(shapely.union_all(boxes).simplify(0).__geo_interface__)


@kernel
def _trace_rings(
    labels: NDArray[np.int32], starts: NDArray[np.int32], max_vertex_count: int
) -> tuple[NDArray[np.int32], NDArray[np.int64], NDArray[np.int64]]:
    """Trace each label's outer boundary clockwise from the top left corner of its first pixel.

    Returns the (x, y) vertices of all rings, each ring's end index, and each ring's area, which is
    −1 for a ring that might touch itself.
    """
    vertices = np.empty((max_vertex_count, 2), np.int32)
    ends, areas = np.empty(len(starts), np.int64), np.zeros(len(starts), np.int64)
    count = 0
    for index in range(len(starts)):
        y, x = int(starts[index, 0]), int(starts[index, 1])
        label, dx, dy, is_self_touching = labels[y, x], 1, 0, False
        vertices[count, 0], vertices[count, 1] = x, y
        count += 1
        while True:
            x, y = x + dx, y + dy
            areas[index] += x * dy
            ahead_left = labels[y + (dy - dx - 1) // 2, x + (dx + dy - 1) // 2] == label
            ahead_right = labels[y + (dy + dx - 1) // 2, x + (dx - dy - 1) // 2] == label
            if ahead_right and not ahead_left:
                continue
            is_self_touching |= ahead_left and not ahead_right
            dx, dy = (dy, -dx) if ahead_right else (-dy, dx)
            vertices[count, 0], vertices[count, 1] = x, y
            count += 1
            if y == starts[index, 0] and x == starts[index, 1]:
                break
        ends[index] = count
        if is_self_touching:
            areas[index] = -1
    return vertices, ends, areas
