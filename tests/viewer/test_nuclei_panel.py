"""Detection in the Find nuclei panel."""

import json

import numpy as np
import pandas as pd
import pytest

import napari_fuzzy_pathology as fp


@pytest.fixture
def detection(viewer, open_panel, click, smear):
    viewer.add_image(smear, name="smear", scale=(0.5, 0.5), units="um")
    panel = open_panel("Find nuclei")
    panel.diameter.value = 24
    click(panel)
    return panel, viewer.layers["smear nuclei"]


def test_nuclei_are_counted_measured_and_coloured(detection, smear):
    panel, layer = detection
    expected = fp.find_nuclei(smear, 24, pixel_size=0.5).table
    assert panel.status.value.startswith(f"{len(expected)} nuclei")
    pd.testing.assert_frame_equal(layer.features.drop(columns="index"), expected)
    panel.controller.colour_by.value = "area_um2"
    largest, smallest = (expected["label"][f(expected["area_um2"])] for f in (np.argmax, np.argmin))
    assert layer.get_color(largest)[1] > 0.8 > 0.1 > layer.get_color(smallest)[1]


def test_review_starts_at_lowest_membership(viewer, detection):
    panel, layer = detection
    panel.review.stepper.next_button.native.click()
    lowest = layer.features.loc[layer.features["mean_membership"].idxmin()]
    assert layer.selected_label == lowest["label"]
    assert viewer.scene.camera.center[1:] == pytest.approx((lowest["y"] / 2, lowest["x"] / 2))


def test_corrections_are_measured_exported_and_archived(viewer, detection, click, dialog_path):
    panel, layer = detection
    count = len(layer.features)
    layer.data[layer.data == 2] = 0
    layer.data[layer.data == 3] = 0
    assert click(panel, panel.review.measure_button).startswith(f"{count - 2} nuclei")
    layer.data[layer.data == 4] = 0
    click(panel, panel.review.export_button)
    table = pd.read_csv(dialog_path)
    assert (len(table), table["area_um2"][0]) == (count - 3, (layer.data == 1).sum() / 4)
    click(panel, panel.review.outlines_button)
    assert len(json.loads(dialog_path.read_text())["features"]) == count - 3
    click(panel)
    assert not (layer.data == 2).any()
    assert len(viewer.layers) == 3


def test_disjoint_strokes_of_one_label_are_separate_nuclei(viewer, open_panel, click, smear):
    viewer.add_image(np.pad(smear, ((0, 40), (0, 0), (0, 0)), constant_values=235))
    panel = open_panel("Find nuclei")
    click(panel)
    layer = viewer.layers[-1]
    count = len(layer.features)
    for x in (50, 200):
        layer.paint((325, x), layer.selected_label)
    assert click(panel, panel.review.measure_button).startswith(f"{count + 2} nuclei")
    assert layer.data[325, [50, 200]].tolist() == [count + 1, count + 2]


def test_shapes_restrict_detection(viewer, detection, click):
    panel, layer = detection
    viewer.layers.remove(layer)
    shapes = viewer.add_shapes([[(0, 0), (75, 200)]], shape_type="rectangle", units="um")
    panel.inputs.region.value = shapes
    assert "400 × 151 pixels" in panel.workload.value
    click(panel)
    layer = panel.controller.layer
    assert layer.data[:150].any()
    assert not layer.data[175:].any()


def test_current_view_restricts_detection_on_slide(viewer, open_panel, click, island_slide):
    source = viewer.add_image(list(fp.read_image(island_slide).levels), name="slide")
    panel = open_panel("Find nuclei")
    panel.inputs.region.value = "Current view"
    source.data_level = 1
    source.corner_pixels = np.array([[300, 700], [399, 849]])
    click(panel)
    table = viewer.layers["slide nuclei"].features
    assert len(table) > 10
    assert (table["y"].between(1200, 1600) & table["x"].between(2800, 3400)).all()


