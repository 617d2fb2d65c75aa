"""The Review tab of Map tissue: the legend, the uncertain tiles and the exports."""

import numpy as np
from magicgui.widgets import ComboBox, Widget

import napari_fuzzy_pathology as fp

from ...errors import InputError
from ...results.tables import write_table
from ..geometry import center_view
from ..model import get_link
from ..overlays import show_frame
from .controls import TextLabel, create_form, create_row
from .image_panel import ImagePanel
from .panel import Stepper

_ALL_CLASSES = "all classes"
_VIEW_WIDTH_TILES, _MIN_VIEW_WIDTH_UM = 3, 200


def require_heatmap(panel: ImagePanel) -> fp.Heatmap:
    """Return the heatmap of the panel's selected image."""
    if (heatmap := panel.model.get_result("heatmap", panel.source)) is None:
        raise InputError("There is no map yet: press Map tissue.")
    return heatmap


class MapReviewTab:
    """Describes the selected image's heatmap, whether the panel or a script computed it."""

    def __init__(self, panel: ImagePanel) -> None:
        self._panel = panel
        self.heatmap: fp.Heatmap | None = None
        self.visible_class = ComboBox(
            label="Show", choices=self._list_choices, tooltip="Which map to see."
        )
        self.legend = TextLabel()
        self.stepper = Stepper(panel, "most uncertain tile", self._show_queued_tile)
        self.export_button = panel.create_button(
            "Export table…", "Save a CSV file with one row per tile.", self._export_table
        )
        self.outlines_button = panel.create_button(
            "Export for QuPath…", "Save each class's outline as GeoJSON.", self._export_outlines
        )
        self.widgets: list[Widget] = [
            self.stepper,
            create_row(self.export_button, self.outlines_button),
            create_form(self.visible_class),
            self.legend,
        ]
        self._queue: np.ndarray | None = None
        self.visible_class.changed.connect(self._update_visible_layers)

    def set_heatmap(self, heatmap: fp.Heatmap | None) -> None:
        self.heatmap, self._queue = heatmap, None
        classes = heatmap.classes if heatmap else []
        with self.visible_class.changed.blocked():
            self.visible_class.reset_choices()
            self.visible_class.value = classes[1] if len(classes) == 2 else _ALL_CLASSES
        self.legend.set_legend(heatmap.legend(self._get_class_index()) if heatmap else [])
        self.stepper.reset(int(np.isfinite(heatmap.membership[0]).sum()) if heatmap else 0)

    def _list_choices(self, _: object) -> list[tuple[str, str]]:
        names = self.heatmap.classes if self.heatmap else []
        return [(_ALL_CLASSES, _ALL_CLASSES), *((f"membership of {name}", name) for name in names)]

    def _get_class_index(self) -> int | None:
        classes, name = self.heatmap.classes if self.heatmap else [], self.visible_class.value
        return classes.index(name) if name in classes else None

    def _update_visible_layers(self) -> None:
        if not self.heatmap:
            return
        index, outlier_role = self._get_class_index(), self.heatmap.verdicts[-1][0]
        roles = ["classes"] if index is None else [f"membership {index + 1}", outlier_role]
        for layer in self._panel.model.list_layers("heatmap", self._panel.source):
            layer.visible = (link := get_link(layer)) is not None and link.role in roles
        self.legend.set_legend(self.heatmap.legend(index))

    def _show_queued_tile(self, index: int) -> str:
        panel, heatmap = self._panel, require_heatmap(self._panel)
        if self._queue is None:
            self._queue = heatmap.least_sure()
        position, grid = self._queue[index], heatmap.tiles.grid
        point = *position[:-2], *grid.centers(position[-2:])
        min_width = _MIN_VIEW_WIDTH_UM / heatmap.tiles.working_pixel_size[1]
        width = max(_VIEW_WIDTH_TILES * grid.tile[1], min_width)
        center_view(panel.viewer, panel.source, point, width)
        show_frame(panel.model, panel.source, point[-2:], grid.stride)
        memberships = heatmap.membership[:, *position]
        return f"{heatmap.classes[memberships.argmax()]}, {memberships.max():.2f}"

    def _export_table(self) -> None:
        panel, heatmap = self._panel, require_heatmap(self._panel)
        panel.save_file(
            "Export", panel.source, "tiles.csv", lambda path: write_table(path, heatmap.table)
        )

    def _export_outlines(self) -> None:
        panel, heatmap = self._panel, require_heatmap(self._panel)
        panel.save_file(
            "Export",
            panel.source,
            "classes.geojson",
            lambda path: fp.write_classes_geojson(path, fp.TissueMap(heatmap)),
        )
