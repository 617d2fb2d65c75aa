"""The Find nuclei panel."""

from functools import partial

from napari.layers import Labels, Layer
from napari.utils.events import Event
from napari.viewer import Viewer

import napari_fuzzy_pathology as fp

from ...image.resizing import read_each
from ...image.window import Window
from ...progress import Progress
from ..model import LayerSpec
from ..overlays import create_nuclei_spec, show_nuclei
from ..source_images import get_image
from .controls import Pages, Tabs, create_form, create_optional_number, get_path
from .image_inputs import Selection
from .image_panel import PreviewFunction, PreviewPanel
from .nucleus_classes import ClassesTab
from .nucleus_controller import NucleusController
from .nucleus_markers import MarkerTab
from .nucleus_regions import RegionsTab
from .nucleus_review import ReviewTab
from .nucleus_settings import SettingsTab

_MIN_PREVIEW_DIAMETER = 6


class NucleiWidget(PreviewPanel):
    """Detects nuclei, and has tabs to review, score, classify and count them."""

    task_name = "nuclei"

    def __init__(self, napari_viewer: Viewer) -> None:
        super().__init__(napari_viewer, "Find nuclei", "Outline, count and measure the nuclei.")
        self.diameter = create_optional_number(
            "Diameter (px)", "automatic", "The width of a typical nucleus.", maximum=2000, step=1
        )
        self.controller = controller = NucleusController(self)
        self.review, self.markers = ReviewTab(controller), MarkerTab(controller)
        self.classes, self.regions = ClassesTab(controller), RegionsTab(controller)
        self.settings = SettingsTab(controller)
        pages: Pages = {
            "Review": self.review.widgets,
            "Marker": self.markers.widgets,
            "Classes": self.classes.widgets,
            "Regions": self.regions.widgets,
            "Settings": [create_form(self.diameter), self.live_preview, *self.settings.widgets],
        }
        self.build_layout([controller.layer_combo], Tabs(pages))
        self.connect_preview_controls(self.inputs.channel, self.diameter, self.settings.network)
        self.inputs.image.changed.connect(self.inputs.channel.reset_choices)
        self.connect_until_closed(self.model.clicked, self._on_click)

    @staticmethod
    def load_dependencies(progress: Progress) -> None:
        fp.find_nuclei(fp.samples.synthetic_smear(shape=(192, 192)), progress=progress)
        PreviewPanel.load_dependencies(progress)

    def refresh(self) -> None:
        super().refresh()
        self.controller.refresh()
        self.review.update_edit_button()

    def run(self) -> None:
        selection, diameter = self.inputs.get_selection(), self.diameter.value or None
        source, channel = selection.layer, self.inputs.get_nuclear_channel(selection)
        model_path, network = get_path(self.settings.model_file), self.settings.network.value

        def detect(progress: Progress) -> fp.Nuclei:
            nuclei = fp.find_nuclei(
                selection.image,
                diameter,
                channel,
                region=selection.polygons,
                model=fp.load_nucleus_model(model_path) if model_path else network,
                progress=progress,
            )
            _ = nuclei.table  # A slide's table is lazy: compute it off the GUI thread.
            return nuclei

        def replace_region(old: fp.Nuclei | None, image: fp.Image, progress: Progress) -> fp.Nuclei:
            from ...cells.redoing import edited
            from ...nuclei.edits import no_nuclei, searching_again

            new = detect(progress)
            old = old or no_nuclei(image, new)
            edit = searching_again(old, new, selection.region, selection.plane_index)
            return edited(old, edit, image)

        def describe_result() -> str:
            return _describe_nuclei(self.controller.require_nuclei()) + selection.describe_damage()

        def on_result(nuclei: fp.Nuclei) -> str:
            self.controller.layer_combo.value = show_nuclei(self.model, source, nuclei)
            return describe_result()

        image = get_image(self.model, source)
        if selection.polygons and self.get_nuclei_layer(source) is not None:
            self.controller.apply_operation(replace_region, on_done=describe_result)
        elif selection.plane_index is not None and image.stack.axes:
            self.start_task(source, partial(replace_region, None, image), on_result)
        else:
            self.start_task(source, detect, on_result)

    def get_nuclei_layer(self, source: Layer) -> Labels | None:
        controller = self.controller
        return controller.layer if controller.nuclei and controller.source is source else None

    def prepare_preview(self, selection: Selection) -> PreviewFunction:
        from ...nuclei.stains import stain_of, with_channel

        diameter, network = self.diameter.value, self.settings.network.value
        channel = self.inputs.get_nuclear_channel(selection)
        stain = stain_of(*with_channel(selection.current_plane, channel))

        def detect(window: Window, shape: tuple[int, int], progress: Progress) -> LayerSpec:
            scaled = max(diameter * shape[1] / window.shape[1], _MIN_PREVIEW_DIAMETER)
            (view,) = read_each(stain, [window], shape)
            return create_nuclei_spec(
                fp.find_nuclei(view, scaled if diameter else None, model=network, progress=progress)
            )

        return detect

    def _on_click(self, event: Event) -> None:
        active = self.viewer.layers.selection.active
        is_drawing = active is not None and active.mode != "pan_zoom"
        is_covered = self.native.isVisible() and self.native.visibleRegion().isEmpty()
        if is_drawing or is_covered or (row := self.controller.find_row_at(event.position)) is None:
            return
        with self.report_errors():
            if self.tabs.current_title == "Classes":
                labels = self.controller.require_nuclei().table["label"]
                self.classes.toggle_example(int(labels.iloc[row]))
            elif self.tabs.current_title == "Review":
                self.review.select_row(row)


def _describe_nuclei(nuclei: fp.Nuclei) -> str:
    if not (count := len(nuclei.table)):
        return "No nuclei were found."
    channel = f" in {nuclei.channel}" if nuclei.channel else ""
    return f"{count:,} nuclei{channel}, at a diameter of {nuclei.model.diameter:.0f} px."
