"""The Regions tab of Find nuclei."""

from functools import partial
from typing import TYPE_CHECKING, Any

import pandas as pd
from magicgui.widgets import CheckBox, Widget
from napari.layers import Shapes

import napari_fuzzy_pathology as fp

from ...errors import InputError
from ...progress import Progress
from ...results.tables import write_table
from ..annotations import extract_regions
from ..colormaps import format_number
from .controls import create_form, create_layer_combo, create_row, create_table, prompt_open_path
from .nucleus_controller import NucleusController

if TYPE_CHECKING:
    from ...cells.region_members import Grouping

ALL_TISSUE, TISSUE_CLASSES, QUPATH = "All tissue", "Tissue classes", "QuPath annotations…"


class RegionsTab:
    """Assigns each nucleus to a region, and displays a table with a column per region."""

    def __init__(self, controller: NucleusController) -> None:
        self._controller, self._panel = controller, controller.panel
        self.regions = create_layer_combo(
            self._panel.viewer,
            "Regions",
            "Tissue classes are those of the image's map, or else the usual ones.",
            accepts=lambda layer: isinstance(layer, Shapes),
            fixed_choices=[TISSUE_CLASSES, ALL_TISSUE, QUPATH],
        )
        self.by_class = CheckBox(
            text="Combine annotations of one class",
            tooltip="One column for each class of QuPath annotation. Overlaps count once.",
        )
        self.measure_button = self._panel.create_button(
            "Measure regions", "Areas, counts and scores.", self._measure_regions
        )
        self.export_button = self._panel.create_button(
            "Export regions…", "Save a row for each as CSV.", self._export_table
        )
        self.table_view = create_table("A column for each region.")
        self.table_view.native.setMinimumHeight(200)
        self.widgets: list[Widget] = [
            create_form(self.regions),
            self.by_class,
            create_row(self.measure_button, self.export_button),
            self.table_view,
        ]
        self.table: pd.DataFrame | None = None
        self._measured_nuclei: object = None
        controller.changed.connect(self._refresh)

    def _refresh(self) -> None:
        """Display the table, or discard it if the current nuclei are not those that it measured."""
        if self._measured_nuclei is not self._controller.nuclei:
            self.table = None
        self.export_button.enabled = self.table is not None
        self.table_view.native.setHidden(self.table is None)
        if self.table is not None:
            table = self.table.set_index("region").filter(regex="(?<!_low)(?<!_high)$")
            text = table.select_dtypes(exclude="number").astype(str).fillna("")
            numbers = table.select_dtypes("number").map(format_number)
            self.table_view.value = text.join(numbers).T.to_dict("split")

    def _resolve_regions(self) -> Any:
        """Return the selected regions, or the menu's value if they have yet to be computed."""
        choice, source = self.regions.value, self._controller.source
        if choice == QUPATH:
            return prompt_open_path("Open QuPath annotations", "*.geojson *.json *.gz *.zip")
        if choice == TISSUE_CLASSES:
            return self._panel.model.get_result("heatmap", source) or TISSUE_CLASSES
        if not isinstance(choice, Shapes) or source is None:
            return choice
        return extract_regions(choice, source)

    def _measure_regions(self) -> None:
        if (selection := self._resolve_regions()) is None:
            return
        by: Grouping = "class" if self.by_class.value else "region"

        def measure(nuclei: fp.Nuclei, image: fp.Image, progress: Progress) -> fp.Nuclei:
            regions = selection
            if selection == ALL_TISSUE:
                if image.stack.axes:
                    raise InputError("In a stack, choose tissue classes or drawn shapes.")
                regions = fp.find_tissue(image, progress=progress)
            elif selection == TISSUE_CLASSES:
                regions = fp.map_tissue(image, progress=progress)
            assigned = fp.assign_regions(nuclei, regions, by=by)
            self.table, self._measured_nuclei = fp.measure_regions(regions, nuclei, by=by), assigned
            return assigned

        self._controller.apply_operation(measure, "region")

    def _export_table(self) -> None:
        if self.table is not None:
            write = partial(write_table, table=self.table)
            self._panel.save_file("Export regions", self._controller.source, "regions.csv", write)
