"""The Paint tab of Map tissue: train a classifier on a few strokes per class."""

from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any

import numpy as np
from magicgui.widgets import CheckBox, Widget
from napari.layers import Image, Labels, Layer
from numpy.typing import NDArray

import napari_fuzzy_pathology as fp

from ...errors import InputError
from ...image.resizing import field_sized
from ...tissue.magnification import USUAL_PIXEL_SIZE, believable
from ..annotations import (
    add_strokes_layer,
    find_strokes_layer,
    get_class_names,
    is_strokes_layer,
    link_strokes,
    resample_strokes,
)
from ..background import BackgroundTask
from ..model import get_link
from ..overlays import AUXILIARY_TASKS
from .controls import TextLabel, create_form, create_layer_combo, create_line_edit, create_row
from .image_inputs import Selection
from .image_panel import ImagePanel

_BRUSH_WIDTH_UM = 12


class PaintingTab:
    """Strokes and their class names are linked to one image, and are saved with it."""

    def __init__(self, panel: ImagePanel, on_train: Callable[[], None]) -> None:
        self._panel = panel
        self.strokes = create_layer_combo(
            panel.viewer, "Strokes", "A Labels layer with one label per class.", _can_hold_strokes
        )
        self.class_names = create_line_edit(
            "Class names",
            "tumour, stroma",
            "Separated by commas: the first names label 1, and so on.",
        )
        self.use_all_images = CheckBox(
            text="Also learn from other images' strokes",
            tooltip="Of every open image that has strokes and a map. Labels must mean the same.",
        )
        self.new_layer_button = panel.create_button(
            "New layer to paint on", "Add it, and pick up the brush.", self._add_layer
        )
        self.train_button = panel.create_button(
            "Train", "Learn from the strokes, and map again.", on_train
        )
        self.save_button = panel.create_button(
            "Save classifier…", "Keep it for other images.", self._save_classifier
        )
        self.widgets: list[Widget] = [
            TextLabel("Paint one kind of tissue with label 1, another with label 2, and so on."),
            self.new_layer_button,
            create_form(self.strokes, self.class_names),
            self.use_all_images,
            create_row(self.train_button, self.save_button),
        ]
        self.strokes.changed.connect(self._load_class_names)
        self.class_names.changed.connect(self._store_class_names)
        panel.inputs.image.changed.connect(self._on_image_selected)
        self._load_class_names()

    def prepare_training(self, selection: Selection) -> Callable[[fp.Tiles], fp.Head]:
        """Return a background function that trains a head on a copy of the current strokes."""
        layer, source = self.strokes.value, selection.layer
        if layer is None:
            raise InputError("Nothing is painted yet: press 'New layer to paint on'.")
        if is_strokes_layer(layer) and not is_strokes_layer(layer, source):
            raise InputError(
                f"'{layer.name}' lies on another image: paint a new layer for this one."
            )
        link_strokes(layer, source, self._parse_class_names())
        names = {label: name for label, name in enumerate(self._parse_class_names(), 1) if name}
        strokes = resample_strokes(layer, source, selection.shape)
        others = [*self._iter_other_examples(source)] if self.use_all_images.value else []

        def train(tiles: fp.Tiles) -> fp.Head:
            all_tiles, all_strokes = zip((tiles, strokes), *others, strict=True)
            return fp.train_on_painting(all_tiles, all_strokes, names=names)

        return train

    def finish_training(self, heatmap: fp.Heatmap) -> str:
        """Raise and select the strokes for further painting, and return the status text."""
        if (layer := self.strokes.value) is not None:
            self._panel.model.move_to_top(layer)
            self._panel.viewer.layers.selection.active = layer
        counts = zip(heatmap.classes, heatmap.head.notes["painted_tiles"], strict=True)
        return f"Trained on painted tiles: {', '.join(f'{n} of {name}' for name, n in counts)}."

    def _add_layer(self) -> None:
        panel, selection = self._panel, self._panel.inputs.get_selection()
        source, plane = selection.layer, selection.current_plane
        blank = np.zeros(selection.image.stack.shape + field_sized(plane.shape), np.uint8)
        panel.model.hide_layers(source, "heatmap", *AUXILIARY_TASKS)
        names = self._parse_class_names()
        layer = add_strokes_layer(panel.viewer, source, blank, plane.shape, names)
        width = _BRUSH_WIDTH_UM / (believable(plane.pixel_size) or (USUAL_PIXEL_SIZE,))[-1]
        layer.brush_size = max(1, round(width * blank.shape[-1] / plane.shape[1]))
        layer.mode, self.strokes.value = "paint", layer
        BackgroundTask(lambda _: import_module("...tissue.painting", __package__))  # Preload.

    def _iter_other_examples(self, source: Image) -> Iterator[tuple[fp.Tiles, NDArray[Any]]]:
        for other in self._panel.viewer.layers:
            heatmap = self._panel.model.get_result("heatmap", other)
            strokes = find_strokes_layer(self._panel.viewer, other)
            if other is not source and heatmap and strokes is not None:
                shape = heatmap.tiles.stack.shape + heatmap.tiles.image_shape
                yield heatmap.tiles, resample_strokes(strokes, other, shape)

    def _parse_class_names(self) -> list[str]:
        return [name.strip() for name in self.class_names.value.split(",")]

    def _load_class_names(self) -> None:
        if self.strokes.value is not None and any(names := get_class_names(self.strokes.value)):
            with self.class_names.changed.blocked():
                self.class_names.value = ", ".join(names)

    def _store_class_names(self) -> None:
        if (layer := find_strokes_layer(self._panel.viewer, self._panel.source)) is not None:
            link_strokes(layer, self._panel.source, self._parse_class_names())

    def _on_image_selected(self, source: Image | None) -> None:
        if (layer := find_strokes_layer(self._panel.viewer, source)) in self.strokes.choices:
            self.strokes.value = layer

    def _save_classifier(self) -> None:
        heatmap = self._panel.model.get_result("heatmap", source := self._panel.source)
        if not (heatmap and heatmap.head.weight.size):
            raise InputError("There is no classifier yet: paint, and press Train.")
        ending = "tissue classifier.safetensors"
        self._panel.save_file("Save classifier", source, ending, heatmap.head.save)


def _can_hold_strokes(layer: Layer) -> bool:
    return isinstance(layer, Labels) and not layer.multiscale and get_link(layer) is None
