"""A scatter plot of tile embeddings, above a plot of validity indices by cluster count."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.backends.backend_qtagg import FigureCanvasQTAgg
from matplotlib.figure import Figure
from matplotlib.path import Path
from matplotlib.widgets import LassoSelector
from napari.utils.theme import get_theme
from numpy.typing import NDArray

import napari_fuzzy_pathology as fp

from ...palette import UNFAMILIAR, as_bytes, membership_colours
from ...results.figures import draw_validity, escape_mathtext
from ...tissue.scaling import thinned

_FOREGROUND_KEYS = "text.color", "axes.edgecolor", "axes.labelcolor", "xtick.color", "ytick.color"


class EmbeddingPlots(FigureCanvasQTAgg):
    """Calls ``on_lasso`` with a mask of the points inside the user's lasso."""

    def __init__(self, on_lasso: Callable[[NDArray[np.bool_]], None]) -> None:
        super().__init__(Figure((3, 4.6), layout="constrained"))
        self.setMinimumSize(280, 420)
        self._on_lasso = on_lasso
        self.points = np.empty((0, 2), np.float32)

    def plot_tiles(
        self,
        heatmap: fp.Heatmap,
        points: NDArray[np.float32],
        validity: Mapping[int, Mapping[str, float]],
        theme: str,
    ) -> None:
        self.points = points
        self.figure.clear()
        background = get_theme(theme).background.as_hex()
        self.figure.set_facecolor(background)
        style: dict[Any, Any] = dict.fromkeys(_FOREGROUND_KEYS, get_theme(theme).text.as_hex())
        with rc_context(style | {"font.size": 8}):
            scatter, curves = self.figure.subplots(2, height_ratios=(3, 2))
            colours, quantity = _compute_point_colours(heatmap)
            size = float(np.clip(8000 / len(points), 3, 30))
            sample = thinned(np.arange(len(points)))
            scatter.scatter(*points[sample].T, s=size, c=colours[sample] / 255, linewidths=0)
            (self.marker,) = scatter.plot([], [], "o", mfc="none", mec="white", ms=13, mew=2)
            scatter.set_facecolor("#9a9a9a")  # Both ends of the colormap contrast with grey.
            scatter.set(title=escape_mathtext(f"Tiles, by {quantity}"), xticks=[], yticks=[])
            draw_validity(curves, validity)
            curves.set(facecolor=background, title="How many groups? Arrows show the better way")
            self._lasso = LassoSelector(scatter, self.select_points, props={"color": "white"})
            self.draw()

    def select_points(self, vertices: list[tuple[float, float]]) -> None:
        self._on_lasso(Path(vertices).contains_points(self.points))

    def highlight_point(self, index: int | None) -> None:
        self.marker.set_data(*self.points[[] if index is None else [index]].T)
        self.draw_idle()


def _compute_point_colours(heatmap: fp.Heatmap) -> tuple[NDArray[np.uint8], str]:
    """Return each embedded tile's colour, and the name of the quantity that it encodes."""
    tissue = heatmap.tiles.tissue
    if len(heatmap.classes) > 2:
        palette = np.array([as_bytes(colour) for _, colour in heatmap.verdicts], np.uint8)
        return palette[heatmap.labels[tissue] - 1], "class"
    colours = membership_colours(heatmap.membership[1][tissue])
    colours[heatmap.unfamiliar[tissue]] = as_bytes(UNFAMILIAR)
    return colours, f"membership of {heatmap.classes[1]}"
