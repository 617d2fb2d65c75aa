import hashlib
import json

import cv2
import numpy as np
import pytest
import shapely

import napari_fuzzy_pathology as fp
from napari_fuzzy_pathology.models.backbones.extractors import HISTOLOGY_PATH
from napari_fuzzy_pathology.models.backbones.layout import HISTOLOGY
from napari_fuzzy_pathology.tissue import cell_features


def halves(shape):
    painted = np.zeros(shape[:2], np.uint8)
    painted[20:170, 50], painted[20:170, 200] = 1, 2
    return painted


def test_the_network_is_the_one_that_stored_heads_and_embeddings_name():
    assert hashlib.sha256(HISTOLOGY_PATH.read_bytes()).hexdigest()[:16] == HISTOLOGY.identity.digest


def test_map_tissue_is_embed_tiles_and_heatmap(tissue):
    apart = fp.heatmap(fp.embed_tiles(tissue, pixel_size=0.5), abstain=False)
    together = fp.map_tissue(tissue, pixel_size=0.5, abstain=False)
    np.testing.assert_array_equal(together.membership, apart.membership)
    assert (together.classes, apart.tiles.grid.tile) == (apart.classes, (16, 16))


@pytest.mark.parametrize("shape", [(203, 167), (199, 209), (40, 57)])
def test_labels_reach_the_edge(tissue, shape):
    labels = fp.map_tissue(tissue[: shape[0], : shape[1]], pixel_size=0.5, abstain=False).labels
    assert labels.shape == shape
    assert (labels[-1] > 0).mean() > 0.8 < (labels[:, -1] > 0).mean()


def test_a_painted_border_follows_the_tissue_and_exports_whole(two_tissues, tmp_path):
    painted = halves(two_tissues.shape)
    mapped = fp.map_tissue(two_tissues, painted=painted, names=["a", "b"], pixel_size=0.5)
    assert (mapped.labels[:, :112] == 1).mean() > 0.9
    assert np.isin(mapped.labels[:, 144:240], (0, 2)).all()
    assert not mapped.labels[:, 290:].any()

    fp.write_classes_geojson(tmp_path / "classes.geojson", mapped)
    features = json.loads((tmp_path / "classes.geojson").read_text())["features"]
    for number, feature in enumerate(features, start=1):
        outline = shapely.geometry.shape(feature["geometry"])
        assert outline.is_valid
        assert outline.area == pytest.approx((mapped.labels == number).sum(), rel=0.03)
    assert [each["properties"]["classification"]["name"] for each in features] == ["a", "b"]


def test_blocks_leave_no_seams(tissue, monkeypatch):
    whole, blocks = fp.embed_tiles(tissue, pixel_size=1), cell_features._blocks

    def quarters(*arguments):
        (block,) = blocks(*arguments)
        return [
            block._replace(top=y, left=x, bottom=y + 32, right=x + 32)
            for y in (0, 32)
            for x in (0, 32)
        ]

    monkeypatch.setattr(cell_features, "_blocks", quarters)
    ours, theirs = (
        fp.heatmap(each, abstain=False).membership
        for each in (fp.embed_tiles(tissue, pixel_size=1), whole)
    )
    assert 0 < np.nanmean(np.abs(ours - theirs)) < 0.01


def test_the_scale_is_judged_from_the_nuclei_and_said(tissue):
    large, small = (
        fp.map_tissue(cv2.resize(tissue, None, fx=zoom, fy=zoom), abstain=False).heatmap
        for zoom in (1.5, 0.75)
    )
    sizes = [each.tiles.estimated_pixel_size for each in (large, small)]
    assert sizes[1] / sizes[0] == pytest.approx(2, rel=0.2)
    assert large.remarks == [f"The scale was judged from the nuclei: {sizes[0]:.2f} µm a pixel."]
    assert fp.map_tissue(tissue, pixel_size=0.5, abstain=False).heatmap.remarks == []


def test_a_head_learns_from_strokes_on_several_images(tissue, smear):
    images = [fp.embed_tiles(each[:256, :256], pixel_size=0.5) for each in (tissue, smear)]
    paintings = [np.eye(256, dtype=np.uint8) * label for label in (1, 2)]
    head = fp.train_on_painting(images, paintings)
    assert [fp.heatmap(each, head).shares[n] > 0.9 for n, each in enumerate(images)] == [True] * 2
    with pytest.raises(fp.InputError, match="2 images but 1 paintings"):
        fp.train_on_painting(images, paintings[:1])


@pytest.mark.usefixtures("weights_file")
def test_fresh_tiles_are_embedded_again_for_a_head_of_another_backbone(tiles, tmp_path):
    result = fp.heatmap(tiles, "breakhis", abstain=False)
    assert (result.tiles.backbone.name, result.tiles.grid) == ("resnet50", tiles.grid)
    tiles.save(tmp_path / "tiles")
    with pytest.raises(fp.InputError, match="embed the image with resnet50"):
        fp.heatmap(fp.load_tiles(tmp_path / "tiles"), "breakhis")
