"""Find the area of each region and the nuclei in it, for polygons, tissue maps and tissue masks."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray

from ..errors import InputError
from ..image.stack import SINGLE_PLANE, Stack
from ..image.tissue import Tissue
from ..image.units import PixelSize
from ..nuclei.result import Nuclei, planes_of
from ..tissue.heatmaps import Heatmap
from ..tissue.tissue_map import TissueMap
from .areas import Annotation, Regions, parse_polygons, read_annotations
from .names import make_unique

Grouping = Literal["region", "class"]
Points = NDArray[np.float64]

_DEFAULT_NAME = "region"
_MAX_MAP_PIXELS = 8_000_000
# Gives a nucleus on the border of two regions to exactly one of them.
_TIE_BREAK_OFFSET = 1e-6, 2e-6


class RegionMembers(NamedTuple):
    """One region in one plane."""

    name: str
    pixel_area: float
    rows: NDArray[np.intp]
    """The indices of the nuclei whose centre is inside."""
    extra_columns: dict[str, Any]


class RegionSource(NamedTuple):
    """Regions of any kind, behind one function from a plane index and (y, x) points to members."""

    find_members: Callable[[int, Points], list[RegionMembers]]
    stack: Stack
    pixel_size: PixelSize | None = None

    def iter_members(self, nuclei: Nuclei | None) -> Iterator[tuple[int, RegionMembers]]:
        """Yield each plane's index with each of its regions. Rows index the table of ``nuclei``."""
        points = nuclei.table[["y", "x"]].to_numpy() if nuclei else np.empty((0, 2))
        planes = planes_of(nuclei.table) if nuclei else np.empty(0, np.intp)
        for plane in range(self.stack.size):
            rows = np.flatnonzero(planes == plane)
            for region in self.find_members(plane, points[rows]):
                yield plane, region._replace(rows=rows[region.rows])


def resolve_regions(regions: Regions, nuclei: Nuclei | None, by: Grouping) -> RegionSource:
    """Validate the arguments of `measure_regions`, and read any file."""
    if by not in ("region", "class"):
        raise InputError(f"by must be 'region' or 'class', got {by!r}.")
    if isinstance(regions, Heatmap | TissueMap):
        tissue_map = regions if isinstance(regions, TissueMap) else TissueMap(regions)
        tiles = tissue_map.heatmap.tiles
        _check_shape(tiles.stack.shape + tiles.image_shape, nuclei)
        return RegionSource(partial(_find_in_map, tissue_map), tiles.stack, tiles.pixel_size)
    if isinstance(regions, Tissue):
        _check_shape(regions.image_shape, nuclei)
        find = partial(
            _find_in_labels, regions.mask.view(np.uint8), ["tissue"], regions.image_shape
        )
        return RegionSource(lambda _, points: find(points), SINGLE_PLANE, regions.pixel_size)
    if isinstance(regions, str | os.PathLike):
        annotations = read_annotations(regions, nuclei.origin if nuclei else (0, 0))
    elif isinstance(regions, Mapping) and regions:
        annotations = parse_polygons(regions)
    else:
        raise InputError(
            "regions must be a non-empty dict of polygons, a GeoJSON path, a TissueMap or a "
            f"Tissue, got a {type(regions).__name__}."
        )
    stack = nuclei.stack if nuclei else SINGLE_PLANE
    image_shape = nuclei.labels.shape[-2:] if nuclei else None
    by_plane = _group_by_plane(annotations, stack)
    if by == "class":
        by_plane = [_merge_classes(plane_annotations) for plane_annotations in by_plane]
    return RegionSource(
        lambda plane, points: _find_in_annotations(by_plane[plane], image_shape, points), stack
    )


def _check_shape(shape: tuple[int, ...], nuclei: Nuclei | None) -> None:
    if nuclei and shape != tuple(nuclei.labels.shape):
        raise InputError(
            f"regions and nuclei must come from the same image, got shapes {shape} and "
            f"{tuple(nuclei.labels.shape)}."
        )


def _group_by_plane(annotations: list[Annotation], stack: Stack) -> list[list[Annotation]]:
    """Return each plane's annotations. An image of one plane gets all, whatever their z and t."""
    if not stack.axes or annotations[0].plane is None:
        return [annotations] * stack.size
    groups = defaultdict(list)
    for annotation in annotations:
        groups[annotation.plane].append(annotation)
    axes, shape, _ = stack.as_z_and_t
    positions = (dict(zip(axes, index, strict=True)) for index in np.ndindex(shape))
    by_plane = [groups[position.get("Z", 0), position.get("T", 0)] for position in positions]
    if not any(by_plane):
        raise InputError(
            f"The regions lie on planes such as (z, t) = {annotations[0].plane}, outside the "
            f"stack with axes {axes} and shape {shape}."
        )
    return by_plane


