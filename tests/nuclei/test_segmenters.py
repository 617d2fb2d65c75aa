import re
from pathlib import Path

import numpy as np
import pytest
import torch
from skimage.measure import label

import napari_fuzzy_pathology as fp
from napari_fuzzy_pathology.nuclei.scores import aji


def segment_dark(tile):
    return label(tile[..., 1] < 150)


@pytest.fixture
def scene(new_scene):
    return new_scene().scatter_nuclei(20)


def test_segmenter_replaces_the_network(scene, monkeypatch):
    monkeypatch.setattr("napari_fuzzy_pathology.nuclei.blocks.detect_nuclei", None)
    monkeypatch.setattr("napari_fuzzy_pathology.nuclei.model.estimate_diameter", None)
    image, tiles = scene.photograph(), []
    nuclei = fp.find_nuclei(image, segmenter=lambda tile: tiles.append(tile) or segment_dark(tile))
    np.testing.assert_array_equal(tiles, [image])
    np.testing.assert_array_equal(nuclei.labels, segment_dark(image))
    assert nuclei.table.equals(fp.measure_nuclei(nuclei.labels, image))
    assert nuclei.model.diameter == pytest.approx(20, rel=0.1)


@pytest.mark.parametrize(
    "convert",
    [
        lambda labels: labels > 0,
        lambda labels: 255 * (labels > 0).astype(np.uint8),
        lambda labels: labels.astype(np.float32),
        lambda labels: (labels > 0) * (2**40 - labels.astype(np.int64)),
        lambda labels: torch.tensor(labels)[None, None].float(),
    ],
    ids=["bool", "mask", "float", "64-bit", "tensor"],
)
def test_labels_are_accepted_as_other_tools_give_them(scene, convert):
    image = scene.photograph()
    nuclei = fp.find_nuclei(image, segmenter=lambda tile: convert(segment_dark(tile)))
    assert nuclei.table["label"].tolist() == list(range(1, scene.truth.max() + 1))
    assert aji(nuclei.labels, segment_dark(image)) == 1


def test_fluorescence_tile_holds_the_nuclear_channels_values(scene):
    dapi = (500 + 3000 * (scene.truth > 0)).astype(np.uint16)
    image = fp.Image.of(np.stack([0 * dapi, dapi]), axes="CYX", channels=["CD3", "DAPI"])
    nuclei = fp.find_nuclei(image, segmenter=lambda tile: tile == 3500)
    assert aji(nuclei.labels, scene.truth) == 1


def test_slide_is_stitched_without_loss(new_scene, tmp_path, write_slide):
    field = new_scene(shape=(700, 700)).scatter_nuclei(20).photograph()
    image, shapes = np.tile(field, (6, 6, 1)), []
    slide = fp.read_image(write_slide(tmp_path / "slide.tif", image))
    nuclei = fp.find_nuclei(slide, segmenter=lambda t: shapes.append(t.shape) or segment_dark(t))
    expected = segment_dark(image)
    assert max(max(shapes)) < 2500
    assert len(nuclei.table) == expected.max()
    np.testing.assert_array_equal(np.asarray(nuclei.labels) > 0, expected > 0)


def test_empty_result_can_be_exported(scene, tmp_path):
    nuclei = fp.find_nuclei(scene.photograph(), segmenter=lambda tile: np.zeros(tile.shape[:2]))
    fp.write_nuclei_csv(tmp_path / "nuclei.csv", nuclei)
    assert len((tmp_path / "nuclei.csv").read_text().splitlines()) == 1


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"segmenter": lambda tile: tile}, r"shape \(320, 320\).*got \(320, 320, 3\)"),
        ({"segmenter": lambda tile: (segment_dark(tile), {})}, "got a tuple"),
        ({"segmenter": lambda tile: tile[..., 0] / 256}, "integer labels"),
        ({"segmenter": lambda tile: segment_dark(tile) - 1}, "integer labels"),
        ({"segmenter": "cellpose"}, "must be a function"),
        ({"segmenter": segment_dark, "model": "fast"}, "either model or segmenter"),
        ({"model": "fastest"}, "model must be one of.*'fastest'"),
    ],
)
def test_invalid_input_names_its_cause(scene, options, cause):
    with pytest.raises(fp.InputError, match=cause):
        fp.find_nuclei(scene.photograph(), **options)


def load_recipe(name):
    """Return a function that the manual defines."""
    page = (Path(__file__).parents[2] / "docs/other-models.md").read_text("utf-8")
    (code,) = (c for c in re.findall(r"```python\n(.*?)```", page, re.DOTALL) if f"def {name}" in c)
    exec(code, names := {})
    return names[name]


def test_manuals_threshold_example_runs(run_examples):
    assert len(run_examples("docs/other-models.md")["nuclei"].table) > 100


@pytest.mark.filterwarnings("ignore:::torch", "ignore:::cellpose")
def test_cellpose_recipe_gives_cellposes_labels(tissue, tmp_path, monkeypatch):
    from cellpose import models, vit
    from segment_anything.build_sam import _build_sam

    # One narrow block stands for the 300 million weights of the real encoder.
    monkeypatch.setitem(vit.sam_model_registry, "vit_l", lambda _: _build_sam(32, 1, 1, [0]))
    torch.manual_seed(0)
    vit.CPSAM().save_model(tmp_path / "model")
    options = {"pretrained_model": str(tmp_path / "model"), "use_bfloat16": False}
    segmenter = load_recipe("create_cellpose_segmenter")(flow_threshold=0, **options)
    expected = models.CellposeModel(**options).eval(tissue[:150, :200], flow_threshold=0)[0]
    assert expected.max() > 3
    assert aji(fp.find_nuclei(tissue[:150, :200], segmenter=segmenter).labels, expected) == 1


@pytest.mark.filterwarnings("ignore:::torch", "ignore:::instanseg", "ignore:`torch.jit")
def test_instanseg_recipe_gives_instansegs_labels(tissue, tmp_path, monkeypatch):
    # Building a model needs more of TorchScript than loading one does.
    functions = {"script": torch.jit._script.script, "trace": torch.jit._trace.trace, "load": None}
    for name, function in functions.items():
        monkeypatch.setattr(torch.jit, name, function, raising=False)
    from instanseg import InstanSeg
    from instanseg.utils.loss.instanseg_loss import InstanSeg_Torchscript, ProbabilityNet
    from instanseg.utils.models.InstanSeg_UNet import InstanSeg_UNet

    torch.manual_seed(0)
    network = InstanSeg_UNet(3, [[2, 2, 1]], layers=[32, 16, 8])
    network.pixel_classifier = ProbabilityNet(4)
    thresholds = {"seed_threshold": 0.01, "mask_threshold": 0.01, "window_size": 8}
    model = torch.jit.script(InstanSeg_Torchscript(network, pixel_size=0.5, params=thresholds))
    (tmp_path / "random").mkdir()
    model.save(str(tmp_path / "random/instanseg.pt"))
    monkeypatch.setenv("INSTANSEG_BIOIMAGEIO_PATH", str(tmp_path))
    segmenter, image = load_recipe("create_instanseg_segmenter")("random", 0.25), tissue[:150, :200]
    expected = InstanSeg(model, verbosity=0).eval_small_image(image, 0.25)[0][0, 0].int().numpy()
    assert expected.max() > 3
    assert aji(fp.find_nuclei(image, segmenter=segmenter).labels, expected) == 1
