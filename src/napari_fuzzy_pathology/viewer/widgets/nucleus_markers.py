"""The Marker tab of Find nuclei."""

from functools import cached_property, partial
from typing import TYPE_CHECKING

from magicgui.widgets import ComboBox, FileEdit, FloatSpinBox, Widget

import napari_fuzzy_pathology as fp

from ... import defaults
from ...errors import InputError
from ...progress import Progress
from ..geometry import center_view
from ..overlays import show_frame
from .controls import TextLabel, create_column, create_form, create_row, get_path, prompt_save_path
from .nucleus_controller import NucleusController

if TYPE_CHECKING:
    from .marker_histogram import MarkerHistogram

_MIN_THRESHOLD_GAP = 0.001


class MarkerTab:
    """Scores the selected nuclei, and regrades them whenever a threshold changes."""

    def __init__(self, controller: NucleusController) -> None:
        self._controller, self._panel = controller, controller.panel
        create_button = self._panel.create_button
        self.marker = ComboBox(label="Marker", choices=self._list_markers, tooltip="What to score.")
        self.compartment = ComboBox(
            label="In the",
            choices=["nucleus", "cytoplasm"],
            tooltip="The cytoplasm is a ring that stops half-way to the neighbours.",
        )
        self.stains_file = FileEdit(
            label="Stain colours", filter="*.json", tooltip="Empty: the published ones."
        )
        self.score_button = create_button("Score", "Grade every nucleus.", self._score_marker)
        self.estimate_button = create_button(
            "Estimate colours…",
            "Judge this image's stains, save them and use them.",
            self._estimate_stains,
        )
        self.thresholds = [self._create_threshold_box(index) for index in range(3)]
        self.hotspot_button = create_button(
            "Show hotspot", "Zoom to the most positive nuclei.", self._show_hotspot
        )
        self.scores = TextLabel()
        self._results = create_column(
            create_row(*self.thresholds),
            self.scores,
            self.hotspot_button,
            controller.create_legend(),
        )
        self.widgets: list[Widget] = [
            create_form(self.marker, self.compartment, self.stains_file),
            create_row(self.score_button, self.estimate_button),
            self._results,
        ]
        controller.changed.connect(self._refresh)

    @cached_property
    def histogram(self) -> MarkerHistogram:
        """Created on first use, because importing matplotlib is slow."""
        from .marker_histogram import MarkerHistogram

        histogram = MarkerHistogram(self.set_threshold)
        self._results.native.layout().insertWidget(0, histogram)
        return histogram

    def set_threshold(self, index: int, level: float) -> None:
        """Set one threshold, and shift the others as needed to keep them increasing."""
        cells = self._controller.cells
        if not (cells and cells.grading) or self._panel.is_busy:
            return
        level = max(level, (index + 1) * _MIN_THRESHOLD_GAP)
        thresholds = [
            (min if other < index else max)(old, level + (other - index) * _MIN_THRESHOLD_GAP)
            for other, old in enumerate(cells.grading.thresholds)
        ]
        thresholds[index] = level
        self._controller.set_nuclei(fp.regrade(cells, thresholds), "grade")

    def _create_threshold_box(self, index: int) -> FloatSpinBox:
        tooltip = f"The lowest level of {index + 1}+."
        box = FloatSpinBox(min=_MIN_THRESHOLD_GAP, max=1e9, step=0.01, tooltip=tooltip)
        box.native.setDecimals(3)
        box.native.setKeyboardTracking(False)
        box.native.setMinimumWidth(60)
        box.changed.connect(partial(self.set_threshold, index))
        return box

    def _refresh(self) -> None:
        self.marker.reset_choices()
        cells = self._controller.cells
        self._results.native.setHidden(not (cells and cells.grading))
        if not (cells and cells.grading):
            return
        levels, thresholds = cells.table["marker_level"].to_numpy(), cells.grading.thresholds
        self.histogram.plot_levels(levels, thresholds, self._panel.viewer.theme)
        for box, threshold in zip(self.thresholds, thresholds, strict=True):
            with box.changed.blocked():
                box.value = max(threshold, _MIN_THRESHOLD_GAP)
        self.scores.set_text(f"Positive: {cells.percent_positive}. H-score: {cells.h_score}.")

    def _list_markers(self, _: object) -> list[str]:
        image = self._controller.image
        if image is None or image.modality != "fluorescence":
            return [defaults.MARKER]
        nuclear_channel = self._controller.require_nuclei().channel
        return sorted(image.channels, key=lambda name: name == nuclear_channel)

    def _score_marker(self) -> None:
        marker, compartment = self.marker.value, self.compartment.value
        stains_path = get_path(self.stains_file)

        def score(nuclei: fp.Nuclei, image: fp.Image, progress: Progress) -> fp.Nuclei:
            stains = fp.load_stains(stains_path) if stains_path else None
            return fp.score_marker(
                nuclei, image, marker, compartment=compartment, stains=stains, progress=progress
            )

        self._controller.apply_operation(score, "grade")

    def _estimate_stains(self) -> None:
        image = self._controller.image or self._panel.inputs.get_selection().image
        if path := prompt_save_path("Save stain colours", self._controller.source, "stains.json"):

            def on_result(stains: fp.StainVectors) -> str:
                stains.save(path)
                self.stains_file.value = path
                names = " and ".join(stains.names)
                return f"Saved {names} in {path.name}. Press Score to use them."

            self._panel.start_task(None, lambda _: fp.estimate_stains(image), on_result)

    def _show_hotspot(self) -> None:
        cells, source, panel = self._controller.cells, self._controller.source, self._panel
        if not (cells and len(cells.table) and source):
            raise InputError("A hotspot needs nuclei, and the image that they lie on.")
        hotspot = cells.hotspot
        center, width = (hotspot.y, hotspot.x), 2 * hotspot.radius + cells.model.diameter
        point = *cells.stack.indices(hotspot.plane), *center
        center_view(panel.viewer, source, point, 1.3 * width)
        show_frame(panel.model, source, center, (width, width))
        count = len(hotspot.labels)
        panel.status.set_text(f"Hotspot of {count} nuclei: {hotspot.percent_positive}.")
