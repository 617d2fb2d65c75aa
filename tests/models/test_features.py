import cv2
import numpy as np
import pytest
import torch
import torchvision
from safetensors.torch import load_file
from torchvision.transforms.functional import normalize

import napari_fuzzy_pathology as fp
from napari_fuzzy_pathology.models.backbones import cache, conversion
from napari_fuzzy_pathology.models.backbones.cache import load_conversion
from napari_fuzzy_pathology.models.backbones.extractors import get_extractor
from napari_fuzzy_pathology.models.backbones.layout import WeightsSource, compute_cosines
from napari_fuzzy_pathology.models.backbones.onnx_extractors import FloatExtractor, Int8Extractor
from napari_fuzzy_pathology.models.backends.devices import resolve_device
from napari_fuzzy_pathology.models.dithering import dither_kernels
from napari_fuzzy_pathology.progress import silent

GPUS = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}


@pytest.fixture(scope="module")
def torchvision_features(weights_file):
    model = torchvision.models.resnet50().eval()
    model.load_state_dict(load_file(weights_file))
    model.fc = torch.nn.Identity()

    @torch.inference_mode()
    def features(tiles):
        x = torch.tensor(tiles).permute(0, 3, 1, 2) / 255
        return model(normalize(x, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])).numpy()

    return features


@pytest.fixture
def torch_extractor(weights_file):
    return get_extractor(WeightsSource(weights_file, "stages"), "cpu:0", False, silent)


@pytest.fixture(scope="module")
def tiles(tissue):
    rng = np.random.default_rng(0)
    real = [tissue[:224, :224], tissue[-224:, -224:, ::-1]]
    odd = [rng.integers(0, 256, (224, 224, 3)), rng.normal(240, 2, (224, 224, 3)), 0 * real[0]]
    return np.stack(real + odd).astype(np.uint8)


@pytest.mark.parametrize("device", ["cpu", *filter(GPUS.get, GPUS)])
@pytest.mark.parametrize("size", [(224, 224), (192, 210), (100, 130), (32, 32)])
def test_the_default_is_close_to_torchvision(tiles, torchvision_features, size, device):
    cut = tiles[:, : size[0], : size[1]]
    features = fp.extract_features(cut, fp.Backbone(device=device))
    assert features.shape == (5, 2048)
    assert compute_cosines(features, torchvision_features(cut)).min() >= 0.995


@pytest.mark.usefixtures("weights_file")
def test_tissue_runs_in_8_bits_by_default(tiles, monkeypatch):
    monkeypatch.setattr(FloatExtractor, "__call__", None)
    assert fp.extract_features(tiles[:2], fp.Backbone(device="cpu")).any()


def test_garish_pale_and_blurred_tiles_are_close_too(tissue, torchvision_features):
    tile = tissue[:224, :224].astype(np.float32)
    garish = [tile * (3, 0.1, 2), tile * (0.1, 3, 0), (tile - 128) * 5]
    pale = [240 - (240 - tile) * share for share in (0.15, 0.25, 0.35)]
    blurred = [cv2.GaussianBlur(tile, (0, 0), sigma) for sigma in (2, 3, 4)]
    hard = np.clip(garish + pale + blurred, 0, 255).astype(np.uint8)
    features = fp.extract_features(hard, fp.Backbone(device="cpu"))
    assert compute_cosines(features, torchvision_features(hard)).min() >= 0.995


def test_exact_is_torchvision(tiles, torchvision_features):
    features = fp.extract_features(tiles, fp.Backbone(device="cpu", exact=True))
    np.testing.assert_allclose(features, torchvision_features(tiles), atol=1e-3)


def test_the_gpus_backend_is_torchvision_too(tiles, torchvision_features, torch_extractor):
    features = torch_extractor(tiles, (1, 1))[:, 0, 0, -2048:]
    np.testing.assert_allclose(features, torchvision_features(tiles), atol=1e-3)


