import numpy as np
import pandas as pd
import PIL.Image
import pytest
import tifffile
from typer.testing import CliRunner

import napari_fuzzy_pathology as fp
from napari_fuzzy_pathology.cli.app import app
from napari_fuzzy_pathology.nuclei.scores import matches


def bird_blood(new_scene, seed, diameter=20):
    """Orange discs that the shipped network takes for red cells, and this user wants counted."""
    return new_scene((243, 226, 153), seed=seed).scatter_nuclei(diameter, [(217, 95, 85)])


def test_it_learns_what_the_user_counts_and_applies_at_another_resolution(new_scene, tmp_path):
    scene = bird_blood(new_scene, 0)
    assert fp.find_nuclei(scene.photograph()).table.empty
    tuned = fp.fine_tune_nuclei([scene.photograph()], [1000 * scene.truth], steps=60)
    tuned.save(tmp_path / "model.json")
    model = fp.load_nucleus_model(tmp_path / "model.json")
    assert model == tuned
    assert model.diameter == pytest.approx(20, rel=0.1)
    for diameter in (20, 44):
        other = bird_blood(new_scene, 1, diameter)
        found = fp.find_nuclei(other.photograph(), model=model)
        assert len(matches(found.labels, other.truth)) == len(found.table) == other.truth.max()
    assert fp.find_nuclei(new_scene().photograph(), model=model).table.empty
    assert fp.find_nuclei(scene.photograph()).table.empty


def test_the_command_gives_the_functions_model_which_segment_applies(
    new_scene, tmp_path, monkeypatch
):
    def run(*words):
        return CliRunner().invoke(app, list(words), catch_exceptions=False).output

    monkeypatch.chdir(tmp_path)
    scene = new_scene().scatter_nuclei(20)
    picture = scene.photograph()
    for folder in ("images", "labels"):
        (tmp_path / folder).mkdir()
    PIL.Image.fromarray(picture).save("images/a.png")
    assert "no file named a" in run("fine-tune-nuclei", "images", "labels")
    tifffile.imwrite("labels/a.tif", scene.truth)
    assert "Saved nucleus-fit.json" in run("fine-tune-nuclei", "images", "labels", "--steps=2")
    assert "exists" in run("fine-tune-nuclei", "images", "labels")
    model = fp.load_nucleus_model("nucleus-fit.json")
    assert model == fp.fine_tune_nuclei([picture], [scene.truth], steps=2)

    assert run("segment", "images", "--out=out").startswith("1 done")
    assert "earlier-results" in run("segment", "images", "--out=out", "--fit=nucleus-fit.json")
    assert pd.read_csv("out/summary.csv")["nuclei"].tolist() == [scene.truth.max()]
    assert (tmp_path / "out/run.json").stat().st_size < 5000


PICTURE, LABELS = np.zeros((30, 30, 3), np.uint8), np.pad(np.ones((10, 10), int), 10)


@pytest.mark.parametrize(
    ("images", "labels", "message"),
    [
        (PICTURE, LABELS, "takes lists"),
        ([], [], "at least one image"),
        ([PICTURE], [LABELS, LABELS], "labels for each"),
        ([PICTURE], [LABELS[1:]], "shape"),
        ([PICTURE], [LABELS / 2], "whole numbers"),
        ([PICTURE], [0 * LABELS], "no nuclei"),
        ([np.broadcast_to(np.uint8(0), (5000, 5000))], [LABELS], "16 megapixels"),
    ],
)
def test_bad_input_is_explained(images, labels, message):
    with pytest.raises(fp.InputError, match=message):
        fp.fine_tune_nuclei(images, labels)


def test_a_plain_mask_is_not_learned_as_one_nucleus(new_scene):
    scene = new_scene().scatter_nuclei(20)
    model = fp.fine_tune_nuclei([scene.photograph()], [255 * (scene.truth > 0)], steps=1)
    assert model.diameter == pytest.approx(20, rel=0.1)