def _merge_classes(annotations: list[Annotation]) -> list[Annotation]:
    """Return the union of each class. Annotations without a class are grouped by name."""
    groups = defaultdict(list)
    for annotation in annotations:
        groups[annotation.class_name or annotation.name].append(annotation.geometry)
    return [Annotation(shapely.union_all(group), name) for name, group in groups.items()]


def _make_names(annotations: list[Annotation]) -> list[str]:
    """Return unique names. An explicit name takes precedence over a class with the same text."""
    names = np.array([a.name or a.class_name or _DEFAULT_NAME for a in annotations], object)
    order = np.argsort([not annotation.name for annotation in annotations], kind="stable")
    names[order] = make_unique(names[order].tolist())
    return names.tolist()


def _find_in_annotations(
    annotations: list[Annotation], image_shape: tuple[int, ...] | None, points: Points
) -> list[RegionMembers]:
    if not annotations:
        return []
    geometries = clipped = np.array([annotation.geometry for annotation in annotations])
    if image_shape:  # Area beyond the image would lower the densities.
        clipped = shapely.intersection(
            geometries, shapely.box(-0.5, -0.5, *np.add(image_shape, -0.5))
        )
    shapely.prepare(geometries)
    points = points + _TIE_BREAK_OFFSET
    candidate_rows = _iter_candidates(points, np.nan_to_num(shapely.bounds(geometries)))
    members = []
    for annotation, name, area, rows in zip(
        annotations, _make_names(annotations), shapely.area(clipped), candidate_rows, strict=True
    ):
        is_inside = shapely.contains_xy(annotation.geometry, points[rows, 0], points[rows, 1])
        columns = {"class": annotation.class_name or None, "missing": annotation.is_missing}
        known_columns = {key: value for key, value in columns.items() if value is not None}
        members.append(RegionMembers(name, area, rows[is_inside], known_columns))
    return members


def _iter_candidates(points: Points, boxes: NDArray[np.float64]) -> Iterator[NDArray[np.intp]]:
    """Yield a superset of the points in each (top, left, bottom, right) box, without a full scan.

    The points are sorted by horizontal band and then by x, so a box is one slice of each band.
    """
    extent = points.max(initial=0) + 1
    boxes = boxes.clip(0, extent)
    band_height = max(float(np.median(boxes[:, 2] - boxes[:, 0])) / 4, extent / 1024)
    keys = np.floor(points[:, 0] / band_height) * 2 * extent + points[:, 1]
    order = np.argsort(keys)
    keys = keys[order]
    for top, left, bottom, right in boxes:
        bands = np.arange(np.floor(top / band_height), np.floor(bottom / band_height) + 1)
        ranges = np.searchsorted(keys, bands[:, None] * 2 * extent + (left - 0.5, right + 0.5))
        yield np.concatenate([order[start:stop] for start, stop in ranges.tolist()])


def _find_in_map(tissue_map: TissueMap, plane: int, points: Points) -> list[RegionMembers]:
    shape, class_count = tissue_map.smooth_shape(_MAX_MAP_PIXELS), len(tissue_map.classes)
    labels = tissue_map.labels_at(shape, plane)
    is_uncertain = tissue_map.verdicts_at(shape, plane) == class_count + 1
    pixel_counts = np.maximum(_count_pixels(labels, class_count), 1)
    uncertain_fractions = _count_pixels(labels[is_uncertain], class_count) / pixel_counts
    image_shape = tissue_map.heatmap.tiles.image_shape
    members = _find_in_labels(labels, tissue_map.classes, image_shape, points)
    return [
        region._replace(extra_columns={"uncertain_share": fraction})
        for region, fraction in zip(members, uncertain_fractions, strict=True)
    ]


def _find_in_labels(
    labels: NDArray[np.uint8], names: list[str], image_shape: tuple[int, int], points: Points
) -> list[RegionMembers]:
    """``labels`` covers the whole image at any resolution, and has 1 for the first of ``names``."""
    step = np.divide(image_shape, labels.shape)
    indices = np.minimum(((points + 0.5) / step).astype(np.intp), np.subtract(labels.shape, 1))
    point_labels, areas = labels[*indices.T], _count_pixels(labels, len(names)) * step.prod()
    return [
        RegionMembers(name, areas[index], np.flatnonzero(point_labels == index + 1), {})
        for index, name in enumerate(make_unique(names))
    ]


def _count_pixels(labels: NDArray[np.uint8], class_count: int) -> NDArray[np.intp]:
    return np.bincount(labels.ravel(), minlength=class_count + 1)[1:]
