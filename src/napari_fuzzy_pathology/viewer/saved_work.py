"""Convert between an image's layers and the `Results` that are saved and opened."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from napari.layers import Image as ImageLayer
from napari.layers import Labels, Layer, Shapes

import napari_fuzzy_pathology as fp

from ..errors import InputError
from ..palette import OUTLINE
from ..pipeline.contents import Clusters, Results
from ..pipeline.opening import list_result_directories
from ..progress import Progress, part_of, silent
from .annotations import (
    CLOSED_SHAPE_TYPES,
    add_strokes_layer,
    extract_regions,
    find_strokes_layer,
    get_class_names,
    resample_strokes,
)
from .geometry import to_world
from .image_layers import create_layer_data, get_image_link
from .model import LayerModel, compute_checksum, get_layer_result, get_link
from .nucleus_layers import NucleiSnapshot, find_patch_layer
from .overlays import create_clusters_spec, show_heatmap, show_nuclei
from .source_images import get_image

_CHECKPOINT_KEY, _REGIONS_KEY = "fuzzy_pathology_work", "fuzzy_pathology_regions"


@dataclass(eq=False)
class _Checkpoint:
    """The results that an image's layers were last opened from or saved as, and their state."""

    results: Results
    state: list[object]

    def __deepcopy__(self, memo: object) -> None:
        return None  # A duplicate layer must not be saved over the original's results.


def get_opened_results(source: Layer) -> Results | None:
    checkpoint: _Checkpoint | None = source.metadata.get(_CHECKPOINT_KEY)
    return checkpoint.results if checkpoint else None


def has_unsaved_work(model: LayerModel, source: ImageLayer) -> bool:
    checkpoint: _Checkpoint | None = source.metadata.get(_CHECKPOINT_KEY)
    return checkpoint is None or checkpoint.state != _capture_state(model, source)


def open_first_results(directory: Path, progress: Progress = silent) -> Results:
    """Open saved work, or the results of a run's first input."""
    return fp.open_results(list_result_directories(directory)[0], progress=progress)


def show_results(model: LayerModel, results: Results) -> list[Layer]:
    """Add layers for the image and for every result, and return them."""
    if (image := results.image) is None:
        raise InputError(
            f"The image {results.name} is no longer where it was: put it back, or beside the "
            "folder of its results."
        )
    viewer, previous_layers = model.viewer, list(model.viewer.layers)
    for data in create_layer_data(image, results.name, results.source, results.scene):
        viewer.add_layer(source := Layer.create(*data))
    if clusters := results.clusters:
        spec = create_clusters_spec(clusters.labels, clusters.count)
        model.show_result(source, "segment", clusters, [spec])[0].visible = not results.nuclei
    if results.heatmap:
        show_heatmap(model, source, results.heatmap)
    if results.strokes is not None:
        add_strokes_layer(viewer, source, results.strokes.copy(), image.shape, results.stroke_names)
    if results.regions:
        _add_regions(model, source, results.regions)
    if results.nuclei:
        layer = show_nuclei(model, source, results.nuclei)
        model.update_link(layer, has_edits=not _has_unedited_nuclei(results))
    source.metadata[_CHECKPOINT_KEY] = _Checkpoint(results, _capture_state(model, source))
    return [layer for layer in viewer.layers if layer not in previous_layers]


def prepare_save(
    model: LayerModel, source: ImageLayer, directory: Path, nuclei_layer: Labels | None = None
) -> tuple[Callable[[Progress], Results], Callable[[Results], str]]:
    """Return a background function that saves the layers of ``source``, and its result handler.

    ``nuclei_layer`` selects one of several layers of nuclei. By default, it is the topmost.
    """
    image, strokes = get_image(model, source), find_strokes_layer(model.viewer, source)
    layer = nuclei_layer or next(reversed(_list_nucleus_layers(model, source)), None)
    snapshot = None if layer is None else NucleiSnapshot(model, layer)
    clusters = model.get_result("segment", source)
    if isinstance(clusters, fp.Segmentation):
        clusters = Clusters(clusters.labels, len(clusters.centers))
    shape, link = image.stack.shape + image.shape, get_image_link(source)
    path, scene = (link.path, link.scene) if link else (None, None)
    results = replace(
        get_opened_results(source) or Results(name=source.name, source=path, scene=scene),
        image=image,
        clusters=clusters,
        heatmap=model.get_result("heatmap", source),
        strokes=None if strokes is None else resample_strokes(strokes, source, shape),
        stroke_names=() if strokes is None else get_class_names(strokes),
        regions=_collect_regions(model, source),
    )
    state = _capture_state(model, source)

    def save(progress: Progress) -> Results:
        measured = snapshot.measure_edits(part_of(progress, 0, 0.1)) if snapshot else None
        # Archive the saved corrections if the nuclei were detected again or their layer closed.
        old = results.nuclei
        is_replaced = bool(old and not (measured and measured.model is old.model))
        updated, report = replace(results, nuclei=measured), part_of(progress, 0.1, 1)
        return fp.save_work(directory, updated, keep_earlier=is_replaced, progress=report)

    def on_result(saved: Results) -> str:
        is_unchanged = state == _capture_state(model, source)
        if snapshot and saved.nuclei:
            snapshot.update_layer(saved.nuclei)
        current = _capture_state(model, source) if is_unchanged else state
        source.metadata[_CHECKPOINT_KEY] = _Checkpoint(saved, current)
        message = f"Saved the work in {(saved.folder or directory).name}."
        if saved.baseline and (archive := saved.baseline.conflict_archive):
            message += f" Someone else had saved there too: their work is in {archive.name}."
        return message

    return save, on_result


