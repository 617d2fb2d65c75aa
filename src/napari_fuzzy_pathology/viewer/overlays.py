"""The layers that display each type of result."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from napari.layers import Image, Labels, Layer

import napari_fuzzy_pathology as fp

from ..image.raster import Array, picked, stacked
from ..image.window import Window
from ..palette import OPACITY, OUTLINE, UNFAMILIAR
from ..results.overlays import create_thumbnail
from ..tissue.grid import Grid
from .colormaps import (
    create_class_colormap,
    create_label_colormap,
    create_membership_colormap,
    create_nucleus_colormap,
    get_default_colour_column,
)
from .model import LayerModel, LayerSpec

AUXILIARY_TASKS = "tiles", "tissue", "lasso", "frame"
"""Tasks whose layers are hidden when a heatmap is shown, because they would tint it."""

_MAX_HEATMAP_PIXELS = 2_000_000
_MAX_FEATURE_ROWS = 100_000  # napari indexes features row by row, on the GUI thread.
_MAX_THIN_CONTOUR_DIAMETER = 11
_FRAME_INTERIOR_PIXELS = 30


def show_nuclei(
    model: LayerModel, source: Image, nuclei: fp.Nuclei, task: str = "nuclei"
) -> Labels:
    (layer,) = model.show_result(source, task, nuclei, [create_nuclei_spec(nuclei)])
    layer.selected_label = get_unused_label(nuclei)
    return layer


def show_heatmap(
    model: LayerModel, source: Image, heatmap: fp.Heatmap, specs: list[LayerSpec] | None = None
) -> list[Layer]:
    """Display ``heatmap``. A painted map is archived unless another painted map replaces it.

    ``specs`` are slow to create, so a caller may pass those that it created off the GUI thread.
    """
    with model.group_changes():
        model.hide_layers(source, *AUXILIARY_TASKS)
        previous = model.get_result("heatmap", source)
        if previous and is_painted(previous) and not is_painted(heatmap):
            for layer in model.list_layers("heatmap", source):
                model.archive_layer(layer, "painted")
        return model.show_result(source, "heatmap", heatmap, specs or create_heatmap_specs(heatmap))


def show_frame(
    model: LayerModel, source: Layer, center: Sequence[float], size: Sequence[float]
) -> None:
    """Highlight a (height, width) box around a (y, x) pixel, replacing the previous frame."""
    border = np.pad(np.zeros((_FRAME_INTERIOR_PIXELS,) * 2, np.uint8), 1, constant_values=1)
    step = np.divide(size, _FRAME_INTERIOR_PIXELS)
    offset = tuple(center - step * (len(border) - 1) / 2)
    options = {"colormap": create_label_colormap(["black"]), "opacity": 1, "visible": True}
    spec = LayerSpec("frame", "labels", border, options, offset=offset, step=tuple(step))
    active = model.viewer.layers.selection.active
    with model.group_changes():
        model.move_to_top(*model.show_result(source, "frame", None, [spec]))
    model.viewer.layers.selection.active = active


def is_painted(heatmap: fp.Heatmap) -> bool:
    return heatmap.head.notes.get("recipe") == "painted"


def get_unused_label(nuclei: fp.Nuclei) -> int:
    """Return a label with which the brush paints a new nucleus."""
    return int(nuclei.table["label"].to_numpy().max(initial=0)) + 1


def create_preprocessed_spec(image: Array, source: Image) -> LayerSpec:
    if image.shape != source.data.shape:  # Its colours were joined from several planes.
        style: dict[str, Any] = {"rgb": image.shape[-1] in (3, 4)}
    else:
        style = {"rgb": source.rgb, "contrast_limits": list(source.contrast_limits)}
        if not source.rgb:
            style["colormap"] = source.colormap.name
    return LayerSpec("preprocessed", "image", image, initial_options=style)


def create_segmentation_specs(result: fp.Segmentation) -> list[LayerSpec]:
    count = len(result.centers)
    specs = [_create_membership_spec(k, picked(result.membership, {0: k})) for k in range(count)]
    return [*specs, create_clusters_spec(result.labels, count)]


def create_clusters_spec(labels: Array, cluster_count: int) -> LayerSpec:
    options = {"colormap": create_class_colormap(cluster_count)}
    return LayerSpec("clusters", "labels", labels, options, {"opacity": OPACITY})


def create_comparison_specs(result: fp.Segmentation, image: fp.Image) -> list[LayerSpec]:
    """Display FCMGWO's clusters on a thumbnail of ``image``, to the right of the source."""
    (height, width), thumbnail = image.shape, create_thumbnail(image)
    shift = round(1.02 * width)
    transform = fit_to_window(thumbnail.shape[:2], Window(0, shift, height, shift + width))
    clusters = create_clusters_spec(result.labels, len(result.centers))
    return [
        LayerSpec("copy", "image", thumbnail, initial_options={"rgb": True}, **transform),
        replace(clusters, role="clusters by FCMGWO", offset=(0, shift)),
    ]


