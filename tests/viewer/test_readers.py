"""Files opened by the plugin's reader and by napari's built-in reader."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import tifffile

import napari_fuzzy_pathology as fp
from napari_fuzzy_pathology.viewer.reader import get_reader

PLUGIN = "napari-fuzzy-pathology"


STORED = Path(__file__).parents[1] / "stored"


def get_nuclei_layer(viewer):
    return next(layer for layer in viewer.layers if layer.name.endswith("nuclei"))


def test_reader_accepts_only_result_directories(tmp_path):
    for name in ("run.json", "segment.json"):
        (tmp_path / name).write_text('{"epochs": 3}')
    assert get_reader(str(tmp_path)) is None
    for name in ("v1/results", "v1/results/field.png", "v3/work"):
        assert get_reader(str(STORED / name))


def test_one_layer_per_scene_with_first_visible(viewer, smear, tissue, tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as file:
        for name, image in (("macro", smear), ("left", tissue), ("right", smear)):
            file.write(image, photometric="rgb", metadata={"Name": name})
    layers = viewer.open(tmp_path / "a.ome.tif", plugin=PLUGIN)
    assert [(layer.name, layer.visible) for layer in layers] == [
        ("a right", False),
        ("a left", True),
    ]
    assert np.array_equal(layers[1].data, tissue)


def test_large_image_without_pyramid_becomes_multiscale(viewer, spots, tmp_path):
    large = np.tile((3000 * spots(19)).astype("u2"), (30, 30))
    tifffile.imwrite(tmp_path / "a.ome.tif", large, tile=(512, 512))
    (layer,) = viewer.open(tmp_path / "a.ome.tif", plugin=PLUGIN)
    assert max(layer.data[-1].shape) <= 1024
    assert int(layer.data[-1][:].max()) == pytest.approx(3000, rel=0.01)


def test_unsupported_format_error_advises_export(viewer, tmp_path):
    (tmp_path / "a.vsi").write_bytes(bytes(400))
    with pytest.raises(Exception, match="export it as OME-TIFF"):
        viewer.open(tmp_path / "a.vsi", plugin=PLUGIN)


def test_development_slides_open(viewer, shared_data):
    for name, count in (
        ("CMU-1-Small-Region-dicom", 1),
        ("small.svs", 1),
        ("small_vectra.qptiff", 3),
        ("S3_1Pos_2Mosaic_T1_Z1_CH1.czi", 3),
        ("test3-DAPI-2-(387).ndpi", 1),
        ("multi-channel-z-series.ome.tif", 3),
    ):
        if name.endswith(".czi") and not find_spec("pylibCZIrw"):
            continue
        viewer.layers.clear()
        assert len(viewer.open(shared_data / "slides" / name, plugin=PLUGIN)) == count


def test_pyramid_opens_with_any_suffix(viewer, open_slide, tissue, write_slide, tmp_path):
    viewer.open(write_slide(tmp_path / "a.svs", tissue), plugin=PLUGIN)
    open_slide(write_slide(tmp_path / "b.tif", tissue))
    opened = [(layer.name, len(layer.data), tuple(layer.scale)) for layer in viewer.layers]
    assert opened == [("a", 3, (0.5, 0.5)), ("b", 3, (0.5, 0.5))]


def test_pyramidal_ome_tiff_opens_lazily(viewer, tissue, tmp_path):
    size = {"PhysicalSizeX": 0.25, "PhysicalSizeY": 0.25}
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as writer:
        writer.write(tissue, tile=(128, 128), subifds=1, metadata=size)
        writer.write(tissue[::2, ::2], tile=(128, 128), subfiletype=1)
    (layer,) = viewer.open(tmp_path / "a.ome.tif", plugin=PLUGIN)
    assert (layer.multiscale, layer.rgb, tuple(layer.scale)) == (True, True, (0.25, 0.25))
    assert not isinstance(layer.data[0], np.ndarray)
    np.testing.assert_array_equal(layer.data[0][100:200, 300:], tissue[100:200, 300:])


def test_panel_matches_function_for_every_file_encoding(
    viewer, open_panel, open_slide, click, saved_forms
):
    panel = open_panel("Find nuclei")
    for path, *_ in saved_forms:
        viewer.layers.clear()
        (layer,) = viewer.open(path, plugin="napari")
        if path.name == "32-bit.tif":
            assert "Open a slide" in click(panel)
            viewer.layers.clear()
            open_slide(path)
            (layer,) = viewer.layers
        click(panel)
        expected = fp.find_nuclei(fp.read_image(path)).labels
        np.testing.assert_array_equal(get_nuclei_layer(viewer).data, expected, path.name)
        np.testing.assert_array_equal(
            get_nuclei_layer(viewer).extent.world, layer.extent.world[:, -2:]
        )


@pytest.mark.parametrize("name", ["cmyk.tif", "palette.tif", "planar.tif"])
def test_raw_samples_are_converted_before_preprocessing(
    viewer, show_preprocessed, saved_forms, name
):
    path = saved_forms[0].path.with_name(name)
    viewer.open(path, plugin="napari")
    show_preprocessed()
    assert viewer.layers[-1].rgb
    np.testing.assert_array_equal(viewer.layers[-1].data, fp.preprocess(fp.read_image(path).read()))


def test_replaced_layer_data_overrides_file(viewer, open_panel, saved_forms, smear):
    (layer,) = viewer.open(saved_forms[0].path.with_name("cmyk.tif"), plugin="napari")
    layer.data = smear[::-1]
    np.testing.assert_array_equal(
        open_panel("Segment colours").inputs.get_selection().current_plane.read(), smear[::-1]
    )


def test_grey_alpha_error_names_slide_command(viewer, open_panel, click, smear, tmp_path):
    PIL.Image.fromarray(smear).convert("LA").save(tmp_path / "a.png")
    viewer.open(tmp_path / "a.png", plugin="napari")
    assert "Open a slide" in click(open_panel("Find nuclei"))


def test_file_resolution_sets_pixel_size(viewer, open_panel, show_preprocessed, smear, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", smear, resolution=(4e4, 4e4), resolutionunit="CENTIMETER")
    (layer,) = viewer.open(tmp_path / "a.tif", plugin="napari")
    show_preprocessed()
    panel = open_panel("Find nuclei")
    for source in list(viewer.layers):
        panel.inputs.image.value = source
        assert panel.inputs.get_selection().current_plane.pixel_size == (0.25, 0.25)
    layer.data = smear[::2, ::2]
    assert panel.inputs.get_selection().current_plane.pixel_size is None
