"""Convert label images from any tool to int32 labels with one id for each object of a plane."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from ..compiled import kernel
from ..errors import InputError
from .arrays import Indices, Labels
from .runs import Runs, find_runs, paint

SOURCE_LABEL = "source_label"
"""The column with each object's id in the input. It exists only if an id was replaced."""

# Lookup tables are indexed by label, so ids above both this and the pixel count are replaced.
_MAX_RETAINED_ID = 1 << 24
_MAX_LOBE_COUNT = 5
_MAX_MASK_VALUE_COUNT = 16
_MASK_VALUES = 255, 65535
_MAX_LOBE_GAP = 0.5  # In diameters.
_MAX_FRAGMENT_AREA = 0.1  # As a fraction of the typical component's area.


class ConvertedLabels(NamedTuple):
    """An int32 label image with one id for each object of a plane."""

    labels: Labels
    plane_runs: list[Runs]
    source_ids: NDArray[np.integer] | None
    """The input's id for each label, if any id was replaced."""


def convert_labels(values: ArrayLike, shape: tuple[int, ...]) -> ConvertedLabels:
    """Return a copy of ``values`` with ``shape``, in which separate objects have separate ids.

    The largest object with an id retains it, and the others get ids above the maximum. The objects
    of a binary mask are numbered from 1. An id may recur in other planes, as in 3D or tracked
    labels, unless each plane was numbered independently.
    """
    labels, source_ids = compact_labels(values, shape)
    max_label = int(labels.max())
    planes = labels.reshape(-1, *shape[-2:])
    plane_runs = [find_runs(plane) for plane in planes]
    is_binary = all((runs[:, 3] == max_label).all() for runs in plane_runs)
    is_mask = is_binary and (max_label in _MASK_VALUES or np.asarray(values).dtype == bool)
    plane_objects = [_find_objects(*pair, is_mask) for pair in zip(planes, plane_runs, strict=True)]
    reused = [_find_reused_ids(*pair) for pair in zip(plane_runs, plane_objects, strict=True)]
    if _is_numbered_by_plane(planes, plane_runs):
        is_seen = np.zeros(max_label + 1, bool)
        for runs, selected in zip(plane_runs, reused, strict=True):
            selected |= is_seen[runs[:, 3]]
            is_seen[runs[:, 3]] = True
    if not any(selected.any() for selected in reused):
        return ConvertedLabels(labels, plane_runs, source_ids)

    # For each output label, the label that it replaces.
    replaced = [np.arange(1 if is_binary else max_label + 1)]
    for plane, runs, objects, selected in zip(
        planes, plane_runs, plane_objects, reused, strict=True
    ):
        indices = np.flatnonzero(selected | is_binary)
        _, first_runs, offsets = np.unique(objects[indices], return_index=True, return_inverse=True)
        next_label = sum(map(len, replaced))
        replaced.append(runs[indices[first_runs], 3])
        runs[indices, 3] = next_label + offsets
        paint(runs[indices], 0, 0, plane)
    lookup = np.concatenate(replaced)
    source_ids = lookup if source_ids is None else source_ids[lookup]
    return ConvertedLabels(labels, plane_runs, None if is_binary else source_ids)


def compact_labels(
    values: ArrayLike, shape: tuple[int, ...]
) -> tuple[Labels, NDArray[np.integer] | None]:
    """Validate labels, and return an int32 copy.

    Ids that are too large to index with are numbered from 1, and returned by their new label.
    """
    labels = reshape_to_image(values, "labels", shape)
    requirement = "labels must be whole numbers, 0 outside nuclei and positive inside"
    if labels.dtype.kind not in "buif":
        raise InputError(f"{requirement}, got dtype {labels.dtype}.")
    if labels.dtype.kind == "f":
        labels = np.where(np.isnan(labels), 0, labels)
        is_invalid = (labels != np.trunc(labels)) | (np.abs(labels) >= np.float64(2**64))
        if is_invalid.any():
            raise InputError(f"{requirement}, got {labels[is_invalid][0]:g}.")
    if (min_id := labels.min()) < 0:
        raise InputError(f"{requirement}, got {min_id:g}.")
    max_id = int(labels.max())
    if max_id <= max(_MAX_RETAINED_ID, labels.size):
        return np.array(labels, np.int32, order="C"), None
    ids = labels.astype(np.int64 if max_id < 2**63 else np.uint64)
    source_ids = np.union1d(ids, np.zeros(1, ids.dtype))
    return np.searchsorted(source_ids, ids).astype(np.int32, order="C"), source_ids


def reshape_to_image(values: ArrayLike, name: str, shape: tuple[int, ...]) -> NDArray[Any]:
    """Return the parameter ``name`` with ``shape``, from which only singleton axes may differ."""
    array = np.asarray(values)
    if array.squeeze().shape != tuple(length for length in shape if length != 1):
        raise InputError(f"{name} must have the image's shape {shape}, got {array.shape}.")
    return array.reshape(shape)


def copy_source_labels(table: pd.DataFrame, previous: pd.DataFrame) -> pd.DataFrame:
    """Give a remeasured ``table`` the `SOURCE_LABEL` of ``previous``, with 0 for new labels."""
    if SOURCE_LABEL not in previous:
        return table
    source_ids = previous.groupby("label")[SOURCE_LABEL].first()
    column = source_ids.reindex(table["label"], fill_value=0).to_numpy()
    return table.assign(**{SOURCE_LABEL: column})


