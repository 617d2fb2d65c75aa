import multiprocessing
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from safetensors.numpy import load, load_file
from scipy import ndimage

import napari_fuzzy_pathology as fp
from napari_fuzzy_pathology.formats import Format
from napari_fuzzy_pathology.models.backbones.extractors import HISTOLOGY_GRAPH_PATH, HISTOLOGY_PATH
from napari_fuzzy_pathology.models.backends.onnx_backend import OnnxBackend, attach_weights
from napari_fuzzy_pathology.models.backends.torch_backend import TorchBackend
from napari_fuzzy_pathology.models.blocks import get_weights, load_weights
from napari_fuzzy_pathology.models.histology_io import read_histology_weights
from napari_fuzzy_pathology.models.histology_net import HistologyNet
from napari_fuzzy_pathology.models.migrations import normalize_v2_inputs
from napari_fuzzy_pathology.models.nucleus_export import quantize_nucleus_network
from napari_fuzzy_pathology.models.nucleus_inference import get_backend, predict, shuffle_pixels
from napari_fuzzy_pathology.models.nucleus_io import Architecture, pack_inputs
from napari_fuzzy_pathology.models.nucleus_network import (
    NucleusNetwork,
    load_graph,
    load_shipped_network,
    read_network,
)
from napari_fuzzy_pathology.models.nucleus_unet import LocalNormalization, NucleusUNet
from napari_fuzzy_pathology.models.registry import REGISTRY, WEIGHTS_DIRECTORY, list_models
from napari_fuzzy_pathology.nuclei.scores import aji
from napari_fuzzy_pathology.training.initialization import initialize_module

NETWORK_V2 = Path(__file__).parents[1] / "stored/v5/network.safetensors"


def test_shipped_files_are_small_and_hold_no_paths():
    for path in WEIGHTS_DIRECTORY.iterdir():
        assert path.stat().st_size < 10_000_000
        assert b"site-packages" not in path.read_bytes()


def test_registry_states_terms_and_citations():
    assert list_models("nuclei") == ["default", "any-stain", "fast"]
    assert all(entry.terms and entry.citation and entry.outputs for entry in REGISTRY.values())


def test_weights_of_another_shape_or_not_finite_are_refused():
    arrays = load(load_shipped_network().tensors)
    for bias, cause in (
        (np.zeros(3), "head.bias has shape"),
        (np.nan * arrays["head.bias"], "finite"),
    ):
        with pytest.raises(ValueError, match=cause):
            NucleusNetwork.from_arrays(arrays | {"head.bias": bias})


def test_version_1_network_opens(tmp_path):
    arrays = {
        name: values for name, values in load_file(NETWORK_V2).items() if ".range" not in name
    }
    Format("nucleus network", 1).write_arrays(tmp_path / "network", arrays)
    assert read_network(tmp_path / "network") == read_network(NETWORK_V2)


@pytest.mark.parametrize("name", list_models("nuclei"))
def test_cpu_runs_int8_and_counts_as_float32(tissue, name):
    quantized = fp.find_nuclei(tissue, 14, model=name, device="cpu")
    unnamed = NucleusNetwork(load_shipped_network(name).tensors)
    exact = fp.find_nuclei(tissue, model=fp.NucleusModel(14, tuned=unnamed), device="cpu")
    assert 0 < np.abs(quantized.membership - exact.membership).mean() < 0.01
    assert aji(quantized.labels, exact.labels) > 0.93
    assert len(quantized.table) == pytest.approx(len(exact.table), rel=0.02)
    mean_areas = [nuclei.table["area_px2"].mean() for nuclei in (quantized, exact)]
    assert mean_areas[0] == pytest.approx(mean_areas[1], rel=0.02)


@pytest.mark.parametrize("seed", range(2))
def test_quantization_follows_any_network_even_with_zero_layers(seed):
    weights = get_weights(initialize_module(Architecture(), seed))
    weights["encoder.stages.3.2.second.bias"] += 1
    images = np.random.default_rng(seed).integers(256, size=(8, 32, 48, 3), dtype=np.uint8)
    inputs = pack_inputs(images, scale_known=True)
    quantized = quantize_nucleus_network(Architecture(), weights, inputs)
    assert sum(node.op_type == "Conv" for node in onnx.load_from_string(quantized).graph.node) == 3
    exact = attach_weights(load_graph(Architecture()), weights)
    actual, expected = (OnnxBackend(model)(inputs)[0] for model in (quantized, exact))
    assert 0 < (actual - expected).std() < 0.05 * expected.std()