def close_results(model: LayerModel, source: ImageLayer) -> None:
    """Remove an image's layers, with their annotations and results. Archived results remain."""
    layers = [
        find_strokes_layer(model.viewer, source),
        *_list_shapes(model, source, opened_only=True),
    ]
    for layer in reversed(model.viewer.layers):
        link = get_link(layer)
        is_current_result = link and not link.is_archived and model.get_source(layer) is source
        if is_current_result or _get_image_key(layer) is _get_image_key(source):
            layers.append(layer)
    for layer in dict.fromkeys(filter(None, layers)):
        model.viewer.layers.remove(layer)


def _has_unedited_nuclei(results: Results) -> bool:
    if not ((baseline := results.baseline) and baseline.results.nuclei is results.nuclei):
        return False
    return not (baseline.revision and "nuclei" in baseline.revision.parts)


def _get_image_key(layer: Layer) -> object:
    link = get_image_link(layer) if isinstance(layer, ImageLayer) else None
    return link.image if link else layer


def _list_nucleus_layers(model: LayerModel, source: Layer) -> list[Labels]:
    linked = (layer for layer in model.viewer.layers if model.get_source(layer) is source)
    return [layer for layer in linked if get_layer_result(layer, fp.Nuclei)]


def _list_shapes(model: LayerModel, source: Layer, *, opened_only: bool = False) -> list[Shapes]:
    """Return the Shapes layers that were opened with this image, and those that the user drew."""
    default_id = None if opened_only else source.unique_id
    return [
        layer
        for layer in model.viewer.layers
        if isinstance(layer, Shapes)
        and layer.metadata.get(_REGIONS_KEY, default_id) == source.unique_id
        and {*layer.shape_type} & {*CLOSED_SHAPE_TYPES}
    ]


def _collect_regions(model: LayerModel, source: ImageLayer) -> dict[str, list[np.ndarray]]:
    regions: dict[str, list[np.ndarray]] = {}
    for layer in _list_shapes(model, source):
        layer.metadata[_REGIONS_KEY] = source.unique_id
        for name, polygons in extract_regions(layer, source).items():
            regions.setdefault(name, []).extend(polygons)
    return regions


def _add_regions(model: LayerModel, source: ImageLayer, regions: dict[str, Any]) -> None:
    pairs = [(name, polygon) for name, polygons in regions.items() for polygon in polygons]
    layer = Shapes(
        [np.array([to_world(source, vertex) for vertex in polygon]) for _, polygon in pairs],
        shape_type="polygon",
        features={"name": [name for name, _ in pairs]},
        name=f"{source.name} regions",
        face_color="transparent",
        edge_color=OUTLINE,
        edge_width=max(np.ptp(source.extent.world[:, -2:], axis=0)) / 400,
        units=source.units[-2:],
        metadata={_REGIONS_KEY: source.unique_id},
    )
    layer.feature_defaults = {"name": "new region"}
    model.viewer.add_layer(layer)


def _capture_state(model: LayerModel, source: ImageLayer) -> list[object]:
    """Return values that change whenever there is something to save."""
    nuclei, strokes = _list_nucleus_layers(model, source), find_strokes_layer(model.viewer, source)
    painted = filter(None, [*nuclei, strokes, *(find_patch_layer(model, item) for item in nuclei)])
    return [
        *(get_layer_result(layer, object) for layer in nuclei),
        *(model.get_result(task, source) for task in ("segment", "heatmap")),
        *map(compute_checksum, painted),
        strokes and get_class_names(strokes),
        [item.tobytes() for layer in _list_shapes(model, source) for item in layer.data],
    ]
