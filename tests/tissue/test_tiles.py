import cv2
import numpy as np
import pytest

import napari_fuzzy_pathology as fp
from napari_fuzzy_pathology.image.region import Region
from napari_fuzzy_pathology.models.backbones.layout import COLUMNS, RESNET50, compute_cosines
from napari_fuzzy_pathology.tissue import tile_features
from napari_fuzzy_pathology.tissue.embedding import plan_grid


def grid_for(shape, pixel_size=None, tile_size=None, stride=None):
    image, area = (
        fp.Image.of(np.broadcast_to(np.uint8(0), shape), pixel_size),
        Region.of(None, shape),
    )
    return plan_grid(image, area, RESNET50, None, image.pixel_size, tile_size, stride)


@pytest.mark.usefixtures("weights_file")
def test_each_tile_holds_the_features_of_its_own_pixels(two_tissues):
    tiles = fp.embed_tiles(two_tissues, tile_size=64, backbone="resnet50")
    assert tiles.tissue.tolist() == [[True] * 4 + [False]] * 3
    cut = cv2.resize(two_tissues[64:128, 128:192], (224, 224))
    expected = fp.extract_features(cut[None])[0]
    np.testing.assert_allclose(tiles.features[6, COLUMNS["layer4"]], expected, rtol=2e-3, atol=1e-4)
    assert [tiles.index_at(pixel) for pixel in ((64, 191), (64, 192), (0, 300))] == [6, 7, None]


@pytest.mark.parametrize(
    ("pixel_size", "tile"), [(None, (224, 224)), (0.25, (448, 448)), ((1, 2), (112, 56))]
)
def test_tiles_take_the_heads_scale_where_the_pixel_size_is_known(pixel_size, tile):
    assert grid_for((1000, 1000), pixel_size).tile == tile


def test_explicit_sizes_are_in_image_pixels():
    grid = grid_for((500, 700), 0.25, tile_size=100, stride=30)
    assert (grid.tile, grid.stride, grid.shape) == ((100, 100), (30, 30), (14, 21))


def test_an_image_smaller_than_a_tile_gets_smaller_tiles():
    assert grid_for((90, 200)).shape == (1, 2)


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"tile_size": 9000}, "fit in"), ({"stride": 0}, "stride"), ({"stride": 1}, "limit")],
)
def test_impossible_grids_name_their_cause(options, cause):
    with pytest.raises(fp.InputError, match=cause):
        grid_for((5000, 5000), **options)


def test_a_region_moves_and_limits_the_grid(tissue):
    tiles = fp.embed_tiles(tissue, tile_size=64, region=[[(20, 30), (160, 30), (20, 170)]])
    assert tiles.grid.origin == (20, 30)
    assert tiles.tissue.tolist() == [[True, True], [True, False]]


@pytest.mark.usefixtures("weights_file")
def test_shared_maps_agree_with_running_each_tile(tissue, monkeypatch):
    image = tissue[:300, :340]
    shared = fp.embed_tiles(image, tile_size=112, head="breakhis", stride=16)
    monkeypatch.setattr(tile_features, "_LEAST_SAVING", np.inf)
    alone = fp.embed_tiles(image, tile_size=112, head="breakhis", stride=48)
    picked = shared.on_grid(shared.features, 0)[:, ::3, ::3].reshape(3584, -1).T
    assert not np.array_equal(picked, alone.features)
    assert (
        compute_cosines(*(f[:, :1536].astype(float) for f in (picked, alone.features))).min() > 0.98
    )
    ours, theirs = (
        fp.heatmap(each, "breakhis", abstain=False).membership[1] for each in (shared, alone)
    )
    assert np.abs(ours[::3, ::3] - theirs).mean() < 0.02


def test_glass_needs_no_backbone_and_gives_a_blank_heatmap():
    glass = np.full((300, 500, 3), 240, np.uint8)
    result = fp.heatmap(fp.embed_tiles(glass, backbone=fp.Backbone("resnet50", weights="missing")))
    assert result.membership.shape == (4, 1, 2)
    assert np.isnan(result.membership).all()
    assert result.table.empty


def test_saved_tiles_load_unchanged(tiles, tmp_path):
    tiles.save(tmp_path / "tiles")
    loaded = fp.load_tiles(tmp_path / "tiles")
    assert (loaded.grid, loaded.image_shape) == (tiles.grid, tiles.image_shape)
    assert (loaded.backbone, loaded.specimen) == (tiles.backbone, tiles.specimen)
    assert loaded.estimated_pixel_size == tiles.estimated_pixel_size
    np.testing.assert_array_equal(loaded.tissue, tiles.tissue)
    np.testing.assert_array_equal(loaded.features, tiles.features)