def test_current_view_of_stack_preserves_plane_index(viewer, open_panel, click, smear):
    viewer.add_image(np.stack([smear] * 3), rgb=True)
    panel = open_panel("Find nuclei")
    panel.inputs.region.value = "Current view"
    for depth in (2, 0):
        viewer.dims.set_point(0, depth)
        click(panel)
    counts = panel.controller.nuclei.table["z"].value_counts()
    assert counts.to_dict() == {0: counts[2], 2: counts[2]}
    labels = np.asarray(panel.controller.nuclei.labels)
    assert labels.any(axis=(1, 2)).tolist() == [True, False, True]


def test_preview_temporarily_hides_previous_result(viewer, open_panel, click, smear, qtbot):
    viewer.add_image(smear, name="a")
    panel = open_panel("Find nuclei")
    click(panel)
    panel.live_preview.value = True
    qtbot.waitUntil(lambda: not viewer.layers["a nuclei"].visible, timeout=30_000)
    panel.live_preview.value = False
    assert viewer.layers["a nuclei"].visible


def test_imported_labels_are_measured_on_selected_image(
    viewer, open_panel, click, smear, dialog_path
):
    imported = np.zeros(smear.shape[:2], np.uint8)
    imported[10:30, 10:50], imported[100:120, 100:120] = 255, 7
    viewer.add_image(smear)
    original = viewer.add_labels(imported.copy(), name="StarDist")
    panel = open_panel("Find nuclei")
    click(panel, panel.review.export_button)
    assert pd.read_csv(dialog_path)["area_px2"].tolist() == [400, 800]
    panel.review.select_row(1)
    click(panel, panel.review.decision_buttons["Split"])
    assert panel.controller.nuclei.table["label"].tolist() == [7, 255, 256]
    np.testing.assert_array_equal(original.data, imported)

    viewer.add_image(darker := smear // 2, name="darker")
    assert "on 'darker'" in click(panel, panel.review.measure_button)
    nuclei = panel.controller.nuclei
    expected = fp.measure_nuclei(np.asarray(nuclei.labels), darker)["stain_mean_od"]
    np.testing.assert_allclose(nuclei.table["stain_mean_od"], expected)


@pytest.mark.parametrize("values", [(True, True), (2**40, 2**41)])
def test_imported_layer_may_be_mask_or_have_64_bit_ids(
    viewer, open_panel, click, smear, dialog_path, values
):
    labels = np.zeros((1, *smear.shape[:2]), type(values[0]))
    labels[0, 10:30, 10:50], labels[0, 100:120, 100:120] = values
    viewer.add_image(smear)
    viewer.add_labels(labels)
    panel = open_panel("Find nuclei")
    click(panel, panel.review.export_button)
    assert pd.read_csv(dialog_path)["area_px2"].tolist() == [800, 400]
    assert np.unique(np.asarray(panel.controller.nuclei.labels)).tolist() == [0, 1, 2]


def test_fine_tuned_model_is_used_by_next_run(
    viewer, open_panel, click, smear, dialog_path, monkeypatch
):
    monkeypatch.setattr("napari_fuzzy_pathology.training.fine_tuning._STEPS", 1)
    viewer.add_image(smear)
    click(panel := open_panel("Find nuclei"))
    assert click(panel, panel.settings.fine_tune_button).startswith("Saved")
    click(panel)
    expected = fp.load_nucleus_model(dialog_path).tuned.digest
    assert panel.controller.nuclei.model.tuned.digest == expected


def test_save_measures_painted_edits_and_preserves_colouring(detection, click, dialog_path):
    panel, layer = detection
    count, panel.controller.colour_by.value = len(layer.features), "area_um2"
    layer.data[layer.data == 2] = 0
    click(panel, panel.save_button)
    assert panel.review.stepper.caption.value == f"{count - 1} left, and 0 reviewed."
    assert panel.controller.colour_by.value == "area_um2"
