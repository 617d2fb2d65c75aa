"""Behaviour that all panels share: following the viewer, layout and background tasks."""

import threading
import warnings

import pandas as pd
import pytest
from qtpy.QtGui import QOpenGLContext
from qtpy.QtWidgets import QPushButton, QScrollArea

import napari_fuzzy_pathology as fp
from napari_fuzzy_pathology.viewer.model import get_layer_model

PANELS = "Find nuclei", "Map tissue", "Segment colours", "Run on a folder"


def test_panel_selects_new_image_but_not_result_layer(viewer, show_preprocessed, click, smear):
    viewer.add_image(smear, name="first")
    click(segment := show_preprocessed())
    assert (segment.inputs.image.value.name, segment.summary.native.isHidden()) == ("first", False)
    viewer.add_image(smear[::-1], name="second")
    assert (segment.status.value, segment.summary.native.isHidden()) == ("", True)
    assert segment.inputs.image.value.name == "second"


def test_pixel_size_override_is_per_image_and_reaches_all_panels(
    viewer, open_panel, click, smear, dialog_path
):
    first = viewer.add_image(smear)
    nuclei, mapper = open_panel("Find nuclei"), open_panel("Map tissue")
    click(nuclei)
    nuclei.inputs.pixel_size.value = 0.5
    assert "0.5 µm each" in mapper.workload.value
    click(nuclei, nuclei.review.export_button)
    assert pd.read_csv(dialog_path)["area_um2"].sum() == (viewer.layers[-1].data > 0).sum() / 4
    viewer.add_image(smear)
    assert nuclei.inputs.pixel_size.value == 0
    assert nuclei.inputs.get_selection().current_plane.pixel_size is None
    nuclei.inputs.image.value = first
    assert nuclei.inputs.pixel_size.value == 0.5


def test_panels_fit_small_window_with_stable_layout(viewer, open_panel, driver, tissue):
    def get_button_positions():
        displayed = filter(QPushButton.isVisible, panel.native.findChildren(QPushButton))
        return {x: x.mapTo(panel.native, x.rect().topLeft()) for x in displayed}

    viewer.add_image(tissue[:200, :200])
    for name in PANELS:
        panel = open_panel(name)
        driver.process_events()
        before = get_button_positions()
        assert driver.send_click(panel, panel.run_button)
        driver.process_events()
        assert before.items() <= get_button_positions().items(), name
        for area in panel.native.findChildren(QScrollArea):
            assert not area.horizontalScrollBar().isVisible(), name
    window = panel.native.window()
    assert len(window.tabifiedDockWidgets(panel.native.parent())) == len(PANELS) - 1
    assert (window.width(), window.height()) == (1280, 720)


def test_layer_removal_uses_canvas_opengl_context(viewer, canvas, open_panel, smear, qtbot):
    viewer.show()
    viewer.add_image(smear)
    open_panel("Segment colours")
    qtbot.wait(200)
    contexts = []
    viewer.layers.events.removed.connect(
        lambda _: contexts.append(QOpenGLContext.currentContext()), position="first"
    )
    canvas.doneCurrent()
    viewer.layers.pop()
    assert contexts == [canvas.context()]


class TestDuringRun:
    @pytest.fixture
    def blocked_run(self, viewer, open_panel, smear, monkeypatch, qtbot):
        """A panel whose task is blocked, and a function that releases and joins the task."""
        unblocked, threads, segment = threading.Event(), [], fp.segment

        def mock_segment(*arguments, **options):
            threads.append(threading.current_thread())
            unblocked.wait(60)
            return segment(*arguments, **options)

        def release():
            unblocked.set()
            for thread in threads:
                thread.join()
            qtbot.wait(100)
            return threads

        monkeypatch.setattr(fp, "segment", mock_segment)
        viewer.add_image(smear)
        panel = open_panel("Segment colours")
        panel.run_button.native.click()
        qtbot.waitUntil(lambda: bool(threads))
        yield panel, release
        unblocked.set()

    def test_cancel_discards_result(self, viewer, blocked_run):
        blocked_run[0].cancel_button.native.click()
        blocked_run[1]()
        assert (len(viewer.layers), blocked_run[0].run_button.enabled) == (1, True)

    def test_second_run_is_ignored_and_rename_is_followed(self, viewer, blocked_run):
        blocked_run[0].run_button.native.click()
        viewer.layers[0].name = "new"
        (thread,) = blocked_run[1]()
        assert thread is not threading.main_thread()
        assert (len(viewer.layers), viewer.layers[-1].name) == (5, "new clusters")

    def test_source_removal_cancels(self, viewer, blocked_run):
        viewer.layers.clear()
        blocked_run[1]()
        assert (len(viewer.layers), blocked_run[0].is_busy) == (0, False)

    def test_window_close_discards_result(self, viewer, blocked_run):
        viewer.close()
        blocked_run[1]()
        assert len(viewer.layers) == 0

    def test_panel_close_discards_result(self, viewer, blocked_run):
        viewer.window.remove_dock_widget("all")
        blocked_run[1]()
        assert len(viewer.layers) == 1


def test_background_error_appears_in_status(viewer, open_panel, click, smear, monkeypatch):
    def fail(*arguments, **options):
        warnings.warn("a library complains", stacklevel=1)
        raise RuntimeError("CUDA out of memory.\nTried to allocate…")

    monkeypatch.setattr(fp, "segment", fail)
    viewer.add_image(smear)
    with pytest.warns(UserWarning, match="complains"):
        assert "There is not enough memory" in click(open_panel("Segment colours"))


def test_panels_observe_one_model_until_closed(viewer, open_panel, smear):
    nuclei, mapper = open_panel("Find nuclei"), open_panel("Map tissue")
    assert nuclei.model is mapper.model is get_layer_model(viewer)
    source = viewer.add_image(smear)
    viewer.window.remove_dock_widget(mapper.native.parent())
    nuclei.inputs.pixel_size.value = 0.5
    assert source.metadata["pixel_size_um"] == 0.5
    assert "0.5 µm each" in nuclei.workload.value
    assert "pixel size unknown" in mapper.workload.value
