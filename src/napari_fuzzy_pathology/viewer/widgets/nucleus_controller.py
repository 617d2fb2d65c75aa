"""The selected layer of nuclei, which every tab of Find nuclei observes and modifies."""

from collections import deque
from collections.abc import Callable

import numpy as np
import pandas as pd
from magicgui.widgets import ComboBox
from napari.layers import Image, Labels, Layer
from napari.utils.events import EventEmitter

import napari_fuzzy_pathology as fp

from ...progress import Progress
from ..annotations import is_strokes_layer
from ..colormaps import CERTAINTY, Legend, create_nucleus_colormap, get_default_colour_column
from ..geometry import center_view, get_current_plane
from ..model import get_layer_result, get_link
from ..nucleus_layers import (
    NucleiSnapshot,
    find_patch_layer,
    prepare_import,
    recompute_measurements,
    require_nuclei,
)
from ..overlays import show_frame, show_nuclei
from ..source_images import get_image
from .controls import TextLabel, create_layer_combo
from .image_panel import ImagePanel

Operation = Callable[["fp.Nuclei", "fp.Image", Progress], "fp.Nuclei"]

_VIEW_WIDTH_DIAMETERS, _MIN_VIEW_WIDTH = 10, 180
_MIN_UNDO_STEPS, _MAX_UNDO_STEPS, _MAX_UNDO_BYTES = 3, 100, 400 << 20


