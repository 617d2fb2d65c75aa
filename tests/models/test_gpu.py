"""GPUs that fail are imitated. The tests with a device as their parameter need a real one."""

import threading
import time
from functools import partial

import numpy as np
import pytest
import torch
from torch.nn import functional

import napari_fuzzy_pathology as fp
from napari_fuzzy_pathology.models.backends import gpu
from napari_fuzzy_pathology.models.backends.devices import WORKER_VARIABLE, resolve_device
from napari_fuzzy_pathology.models.backends.torch_backend import TorchBackend
from napari_fuzzy_pathology.models.histology_net import HistologyNet
from napari_fuzzy_pathology.models.nucleus_io import Architecture
from napari_fuzzy_pathology.models.nucleus_network import load_shipped_network
from napari_fuzzy_pathology.training.examples import Source
from napari_fuzzy_pathology.training.initialization import initialize_module
from napari_fuzzy_pathology.training.losses import compute_nucleus_loss
from napari_fuzzy_pathology.training.nucleus_crops import sample_training_crop
from napari_fuzzy_pathology.training.schedule import Schedule
from napari_fuzzy_pathology.training.synthetic_data import synthesize_examples
from napari_fuzzy_pathology.training.trainer import Trainer

GPUS = [name for name in ("cuda", "mps") if getattr(torch, name).is_available()]
NOT_THE_CPU = "cpu:0"  # So the package thinks; torch knows better.


@pytest.fixture
def two_cards(monkeypatch):
    """PyTorch lists two NVIDIA cards, whose work the CPU does."""
    ones = torch.ones
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch, "ones", lambda shape, dtype, device: ones(shape))
    gpu.is_usable.cache_clear()
    yield
    gpu.is_usable.cache_clear()


@pytest.fixture
def backend():
    return TorchBackend(HistologyNet(), "cpu")


@pytest.fixture
def tiles(tissue):
    return np.stack([tissue[i : i + 32, :32] for i in range(12)])


def no_kernels(*_):
    raise RuntimeError("CUDA error: no kernel image is available\nFor debugging, pass...")


@pytest.mark.usefixtures("two_cards")
@pytest.mark.parametrize(
    ("convolve", "cause"), [(no_kernels, "no kernel image"), (lambda x, _: x * np.nan, "NaN")]
)
def test_a_card_that_fails_gives_way_to_the_cpu_with_one_warning(
    smear, monkeypatch, convolve, cause
):
    monkeypatch.setattr(functional, "conv2d", convolve)
    with pytest.warns(UserWarning, match=f"{cause}.*so the CPU is") as said:
        found = fp.find_nuclei(smear)
    assert len(said) == 1
    np.testing.assert_array_equal(found.labels, fp.find_nuclei(smear, device="cpu").labels)


