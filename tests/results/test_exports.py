import csv
import json
from dataclasses import replace
from xml.etree.ElementTree import fromstring

import numpy as np
import pandas as pd
import pytest
import shapely
import tifffile
from shapely.geometry import shape

import napari_fuzzy_pathology as fp
from napari_fuzzy_pathology.image.raster import Raster
from napari_fuzzy_pathology.image.stack import Stack
from napari_fuzzy_pathology.nuclei.runs import find_runs
from napari_fuzzy_pathology.results.heatmap_files import write_membership_tiff
from napari_fuzzy_pathology.results.label_tiffs import write_tiff
from napari_fuzzy_pathology.results.nucleus_files import write_nuclei_csv
from napari_fuzzy_pathology.results.outlines import outlines
from napari_fuzzy_pathology.results.tables import write_table
from napari_fuzzy_pathology.storage import atomically


def strict_json(path):
    return json.loads(path.read_text(), parse_constant=pytest.fail)


@pytest.mark.parametrize("seed", range(30))
def test_outlines_are_valid_and_hold_exactly_their_pixels(seed):
    rng = np.random.default_rng(seed)
    labels = rng.choice([0, 3, 8], (seed % 6 + 1, 6), p=rng.dirichlet([1, 4, 1])).astype(np.int32)
    y, x = np.indices(labels.shape) + 0.5
    for label, outline in zip(
        np.unique(labels[labels > 0]), outlines(find_runs(labels)), strict=True
    ):
        assert shape(outline).is_valid
        np.testing.assert_array_equal(shapely.contains_xy(shape(outline), x, y), labels == label)


def test_nuclei_for_qupath(smear, tmp_path):
    nuclei = fp.find_nuclei(smear, diameter=24)
    nuclei.table.loc[0, "solidity"] = np.nan
    fp.write_nuclei_geojson(tmp_path / "n.geojson", nuclei, origin=(10, 1000))
    features = strict_json(tmp_path / "n.geojson")["features"]
    for feature, row in zip(features, nuclei.table.itertuples(), strict=True):
        outline, properties = shape(feature["geometry"]), feature["properties"]
        assert outline.area == row.area_px2 == properties["measurements"]["area_px2"]
        assert outline.centroid.coords[0] == pytest.approx((row.x + 0.5 - 1000, row.y + 0.5 - 10))
        assert properties["objectType"] == "detection"
        assert properties["classification"] == {"name": "Nucleus", "color": [0, 158, 115]}
        assert {type(value) for value in properties["measurements"].values()} == {float}


def test_tiles_for_qupath(tiles, tmp_path):
    fp.write_tiles_geojson(tmp_path / "t.geojson", fp.heatmap(replace(tiles, specimen="smear")))
    features = strict_json(tmp_path / "t.geojson")["features"]
    assert len(features) == 12
    assert shape(features[6]["geometry"]).bounds == (128, 64, 192, 128)
    assert features[6]["properties"]["objectType"] == "tile"
    assert features[6]["properties"]["classification"]["name"] == "unlike the training data"
    assert "membership_stroma" not in features[6]["properties"]["measurements"]


def test_more_than_65535_nuclei_keep_their_numbers_in_every_output(tmp_path):
    y, x = np.indices((14, 14)) - 6.5
    cell = np.where(np.hypot(y, x)[..., None] < 4, (90, 60, 130), (235, 230, 235)).astype(np.uint8)
    slide = fp.Image.of(np.tile(cell, (260, 260, 1)))
    model = fp.fit_nucleus_model([np.tile(cell, (20, 20, 1))], diameter=8)
    nuclei = fp.find_nuclei(slide, model=model)
    write_tiff(tmp_path / "n.tif", nuclei.labels, nuclei.stack, None)
    write_nuclei_csv(tmp_path / "n.csv", nuclei)
    fp.write_nuclei_geojson(tmp_path / "n.geojson", nuclei)
    table, numbers = pd.read_csv(tmp_path / "n.csv"), list(range(1, 260 * 260 + 1))
    assert table["label"].tolist() == numbers
    assert (
        tifffile.imread(tmp_path / "n.tif")[table["y"].astype(int), table["x"].astype(int)].tolist()
        == numbers
    )
    features = strict_json(tmp_path / "n.geojson")["features"]
    assert [feature["properties"]["measurements"]["label"] for feature in features] == numbers


