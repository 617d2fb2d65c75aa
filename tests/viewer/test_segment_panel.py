"""The Segment colours panel."""

import numpy as np
import pytest

import napari_fuzzy_pathology as fp


def test_preprocessing_is_displayed_and_precedes_both_methods(
    viewer, show_preprocessed, click, smear
):
    viewer.add_image(smear, name="smear")
    panel = show_preprocessed()
    np.testing.assert_array_equal(viewer.layers["smear preprocessed"].data, fp.preprocess(smear))
    panel.preprocessing.closing.value, panel.method.value = False, "both"
    click(panel)
    left, right = viewer.layers["smear clusters"], viewer.layers["smear clusters by FCMGWO"]
    for layer, method in ((left, "fcm"), (right, "fcmgwo")):
        expected = fp.segment(fp.preprocess(smear, closing=None), method)
        np.testing.assert_array_equal(layer.data, expected.labels)
        assert float(panel.table[method.upper()][0]) == pytest.approx(expected.validity["pc"], 1e-3)
    assert right.extent.world[0, 1] > left.extent.world[1, 1]


def test_saved_centers_apply_to_another_image(viewer, open_panel, click, smear, dialog_path):
    viewer.add_image(smear, name="smear")
    panel = open_panel("Segment colours")
    panel.method.value, panel.n_clusters.value = "fcmgwo", 4
    click(panel)
    expected = fp.segment(smear, "fcmgwo", n_clusters=4)
    np.testing.assert_array_equal(viewer.layers["smear clusters"].data, expected.labels)
    np.testing.assert_array_equal(viewer.layers["smear membership 2"].data, expected.membership[1])
    displayed = [float(str(value).replace(",", "")) for value in panel.table["FCMGWO"]]
    assert displayed == pytest.approx(list(expected.validity.values()), rel=1e-3)

    click(panel, panel.save_centers_button)
    panel.inputs.image.value = viewer.add_image(smear[:40], name="strip")
    panel.centers_file.value = dialog_path
    click(panel)
    np.testing.assert_array_equal(viewer.layers["strip clusters"].data, expected.labels[:40])


def test_stack_is_analysed_per_plane(viewer, open_panel, click, smear):
    stack = np.stack([np.full_like(smear, 240), smear[::-1]])
    source = viewer.add_image(stack, name="stack", rgb=True, scale=(5, 2, 2), translate=(10, 0, 3))
    click(open_panel("Segment colours"))
    np.testing.assert_array_equal(viewer.layers[-1].data[1], fp.segment(smear[::-1]).labels)
    panel = open_panel("Find nuclei")
    click(panel)
    layer = viewer.layers["stack nuclei"]
    assert layer.data_to_world((1, 7, 9)) == pytest.approx(source.data_to_world((1, 7, 9)))
    count = len(layer.features)
    layer.data[layer.data == 1] = 0
    assert click(panel, panel.review.measure_button).startswith(f"{count - 1} nuclei")
    panel.review.stepper.next_button.native.click()
    assert viewer.dims.point[0] == 15


def test_preview_follows_slider_and_is_removed_when_disabled(viewer, open_panel, qtbot, smear):
    viewer.add_image(smear)
    panel = open_panel("Segment colours")
    panel.live_preview.value = True
    for count in (7, 6, 5):
        panel.n_clusters.value = count
    qtbot.waitUntil(
        lambda: len(viewer.layers) == 2 and viewer.layers[1].data.max() == 5, timeout=60_000
    )
    panel.live_preview.value = False
    assert len(viewer.layers) == 1
