"""Workarounds that depend on napari's internals. No other module may use its private API."""

from contextlib import suppress
from typing import Any, Self

import numpy as np
from napari.utils.colormaps import DirectLabelColormap
from numpy.typing import NDArray
from vispy.gloo import get_current_canvas


def restore_opengl_context() -> None:
    """Make the canvas's OpenGL context current. Call it before a layer is removed.

    On removal, napari flushes its pending OpenGL commands to the current context. After a widget
    has been repainted that is Qt's context, and the next draw can segfault.
    """
    if canvas := get_current_canvas():
        with suppress(RuntimeError, AttributeError):  # The canvas's window may be closed.
            canvas.set_current()


class LookupColormap(DirectLabelColormap):  # type: ignore[misc]
    """A label colormap whose ``color_dict`` is a palette, indexed through a lookup table.

    napari's public colormaps have at most 65,536 colours, or a dictionary entry for each label.
    For a slide, that dictionary would block the GUI thread for seconds after every edit.
    """

    @classmethod
    def from_palette(cls, palette: Any, labels: NDArray[Any], indices: NDArray[Any]) -> Self:
        """Colour ``labels[i]`` with ``palette[indices[i]]``, and any other label white."""
        colormap = cls(color_dict={0: "transparent", None: "white", **dict(enumerate(palette, 1))})
        table = np.full(labels.max(initial=0) + 2, len(palette) + 1, np.int32)
        table[0], table[labels] = 0, indices + 1
        colormap.__dict__["lookup_table"] = table
        return colormap

    def map(self, values: Any) -> Any:
        if self.use_selection:
            return super().map(values)
        keys = range(len(self.color_dict))
        colours = np.array([self.color_dict.get(key, self.default_color) for key in keys])
        return colours[self._get_keys(values)]

    def _data_to_texture(self, values: Any) -> Any:
        if self.use_selection:
            return super()._data_to_texture(values)
        mapping = self._values_mapping_to_minimum_values_set()[0]
        texture_values = [mapping.get(key, mapping[None]) for key in range(len(self.color_dict))]
        return np.array(texture_values, np.uint8).take(self._get_keys(values))

    def _get_keys(self, labels: Any) -> Any:
        return self.__dict__["lookup_table"].take(labels, mode="clip")