def test_formulas_stay_text(tmp_path):
    write_table(tmp_path / "t.csv", pd.DataFrame({"input": ["=1+1.png", "a.png"], "n": [-1, 2]}))
    rows = list(csv.reader((tmp_path / "t.csv").read_text().splitlines()))
    assert rows[1:] == [["'=1+1.png", "-1"], ["a.png", "2"]]


def test_a_failed_write_leaves_the_old_file_and_no_draft(tmp_path):
    def fail_halfway():
        with atomically(tmp_path / "a.txt") as draft:
            draft.write_text("half")
            raise OSError

    (tmp_path / "a.txt").write_text("old")
    with pytest.raises(OSError):  # noqa: PT011
        fail_halfway()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_saved_centres_load_unchanged(tmp_path):
    centers = np.random.default_rng(0).uniform(0, 255, (4, 3))
    fp.save_centers(centers, tmp_path / "c.json")
    np.testing.assert_array_equal(fp.load_centers(tmp_path / "c.json"), centers)


def ome_of(path):
    with tifffile.TiffFile(path) as file:
        pixels = fromstring(file.ome_metadata).find(".//{*}Pixels")
        return pixels, [level.shape for level in file.series[0].levels], file.pages[0].is_tiled


@pytest.mark.parametrize("axes", ["TZ", "ZT", "QQ"])
def test_a_large_stacks_labels_are_a_pyramid_with_true_axes(tmp_path, axes):
    values = np.random.default_rng(0).integers(0, 9, (2, 3, 5, 3), np.int32)
    full = values.repeat(440, axis=2).repeat(200, axis=3)
    levels = [full[..., ::step, ::step] for step in (1, 2, 4)]
    lazy = Raster.multiscale([Raster(a.shape, a.dtype, a.__getitem__) for a in levels])
    write_tiff(tmp_path / "a.tif", lazy, Stack(axes, (2, 3), 1.5), (0.5, 0.25))
    pixels, shapes, tiled = ome_of(tmp_path / "a.tif")
    sizes = [int(pixels.get(f"Size{axis}")) for axis in "TZC"]
    assert sizes == ([3, 2, 1] if axes == "ZT" else [2, 3, 1])
    assert [float(pixels.get(f"PhysicalSize{axis}")) for axis in "ZYX"] == [1.5, 0.5, 0.25]
    assert (shapes, tiled) == ([full.shape, levels[2].shape], True)
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "a.tif"), full)
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "a.tif", level=1), levels[2])


def test_memberships_have_a_channel_per_class_and_lie_in_strips(tiles, tmp_path):
    result = fp.heatmap(tiles, n_clusters=3)
    write_membership_tiff(tmp_path / "a.tif", result)
    pixels, _, tiled = ome_of(tmp_path / "a.tif")
    assert [each.get("Name") for each in pixels.findall("{*}Channel")] == result.classes
    assert not tiled
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "a.tif"), result.membership)
    with tifffile.TiffFile(tmp_path / "a.tif") as file:
        described = json.loads(fromstring(file.ome_metadata).findtext(".//{*}Description"))
    assert (described["classes"], described["stride"]) == (result.classes, [64, 64])


def test_outlines_count_from_the_scanned_area_by_default(smear, tmp_path):
    nuclei = fp.find_nuclei(fp.Image([smear], origin=(100, 30)), 24)
    fp.write_nuclei_geojson(tmp_path / "n.geojson", nuclei)
    outline = shape(strict_json(tmp_path / "n.geojson")["features"][0]["geometry"])
    x, y = nuclei.table.loc[0, ["x", "y"]]
    assert outline.centroid.coords[0] == pytest.approx((x + 0.5 - 30, y + 0.5 - 100))
