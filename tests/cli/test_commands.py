import subprocess
import sys

import numpy as np
import pandas as pd
import PIL.Image
import pytest
from typer.testing import CliRunner

import napari_fuzzy_pathology as fp
from napari_fuzzy_pathology.cli.app import app


@pytest.fixture
def run(tmp_path, monkeypatch, smear):
    monkeypatch.chdir(tmp_path)
    PIL.Image.fromarray(smear).save("smear.png")
    return lambda *words: CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)


def test_segment_applies_saved_fits_and_the_pixel_size(run, smear, tmp_path):
    nuclei = fp.find_nuclei(smear, diameter=22)
    fp.save_nucleus_model(nuclei.model, "fit.json")
    fp.save_centers([[0, 0, 0], [255, 255, 255]], "centres.json")
    result = run(
        "segment",
        "smear.png",
        "--out=out",
        "--fit=fit.json",
        "--centers=centres.json",
        "--pixel-size=2",
    )
    assert (result.exit_code, result.output) == (0, "1 done, 0 done before, 0 failed.\n")
    table = pd.read_csv(tmp_path / "out/smear.png/nuclei.csv")
    np.testing.assert_array_equal(table["area_um2"], 4 * nuclei.table["area_px2"])
    assert "cluster_3_share" not in pd.read_csv(tmp_path / "out/summary.csv")


def test_segment_filters_scores_classifies_and_reports(run, tissue, tmp_path):
    PIL.Image.fromarray(piece := tissue[256:, 200:456]).save("colon.png")
    assert "haematoxylin and dab" in run("estimate-stains", "colon.png").output
    nuclei = fp.filter_nuclei(fp.find_nuclei(piece), keep_edge=False)
    cells = fp.score_marker(nuclei, piece, thresholds=0.3, stains=fp.load_stains("stains.json"))
    cells = fp.classify_nuclei(cells, piece)
    cells.classifier.save("classifier")
    options = "--no-edge --marker dab --threshold 0.3 --stains stains.json --classifier classifier"
    assert not run(
        "segment", "colon.png", "-o", "out", "--regions=tissue", *options.split()
    ).exit_code
    table = pd.read_csv("out/all-nuclei.csv")
    assert table[["grade", "class"]].to_dict() == cells.table[["grade", "class"]].to_dict()
    assert {"epithelium", "stroma"} <= set(table["region"])
    (tmp_path / "sheet.csv").write_text("image,group\ncolon,biopsies")
    assert run("report", "out", "--samples", "sheet.csv").exit_code == 0
    assert "biopsies" in (tmp_path / "out/report.html").read_text("utf-8")
    assert "holds no results" in run("report", ".").output


def test_failure_prints_one_line_and_exits_with_1(run, tmp_path):
    (tmp_path / "empty.png").touch()
    broken = run("segment", ".", "--out=out")
    assert broken.exit_code == 1
    assert broken.output.splitlines() == [
        "empty.png: empty.png cannot be read as an image (it is empty): copy or export it again.",
        "1 done, 0 done before, 1 failed.",
    ]
    impossible = run("segment", "smear.png", "--out=out", "-m", 1)
    assert (impossible.exit_code, len(impossible.output.splitlines())) == (1, 1)


def test_a_trained_head_is_scored_and_maps_an_image(run, labelled, tmp_path):
    trained = run("train", labelled)
    assert "AUC 1.000" in trained.output
    assert "per image and may be inflated" in trained.output
    assert "exists" in run("train", labelled).output
    assert (
        "trained on 10 of these images"
        in run("evaluate", labelled, "--head=head.safetensors").output
    )

    assert (
        run(
            "heatmap", "smear.png", "--out=out", "--head=head.safetensors", "--no-abstain"
        ).exit_code
        == 0
    )
    tiles = pd.read_csv(tmp_path / "out/smear.png/tiles.csv")
    assert tiles["class"].tolist() == ["smear"] * 12
    assert {"membership.tif", "tiles.geojson", "heatmap.png"} < {
        p.name for p in (tmp_path / "out/smear.png").iterdir()
    }


def test_compare_prints_its_tests(run):
    result = run("compare", "smear.png")
    assert (result.exit_code, result.output.split()[:4]) == (
        0,
        ["measure", "better", "fcm", "fcmgwo"],
    )


def test_demo_writes_image(run, tmp_path):
    assert "is epithelium" in run("demo", "--out=demo.png").output
    with PIL.Image.open(tmp_path / "demo.png") as image:
        assert min(image.size) > 500


def list_loaded_modules(code):
    script = f"import sys\n{code}\nprint(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", script], text=True).split())


def test_package_command_and_manifest_import_no_heavy_library():
    loaded = list_loaded_modules(
        "import npe2, napari_fuzzy_pathology.cli.app, napari_fuzzy_pathology.viewer.reader\n"
        "npe2.PluginManifest.from_distribution('napari-fuzzy-pathology')"
    )
    assert not loaded & {"torch", "numba", "napari", "pandas"}


def test_core_imports_no_viewer_or_torch_compiler():
    loaded = list_loaded_modules(
        "import napari_fuzzy_pathology as fp\n"
        "import napari_fuzzy_pathology.models.backends.torch_backend\n"
        "[getattr(fp, name) for name in fp.__all__ if name != 'show']"
    )
    assert not loaded & {"napari", "qtpy", "magicgui", "triton", "torch._dynamo"}
