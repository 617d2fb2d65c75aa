"""What keeps large inputs within memory, shown on small ones."""

import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import PIL.Image
import pytest

import napari_fuzzy_pathology as fp
from napari_fuzzy_pathology.nuclei import blocks
from napari_fuzzy_pathology.pipeline.inputs import ImageFile

ROOT = Path(__file__).parents[1]


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_saving_features_copies_none(tmp_path):
    tiles = fp.load_tiles(ROOT / "tests/stored/v1/embeddings.safetensors")
    many = replace(tiles, features=np.repeat(tiles.features, 1000, axis=0))
    assert peak_bytes(lambda: many.save(tmp_path / "a")) < many.features.nbytes / 10
    (tmp_path / "plain").touch()
    assert (tmp_path / "a").stat().st_mode == (tmp_path / "plain").stat().st_mode


def test_a_large_jpeg_runs_alone_and_is_held_once(tmp_path, smear):
    picture, path = PIL.Image.new("RGB", (4200, 4200), "white"), tmp_path / "a.jpg"
    picture.paste(PIL.Image.fromarray(smear))
    picture.save(path)
    assert path.stat().st_size < 1 << 20
    assert not ImageFile(path, (path,)).read_headers().is_small
    assert peak_bytes(lambda: fp.read_image(path)) < 1.2 * 3 * 4200**2
    with PIL.Image.open(path) as saved:
        assert np.array_equal(fp.read_image(path).read(), saved)
    path.write_bytes(path.read_bytes()[:-5000])
    with pytest.raises(fp.InputError, match="truncated"):
        fp.read_image(path)


@pytest.mark.parametrize("diameter", [500, 1000, 2000])
def test_the_blocks_of_huge_nuclei_stay_small(diameter):
    reach, side = blocks._reach_and_side(fp.NucleusModel(diameter), channels=3)
    assert reach > diameter
    assert (side + 2 * reach) ** 2 < 65e6
