import os
import sys
from types import SimpleNamespace

import npe2
import numpy as np
import pytest

PLUGIN = "napari-fuzzy-pathology"


@pytest.fixture(scope="session", autouse=True)
def require_display(pytestconfig):
    """Skip without a display, except in CI, where a skip is a failure."""
    has_display = sys.platform != "linux" or os.getenv("DISPLAY") or os.getenv("WAYLAND_DISPLAY")
    if not (has_display and pytestconfig.pluginmanager.has_plugin("pytestqt.plugin")):
        (pytest.fail if os.getenv("CI") else pytest.skip)("needs a display and Qt")


@pytest.fixture
def viewer(make_napari_viewer):
    viewer = make_napari_viewer()
    npe2.PluginManager.instance().discover()
    return viewer


@pytest.fixture
def canvas(viewer):
    """The canvas's Qt widget, for which napari has no public accessor."""
    return viewer.window._qt_viewer.canvas.native


@pytest.fixture
def open_panel(viewer):
    """Open a panel as the Plugins menu does."""
    return lambda name: viewer.window.add_plugin_dock_widget(PLUGIN, name)[1]


def wait_for_status(qtbot, panel):
    qtbot.waitUntil(lambda: not panel.is_busy, timeout=120_000)
    return panel.status.value


@pytest.fixture
def click(qtbot):
    """Click a button (by default the main one), wait until idle, and return the status text."""

    def run_action(panel, button=None):
        (button or panel.run_button).native.click()
        return wait_for_status(qtbot, panel)

    return run_action


@pytest.fixture
def click_canvas(viewer):
    """Run the most recently added mouse callback for a click at a world position."""

    def send_click(position):
        event = SimpleNamespace(position=position, pos=np.zeros(2), type="mouse_release")
        list(viewer.mouse_drag_callbacks[-1](viewer, event))

    return send_click


def mock_file_dialogs(monkeypatch, path):
    monkeypatch.setattr("qtpy.QtWidgets.QFileDialog.exec", lambda _: True)
    monkeypatch.setattr("qtpy.QtWidgets.QFileDialog.selectedFiles", lambda _: [str(path)])
    return path


@pytest.fixture
def dialog_path(monkeypatch, tmp_path):
    """The path that every file dialog returns."""
    return mock_file_dialogs(monkeypatch, tmp_path / "output")


@pytest.fixture
def run_examples(run_examples, viewer, monkeypatch):
    """Run the manual's scripts with the test's viewer."""
    monkeypatch.setattr("napari.Viewer", lambda: viewer)
    monkeypatch.setattr("napari.run", lambda: None)
    return run_examples


@pytest.fixture
def show_preprocessed(open_panel, click):
    """Add the preprocessed copy of an image layer, and return the panel."""

    def show(layer=None):
        panel = open_panel("Segment colours")
        panel.inputs.image.value = layer or panel.source
        panel.preprocessing.median.value = panel.preprocessing.closing.value = True
        click(panel, panel.preprocessing.show_button)
        return panel

    return show


@pytest.fixture
def open_slide(viewer, monkeypatch):
    """Open a path with File > IO Utilities > Open a slide."""

    def run_command(path):
        from napari._app_model import get_app_model

        mock_file_dialogs(monkeypatch, path)
        get_app_model().commands.execute_command(f"{PLUGIN}.open_slide").result()

    return run_command


class WindowDriver:
    """Sends Qt mouse and key events to a visible window."""

    def __init__(self, viewer, canvas, qtbot):
        self.viewer, self.canvas, self.qtbot = viewer, canvas, qtbot
        viewer.show()
        viewer.window.resize(1280, 720)
        self.process_events()

    def process_events(self):
        """Docking takes several event loop iterations, and one iteration can exceed any timeout."""
        for _ in range(8):
            self.qtbot.wait(25)

    def wait_until_idle(self, panel):
        return wait_for_status(self.qtbot, panel)

    def send_click(self, panel, button):
        from qtpy.QtCore import Qt

        assert button.native.isVisible()
        self.qtbot.mouseClick(button.native, Qt.MouseButton.LeftButton)
        return self.wait_until_idle(panel)

    def send_key(self, panel, letter):
        self.qtbot.keyClick(self.canvas, letter)
        return self.wait_until_idle(panel)

    def send_drag(self, layer, *pixels):
        """Press on the first of the layer's ``pixels``, and release on the last."""
        from qtpy.QtCore import QPoint, Qt

        camera, center = self.viewer.scene.camera, self.canvas.rect().center()
        offsets = [(layer.data_to_world(p) - np.array(camera.center[1:])) for p in pixels]
        points = [center + QPoint(*np.rint(camera.zoom * o[::-1]).astype(int)) for o in offsets]
        self.qtbot.mousePress(self.canvas, Qt.MouseButton.LeftButton, pos=points[0])
        for point in points[1:]:
            self.qtbot.mouseMove(self.canvas, point)
            self.qtbot.wait(20)
        self.qtbot.mouseRelease(self.canvas, Qt.MouseButton.LeftButton, pos=points[-1])


@pytest.fixture
def driver(viewer, canvas, qtbot):
    return WindowDriver(viewer, canvas, qtbot)
