"""Displaying results with `fp.show`."""

import numpy as np
import pytest
from napari.layers import Labels

import napari_fuzzy_pathology as fp
from napari_fuzzy_pathology.viewer.annotations import extract_polygons, resample_strokes
from napari_fuzzy_pathology.viewer.colormaps import create_nucleus_colormap
from napari_fuzzy_pathology.viewer.geometry import compute_pixel_size

TRANSFORM = {
    "scale": (0.5, 2),
    "translate": (30, -70),
    "rotate": 25,
    "shear": [0.2],
    "affine": [[1, 0.1, 5], [0, 1.5, -9], [0, 0, 1]],
    "units": ("um", "um"),
}


@pytest.mark.parametrize("analyse", [fp.preprocess, fp.segment, fp.find_nuclei])
def test_results_align_with_source(viewer, smear, analyse):
    source = viewer.add_image(smear, **TRANSFORM)
    for layer in fp.show(viewer, analyse(smear), source=source):
        assert layer.data_to_world((17, 40)) == pytest.approx(source.data_to_world((17, 40)))
        assert layer.units == source.units


def test_tiles_and_heatmaps_align_with_source(viewer, two_tissues, tiles):
    source = viewer.add_image(two_tissues, **TRANSFORM)
    for layer in fp.show(viewer, tiles, source=source):
        assert layer.data_to_world((1, 2)) == pytest.approx(source.data_to_world((95.5, 159.5)))
    for result in (fp.heatmap(tiles), fp.heatmap(tiles, n_clusters=3)):
        for layer in fp.show(viewer, result, source=source):
            for fraction in (0, 1):
                actual = layer.data_to_world(fraction * np.array(layer.data.shape) - 0.5)
                expected = source.data_to_world(fraction * np.array(two_tissues.shape[:2]) - 0.5)
                assert actual == pytest.approx(expected)


def test_uncertain_band_has_distinct_colour(viewer, two_tissues, tiles):
    viewer.add_image(two_tissues)
    colormap = fp.show(viewer, fp.heatmap(tiles))[1].colormap
    below, low, high, above, blank = colormap.map(np.array([0.44, 0.451, 0.549, 0.56, np.nan]))
    np.testing.assert_allclose(low, high, atol=1e-6)
    assert min(np.abs(low - below).max(), np.abs(high - above).max()) > 0.4
    assert blank[3] == 0


def test_new_result_reuses_layers_and_preserves_style(viewer, smear):
    source = viewer.add_image(smear)
    first = fp.show(viewer, fp.segment(smear, n_clusters=4), source)[-1]
    first.name, first.opacity, source.name = "mine", 0.2, "renamed"
    second = fp.show(viewer, fp.segment(smear, n_clusters=2), source)[-1]
    assert second is first
    assert (len(viewer.layers), first.data.max(), first.opacity) == (4, 2, 0.2)


def test_edited_labels_are_never_overwritten(viewer, smear):
    source, result = viewer.add_image(smear), fp.segment(smear)
    edited = fp.show(viewer, result, source)[-1]
    edited.paint((50, 50), 9)
    for _ in range(2):
        latest = fp.show(viewer, result, source)[-1]
    assert (edited.data[50, 50], latest.data.max(), len(viewer.layers)) == (9, 3, 6)
    assert edited in viewer.layers


def test_duplicate_layer_is_not_updated(viewer, smear):
    source = viewer.add_image(smear)
    original = fp.show(viewer, fp.segment(smear), source)[-1]
    data, state, _ = original.as_layer_data_tuple()
    duplicate = viewer.add_labels(data.copy(), metadata=state["metadata"])
    viewer.layers.remove(original)
    fp.show(viewer, fp.segment(smear, n_clusters=2), source)
    assert duplicate.data.max() == 3


def test_multiscale_results_replace_previous_layers(viewer, island_slide):
    slide = fp.read_image(island_slide)
    source = viewer.add_image(list(slide.levels), scale=(0.5, 0.5))
    for _ in range(2):
        layers = [
            *fp.show(viewer, fp.segment(slide), source),
            *fp.show(viewer, fp.preprocess(slide), source),
        ]
    assert len(viewer.layers) == 6
    for layer in layers:
        assert layer.multiscale
        np.testing.assert_allclose(layer.extent.world, source.extent.world)


@pytest.mark.parametrize(
    ("options", "expected"),
    [({"scale": (2, 2)}, None), ({"scale": (250, 500), "units": "nm", "rotate": 30}, (0.25, 0.5))],
)
def test_pixel_size_requires_length_units(viewer, smear, options, expected):
    assert compute_pixel_size(viewer.add_image(smear, **options)) == pytest.approx(expected)


def test_annotations_are_converted_to_source_pixels(viewer, smear):
    source = viewer.add_image(smear, scale=(2, 2), translate=(100, 0))
    shapes = viewer.add_shapes([[(120, 40), (120, 80), (200, 80), (200, 40)]], shape_type="ellipse")
    (outline,) = extract_polygons(shapes, source)
    np.testing.assert_allclose(
        [outline.min(axis=0), outline.max(axis=0)], [(10, 20), (50, 40)], atol=1e-4
    )
    labels = viewer.add_labels(np.zeros((800, 800), np.uint8))
    labels.data[119:123, 39:41] = 5
    assert np.argwhere(resample_strokes(labels, source, (300, 400)) == 5).tolist() == [
        [10, 20],
        [11, 20],
    ]


def test_colormap_size_is_independent_of_nucleus_count(smear):
    labels = np.arange(300 * 400, dtype=np.int32).reshape(300, 400)
    nuclei = fp.Nuclei.from_labels(labels, smear)
    layer = Labels(labels, colormap=create_nucleus_colormap(nuclei, "x")[0])
    assert len(layer.colormap.color_dict) < 100
    displayed = layer._slice.image.view
    assert len(np.unique(displayed[1:, 200])) == 1
    assert len(np.unique(displayed[1])) == 65
