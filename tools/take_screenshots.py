"""Recreate the manual's screenshots in a real window, from the bundled samples.

xvfb-run -s "-screen 0 1600x1000x24" python tools/take_screenshots.py
"""

import time
from pathlib import Path

import napari
import numpy as np
import PIL.Image
from qtpy.QtWidgets import QApplication

from napari_fuzzy_pathology.studies.demonstration import demonstrate
from napari_fuzzy_pathology.viewer.demo import show_demonstration

PLUGIN = "napari-fuzzy-pathology"
OUTPUT_DIRECTORY = Path(__file__).parents[1] / "docs/pictures"


def wait_until_idle(panel=None) -> None:
    deadline = time.monotonic() + 0.5
    while time.monotonic() < deadline or (panel is not None and panel.is_busy):
        QApplication.processEvents()
        time.sleep(0.01)


def open_panel(viewer: napari.Viewer, name: str):
    dock, panel = viewer.window.add_plugin_dock_widget(PLUGIN, name)
    wait_until_idle()
    dock.raise_()
    return panel


def run_action(panel, button=None) -> None:
    (button or panel.run_button).native.click()
    wait_until_idle(panel)


def save_screenshot(viewer: napari.Viewer, name: str) -> None:
    wait_until_idle()
    viewer.reset_view()
    wait_until_idle()
    screen = np.asarray(viewer.screenshot(canvas_only=False, flash=False))[..., :3]
    PIL.Image.fromarray(screen).save(OUTPUT_DIRECTORY / f"{name}.jpg", quality=85, subsampling=0)


def capture_nuclei(viewer: napari.Viewer) -> None:
    viewer.open_sample(PLUGIN, "synthetic_smear")
    run_action(panel := open_panel(viewer, "Find nuclei"))
    run_action(panel, panel.review.stepper.next_button)
    run_action(panel, panel.review.decision_buttons["Keep"])
    save_screenshot(viewer, "nuclei")

    viewer.layers.clear()
    viewer.open_sample(PLUGIN, "immunohistochemistry")
    run_action(panel)
    panel.tabs.select_page("Marker")
    panel.markers.compartment.value = "cytoplasm"
    run_action(panel, panel.markers.score_button)
    save_screenshot(viewer, "marker")

    panel.tabs.select_page("Classes")
    by_level = panel.controller.nuclei.table.sort_values("marker_level")["label"]
    for name, labels in (("stromal", by_level[:60:6]), ("gland", by_level[-120::12])):
        panel.classes.class_name.native.setEditText(name)
        for label in labels:
            panel.classes.toggle_example(label)
    wait_until_idle(panel)
    save_screenshot(viewer, "classes")
    viewer.layers.remove(panel.controller.layer)


def capture_tissue(viewer: napari.Viewer) -> None:
    run_action(panel := open_panel(viewer, "Map tissue"))
    save_screenshot(viewer, "heatmap")

    panel.tabs.select_page("Paint")
    run_action(panel, panel.painting.new_layer_button)
    strokes = panel.painting.strokes.value
    for step in np.linspace(0, 1, 60):
        strokes.paint((300 - 20 * step, 170 + 190 * step), 1)
        strokes.paint((300 + 130 * step, 170 + 30 * step), 1)
        strokes.paint((90 + 120 * step, 400), 2)
        strokes.paint((330 + 110 * step, 80), 2)
        strokes.paint((70 + 170 * step, 90 - 30 * step), 2)
    panel.painting.class_names.value = "stroma, glands"
    run_action(panel, panel.painting.train_button)
    save_screenshot(viewer, "painting")

    panel.tabs.select_page("Scatter")
    run_action(panel, panel.scatter.plot_button)
    save_screenshot(viewer, "explore")


def capture_colours(viewer: napari.Viewer) -> None:
    viewer.open_sample(PLUGIN, "immunohistochemistry")
    panel = open_panel(viewer, "Segment colours")
    panel.method.value = "both"
    run_action(panel)
    save_screenshot(viewer, "colours")


def main() -> None:
    OUTPUT_DIRECTORY.mkdir(exist_ok=True)
    show_demonstration(viewer := napari.Viewer(), demonstrate())
    save_screenshot(viewer, "demo")
    viewer.layers.clear()
    open_panel(viewer, "Run on a folder")
    capture_nuclei(viewer)
    capture_tissue(viewer)
    viewer.layers.clear()
    capture_colours(viewer)


if __name__ == "__main__":
    main()
