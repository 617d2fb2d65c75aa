import json

import numpy as np
import pandas as pd
import pytest
import tifffile

import napari_fuzzy_pathology as fp


@pytest.fixture(scope="module")
def planes(two_tissues):
    return np.stack([two_tissues, np.full_like(two_tissues, 240), two_tissues[:, ::-1]] * 2)


@pytest.fixture(scope="module")
def stack_tiles(planes):
    return fp.embed_tiles(planes.reshape(2, 3, *planes.shape[1:]), tile_size=64, pixel_size=0.5)


def test_each_plane_gets_the_heatmap_that_it_would_alone(planes, stack_tiles):
    result = fp.heatmap(stack_tiles, abstain=False)
    assert result.membership.shape == (len(result.classes), 2, 3, 3, 5)
    for index, plane in enumerate(planes[:3]):
        alone = fp.heatmap(fp.embed_tiles(plane, tile_size=64, pixel_size=0.5), abstain=False)
        np.testing.assert_allclose(result.membership[:, 1, index], alone.membership, atol=1e-5)
    assert set(result.table["plane"]) == {0, 2, 3, 5}


def test_a_stack_of_tiles_loads_unchanged(stack_tiles, tmp_path):
    stack_tiles.save(tmp_path / "tiles")
    loaded = fp.load_tiles(tmp_path / "tiles")
    np.testing.assert_array_equal(loaded.tissue, stack_tiles.tissue)
    np.testing.assert_array_equal(loaded.features, stack_tiles.features)


def test_strokes_count_in_their_own_plane_or_in_all(planes, stack_tiles):
    painted = np.zeros((2, 3, *planes.shape[1:3]), np.uint8)
    painted[1, 0, 30, 30], painted[1, 0, 30, 160] = 1, 2
    head = fp.train_on_painting(stack_tiles, painted)
    assert head.notes["painted_tiles"] == [1, 1]
    assert fp.train_on_painting(stack_tiles, painted[1, 0]).notes["painted_tiles"] == [2, 4]
    with pytest.raises(fp.InputError, match=r"but the image has \(2, 3, "):
        fp.train_on_painting(stack_tiles, painted[0])


def test_the_command_maps_a_stack(planes, stack_tiles, tmp_path):
    tifffile.imwrite(tmp_path / "z.tif", planes)
    job = fp.HeatmapJob(tile_size=64, pixel_size=0.5, abstain=False)
    assert not fp.run_cohort(job, [tmp_path / "z.tif"], tmp_path / "out").failed
    folder, expected = tmp_path / "out/z.tif", fp.heatmap(stack_tiles, abstain=False)
    np.testing.assert_array_equal(
        tifffile.imread(folder / "membership.tif"), expected.membership.reshape(-1, 6, 3, 5)
    )
    outlines = json.loads((folder / "tiles.geojson").read_text())["features"]
    depths = [outline["geometry"]["plane"]["z"] for outline in outlines]
    assert depths == pd.read_csv(folder / "tiles.csv")["plane"].tolist()
    assert depths == stack_tiles.plane_numbers.tolist()