@pytest.mark.parametrize("name", list_models("nuclei"))
def test_shipped_graph_computes_its_module(tissue, name):
    network = load_shipped_network(name)
    inputs = pack_inputs([tissue[:70, :100], tissue[-33:, -90:]], scale_known=False)
    module = load_weights(NucleusUNet(network.architecture), network.weights)
    actual = get_backend(NucleusNetwork(network.tensors), "cpu")(inputs)
    inputs = inputs if network.architecture.embedding_width else normalize_v2_inputs(inputs)
    for pair in zip(actual, TorchBackend(module, "cpu")(inputs), strict=True):
        np.testing.assert_allclose(*pair, atol=2e-3)


def test_histology_graph_computes_its_module(tissue):
    weights, inputs = read_histology_weights(HISTOLOGY_PATH), tissue[None, :80, :112]
    actual = OnnxBackend(attach_weights(HISTOLOGY_GRAPH_PATH.read_bytes(), weights))(inputs)
    expected = TorchBackend(load_weights(HistologyNet(), weights), "cpu")(inputs)
    np.testing.assert_allclose(actual, expected, atol=2e-3)


def test_unshipped_architecture_is_exported_on_demand(tissue):
    architecture = Architecture((8, 8, 16, 16), (4, 4, 8, 8), 1, 4)
    module, calibration = initialize_module(architecture, 0), load_shipped_network().calibration
    arrays = get_weights(module.half()) | calibration._replace(type_head=None).to_arrays()
    network, inputs = NucleusNetwork.from_arrays(arrays), pack_inputs([tissue], scale_known=True)
    assert network.architecture == architecture
    expected = TorchBackend(module.float(), "cpu")(inputs)[0]
    np.testing.assert_allclose(get_backend(network, "cpu")(inputs)[0], expected, atol=1e-4)


def test_normalization_approximates_a_box_filter_and_ignores_padding(tissue):
    image = tissue[:96, :96]
    tight, padded = (
        LocalNormalization()(torch.tensor(pack_inputs([image], scale_known=True, shape=shape)))[0]
        for shape in ((96, 96), (128, 112))
    )
    assert not padded[:, 96:].any()
    np.testing.assert_allclose(padded[:, :92, :92], tight[:, :92, :92], atol=1e-3)
    deviations = image - ndimage.uniform_filter(image.astype(float), (41, 41, 1))
    contrast = np.sqrt(ndimage.uniform_filter(np.square(deviations).mean(axis=2), 41))
    assert np.abs(tight[4].numpy() - deviations[..., 1] / contrast)[20:-20, 20:-20].mean() < 0.05


def test_prediction_has_each_images_size(tissue):
    images = [tissue[:70, :100], tissue[:1, :1]]
    predictions = predict(images, get_backend(load_shipped_network(), "cpu"), scale_known=True)
    assert [maps.shape for maps, _ in predictions] == [(6, 70, 100), (6, 1, 1)]


def test_shuffle_pixels_matches_torch():
    packed = torch.arange(8 * 3 * 5.0).reshape(8, 3, 5)
    np.testing.assert_array_equal(
        shuffle_pixels(packed.numpy(), 5, 9), torch.pixel_shuffle(packed, 2)[:, :5, :9]
    )


@pytest.mark.parametrize("device", ["cpu:0", "cuda", "mps"])
def test_torch_backend_finds_what_onnx_runtime_finds(tissue, monkeypatch, device, in_float32):
    if device != "cpu:0" and not getattr(torch, device).is_available():
        pytest.skip(f"there is no {device} device")
    expected = fp.find_nuclei(tissue, model=fp.NucleusModel(14, tuned=in_float32), device="cpu")
    resolve_device = "napari_fuzzy_pathology.models.nucleus_inference.resolve_device"
    monkeypatch.setattr(resolve_device, lambda _: device)
    actual = fp.find_nuclei(tissue, 14)
    assert aji(actual.labels, expected.labels) > 0.98
    assert np.abs(actual.membership - expected.membership).mean() < 1e-3


def test_shipped_and_stored_networks_run_without_torch():
    code = (
        "import sys, napari_fuzzy_pathology as fp; image = fp.samples.immunohistochemistry();"
        "[fp.find_nuclei(image, model=model, device='cpu') for model in ('fast', sys.argv[1])];"
        "fp.map_tissue(image, backbone=fp.Backbone(device='cpu')); print(*sys.modules)"
    )
    assert (
        "torch"
        not in subprocess.check_output([sys.executable, "-c", code, NETWORK_V2], text=True).split()
    )


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_forked_child_can_run_the_network(smear):
    for name in list_models("nuclei"):  # With a full cache, the child must evict nothing.
        fp.find_nuclei(smear, model=name, device="cpu")
    expected = len(fp.find_nuclei(smear, device="cpu").table)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: sys.exit(len(fp.find_nuclei(smear, device="cpu").table) != expected)
    )
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0
