"""How long a user waits: for help, for a widget, for a slide, for a result and for a preview.

It opens napari, so it needs a display.
"""

import multiprocessing
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import imageio.v3
import napari
import numpy as np
from common import Work, parser_for, read, repeated, run_command, seconds, write_slide
from qtpy.QtWidgets import QApplication, QFileDialog

import napari_fuzzy_pathology as fp

WIDGETS = "Find nuclei", "Map tissue", "Segment colours"
PLUGIN = "napari-fuzzy-pathology"
PREVIEWS = {
    "Segment colours": ("n_clusters", range(4, 9)),
    "Find nuclei": ("diameter", range(20, 30, 2)),
}


def until(done) -> float:
    """Keep the window going, and return the longest time that it stood still."""
    longest = 0.0
    while not done():
        longest = max(longest, seconds(QApplication.processEvents))
        time.sleep(0.001)
    return longest


def pause(length: float) -> None:
    end = time.monotonic() + length
    until(lambda: time.monotonic() > end)


def press(widget, act: Work | None = None) -> str:
    start = time.perf_counter()
    at_once = seconds(act or widget.run_button.native.click)
    stood_still = max(
        at_once, seconds(QApplication.processEvents), until(lambda: not widget.is_busy)
    )
    return f"{time.perf_counter() - start:.2f} s (stands still for {stood_still:.2f} s)"


def preview_delay(viewer: napari.Viewer, widget, slider, values: range) -> float:
    def move(value: int) -> None:
        before = viewer.layers[-1].data
        slider.value = value
        until(lambda: viewer.layers[-1].data is not before)

    widget.live_preview.value = True
    pause(2)
    delays = []
    for value in values:
        delays.append(seconds(lambda value=value: move(value)))
        pause(0.3)
    widget.live_preview.value = False
    return float(np.median(delays))


def commands(data: Path) -> None:
    print(f"--help: {min(run_command('--help')[0] for _ in range(3)):.2f} s")


def time_widget(data: Path, name: str) -> None:
    image = imageio.v3.imread(min(data.glob("nuclei/he_monuseg/images/*")))
    viewer = napari.Viewer()
    viewer.add_image(image)
    pause(2)
    opening = seconds(lambda: viewer.window.add_plugin_dock_widget(PLUGIN, name))
    widget = viewer.window.add_plugin_dock_widget(PLUGIN, name)[1]
    pause(4)
    print(f"{name}: opens in {opening:.2f} s, runs in {press(widget)}, then {press(widget)}")
    if name in PREVIEWS:
        slider, values = PREVIEWS[name]
        delay = preview_delay(viewer, widget, getattr(widget, slider), values)
        print(f"  its preview follows in {delay:.2f} s")
    viewer.close()


def widgets(data: Path) -> None:
    for name in WIDGETS:  # Each in a new process, so that none finds its libraries loaded.
        process = multiprocessing.get_context("spawn").Process(
            target=time_widget, args=(data, name)
        )
        process.start()
        process.join()


def slide(data: Path) -> None:
    viewer = napari.Viewer()
    with tempfile.TemporaryDirectory() as folder:
        tissue = read(data / "tumour_regions/images/1019.jpg")[:2048, :2048]
        path = write_slide(Path(folder, "slide.ome.tif"), 31_744, tissue, 16_384)
        shown = seconds(lambda: (viewer.open(path, plugin=PLUGIN), viewer.screenshot(flash=False)))
        print(f"A gigapixel slide is on screen in {shown:.2f} s")
        viewer.close()


def review(data: Path) -> None:
    """Work on a slide with half a million nuclei."""
    image, nuclei = repeated(data, 518_000)
    viewer = napari.Viewer()
    viewer.window.resize(1280, 720)
    viewer.add_image(image.levels, scale=image.pixel_size, units="um")
    panel = viewer.window.add_plugin_dock_widget(PLUGIN, "Find nuclei")[1]
    tools = panel.review
    pause(5)
    steps = {
        f"Show {len(nuclei.table):,} nuclei": lambda: fp.show(viewer, nuclei),
        "Colour by": lambda: setattr(panel.controller.colour_by, "value", "area_um2"),
        "Next unsure": tools.stepper.next_button.native.click,
        **{
            name: tools.decision_buttons[name].native.click
            for name in ("Keep", "Delete", "Split", "Merge")
        },
        "Undo": tools.undo_button.native.click,
        "Edit the view": tools.edit_button.native.click,
        "Merge back": tools.edit_button.native.click,
        "Export table": tools.export_button.native.click,
        "Export for QuPath": tools.outlines_button.native.click,
    }
    with tempfile.TemporaryDirectory() as folder:
        for name, act in steps.items():
            path = Path(folder, name.split()[-1])
            with patch.multiple(QFileDialog, exec=lambda _: 1, selectedFiles=lambda _, p=path: [p]):
                print(f"{name}: {press(panel, act)} {panel.status.value}", flush=True)
            pause(0.5)
    viewer.close()


def main() -> None:
    sections = {f.__name__: f for f in (commands, widgets, slide, review)}
    options = parser_for(__doc__, list(sections)).parse_args()
    for name in options.only:
        sections[name](options.data)


if __name__ == "__main__":
    main()
