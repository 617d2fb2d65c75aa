"""The Settings tab of Find nuclei: detection options, filtering and fine-tuning."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from magicgui.widgets import ComboBox, FileEdit, Widget
from napari.layers import Labels

import napari_fuzzy_pathology as fp

from ...models.registry import list_models
from ...progress import Progress
from ..geometry import get_current_plane
from ..model import get_link
from ..nucleus_layers import NucleiSnapshot, get_editable_bounds
from .controls import FilterControls, TextLabel, create_form, create_row, prompt_save_path
from .nucleus_controller import NucleusController


class SettingsTab:
    """Saved settings are a `NucleusModel`: a diameter, and any fine-tuned weights."""

    def __init__(self, controller: NucleusController) -> None:
        self._controller, self._panel = controller, controller.panel
        create_button, inputs = self._panel.create_button, self._panel.inputs
        self.network = ComboBox(
            label="Model",
            choices=list_models("nuclei"),
            tooltip="The last two take any stain, and give cell types. Saved settings override it.",
        )
        self.model_file = FileEdit(
            label="Saved settings", filter="*.json", tooltip="From either of the buttons below."
        )
        self.save_button = create_button(
            "Save settings…", "Treat other images alike.", self._save_model
        )
        self.fine_tune_button = create_button(
            "Learn from my nuclei…",
            "Fine-tune the network on the chosen nuclei, and on all other corrected ones that are "
            "open. Of a slide, it takes the view. Every nucleus there must be outlined.",
            self._fine_tune,
        )
        self.filter = FilterControls()
        self.filter_button = create_button(
            "Filter", "Wider limits bring nuclei back.", self._filter_nuclei
        )
        self.widgets: list[Widget] = [
            create_form(
                inputs.channel, inputs.pixel_size, inputs.modality, self.network, self.model_file
            ),
            create_row(self.save_button, self.fine_tune_button),
            TextLabel("<b>Leave nuclei out</b>"),
            create_form(*self.filter.limits),
            create_row(self.filter.keep_edge, self.filter_button),
        ]
        # The last filter's output labels and its input, from which wider limits restore nuclei.
        self._last_filter: tuple[object, fp.Nuclei] | None = None

    def _filter_nuclei(self) -> None:
        options = self.filter.get_options()

        def apply_filter(nuclei: fp.Nuclei, image: fp.Image, progress: Progress) -> fp.Nuclei:
            from ...cells.redoing import redone

            last_labels, last_input = self._last_filter or (None, nuclei)
            is_repeat = last_labels is nuclei.labels
            unfiltered = last_input if is_repeat else nuclei
            if is_repeat and "reviewed" in nuclei.table:
                reviewed_labels = nuclei.table["label"][nuclei.table["reviewed"]]
                is_reviewed = unfiltered.table["label"].isin(reviewed_labels)
                unfiltered = unfiltered.with_table(unfiltered.table.assign(reviewed=is_reviewed))
            filtered = fp.filter_nuclei(unfiltered, **options)
            self._last_filter = filtered.labels, unfiltered
            return redone(nuclei, filtered, image, progress) if is_repeat else filtered

        self._controller.apply_operation(apply_filter)

    def _save_model(self) -> None:
        write = self._controller.require_nuclei().model.save
        self._panel.save_file("Save settings", self._controller.source, "settings.json", write)

    def _fine_tune(self) -> None:
        nuclei, source = self._controller.require_nuclei(), self._controller.source
        readers = [self._prepare_example(layer) for layer in self._list_training_layers()]
        if not (path := prompt_save_path("Save what is learned", source, "settings.json")):
            return

        def train(progress: Progress) -> None:
            images, labels = zip(*(read(progress) for read in readers), strict=True)
            fp.fine_tune_nuclei(
                images, labels, channel=nuclei.channel, model=nuclei.model, progress=progress
            ).save(path)

        def on_result(_: None) -> str:
            self.model_file.value = path
            return f"Saved {path.name}. Find nuclei now uses what it learned."

        self._panel.start_task(None, train, on_result)

    def _list_training_layers(self) -> list[Labels]:
        """Return the selected layer, and the topmost edited layer of each other field."""
        model, selected = self._panel.model, self._controller.layer_combo.value
        edited = [x for x in model.viewer.layers if (link := get_link(x)) and link.has_edits]
        by_source = {model.get_source(layer): layer for layer in [*edited, selected]}
        return [
            layer
            for source, layer in by_source.items()
            if layer is selected or not (source is None or layer.multiscale)
        ]

    def _prepare_example(self, layer: Labels) -> Callable[[Progress], tuple[fp.Image, Any]]:
        """Return a background function that reads the current plane, or a slide's view."""
        model = self._panel.model
        snapshot, source = NucleiSnapshot(model, layer), model.get_source(layer)
        image = snapshot.image
        plane_index = get_current_plane(model.viewer, source, image.stack.shape)
        window = image.whole if image.is_small else get_editable_bounds(source, snapshot.nuclei)

        def read_example(progress: Progress) -> tuple[fp.Image, Any]:
            plane = image.planes[plane_index]
            levels = [plane.values(window)]
            crop = replace(plane, levels=levels, axes="YXC", stated_modality=image.modality)
            return crop, snapshot.measure_edits(progress).labels_in(plane_index, window)

        return read_example
