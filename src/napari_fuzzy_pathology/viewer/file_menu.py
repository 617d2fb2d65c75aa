"""The commands in napari's File menu."""

from napari.viewer import Viewer
from qtpy.QtWidgets import QApplication, QFileDialog

from .reader import read_layers


def open_slide(viewer: Viewer) -> None:
    """Open a file with our reader, even a ``.tif``, which napari would load entirely."""
    dialog = QFileDialog(QApplication.activeWindow(), "Open a slide")
    dialog.setFileMode(QFileDialog.FileMode.ExistingFile)
    if dialog.exec():
        for data, options, _ in read_layers(dialog.selectedFiles()[0]):
            viewer.add_image(data, **options)
