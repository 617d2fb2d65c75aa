"""The Marker, Classes, Regions and Settings tabs of Find nuclei."""

import json

import numpy as np
import pandas as pd
import pytest

import napari_fuzzy_pathology as fp


@pytest.fixture
def image(tissue):
    return tissue[:256, 200:456]


@pytest.fixture
def panel(viewer, open_panel, click, image):
    viewer.add_image(image, name="colon", scale=(2, 2))
    panel = open_panel("Find nuclei")
    click(panel)
    return panel


def test_score_updates_after_threshold_change_and_correction(panel, click, image, dialog_path):
    controller, markers = panel.controller, panel.markers
    click(panel, markers.score_button)
    expected = fp.score_marker(fp.find_nuclei(image), image)
    assert str(expected.percent_positive) in markers.scores.value
    assert "Negative" in panel.review.legend.value

    markers.thresholds[0].value = 0.5
    assert [box.value for box in markers.thresholds] == pytest.approx([0.5, 0.501, 0.6])
    controller.layer.data[controller.layer.data == 1] = 0
    click(panel, panel.review.export_button)
    positive = expected.table["marker_level"][1:] >= 0.5
    assert pd.read_csv(dialog_path)["positive"].tolist() == positive.tolist()
    assert click(panel, markers.hotspot_button).startswith(f"Hotspot of {len(positive)} nuclei")


def test_clicked_examples_train_saveable_classifier(viewer, panel, click, driver, dialog_path):
    controller, classes = panel.controller, panel.classes
    panel.tabs.select_page("Classes")
    viewer.reset_view()
    rows = controller.nuclei.table.nlargest(3, "area_px2")
    first, second, third = rows[["y", "x"]].to_numpy()
    driver.send_drag(controller.layer, third, third + 10, third + 20)
    driver.send_drag(controller.layer, first)
    classes.class_name.native.setEditText("<b>own")
    driver.send_drag(controller.layer, second)
    driver.wait_until_idle(panel)
    assert controller.cells.examples == dict(zip(rows["label"], ["tumour", "<b>own"], strict=False))
    assert "&lt;b&gt;own" in classes.counts.value
    assert classes.class_name.native.currentText() == "<b>own"
    classes.class_name.native.setEditText("unfinished")
    classes.stepper.next_button.native.click()
    assert classes.class_name.native.currentText() == "unfinished"
    assert controller.layer.selected_label == controller.cells.least_sure()[0]
    click(panel, classes.save_button)
    assert fp.load_classifier(dialog_path).classes == ("<b>own", "tumour")


def test_filter_is_reversible_and_regions_count_retained_nuclei(viewer, panel, click):
    controller, unfiltered = panel.controller, panel.controller.nuclei.table
    for min_area in (unfiltered["area_px2"].median(), 60):
        panel.settings.filter.min_area.value = min_area
        click(panel, panel.settings.filter_button)
        retained = unfiltered[unfiltered["area_px2"] >= panel.settings.filter.min_area.value]
        assert np.unique(controller.layer.data)[1:].tolist() == retained["label"].tolist()
    viewer.add_shapes([[(-2, -2), (200, 600)]], name="top")
    click(panel, panel.regions.measure_button)
    assert panel.regions.table[["region", "nuclei"]].to_numpy().tolist() == [
        ["top 1", (retained["y"] < 100).sum()]
    ]
    assert set(controller.layer.features["region"]) == {"top 1", "outside"}


def test_annotations_can_be_combined_by_class(panel, click, dialog_path):
    rings = [[[0, top], [999, top], [999, top + 90], [0, top + 90]] for top in (0, 30)]
    geometries = [{"type": "Polygon", "coordinates": [ring]} for ring in rings]
    features = [{"geometry": g, "properties": {"classification": "Tumor"}} for g in geometries]
    dialog_path.write_text(json.dumps(features))
    panel.regions.regions.value = "QuPath annotations…"
    click(panel, panel.regions.measure_button)
    assert panel.regions.table_view.to_dataframe().loc["class"].tolist() == ["Tumor", "Tumor"]
    panel.regions.by_class.value = True
    click(panel, panel.regions.measure_button)
    expected = (panel.controller.nuclei.table["y"] < 119.5).sum()
    assert panel.regions.table[["region", "nuclei"]].to_numpy().tolist() == [["Tumor", expected]]