def create_nuclei_spec(nuclei: fp.Nuclei) -> LayerSpec:
    colormap, _ = create_nucleus_colormap(nuclei, get_default_colour_column(nuclei))
    options = {"features": to_features(nuclei.table), "colormap": colormap}
    return LayerSpec("nuclei", "labels", nuclei.labels, options, get_contour_options(nuclei))


def get_contour_options(nuclei: fp.Nuclei) -> dict[str, Any]:
    return {"contour": 1 + (nuclei.model.diameter > _MAX_THIN_CONTOUR_DIAMETER), "opacity": 1}


def to_features(table: pd.DataFrame) -> pd.DataFrame:
    """Add the ``index`` column by which napari matches rows to labels."""
    features = table if len(table) <= _MAX_FEATURE_ROWS else table[:0]
    return features.assign(index=features["label"])


def create_tiles_spec(tiles: fp.Tiles) -> LayerSpec:
    checkerboard = np.where(tiles.tissue, np.indices(tiles.grid.shape).sum(axis=0) % 2, np.nan)
    style = {
        "colormap": "gray",
        "contrast_limits": (0, 1),
        "opacity": 0.25,
        "blending": "translucent",
    }
    transform = _fit_to_grid(tiles.grid)
    return LayerSpec("tiles", "image", checkerboard, {"visible": True}, style, **transform)


def create_lasso_spec(tiles: fp.Tiles, is_selected: np.ndarray) -> LayerSpec:
    mask, transform = tiles.on_grid(is_selected.astype(np.uint8), 0), _fit_to_grid(tiles.grid)
    style = {"colormap": create_label_colormap(["white"]), "opacity": 0.7}
    return LayerSpec("lassoed tiles", "labels", mask, {"visible": True}, style, **transform)


def create_tissue_spec(tissue: fp.Tissue) -> LayerSpec:
    mask = tissue.mask.astype(np.uint8)
    style = {"colormap": create_label_colormap([OUTLINE]), "opacity": 0.35}
    transform = fit_to_window(mask.shape, Window.of(tissue.image_shape))
    return LayerSpec("tissue", "labels", mask, {"visible": True}, style, **transform)


def create_heatmap_specs(heatmap: fp.Heatmap) -> list[LayerSpec]:
    """With two classes, the second one's membership is visible. Otherwise the classes are."""
    tissue_map, stack = fp.TissueMap(heatmap), heatmap.tiles.stack
    is_binary, window = len(heatmap.classes) == 2, Window.of(heatmap.tiles.image_shape)
    planes = range(stack.size)

    shape = tissue_map.smooth_shape(_MAX_HEATMAP_PIXELS // len(heatmap.classes))
    memberships = stacked(stack.shape, [tissue_map.membership_at(shape, n) for n in planes], 1)
    specs = [
        replace(
            _create_membership_spec(index, membership),
            title=f"membership of {name}",
            options={"visible": is_binary and index == 1},
            **fit_to_window(shape, window),
        )
        for index, (name, membership) in enumerate(zip(heatmap.classes, memberships, strict=True))
    ]

    shape = tissue_map.smooth_shape(_MAX_HEATMAP_PIXELS)
    labels = stacked(stack.shape, [tissue_map.verdicts_at(shape, n) for n in planes])
    names, colours = zip(*heatmap.verdicts, strict=True)
    style, transform = {"opacity": OPACITY}, fit_to_window(shape, window)
    options = {"colormap": create_label_colormap(colours), "visible": not is_binary}
    specs.append(LayerSpec("classes", "labels", labels, options, style, **transform))
    if heatmap.unfamiliar.any():
        options = {"colormap": create_label_colormap([UNFAMILIAR]), "visible": is_binary}
        outliers = (labels == len(names)).astype(np.uint8)
        specs.append(LayerSpec(names[-1], "labels", outliers, options, style, **transform))
    return specs


def fit_to_window(shape: tuple[int, ...], window: Window) -> dict[str, Any]:
    """Return the ``offset`` and ``step`` that stretch an array of ``shape`` over ``window``."""
    step = np.divide(window.shape, shape)
    return {"offset": tuple(window[:2] + (step - 1) / 2), "step": tuple(step)}


def _fit_to_grid(grid: Grid) -> dict[str, Any]:
    """Return the ``offset`` and ``step`` of an array with one pixel per tile."""
    return {"offset": tuple(grid.centers((0, 0))), "step": grid.stride}


def _create_membership_spec(index: int, membership: Array) -> LayerSpec:
    style = {
        "colormap": create_membership_colormap(),
        "contrast_limits": (0, 1),
        "opacity": OPACITY,
        "blending": "translucent",
        "visible": False,
    }
    return LayerSpec(f"membership {index + 1}", "image", membership, {}, style, has_colorbar=True)
