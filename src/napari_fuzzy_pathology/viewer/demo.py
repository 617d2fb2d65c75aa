"""Display the demonstration in a viewer."""

from napari.layers import Image
from napari.viewer import Viewer
from qtpy.QtWidgets import QApplication

from ..studies.demonstration import Demonstration
from .showing import show

_PLUGIN = "napari-fuzzy-pathology"
_GAP_PIXELS = 30
_WINDOW_SIZE = 1280, 720


def show_demonstration(viewer: Viewer, results: Demonstration) -> None:
    """Display the section's nuclei and tissue map side by side, and open their panels."""
    offset = 0, results.section.shape[1] + _GAP_PIXELS
    tissue_source = viewer.add_layer(Image(results.section, name="Colon tissue", translate=offset))
    show(viewer, results.heatmap, tissue_source)
    nuclei_source = viewer.add_layer(Image(results.section, name="Colon"))
    show(viewer, results.nuclei, nuclei_source)
    for panel, layer in (("Map tissue", tissue_source), ("Find nuclei", nuclei_source)):
        viewer.window.add_plugin_dock_widget(_PLUGIN, panel)[1].inputs.image.value = layer
    viewer.window.resize(*_WINDOW_SIZE)
    QApplication.processEvents()  # The canvas must have its size before the view is fitted.
    viewer.reset_view()