@pytest.mark.usefixtures("two_cards")
def test_auto_prefers_cuda_then_mps(monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert (resolve_device("auto"), resolve_device("cpu")) == ("cuda", "cpu")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert resolve_device("auto") == "mps"
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    assert resolve_device("auto") == "cpu"


@pytest.mark.usefixtures("two_cards")
@pytest.mark.parametrize(("worker", "card"), [("0", "cuda:0"), ("1", "cuda:1"), ("2", "cuda:0")])
def test_workers_take_the_cards_in_turn_unless_one_is_named(monkeypatch, worker, card):
    monkeypatch.setenv(WORKER_VARIABLE, worker)
    assert [*map(resolve_device, ("auto", "cuda", "cuda:1"))] == [card, card, "cuda:1"]


def test_the_batch_halves_until_it_fits_and_is_whole_again_next_time(backend, tiles):
    model, expected, tried = backend.module, backend(tiles), []

    def cramped(x):
        tried.append(len(x))
        if len(x) > room:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return model(x)

    backend.module, room = cramped, 3
    np.testing.assert_allclose(backend(tiles), expected, atol=1e-4)
    room = 12
    backend(tiles)
    assert tried == [12, 6, 3, 3, 3, 3, 12]
    room = 0
    with pytest.raises(torch.OutOfMemoryError):
        backend(tiles)


def test_nan_in_half_precision_is_done_again_in_float32(backend, tiles):
    expected = backend(tiles)
    module, backend.half = backend.module, True
    backend.module = lambda x: [x * np.nan] if torch.is_autocast_enabled("cpu") else module(x)
    with pytest.warns(UserWarning, match="continues in float32"):
        np.testing.assert_allclose(backend(tiles), expected, atol=1e-4)


def test_nan_is_never_a_result(tissue, monkeypatch):
    monkeypatch.setattr(
        "napari_fuzzy_pathology.models.backbones.backbone.get_extractor",
        lambda *_: lambda pictures, cells: np.full((len(pictures), *cells, 8), np.nan),
    )
    with pytest.raises(fp.InputError, match="gives NaN"):
        fp.embed_tiles(tissue, pixel_size=0.5)


def test_exact_turns_tf32_off_for_its_own_work_alone(backend, tiles):
    def precisions():
        return torch.backends.cudnn.conv.fp32_precision, torch.backends.cuda.matmul.fp32_precision

    model, before, seen = backend.module, precisions(), []
    backend.exact, backend.module = True, lambda x: seen.append(precisions()) or model(x)
    backend(tiles)
    assert (seen, precisions()) == ([("ieee", "ieee")], before)


def test_one_thread_at_a_time_is_on_a_device(monkeypatch):
    conv2d, inside, crowds = functional.conv2d, [], []

    def watched(*arguments, **options):
        inside.append(1)
        time.sleep(0.002)
        crowds.append(len(inside))
        inside.pop()
        return conv2d(*arguments, **options)

    monkeypatch.setattr(functional, "conv2d", watched)
    backend = TorchBackend(initialize_module(Architecture(), 0), NOT_THE_CPU)
    sample_crop = partial(sample_training_crop, [Source(synthesize_examples(2, 0), 1)], 32)
    module, schedule = initialize_module(Architecture(), 0), Schedule(2, 0, 6)
    steps = Trainer(module, sample_crop, compute_nucleus_loss, schedule, NOT_THE_CPU).run_steps()
    next(steps)
    inputs = np.ones((1, 16, 16, 4), np.uint8)
    works = [partial(next, steps)] + 3 * [lambda: [backend(inputs) for _ in range(4)]]
    threads = [threading.Thread(target=work) for work in works]
    for act in (threading.Thread.start, threading.Thread.join):
        [*map(act, threads)]
    assert set(crowds) == {1}


@pytest.mark.parametrize("device", GPUS)
def test_exact_on_a_gpu_is_the_cpus_float32(weights_file, tissue, device):
    tiles = np.stack([tissue[:224, :224], tissue[-224:, -224:]])
    ours, cpus = (
        fp.extract_features(tiles, fp.Backbone(device=d, exact=True)) for d in (device, "cpu")
    )
    assert np.abs(ours - cpus).max() < 5e-5 * cpus.max()


@pytest.mark.parametrize("device", GPUS)
def test_a_gpu_maps_tissue_as_the_cpu_does(tissue, device):
    ours, cpus = (
        fp.map_tissue(tissue, pixel_size=0.5, backbone=fp.Backbone(device=d)).membership
        for d in (device, "cpu")
    )
    np.testing.assert_allclose(ours, cpus, atol=0.01)


@pytest.mark.parametrize("device", GPUS)
def test_a_gpu_fine_tunes(smear, device):
    labels = fp.find_nuclei(smear, device=device).labels
    model = fp.fine_tune_nuclei([smear], [labels], steps=20, device=device)
    assert model.network != load_shipped_network()
    assert len(fp.find_nuclei(smear, model=model).table) == pytest.approx(labels.max(), rel=0.1)
