import subprocess
import sys

import numpy as np
import pytest
import timm
import torch
from timm.models._hub import save_for_hf

import napari_fuzzy_pathology as fp

RESNET18 = "timm/resnet18.a1_in1k"


def reference(model, tiles, pooled=True):
    mean, std = (torch.tensor(model.pretrained_cfg[name]) for name in ("mean", "std"))
    planes = ((torch.tensor(tiles) / 255 - mean) / std).permute(0, 3, 1, 2)
    with torch.inference_mode():
        return (model.eval() if pooled else model.eval().forward_features)(planes).numpy()


@pytest.fixture(scope="module")
def transformer(tmp_path_factory):
    """A small transformer with random weights, and the folder that it is saved in."""
    torch.manual_seed(0)
    shape = {"depth": 2, "num_classes": 0}
    model, folder = (
        timm.create_model("vit_tiny_patch16_224", **shape),
        tmp_path_factory.mktemp("vit"),
    )
    save_for_hf(model, folder, model_args=shape, safe_serialization=True)
    return model, folder


@pytest.mark.usefixtures("weights_file")
def test_a_hub_model_gives_timms_features_and_its_head_maps_an_image(tissue, two_tissues, tmp_path):
    stack = np.stack([tissue[:224, :224], tissue[-224:, -224:]])
    model = timm.create_model(f"hf-hub:{RESNET18}", pretrained=True, num_classes=0)
    ours = fp.extract_features(stack, fp.Backbone(RESNET18, device="cpu"))
    np.testing.assert_allclose(ours, reference(model, stack), atol=1e-3)

    painted = np.zeros(two_tissues.shape[:2], np.uint8)
    painted[20:170, 50], painted[20:170, 200] = 1, 2
    fp.map_tissue(two_tissues, painted=painted, backbone=RESNET18, pixel_size=0.5).head.save(
        tmp_path / "head"
    )
    mapped = fp.map_tissue(two_tissues, tmp_path / "head", pixel_size=0.5)
    assert mapped.heatmap.tiles.backbone.name == RESNET18
    assert (mapped.labels[:, :100] == 1).mean() > 0.9 < (mapped.labels[:, 160:230] == 2).mean()


def test_a_transformers_tiles_are_its_patches(transformer, tissue):
    model, folder = transformer
    backbone = fp.Backbone(str(folder), device="cpu")
    tiles = fp.embed_tiles(tissue, backbone=backbone, pixel_size=0.5)
    # The margin of two patches puts the picture's second block 128 pixels in.
    patches = reference(model, tissue[None, 128:352, 128:352], pooled=False)[0, 1:]
    ours = np.moveaxis(tiles.on_grid(tiles.features, np.nan), 0, 2)[10:20, 10:20]
    assert tiles.grid.tile == (16, 16)
    np.testing.assert_allclose(ours, patches.reshape(14, 14, -1)[2:-2, 2:-2], atol=0.01)


def test_a_mismatch_names_both_backbones(transformer, tiles, tissue, tmp_path):
    fp.embed_tiles(tissue, backbone=transformer[1], pixel_size=1).save(tmp_path / "tiles")
    theirs = fp.load_tiles(tmp_path / "tiles")
    with pytest.raises(fp.InputError, match=r"backbone histology, not of .*vit"):
        fp.heatmap(theirs)
    with pytest.raises(fp.InputError, match=r"backbone .*vit.*, not of histology"):
        fp.map_tissue(tissue, fp.heatmap(theirs, n_clusters=2).head, backbone="histology")


def test_cached_conversion_needs_no_torch(transformer):
    fp.extract_features(np.zeros((1, 9, 9, 3), np.uint8), transformer[1])
    code = (
        "import sys, numpy, napari_fuzzy_pathology as fp;"
        "fp.extract_features(numpy.zeros((1, 9, 9, 3), 'u1'), sys.argv[1]); print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code, transformer[1]], text=True)
    assert not {"timm", "torch"} & set(loaded.split())


def test_a_folder_that_is_no_model_names_its_cause(tissue, tmp_path):
    with pytest.raises(fp.InputError, match=r"needs config\.json"):
        fp.embed_tiles(tissue, backbone=tmp_path)
    (tmp_path / "config.json").write_text('{"architecture": "unheard_of"}')
    (tmp_path / "model.safetensors").touch()
    with pytest.raises(fp.InputError, match="could not be converted"):
        fp.embed_tiles(tissue, backbone=tmp_path)
