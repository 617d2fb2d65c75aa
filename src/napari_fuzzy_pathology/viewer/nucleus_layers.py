"""Synchronize a Labels layer with the `Nuclei` that it displays."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from napari.layers import Image as ImageLayer
from napari.layers import Labels, Layer

import napari_fuzzy_pathology as fp

from ..errors import InputError
from ..image.image import FIELD_PIXELS
from ..image.raster import scales_of
from ..image.window import Window
from ..progress import Progress
from .geometry import get_current_plane, get_view_bounds
from .model import LayerModel, LayerSpec, get_layer_result
from .overlays import get_contour_options, get_unused_label, to_features
from .source_images import get_image

NO_NUCLEI_MESSAGE = "There are no nuclei yet: press Find nuclei."

_PATCH_TASK = "nuclei in view"


@dataclass(frozen=True)
class Patch:
    """Locates a paintable copy of part of a multiscale layer, which napari cannot paint on."""

    parent: Labels
    plane: int
    window: Window


class NucleiSnapshot:
    """A copy of a layer's state, taken on the GUI thread so that another thread can measure it."""

    def __init__(self, model: LayerModel, layer: Labels) -> None:
        self.layer, self.nuclei, self._model = layer, require_nuclei(layer), model
        source, patch_layer = model.get_source(layer), find_patch_layer(model, layer)
        self._image = None if source is None else get_image(model, source)
        self._patch = get_layer_result(patch_layer, Patch)
        self._paint_layer = patch_layer or (None if layer.multiscale else layer)
        self._labels = None if self._paint_layer is None else np.array(self._paint_layer.data)

    @property
    def image(self) -> fp.Image:
        if self._image is None:
            raise InputError("The image of these nuclei was closed: choose it, and Measure again.")
        return self._image

    def measure_edits(self, progress: Progress) -> fp.Nuclei:
        """Return the nuclei with the painted edits applied, at the image's current pixel size."""
        from ..cells.redoing import edited
        from ..nuclei.edits import painting

        nuclei = self.nuclei
        if self._image and self._image.pixel_size not in (None, nuclei.pixel_size):
            nuclei = recompute_measurements(nuclei, self.image, progress)
        for plane, window, labels in self._list_paintable_planes():
            if not np.array_equal(labels, self.nuclei.labels_in(plane, window)):
                edit = painting(nuclei, self.image, plane, window, labels)
                nuclei = edited(nuclei, edit, self.image, progress)
        return nuclei

    def update_layer(self, nuclei: fp.Nuclei) -> None:
        """Make the layer display ``nuclei``, preserving strokes painted since the snapshot."""
        if nuclei is self.nuclei:
            return
        self.layer.features = to_features(nuclei.table)
        if has_new_labels := nuclei.labels is not self.nuclei.labels:
            self._update_labels(nuclei)
        has_decisions = "reviewed" in nuclei.table or getattr(nuclei, "examples", None)
        flags = {"has_edits": True} if has_new_labels or has_decisions else {}
        self._model.update_link(self.layer, result=nuclei, **flags)

    def _update_labels(self, nuclei: fp.Nuclei) -> None:
        if self.layer.multiscale:
            self.layer.data = scales_of(nuclei.labels)
        if self._paint_layer is not None:
            patch, data = self._patch, self._paint_layer.data
            labels = nuclei.labels_in(patch.plane, patch.window) if patch else nuclei.labels
            np.copyto(data, np.reshape(labels, data.shape), where=data == self._labels)
            self._paint_layer.refresh()

    def _list_paintable_planes(self) -> list[tuple[int, Window, np.ndarray]]:
        if self._labels is None:
            return []
        if self._patch:
            return [(self._patch.plane, self._patch.window, self._labels)]
        window = Window.of(self._labels.shape[-2:])
        planes = self._labels.reshape(-1, *window.shape)
        return [(index, window, labels) for index, labels in enumerate(planes)]


def recompute_measurements(nuclei: fp.Nuclei, image: fp.Image, progress: Progress) -> fp.Nuclei:
    """Measure the same labels on ``image``, and repeat their scoring and classification."""
    from ..cells.redoing import redone
    from ..nuclei.corrections import measured_on

    return redone(nuclei, measured_on(nuclei, image, progress), image, progress)


def require_nuclei(layer: Layer | None) -> fp.Nuclei:
    if nuclei := get_layer_result(layer, fp.Nuclei):
        return nuclei
    raise InputError(NO_NUCLEI_MESSAGE)


def get_editable_bounds(source: ImageLayer, nuclei: fp.Nuclei) -> Window:
    """Return the bounding box of the view, if its labels are small enough to copy."""
    height, width = nuclei.labels.shape[-2:]
    window = get_view_bounds(source, (height, width))
    if window.area > FIELD_PIXELS:
        raise InputError("The view holds more than 16 megapixels: zoom in first.")
    return window


def find_patch_layer(model: LayerModel, parent: Labels | None) -> Labels | None:
    for layer in model.list_layers(_PATCH_TASK):
        if (patch := get_layer_result(layer, Patch)) and patch.parent is parent:
            return layer
    return None


def open_patch(model: LayerModel, parent: Labels, source: ImageLayer) -> None:
    """Hide the multiscale ``parent``, and add a paintable copy of the labels in view."""
    if model.list_layers(_PATCH_TASK, source):
        raise InputError("Another part of this slide is being edited: merge that back first.")
    nuclei = require_nuclei(parent)
    plane = get_current_plane(model.viewer, source, nuclei.stack.shape)
    window = get_editable_bounds(source, nuclei)
    style = get_contour_options(nuclei) | {"colormap": parent.colormap}
    spec = LayerSpec(_PATCH_TASK, "labels", nuclei.labels_in(plane, window), {}, style, window[:2])
    (layer,) = model.show_result(source, _PATCH_TASK, Patch(parent, plane, window), [spec])
    layer.selected_label = get_unused_label(nuclei)
    parent.visible, layer.mode = False, "paint"


def close_patch(model: LayerModel, parent: Labels) -> None:
    if (layer := find_patch_layer(model, parent)) is not None:
        model.viewer.layers.remove(layer)
    parent.visible, model.viewer.layers.selection.active = True, parent


def prepare_import(layer: Labels, image: fp.Image) -> Callable[[Progress], fp.Nuclei]:
    """Return a background function that measures another tool's Labels layer."""
    labels = layer.data[0] if layer.multiscale else np.array(layer.data)
    if labels.size > 16 * FIELD_PIXELS:
        raise InputError(f"'{layer.name}' has more than 268 megapixels: crop it and its image.")
    return lambda _: fp.Nuclei.from_labels(np.asarray(labels), image)
