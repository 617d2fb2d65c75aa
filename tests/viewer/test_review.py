"""Correcting nuclei with the mouse and keyboard, and resuming from saved work."""

import numpy as np
import pandas as pd
import pytest

import napari_fuzzy_pathology as fp

PLUGIN = "napari-fuzzy-pathology"


@pytest.fixture(params=["field", "slide"])
def source(request, viewer, smear, island_slide, open_slide):
    if request.param == "field":
        return viewer.add_image(smear, name="a")
    open_slide(island_slide)
    return viewer.layers[0]


@pytest.fixture
def panel(source, open_panel, driver):
    panel = open_panel("Find nuclei")
    panel.diameter.value = 24
    driver.process_events()
    driver.send_click(panel, panel.run_button)
    return panel


def get_labels(panel):
    return np.asarray(panel.controller.nuclei.labels)


def test_keys_apply_and_undo_decisions_without_losing_queue_position(panel, driver):
    controller, original = panel.controller, get_labels(panel)
    order = controller.nuclei.table.sort_values("mean_membership", kind="stable")["label"].tolist()
    for letter in "nnkd":
        driver.send_key(panel, letter)
    table = controller.nuclei.table
    assert table["label"][table["reviewed"]].tolist() == [order[1]]
    assert set(order) - set(table["label"]) == {order[2]}
    assert controller.layer.selected_label == order[3]
    driver.send_key(panel, "s")
    assert controller.nuclei.table["reviewed"].sum() == 3
    driver.send_click(panel, panel.review.decision_buttons["Merge"])
    assert (get_labels(panel) == order[3])[original == order[3]].all()
    driver.send_key(panel, "n")
    assert controller.layer.selected_label == order[4]
    for _ in range(4):
        driver.send_key(panel, "u")
    displayed = controller.layer.data
    np.testing.assert_array_equal(
        displayed[0] if controller.layer.multiscale else displayed, original
    )
    assert driver.send_key(panel, "u") == "There is nothing to undo."


def test_eraser_split_is_saved_and_restored_in_new_viewer(
    viewer, source, panel, driver, dialog_path, make_napari_viewer, click
):
    controller, count = panel.controller, len(panel.controller.nuclei.table)
    largest = controller.nuclei.table.filter(regex="^area").iloc[:, 0].idxmax()
    y, x = controller.nuclei.table.loc[largest, ["y", "x"]]
    panel.review.select_row(largest, zoom=True)
    driver.process_events()
    if controller.layer.multiscale:
        driver.send_click(panel, panel.review.edit_button)
    paint_layer = viewer.layers.selection.active
    paint_layer.mode, paint_layer.brush_size = "erase", 3
    driver.send_drag(source, (y - 22, x), (y, x), (y + 22, x))
    if controller.layer.multiscale:
        driver.send_click(panel, panel.review.edit_button)
        assert paint_layer not in viewer.layers
    viewer.add_shapes([[(0, 0), source.data_to_world((y, x))]], name="corner", units=source.units)
    assert driver.send_click(panel, panel.save_button) == "Saved the work in output."
    table = controller.nuclei.table
    assert (len(table), table["reviewed"].sum()) == (count + 1, 2)

    second_viewer = make_napari_viewer()
    second_viewer.open(dialog_path, plugin=PLUGIN)
    resumed = second_viewer.window.add_plugin_dock_widget(PLUGIN, "Find nuclei")[1]
    np.testing.assert_array_equal(get_labels(resumed), get_labels(panel))
    assert resumed.review.stepper.caption.value == f"{count - 1} left, and 2 reviewed."
    assert second_viewer.layers[f"{source.name} regions"].features["name"].tolist() == ["corner 1"]
    click(resumed, resumed.review.stepper.next_button)
    click(resumed, resumed.review.decision_buttons["Delete"])
    click(resumed, resumed.save_button)
    assert len(fp.open_results(dialog_path).nuclei.table) == count
    click(resumed)
    assert f"{source.name} nuclei (edited)" in second_viewer.layers
    click(resumed, resumed.save_button)
    (archive,) = dialog_path.glob("earlier-work-*")
    assert fp.open_results(archive).nuclei.table["reviewed"].sum() == 2


def test_run_on_view_replaces_only_that_region(viewer, panel, driver):
    before = panel.controller.nuclei.table
    panel.review.select_row(len(before) // 2, zoom=True)
    driver.process_events()
    panel.inputs.region.value = "Current view"
    outside = before[~panel.inputs.get_selection().region.contains(before[["y", "x"]])]
    driver.send_click(panel, panel.run_button)
    after = panel.controller.nuclei.table
    assert 0 < len(outside) < len(before)
    assert len(after) == pytest.approx(len(before), abs=2)
    pd.testing.assert_frame_equal(after[: len(outside)], outside.reset_index(drop=True))
    assert np.unique(get_labels(panel))[1:].tolist() == after["label"].tolist()


def test_saved_work_restores_classes_scores_strokes_and_maps(
    viewer, open_panel, click, tissue, dialog_path, make_napari_viewer
):
    viewer.add_image(tissue[:256, 200:456], name="colon")
    click(nuclei := open_panel("Find nuclei"))
    click(nuclei, nuclei.markers.score_button)
    for label, name in ((3, "NA"), (9, "=1")):
        nuclei.classes.class_name.native.setEditText(name)
        nuclei.classes.toggle_example(label)
    click(nuclei, nuclei.review.measure_button)
    mapper = open_panel("Map tissue")
    click(mapper, mapper.painting.new_layer_button)
    viewer.layers["colon strokes"].data[[40, 200], 20:200] = [[1], [2]]
    mapper.painting.class_names.value = "gland, stroma"
    click(mapper, mapper.painting.train_button)
    click(mapper, mapper.save_button)

    second_viewer = make_napari_viewer()
    reopened, reopened_mapper = (
        second_viewer.window.add_plugin_dock_widget(PLUGIN, n)[1]
        for n in ("Find nuclei", "Map tissue")
    )
    assert click(reopened, reopened.open_button) == "Opened colon."
    assert reopened.controller.cells.sentences() == nuclei.controller.cells.sentences()
    assert reopened.classes.examples == {3: "NA", 9: "=1"}
    for name in ("colon", "colon strokes", "colon classes", "colon nuclei"):
        np.testing.assert_array_equal(second_viewer.layers[name].data, viewer.layers[name].data)
    click(reopened_mapper)
    assert reopened_mapper.review.heatmap.classes == ["gland", "stroma"]
    np.testing.assert_array_equal(
        reopened_mapper.review.heatmap.membership, mapper.review.heatmap.membership
    )
