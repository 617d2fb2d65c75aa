"""The Map tissue panel."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import napari_fuzzy_pathology as fp


@pytest.fixture
def source(viewer, two_tissues, tiles):
    layer = viewer.add_image(two_tissues, name="mix", scale=(2, 2), translate=(10, 10))
    fp.show(viewer, replace(tiles, specimen="smear"), layer)
    return layer


@pytest.fixture
def panel(source, open_panel):
    return open_panel("Map tissue")


def paint_and_train(viewer, panel, click):
    click(panel, panel.painting.new_layer_button)
    strokes = viewer.layers["mix strokes"]
    strokes.paint((30, 30), 1)
    assert "only one is painted" in click(panel, panel.painting.train_button)
    strokes.paint((30, 160), 2)
    panel.painting.class_names.value = "colon, smear"
    return click(panel, panel.painting.train_button)


def test_tiles_are_cached_saved_and_reopened(
    viewer, open_panel, click, two_tissues, tiles, dialog_path
):
    viewer.add_image(two_tissues, name="mix")
    panel = open_panel("Map tissue")
    panel.tiles.tile_size.value = 64
    assert "Up to 15 tiles" in panel.workload.value
    click(panel)
    first, panel.classes.value = panel.review.heatmap.tiles, "Unnamed groups"
    click(panel)
    assert (panel.review.heatmap.tiles, panel.review.heatmap.classes[0]) == (first, "group 1")
    click(panel, panel.tiles.save_button)
    np.testing.assert_array_equal(fp.load_tiles(dialog_path).features, tiles.features)
    panel.tiles.tile_size.value = 32
    click(panel)
    assert panel.review.heatmap.tiles.grid.tile == (32, 32)
    assert click(panel, panel.tiles.open_button).startswith("Opened 12 tiles")
    click(panel)
    assert panel.review.heatmap.tiles.grid.tile == (64, 64)


def test_button_is_queued_behind_running_task(viewer, open_panel, click, two_tissues):
    viewer.add_image(two_tissues, name="mix")
    panel = open_panel("Map tissue")
    panel.run_button.native.click()
    assert click(panel, panel.tiles.tissue_button).startswith("Tissue covers")
    assert panel.review.heatmap.classes[0] == "epithelium"


def test_outliers_are_reported_and_groups_are_reviewable(viewer, panel, click, tiles, dialog_path):
    assert click(panel).startswith("100% of the tissue is unlike the training data")
    assert "looks like a smear" in panel.status.value
    assert viewer.layers["mix unlike the training data"].data.mean() == pytest.approx(0.8)
    assert "unlike the training data: 100%" in panel.review.legend.value

    panel.classes.value = "Unnamed groups"
    click(panel)
    expected = fp.heatmap(tiles, n_clusters=3)
    displayed = viewer.layers["mix classes"].data
    np.testing.assert_array_equal(displayed, fp.TissueMap(expected).verdicts_at(displayed.shape))
    panel.review.visible_class.value = "group 3"
    visible = [layer.name for layer in viewer.layers if layer.visible]
    assert visible == ["mix", "mix membership of group 3"]

    panel.review.stepper.next_button.native.click()
    center = tiles.grid.centers(expected.least_sure()[0])
    assert viewer.scene.camera.center[1:] == pytest.approx(2 * center + 10)
    click(panel, panel.review.export_button)
    assert pd.read_csv(dialog_path)["class"].tolist() == expected.table["class"].tolist()


def test_heatmap_hides_auxiliary_layers_and_frames_uncertain_tile(
    viewer, open_panel, two_tissues, tiles
):
    source = viewer.add_image(two_tissues, name="a")
    result = fp.heatmap(tiles, n_clusters=2)
    for item in (fp.find_tissue(two_tissues), tiles, result):
        fp.show(viewer, item, source)
    assert not viewer.layers["a tissue"].visible
    open_panel("Map tissue").review.stepper.next_button.native.click()
    center = viewer.layers["a frame"].extent.world.mean(axis=0)
    assert center == pytest.approx(tiles.grid.centers(result.least_sure()[0]))


def test_painted_classifier_saves_and_reloads(viewer, panel, click, dialog_path):
    assert (
        paint_and_train(viewer, panel, click) == "Trained on painted tiles: 1 of colon, 1 of smear."
    )
    trained = viewer.layers["mix membership of smear"].data.copy()
    assert trained[:, :48].max() < 0.5 < trained[:, 80:120].min()
    assert viewer.layers.selection.active is viewer.layers[-1] is viewer.layers["mix strokes"]
    click(panel, panel.painting.save_button)
    panel.classes.value, panel.classifier_file.value = "A saved classifier", dialog_path
    click(panel)
    np.testing.assert_array_equal(viewer.layers["mix membership of smear"].data, trained)


def test_painted_map_is_archived_not_replaced(viewer, panel, click, dialog_path):
    paint_and_train(viewer, panel, click)
    click(panel)
    click(panel, panel.review.export_button)
    assert {"colon", "smear"} <= set(pd.read_csv(dialog_path)["class"])
    painted, panel.classes.value = viewer.layers["mix classes"].data.copy(), "Tissue types"
    click(panel)
    np.testing.assert_array_equal(viewer.layers["mix classes (painted)"].data, painted)


def test_scatter_and_image_selections_are_linked(viewer, panel, click, click_canvas, source):
    panel.classes.value, scatter = "Unnamed groups", panel.scatter
    click(panel)
    click(panel, scatter.plot_button)
    point = scatter.plots.points[6]
    scatter.plots.select_points(point + 1e-4 * np.array([(-1, -1), (1, -1), (0, 2)]))
    assert np.argwhere(viewer.layers["mix lassoed tiles"].data).tolist() == [[1, 2]]
    click_canvas(source.data_to_world((100, 150)))
    np.testing.assert_array_equal(scatter.plots.marker.get_xydata(), [point])


def test_stack_supports_painting_review_and_scatter(
    viewer, open_panel, click, click_canvas, two_tissues
):
    planes = np.stack([np.full_like(two_tissues, 240), two_tissues])
    source = viewer.add_image(planes, name="z", scale=(5, 2, 2))
    panel = open_panel("Map tissue")
    panel.tiles.tile_size.value = 64
    assert "Up to 30 tiles" in panel.workload.value
    click(panel, panel.painting.new_layer_button)
    viewer.layers["z strokes"].data[1, 30, [30, 160]] = 1, 2
    assert click(panel, panel.painting.train_button).endswith("1 of class 1, 1 of class 2.")
    displayed = viewer.layers["z membership of class 2"]
    assert np.isfinite(displayed.data).sum(axis=(1, 2)).tolist() == [0, 12 * 32**2]

    viewer.dims.set_point(0, 0)
    panel.review.stepper.next_button.native.click()
    assert viewer.dims.point[0] == 5
    click(panel, panel.scatter.plot_button)
    click_canvas(source.data_to_world((1, 100, 150)))
    plots = panel.scatter.plots
    np.testing.assert_array_equal(plots.marker.get_xydata(), plots.points[[6]])