def _find_objects(labels: Labels, runs: Runs, is_mask: bool) -> Indices:
    """Return each run's object index: its connected component, joined with those of its lobes."""
    components, first_runs = _label_components(runs)
    ids = pd.Index(runs[first_runs, 3])
    if is_mask or ids.is_unique:
        return components
    areas = np.bincount(components, runs[:, 2] - runs[:, 1])
    # Weighting by area makes the median insensitive to specks.
    typical_area = float(np.quantile(areas, 0.5, weights=areas, method="inverted_cdf"))
    objects = _join_lobes(labels, runs, components, ids, areas, typical_area)

    # In a binary or class mask, neighbours with one value are separate nuclei and not lobes.
    id_count, is_whole = ids.nunique(), areas > _MAX_FRAGMENT_AREA * typical_area
    is_reused = len(np.unique(objects[is_whole])) >= 2 * id_count
    is_crowded = is_whole.sum() > _MAX_LOBE_COUNT * id_count
    if id_count <= _MAX_MASK_VALUE_COUNT and (is_reused or is_crowded):
        return components
    return objects[components]


def _join_lobes(
    labels: Labels,
    runs: Runs,
    components: Indices,
    ids: pd.Index[int],
    areas: NDArray[Any],
    typical_area: float,
) -> Indices:
    """Return each component's object index. Nearby components with one id are one object."""
    import shapely
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    def compute_max_gap(area: NDArray[Any]) -> NDArray[Any]:
        return _MAX_LOBE_GAP * np.sqrt(4 / np.pi * np.maximum(area, typical_area))

    # Each component that shares its id becomes a line through the end pixels of its runs.
    selected = np.flatnonzero(ids.duplicated(keep=False)[components])
    selected = selected[np.argsort(components[selected], kind="stable")]
    ends = (runs[selected][:, [0, 1, 0, 2]] - (0, 0, 0, 1)).reshape(-1, 2)
    lines = np.full(len(ids), None)
    shapely.linestrings(ends, indices=components[selected].repeat(2), out=lines)

    margins = (2 * compute_max_gap(2 * areas) + 1)[:, None] * (-1, -1, 1, 1)
    pairs = shapely.STRtree(lines).query(shapely.box(*(shapely.bounds(lines) + margins).T))
    pair_ids = ids.to_numpy()[pairs]
    pairs = pairs[:, (pair_ids[0] == pair_ids[1]) & (pairs[0] != pairs[1])]
    bridges = shapely.shortest_line(*lines[pairs])
    midpoints = shapely.get_coordinates(bridges).reshape(-1, 2, 2).mean(axis=1)
    # The gap may be twice as wide to a fragment, or where another nucleus covers it.
    is_covered = labels[*np.rint(midpoints).astype(np.intp).T] != 0
    is_fragment = areas[pairs].min(axis=0) <= _MAX_FRAGMENT_AREA * typical_area
    max_gaps = compute_max_gap(areas[pairs].sum(axis=0)) * (1 + (is_covered | is_fragment))
    edges = pairs[:, shapely.length(bridges) - 1 <= max_gaps]
    graph = coo_array((np.ones(edges.shape[1]), tuple(edges)), shape=(len(ids), len(ids)))
    return connected_components(graph, directed=False)[1]


def _find_reused_ids(runs: Runs, objects: Indices) -> NDArray[np.bool_]:
    """Return whether each run's object shares its id with a larger object."""
    areas = np.bincount(objects, runs[:, 2] - runs[:, 1])
    ids = np.empty(len(areas), np.int32)
    ids[objects] = runs[:, 3]
    order = np.argsort(-areas, kind="stable")
    is_reused = np.empty(len(areas), bool)
    is_reused[order] = pd.Index(ids[order]).duplicated()
    return is_reused[objects]


def _is_numbered_by_plane(planes: Labels, plane_runs: list[Runs]) -> bool:
    """Return whether most ids that occur in two adjacent planes have no pixel in common there."""
    shared_count = overlapping_count = 0
    for index in range(1, len(planes)):
        shared_ids = np.intersect1d(plane_runs[index - 1][:, 3], plane_runs[index][:, 3])
        if len(shared_ids):
            overlap = planes[index] * (planes[index] == planes[index - 1])
            shared_count += len(shared_ids)
            overlapping_count += len(np.unique(find_runs(overlap)[:, 3]))
    return 2 * overlapping_count < shared_count


@kernel
def _label_components(runs: Runs) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return each run's 8-connected component index, and each component's first run.

    Union-find on runs takes a small fraction of the time and memory of labelling the pixels.
    """
    parents, first_above = np.empty(len(runs), np.intp), 0
    for index in range(len(runs)):
        parents[index] = root = index
        row_above, start, stop = runs[index, 0] - 1, runs[index, 1], runs[index, 2]
        while (runs[first_above, 0], runs[first_above, 2]) < (row_above, start):
            first_above += 1
        above = first_above
        while runs[above, 0] == row_above and runs[above, 1] <= stop:
            if runs[above, 3] == runs[index, 3]:
                other = above
                while parents[other] != other:
                    parents[other] = parents[parents[other]]
                    other = parents[other]
                parents[max(root, other)] = min(root, other)
                root = min(root, other)
            above += 1
    first_runs, count = np.empty(len(runs), np.intp), 0
    for index in range(len(runs)):  # A parent precedes its child, so it is already renumbered.
        if parents[index] == index:
            first_runs[count], parents[index] = index, count
            count += 1
        else:
            parents[index] = parents[parents[index]]
    return parents, first_runs[:count]
