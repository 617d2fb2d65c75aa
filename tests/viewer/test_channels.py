"""Multichannel images and hyperstacks."""

import numpy as np
import pytest
import tifffile
from napari.layers import Image
from napari.layers.utils.stack_utils import split_rgb

import napari_fuzzy_pathology as fp

PLUGIN = "napari-fuzzy-pathology"


@pytest.fixture
def channels(spots):
    """Two planes, with 3 and 6 nuclei, and channels for cells, nuclei and specks."""
    planes = [[2500 * spots(19), 2000 * spots(8, rows), 900 * spots(3)] for rows in (1, 2)]
    return np.array(planes).astype("u2") + 100


def write_stack(path, channels, names):
    metadata = {"axes": "ZCYX", "Channel": {"Name": names}, "PhysicalSizeZ": 2}
    metadata |= {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}
    tifffile.imwrite(path, channels, photometric="minisblack", metadata=metadata)
    return path


@pytest.mark.parametrize("plugin", [PLUGIN, "napari"])
def test_dapi_is_detected_and_every_channel_measured(
    viewer, open_panel, click, channels, tmp_path, plugin
):
    path = write_stack(tmp_path / "a.ome.tif", channels, ["Actin", "DAPI", "CD3"])
    viewer.open(path, plugin=plugin)
    panel = open_panel("Find nuclei")
    assert "9 nuclei in DAPI" in click(panel)
    layer, expected = panel.controller.layer, fp.find_nuclei(fp.read_image(path))
    assert layer.features.drop(columns="index").equals(expected.table)
    # Whichever channel is in view, the nuclei of the depth in view are displayed.
    for depth, channel in np.ndindex(2, 3):
        viewer.dims.current_step = (depth, channel, 0, 0) if plugin == "napari" else (depth, 0, 0)
        np.testing.assert_array_equal(layer._slice.image.raw, expected.labels[depth])
    layer.data[layer.data == 9] = 0
    assert "8 nuclei" in click(panel, panel.review.measure_button)


def test_ambiguous_nuclear_channel_is_selected_in_menu(
    viewer, open_panel, click, channels, tmp_path
):
    panel = open_panel("Find nuclei")
    viewer.open(write_stack(tmp_path / "a.ome.tif", channels, ["488", "405", "647"]), plugin=PLUGIN)
    assert "Nuclear channel" in click(panel)
    assert panel.inputs.channel.choices == (None, "488", "405", "647")
    panel.inputs.channel.value = "405"
    assert "9 nuclei in 405" in click(panel)


def test_selected_split_layer_is_nuclear_channel(
    viewer, open_panel, click, show_preprocessed, channels
):
    layers = viewer.add_image(channels[1], channel_axis=0, name=["cells", "round", "specks"])
    viewer.add_image(channels[0], channel_axis=0)
    panel = open_panel("Find nuclei")
    panel.inputs.image.value = layers[1]
    assert "6 nuclei in round" in click(panel)
    assert [*panel.controller.layer.features][-4:-1] == [
        "cells_mean",
        "round_mean",
        "specks_mean",
    ]
    show_preprocessed(layers[1])
    np.testing.assert_array_equal(viewer.layers[-1].data, fp.preprocess(channels[1, 1]))


def test_multiscale_rgb_layers_form_one_image(viewer, open_panel, tissue):
    planes = np.moveaxis(tissue, 2, 0)
    viewer.add_image(
        [planes, planes[:, ::2, ::2]], channel_axis=0, colormap=["red", "green", "blue"]
    )
    np.testing.assert_array_equal(
        open_panel("Segment colours").inputs.get_selection().current_plane.read(), tissue
    )


def test_hyperstack_channels_are_joined_as_rgb(viewer, open_panel, click, smear, tmp_path):
    planes = np.stack([smear, smear[::-1]])
    tifffile.imwrite(
        tmp_path / "a.tif", np.moveaxis(planes, 3, 1), imagej=True, metadata={"axes": "ZCYX"}
    )
    viewer.open(tmp_path / "a.tif", plugin="napari")
    for name, analyse in (("Find nuclei", fp.find_nuclei), ("Segment colours", fp.segment)):
        panel = open_panel(name)
        click(panel)
        np.testing.assert_array_equal(viewer.layers[-1].data[:, 0], analyse(planes).labels)


@pytest.mark.parametrize("form", ["split", "planar"])
def test_split_rgb_channels_are_analysed_together(
    viewer, open_panel, click, show_preprocessed, smear, form
):
    if form == "split":
        viewer.layers.extend(split_rgb(Image(smear, name="smear")))
    else:
        viewer.add_image(np.moveaxis(smear, 2, 0), name="smear")
    click(open_panel("Find nuclei"))
    show_preprocessed()
    np.testing.assert_array_equal(viewer.layers[-2].data, fp.find_nuclei(smear).labels)
    np.testing.assert_array_equal(fp.Image.of(viewer.layers[-1].data).read(), fp.preprocess(smear))
