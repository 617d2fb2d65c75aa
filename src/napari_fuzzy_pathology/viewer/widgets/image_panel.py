"""The bases of the panels that analyse one image."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, ClassVar

from magicgui.widgets import CheckBox, Widget
from napari.components import ViewerModel
from napari.layers import Labels, Layer
from qtpy.QtCore import QTimer

import napari_fuzzy_pathology as fp

from ...errors import InputError
from ...image.resizing import field_sized
from ...image.window import Window
from ...progress import Progress
from ..geometry import get_view_bounds
from ..model import LayerSpec
from ..overlays import fit_to_window
from .controls import Tabs, TextLabel, create_form, create_row, prompt_directory, prompt_save_path
from .image_inputs import CURRENT_VIEW, ImageInputs, Selection
from .panel import Panel

PreviewFunction = Callable[[Window, tuple[int, int], Progress], LayerSpec]
"""Analyses a window of the current plane, downsampled to a shape, and returns its labels."""

_MAX_PREVIEW_PIXELS = 600_000
_DEBOUNCE_MS = 20


class ImagePanel(Panel):
    """Adds the selection of an image, a summary of its size, and saving and opening work."""

    task_name: ClassVar[str]
    """The model's name for the results of the main button."""

    def __init__(self, viewer: ViewerModel, run_text: str, run_tooltip: str) -> None:
        super().__init__(viewer, run_text, run_tooltip)
        self.inputs, self.workload = ImageInputs(self.model), TextLabel(line_count=1)
        self.save_button = self.create_button(
            "Save work…",
            "Keep this image's results, corrections, strokes and regions.",
            self._save_work,
        )
        self.open_button = self.create_button(
            "Open work…", "Saved work, or a run's results.", self._open_work
        )
        self._last_region_keys: dict[Hashable, object] = {}

    @property
    def source(self) -> Layer | None:
        """The selected image layer."""
        return self.inputs.image.value

    def build_layout(self, header: list[Widget], tabs: Tabs, footer: Sequence[Widget] = ()) -> None:
        form = create_form(self.inputs.image, self.inputs.region, *header)
        buttons = create_row(self.save_button, self.open_button)
        super().build_layout([form, self.workload], tabs, [*footer, buttons])
        self.inputs.image.changed.connect(self._on_image_changed)
        self.inputs.region.changed.connect(self.update_workload)
        self.connect_until_closed(self.viewer.scene.camera.events.zoom, self._on_zoom)

    def refresh(self) -> None:
        self.inputs.load_overrides()
        self.update_workload()

    def describe_workload(self, selection: Selection) -> str:
        return selection.describe_size()

    def update_workload(self) -> None:
        text = ""
        with suppress(InputError):  # The main button reports the error.
            text = self.describe_workload(self.inputs.get_selection())
        self.workload.set_text(text)

    def archive_other_regions(self, selection: Selection) -> None:
        """Retain the previous result, still visible, if the run is on a different region."""
        layer, key = selection.layer, selection.region_key
        if key and key != self._last_region_keys.get(layer.unique_id):
            for previous in self.model.list_layers(self.task_name, layer):
                self.model.archive_layer(previous, "earlier", hide=False)
        self._last_region_keys[layer.unique_id] = key

    def get_nuclei_layer(self, source: Layer) -> Labels | None:
        """Return the layer of nuclei that the panel has selected for ``source``, if any."""
        return None

    def _save_work(self) -> None:
        from ..saved_work import get_opened_results, prepare_save

        source = self.inputs.get_selection().layer
        directory = results.folder if (results := get_opened_results(source)) else None
        if directory := directory or prompt_save_path("Save work", source, "work"):
            nuclei_layer = self.get_nuclei_layer(source)
            self.start_task(source, *prepare_save(self.model, source, directory, nuclei_layer))

    def _open_work(self) -> None:
        from ..saved_work import open_first_results

        def on_result(results: fp.Results) -> str:
            fp.show(self.viewer, results)
            self.viewer.reset_view()
            return f"Opened {results.name}."

        if directory := prompt_directory("Open work"):
            self.start_task(None, lambda p: open_first_results(directory, progress=p), on_result)

    def _on_image_changed(self) -> None:
        self.refresh()
        if not self.is_busy:
            self.status.set_text("")

    def _on_zoom(self) -> None:
        if self.inputs.region.value == CURRENT_VIEW:
            self.update_workload()


class PreviewPanel(ImagePanel):
    """Adds a live preview of the view, which restarts whenever a control or the camera changes."""

    def __init__(self, viewer: ViewerModel, run_text: str, run_tooltip: str) -> None:
        super().__init__(viewer, run_text, run_tooltip)
        self.live_preview = CheckBox(
            text="Live preview",
            tooltip="Show a quick result for what is on screen, as you change settings or move.",
        )
        self._preview_task_name = f"{self.task_name} preview"
        self._hidden_layers: list[Layer] = []
        self._debounce_timer = QTimer(self.native)
        self._debounce_timer.setSingleShot(True)
        self._debounce_timer.timeout.connect(self._start_preview)
        self.live_preview.changed.connect(self._toggle_preview)
        self.run_button.native.pressed.connect(lambda: setattr(self.live_preview, "value", False))
        for emitter in (viewer.scene.camera.events.zoom, viewer.scene.camera.events.center):
            self.connect_until_closed(emitter, self._schedule_preview)

    def connect_preview_controls(self, *controls: Any) -> None:
        for control in (self.inputs.image, *controls):
            control.changed.connect(self._schedule_preview)

    def prepare_preview(self, selection: Selection) -> PreviewFunction:
        raise NotImplementedError

    def _toggle_preview(self, is_enabled: bool) -> None:
        if is_enabled:
            self._schedule_preview()
            return
        if self.is_previewing:
            self.cancel("")
        for layer in self.model.list_layers(self._preview_task_name):
            self.viewer.layers.remove(layer)
        while self._hidden_layers:
            self._hidden_layers.pop().visible = True

    def _schedule_preview(self) -> None:
        if self.live_preview.value and not self._debounce_timer.isActive():
            self._debounce_timer.start(_DEBOUNCE_MS)

    def _start_preview(self) -> None:
        if not self.live_preview.value:
            return
        with self.report_errors():
            selection = self.inputs.get_selection()
            source, analyse = selection.layer, self.prepare_preview(selection)
            window = get_view_bounds(source, selection.current_plane.shape)
            shape = field_sized(window.shape, _MAX_PREVIEW_PIXELS)

            def on_result(spec: LayerSpec) -> str:
                self._hidden_layers += self.model.hide_layers(source, self.task_name)
                transform = fit_to_window(spec.data.shape, window)
                spec = replace(spec, role=f"{spec.role} preview", **transform)
                self.model.show_result(source, self._preview_task_name, None, [spec])
                return "This is a preview of the view, at screen resolution."

            self.start_task(source, lambda p: analyse(window, shape, p), on_result, is_preview=True)