@pytest.mark.parametrize("cells", [(1, 1), (7, 1)])
def test_int8_agrees_on_every_stage_and_in_size(weights_file, torch_extractor, tiles, cells):
    model, metadata = load_conversion(WeightsSource(weights_file, "stages"), "int8")
    fast = Int8Extractor(model, np.array(metadata["steps"], np.float32))(tiles[:2], cells)
    exact = torch_extractor(tiles[:2], cells)
    assert fast.shape == exact.shape == (2, *cells, 3584)
    for ours, theirs in zip(*(np.split(f, [512, 1536], 3) for f in (fast, exact)), strict=True):
        assert np.linalg.norm(ours - theirs) < 0.08 * np.linalg.norm(theirs)


@pytest.mark.usefixtures("weights_file")
def test_a_tiles_features_do_not_depend_on_its_company(tissue):
    many = np.stack([tissue[8 * i : 8 * i + 192, :192] for i in range(37)])
    together = fp.extract_features(many, fp.Backbone(device="cpu"))
    alone = fp.extract_features(many[-1:], fp.Backbone(device="cpu"))
    np.testing.assert_allclose(together[-1:], alone, atol=1e-4)


def test_no_tiles_give_no_features():
    assert fp.extract_features(np.zeros((0, 224, 224, 3), np.uint8)).shape == (0, 2048)


def test_bad_input_names_its_cause(tiles):
    with pytest.raises(fp.InputError, match="not available here"):
        resolve_device("cuda:99")
    with pytest.raises(fp.InputError, match="no backbone called"):
        fp.extract_features(tiles, backbone="vgg")
    with pytest.raises(fp.InputError, match="must have the shape"):
        fp.extract_features(tiles[0])


def test_dithered_filters_cancel_on_smooth_pictures():
    filters = np.random.default_rng(0).normal(0, 20, (500, 7, 7)).astype(np.float32)
    rounded = dither_kernels(filters, 127)
    ours, plain = ((each - filters).sum(axis=(1, 2)).std() for each in (rounded, filters.round()))
    np.testing.assert_array_equal(rounded, rounded.round())
    assert ours < plain / 2


@pytest.fixture
def conversions(tmp_path, monkeypatch):
    """Replaces the conversion, and lists the files that it writes."""

    def convert_backbone(source, form, path):
        paths.append(path)
        return {"size": path.write_bytes(b"model")}

    paths = []
    (tmp_path / "weights").touch()
    monkeypatch.setattr(conversion, "convert_backbone", convert_backbone)
    return paths


def test_conversion_is_cached_and_repeated_if_damaged(conversions, tmp_path):
    source = WeightsSource(tmp_path / "weights", "stages")
    path, metadata = load_conversion(source, "int8")
    assert (load_conversion(source, "int8"), len(conversions)) == ((path, metadata), 1)
    path.write_bytes(b"mode\0")
    assert load_conversion(source, "int8")[0].read_bytes() == b"model"


def test_the_gpus_route_keeps_tiles_in_order(tissue, torchvision_features, monkeypatch):
    # torch takes this for the CPU, and the package for another device.
    monkeypatch.setattr(
        "napari_fuzzy_pathology.models.backbones.backbone.resolve_device", lambda _: "cpu:0"
    )
    many = np.stack([tissue[3 * i : 3 * i + 32, :32] for i in range(150)])
    np.testing.assert_allclose(fp.extract_features(many), torchvision_features(many), atol=1e-3)


@pytest.mark.parametrize("edited", ["backbones", "models"])
def test_conversion_is_repeated_when_its_code_changes(edited, conversions, tmp_path, monkeypatch):
    digests = {}
    monkeypatch.setattr(cache, "source_digest", lambda package: digests.get(package.name))
    for state in ("before", "before", "after"):
        digests[edited] = state
        load_conversion(WeightsSource(tmp_path / "weights", "stages"), "int8")
    assert len(conversions) == 2
