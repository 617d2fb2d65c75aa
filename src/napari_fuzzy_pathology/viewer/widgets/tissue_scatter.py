"""The Scatter tab of Map tissue."""

from functools import cached_property
from importlib import import_module
from typing import TYPE_CHECKING

import numpy as np
from magicgui.widgets import ComboBox, Widget
from napari.layers import Image
from napari.utils.events import Event
from numpy.typing import NDArray

import napari_fuzzy_pathology as fp

from ...progress import Progress
from ...tissue.projection import project
from ..geometry import get_current_plane, to_pixels
from ..overlays import create_lasso_spec
from .controls import create_column, create_row
from .image_panel import ImagePanel
from .tissue_review import require_heatmap

if TYPE_CHECKING:
    from .embedding_plots import EmbeddingPlots

_PlotData = tuple[NDArray[np.float32], dict[int, dict[str, float]]]


class ScatterTab:
    """A scatter plot of the tiles, whose selection is linked with the image in both directions."""

    def __init__(self, panel: ImagePanel) -> None:
        self._panel = panel
        self.use_head = ComboBox(
            label="Place by",
            choices=[("Appearance", False), ("The classifier", True)],
            tooltip="Two classes lie along one curve; appearance spreads the tiles out.",
        )
        self.projection = ComboBox(
            label="Layout",
            choices=["PCA", "UMAP"],
            tooltip="PCA is instant. UMAP sets groups further apart, and takes a while.",
        )
        self.plot_button = panel.create_button(
            "Plot", "Plot the tiles of the map.", self._plot_tiles
        )
        self._plot_container = create_column()
        self.widgets: list[Widget] = [
            create_row(self.use_head, self.projection, self.plot_button),
            self._plot_container,
        ]
        self._plotted: tuple[Image, fp.Tiles] | None = None
        panel.connect_until_closed(panel.model.clicked, self._on_click)

    @cached_property
    def plots(self) -> EmbeddingPlots:
        """Created on first use, because importing matplotlib is slow."""
        from .embedding_plots import EmbeddingPlots

        plots = EmbeddingPlots(self._highlight_tiles)
        self._plot_container.native.layout().addWidget(plots)
        return plots

    def _plot_tiles(self) -> None:
        source, heatmap = self._panel.inputs.get_selection().layer, require_heatmap(self._panel)
        method, use_head = self.projection.value, self.use_head.value

        def project_tiles(progress: Progress) -> _PlotData:
            from ...tissue.groups import appearance, validity_by_count

            import_module("...results.figures", __package__)  # Off the GUI thread.
            progress(f"Laying out by {method}", 0)
            features = appearance(heatmap.tiles)
            points = project(heatmap.embedding if use_head else features, method)
            progress("Trying numbers of clusters", 0.7)
            return points, validity_by_count(features)

        def on_result(data: _PlotData) -> str:
            self._plotted = source, heatmap.tiles
            self.plots.plot_tiles(heatmap, *data, self._panel.viewer.theme)
            return (
                "Drag a loop around points to light up their tiles. Click a tile to find its point."
            )

        self._panel.start_task(source, project_tiles, on_result)

    def _highlight_tiles(self, is_selected: NDArray[np.bool_]) -> None:
        if self._plotted and self._plotted[0] in self._panel.viewer.layers:
            source, tiles = self._plotted
            spec = create_lasso_spec(tiles, is_selected)
            self._panel.model.show_result(source, "lasso", None, [spec])
            self._panel.status.set_text(f"{is_selected.sum():,} tiles are lit.")

    def _on_click(self, event: Event) -> None:
        if self._plotted:
            source, tiles = self._plotted
            plane = get_current_plane(self._panel.viewer, source, tiles.stack.shape)
            self.plots.highlight_point(tiles.index_at(to_pixels(source, event.position), plane))
