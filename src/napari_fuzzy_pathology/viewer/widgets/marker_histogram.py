"""A histogram of a marker's levels, with draggable thresholds."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.backends.backend_qtagg import FigureCanvasQTAgg
from matplotlib.figure import Figure
from napari.utils.theme import get_theme
from numpy.typing import NDArray

from ...palette import GRADES

_BIN_COUNT = 50


class MarkerHistogram(FigureCanvasQTAgg):
    """Calls ``on_drag`` with the index and the new level of the dragged threshold."""

    def __init__(self, on_drag: Callable[[int, float], None]) -> None:
        super().__init__(Figure((3, 1.1)))
        self.setFixedHeight(110)
        self.axes = self.figure.add_axes((0.03, 0.2, 0.94, 0.78))
        self._on_drag, self._dragged_index, self._thresholds = on_drag, 0, np.zeros(3)
        self.mpl_connect("button_press_event", self._on_mouse_press)
        self.mpl_connect("motion_notify_event", self._on_mouse_move)

    def plot_levels(
        self, levels: NDArray[np.float64], thresholds: Sequence[float], theme: str
    ) -> None:
        text_colour = get_theme(theme).text.as_hex()
        self._thresholds = np.array(thresholds)
        data_max = max(np.quantile(levels, 0.999) if len(levels) else 0, thresholds[-1], 1e-6)
        # Reuse the axis limit where possible, so that it does not move during a drag.
        x_max = self.axes.get_xlim()[1] if self.axes.has_data() else 0
        if not data_max < x_max < 3 * thresholds[-1]:
            x_max = 1.15 * data_max
        counts, edges = np.histogram(levels, _BIN_COUNT, (0, x_max))
        grades = np.searchsorted(thresholds, (edges[1:] + edges[:-1]) / 2, "right")
        colours = [GRADES[grade][1] for grade in grades]
        self.axes.clear()
        # The square root keeps a few positives visible among many negatives.
        self.axes.bar(edges[:-1], np.sqrt(counts), edges[1], align="edge", color=colours)
        for threshold in thresholds:
            self.axes.axvline(threshold, color=text_colour, linewidth=1)
        self.axes.set(xlim=(0, x_max), yticks=[], frame_on=False)
        self.axes.tick_params(colors=text_colour, labelsize=8)
        self.figure.set_facecolor(get_theme(theme).background.as_hex())
        self.draw_idle()

    def _on_mouse_press(self, event: Any) -> None:
        if event.xdata is not None:
            self._dragged_index = int(np.abs(self._thresholds - event.xdata).argmin())
            self._on_mouse_move(event)

    def _on_mouse_move(self, event: Any) -> None:
        if event.button and event.xdata is not None:
            self._on_drag(self._dragged_index, event.xdata)