class NucleusController:
    """Applies operations to a Labels layer of nuclei, which may come from another tool.

    Attributes
    ----------
    changed
        Emitted after the selected layer or its nuclei have changed.
    """

    def __init__(self, panel: ImagePanel) -> None:
        self.panel, self.model = panel, panel.model
        self.changed = EventEmitter(type_name="changed")
        self.layer_combo = create_layer_combo(
            panel.viewer,
            "Nuclei",
            "Which Labels layer to work on. It may be another tool's, such as StarDist's.",
            accepts=_can_hold_nuclei,
            auto_select=lambda layer: get_link(layer) is not None or self.layer is None,
        )
        self.colour_by = ComboBox(
            label="Colour by",
            choices=self._list_columns,
            tooltip="Shade each nucleus by a measurement.",
        )
        self._legends: list[TextLabel] = []
        self._run_key: object = None
        self._refreshed_nuclei: fp.Nuclei | None = None
        self._colormap_key: object = None
        self.layer_combo.changed.connect(self._on_layer_selected)
        self.colour_by.changed.connect(self._update_colormap)
        panel.inputs.image.changed.connect(self._on_image_selected)

    @property
    def layer(self) -> Labels | None:
        return self.layer_combo.value

    @property
    def nuclei(self) -> fp.Nuclei | None:
        return get_layer_result(self.layer, fp.Nuclei)

    @property
    def cells(self) -> fp.Cells | None:
        return get_layer_result(self.layer, fp.Cells)

    @property
    def source(self) -> Image | None:
        return self.model.get_source(self.layer)

    @property
    def image(self) -> fp.Image | None:
        return None if (source := self.source) is None else get_image(self.model, source)

    def require_nuclei(self) -> fp.Nuclei:
        return require_nuclei(self.layer)

    def create_legend(self) -> TextLabel:
        """Create a label that follows the layer's colormap."""
        self._legends.append(TextLabel())
        return self._legends[-1]

    def refresh(self, colour_by: str | None = None) -> None:
        """Recolour and emit `changed`, if the nuclei have changed or ``colour_by`` is set."""
        nuclei, link = self.nuclei, get_link(self.layer)
        run_key = self.layer_combo.value, link and link.run_id
        if run_key != self._run_key:
            colour_by = colour_by or (get_default_colour_column(nuclei) if nuclei else None)
        elif nuclei is self._refreshed_nuclei and not colour_by:
            return
        self._run_key, self._refreshed_nuclei = run_key, nuclei
        with self.colour_by.changed.blocked():
            self.colour_by.reset_choices()
            self.colour_by.value = colour_by or self.colour_by.value
        self._update_colormap()
        self.changed()

    def apply_operation(
        self,
        operation: Operation | None = None,
        colour_by: str | None = None,
        on_done: Callable[[], str | None] = lambda: None,
    ) -> None:
        """Measure any painted edits and apply ``operation``, off the GUI thread, undoably.

        ``on_done`` is called after the layer is updated, and may return the status text.
        """
        if self.layer is not None and not self.nuclei:
            self._import_layer(
                self.layer, lambda: self.apply_operation(operation, colour_by, on_done)
            )
            return
        snapshot = NucleiSnapshot(self.model, self.layer)

        def compute_states(progress: Progress) -> list[fp.Nuclei]:
            measured = snapshot.measure_edits(progress)
            result = operation(measured, snapshot.image, progress) if operation else measured
            return [snapshot.nuclei, measured, result]

        def on_result(states: list[fp.Nuclei]) -> str:
            *previous, latest = dict.fromkeys(states)
            self._get_undo_stack(snapshot.layer).extend(previous)
            self.layer_combo.value = snapshot.layer
            self.set_nuclei(latest, colour_by, snapshot)
            return on_done() or f"{len(latest.table):,} nuclei."

        self.panel.start_task(snapshot.layer, compute_states, on_result)

    def set_nuclei(
        self,
        nuclei: fp.Nuclei,
        colour_by: str | None = None,
        snapshot: NucleiSnapshot | None = None,
    ) -> None:
        """Display ``nuclei`` in the selected layer at once, without an undo step."""
        with self.model.group_changes():
            (snapshot or NucleiSnapshot(self.model, self.layer)).update_layer(nuclei)
            self.refresh(colour_by)

    def undo(self) -> None:
        def restore_previous() -> str:
            if not (undo_stack := self._get_undo_stack(self.layer)):
                return "There is nothing to undo."
            self.set_nuclei(nuclei := undo_stack.pop())
            return f"Undone: {len(nuclei.table):,} nuclei."

        self.apply_operation(on_done=restore_previous)

    def measure_again(self) -> None:
        """Measure the current labels on the selected image, which becomes their source."""
        from ...cells.blocks import image_under

        source = self.panel.inputs.get_selection().layer
        if not (nuclei := self.nuclei) or source is self.source:
            self.apply_operation()
            return

        def describe_result() -> str:
            return f"Measured {len(self.require_nuclei().table):,} nuclei on '{source.name}'."

        image_under(nuclei, get_image(self.model, source))  # Raises if the shapes differ.
        self.model.update_link(self.layer, source_id=source.unique_id)
        self.apply_operation(recompute_measurements, on_done=describe_result)

    def highlight_nucleus(self, row: pd.Series, *, zoom: bool = True) -> None:
        viewer, layer, source = self.panel.viewer, self.layer_combo.value, self.source
        nuclei, center = self.require_nuclei(), row[["y", "x"]].tolist()
        diameter = nuclei.model.diameter
        if zoom:
            point = *nuclei.stack.indices(row.get("plane", 0)), *center
            width = max(_VIEW_WIDTH_DIAMETERS * diameter, _MIN_VIEW_WIDTH)
            center_view(viewer, source or layer, point, width)
        if source is not None:
            show_frame(self.model, source, center, (2 * diameter,) * 2)
        layer.selected_label = int(row["label"])
        viewer.layers.selection.active = find_patch_layer(self.model, layer) or layer

    def find_row_at(self, position: tuple[float, ...]) -> int | None:
        """Return the row index of the visible nucleus at a world ``position``."""
        layer, nuclei = self.layer_combo.value, self.nuclei
        if not (nuclei and layer.visible):
            return None
        value = layer.get_value(position, world=True)
        label = value[1] if isinstance(value, tuple) else value  # Multiscale: (level, label).
        plane = get_current_plane(self.panel.viewer, self.source or layer, nuclei.stack.shape)
        return nuclei.find_row(plane, label)

    def _get_undo_stack(self, layer: Labels) -> deque[fp.Nuclei]:
        nuclei = require_nuclei(layer)
        byte_count = 8 * nuclei.table.size + (0 if layer.multiscale else 4 * nuclei.labels.size) + 1
        step_count = np.clip(_MAX_UNDO_BYTES // byte_count, _MIN_UNDO_STEPS, _MAX_UNDO_STEPS)
        return self.model.get_undo_stack(layer, int(step_count))

    def _import_layer(self, original: Labels, on_done: Callable[[], None]) -> None:
        """Measure and select a copy of another tool's layer, leaving ``original`` unmodified."""
        source = self.panel.inputs.get_selection().layer

        def on_result(nuclei: fp.Nuclei) -> str:
            copy = show_nuclei(self.model, source, nuclei, f"nuclei of {original.name}")
            copy.name = f"{original.name} measured"
            self.layer_combo.value, original.visible = copy, False
            on_done()
            return ""

        function = prepare_import(original, get_image(self.model, source))
        self.panel.start_task(original, function, on_result)

    def _list_columns(self, _: object) -> list[str]:
        return [CERTAINTY, *(self.nuclei.table.columns[1:] if self.nuclei else [])]

    def _update_colormap(self) -> None:
        nuclei, column = self.nuclei, self.colour_by.value
        if (nuclei, column) == self._colormap_key:
            return
        self._colormap_key = nuclei, column
        entries: Legend = []
        if nuclei:
            colormap, entries = create_nucleus_colormap(nuclei, column)
            for layer in filter(None, (self.layer, find_patch_layer(self.model, self.layer))):
                layer.colormap = colormap
        for legend in self._legends:
            legend.set_legend(entries)

    def _on_layer_selected(self) -> None:
        if self.source in self.panel.inputs.image.choices:
            self.panel.inputs.image.value = self.source
        self.refresh()

    def _on_image_selected(self, source: Layer | None) -> None:
        layers = [x for x in self.layer_combo.choices if self.model.get_source(x) is source]
        if source is not None and layers and self.layer not in layers:
            self.layer_combo.value = layers[-1]


def _can_hold_nuclei(layer: Layer) -> bool:
    if not isinstance(layer, Labels):
        return False
    return link.role == "nuclei" if (link := get_link(layer)) else not is_strokes_layer(layer)
