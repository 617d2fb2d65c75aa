"""The Review tab of Find nuclei: step through uncertain nuclei, correct them and export them."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from magicgui.widgets import Widget

import napari_fuzzy_pathology as fp

from ...errors import InputError
from ...nuclei.result import planes_of, reviewed
from ...progress import Progress
from ..nucleus_layers import NO_NUCLEI_MESSAGE, close_patch, find_patch_layer, open_patch
from .controls import create_form, create_row, prompt_save_path
from .nucleus_controller import NucleusController
from .panel import Stepper

_OPEN_PATCH_TEXT, _CLOSE_PATCH_TEXT = "Edit the view", "Merge back"
_DECISIONS = {
    "Keep": ("K", "It is right as it is."),
    "Delete": ("D", "It is no nucleus."),
    "Split": ("S", "Cut it in two where it is narrowest."),
    "Merge": ("J", "Join it with the nucleus beside it."),
}


class ReviewTab:
    """Queues the unreviewed nuclei in order of increasing confidence."""

    def __init__(self, controller: NucleusController) -> None:
        self._controller, self._panel = controller, controller.panel
        create_button = self._panel.create_button
        self.stepper = Stepper(
            self._panel, "least certain nucleus (keys: N and B)", self._show_queued_nucleus
        )
        self._key_bindings: dict[str, Callable[[], None]] = {
            "N": self.stepper.select_next,
            "B": self.stepper.select_previous,
            "U": controller.undo,
        }
        self.decision_buttons = {}
        for name, (key, tooltip) in _DECISIONS.items():
            action = self._key_bindings[key] = partial(self._apply_decision, name.lower())
            self.decision_buttons[name] = create_button(name, f"{tooltip} (key: {key})", action)
        self.undo_button = create_button(
            "Undo", "Take the last change back. (key: U)", controller.undo
        )
        self.measure_button = create_button(
            "Measure again",
            "Measure your corrections, on the chosen image.",
            controller.measure_again,
        )
        self.edit_button = create_button(
            _OPEN_PATCH_TEXT, "On a slide, open the part in view to the brush.", self._toggle_patch
        )
        self.export_button = create_button(
            "Export table…",
            "Save a CSV file with one row per nucleus.",
            lambda: self._export_nuclei("nuclei.csv", fp.write_nuclei_csv),
        )
        self.outlines_button = create_button(
            "Export for QuPath…",
            "Save the outlines as GeoJSON.",
            lambda: self._export_nuclei("nuclei.geojson", fp.write_nuclei_geojson),
        )
        self.legend = controller.create_legend()
        self.widgets: list[Widget] = [
            self.stepper,
            create_row(*self.decision_buttons.values(), self.undo_button),
            create_row(self.measure_button, self.edit_button),
            create_row(self.export_button, self.outlines_button),
            create_form(controller.colour_by),
            self.legend,
        ]
        self._queue = np.empty(0, np.intp)
        self._detection_key: object = None
        # The (confidence, label) of the last queued nucleus shown. Edits invalidate a row index.
        self._cursor: tuple[float, int] | None = None
        self._selected_plane_and_label: tuple[int, int] | None = None
        controller.changed.connect(self._update_queue)

    def select_row(self, row: int, *, zoom: bool = False) -> None:
        table = self._controller.require_nuclei().table
        self._selected_plane_and_label = int(planes_of(table)[row]), int(table["label"].iloc[row])
        self._controller.highlight_nucleus(table.iloc[row], zoom=zoom)

    def update_edit_button(self) -> None:
        layer = self._controller.layer_combo.value
        has_patch = find_patch_layer(self._panel.model, layer) is not None
        self.edit_button.text = _CLOSE_PATCH_TEXT if has_patch else _OPEN_PATCH_TEXT
        self.edit_button.enabled = bool(self._controller.nuclei and layer.multiscale)

    def _update_queue(self) -> None:
        layer, nuclei = self._controller.layer_combo.value, self._controller.nuclei
        self.update_edit_button()
        if not nuclei:
            self.stepper.reset(0)
            return
        if (detection_key := (layer.unique_id, id(nuclei.model))) != self._detection_key:
            self._detection_key = detection_key
            self._cursor = self._selected_plane_and_label = None
        for key, action in self._key_bindings.items():
            layer.bind_key(key, partial(self._on_key_press, action), overwrite=True)
        rows = np.flatnonzero(~reviewed(nuclei.table))
        confidence, labels = _get_confidence(nuclei)[rows], nuclei.table["label"].to_numpy()[rows]
        self._queue = rows[np.argsort(confidence, kind="stable")]
        level, label = self._cursor or (-1, 0)
        is_visited = (confidence < level) | ((confidence == level) & (labels <= label))
        self.stepper.reset(len(rows), int(is_visited.sum()) - 1)
        reviewed_count = len(nuclei.table) - len(rows)
        self.stepper.caption.set_text(f"{len(rows):,} left, and {reviewed_count:,} reviewed.")

    def _on_key_press(self, action: Callable[[], None], _: object) -> None:
        if not self._panel.is_closed:
            self._panel.run_when_idle(action)

    def _show_queued_nucleus(self, index: int) -> str:
        nuclei, row = self._controller.require_nuclei(), self._queue[index]
        self.select_row(row, zoom=True)
        label, membership = (nuclei.table[name].iloc[row] for name in ("label", "mean_membership"))
        self._cursor = _get_confidence(nuclei)[row], label
        return f"nucleus {label}" + (
            "" if np.isnan(membership) else f", membership {membership:.2f}"
        )

    def _apply_decision(self, decision: str) -> None:
        from ...cells.redoing import decided

        if self._selected_plane_and_label is None:
            raise InputError("Choose a nucleus first: click one, or press Next unsure.")
        plane, label = self._selected_plane_and_label
        # The view stays after a split or a merge, so that the user can inspect the result.
        advances = decision in ("keep", "delete") and self._cursor and self._cursor[1] == label

        def edit_nuclei(nuclei: fp.Nuclei, image: fp.Image, progress: Progress) -> fp.Nuclei:
            if (row := nuclei.find_row(plane, label)) is None:
                raise InputError("That nucleus is gone: click another, or press Next unsure.")
            return decided(nuclei, image, row, decision, progress)

        on_done = self.stepper.select_next if advances else lambda: None
        self._controller.apply_operation(edit_nuclei, on_done=on_done)

    def _toggle_patch(self) -> None:
        model, layer, source = self._panel.model, self._controller.layer, self._controller.source
        if find_patch_layer(model, layer) is not None:
            self._controller.apply_operation(on_done=partial(close_patch, model, layer))
        elif source is not None:
            model.hide_layers(source, "frame")
            open_patch(model, layer, source)
            self._panel.status.set_text(
                f"Paint, fill or erase, and then press {_CLOSE_PATCH_TEXT}."
            )

    def _export_nuclei(self, ending: str, write: Callable[[Path, fp.Nuclei], object]) -> None:
        controller = self._controller
        if controller.layer is None:
            raise InputError(NO_NUCLEI_MESSAGE)
        if path := prompt_save_path("Export", controller.source or controller.layer, ending):

            def write_file(nuclei: fp.Nuclei, *_: object) -> fp.Nuclei:
                write(path, nuclei)
                return nuclei

            controller.apply_operation(write_file, on_done=lambda: f"Saved {path.name}.")


def _get_confidence(nuclei: fp.Nuclei) -> np.ndarray:
    """Return the mean membership, or the solidity for imported nuclei, which have none."""
    return np.asarray(nuclei.table["mean_membership"].fillna(nuclei.table["solidity"]))
