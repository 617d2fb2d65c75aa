import json
from pathlib import Path

import cv2
import numpy as np
import pytest

from napari_fuzzy_pathology import find_nuclei
from napari_fuzzy_pathology.errors import InputError
from napari_fuzzy_pathology.nuclei.model import (
    fit_nucleus_model,
    load_nucleus_model,
    save_nucleus_model,
)
from napari_fuzzy_pathology.nuclei.scores import dice

VERSION_1 = json.loads((Path(__file__).parents[1] / "stored/v1/nucleus-model.json").read_text())


def centres_by_block(picture, model, side):
    centres = []
    for top in range(0, picture.shape[0], side):
        for left in range(0, picture.shape[1], side):
            origin = np.maximum([top - model.reach, left - model.reach], 0)
            origin -= origin % model.step
            end = np.array([top, left]) + side
            block = picture[origin[0] : end[0] + model.reach, origin[1] : end[1] + model.reach]
            found = find_nuclei(block, model=model).table[["y", "x"]].to_numpy() + origin
            centres += list(found[((found >= (top, left)) & (found < end)).all(axis=1)])
    return np.array(centres)


@pytest.mark.parametrize("diameter", [12, 30])
def test_blocks_give_the_nuclei_of_one_piece(new_scene, diameter):
    scene = new_scene(shape=(701, 803))
    for spot in scene.rng.uniform(0, 800, (200_000 // diameter**2, 2)):
        scene.add_nucleus(scene.disc(spot, diameter))
    picture = scene.photograph()
    whole = find_nuclei(picture, diameter=diameter)
    centres = centres_by_block(picture, whole.model, 200)
    gaps = np.linalg.norm(centres[:, None] - whole.table[["y", "x"]].to_numpy(), axis=2).min(axis=0)
    assert len(centres) == pytest.approx(len(whole.table), rel=0.01)
    assert (gaps < 1).mean() > 0.97


def test_blocks_of_real_tissue_give_the_count_of_one_piece(shared_data):
    for path in sorted((shared_data / "nuclei" / "he_monuseg" / "images").iterdir())[::4]:
        picture = cv2.imread(str(path))[..., ::-1]
        whole = find_nuclei(picture, diameter=24)
        count = len(centres_by_block(picture, whole.model, 334))
        assert count == pytest.approx(len(whole.table), rel=0.01)


def test_a_model_of_a_series_applies_to_another_picture(new_scene):
    series = [new_scene(seed=seed).scatter_nuclei(20) for seed in range(3)]
    glass = new_scene(shape=(90, 200)).photograph()
    model = fit_nucleus_model([glass, series[0].photograph(), series[1].photograph()])
    assert model.diameter == pytest.approx(20, rel=0.25)
    assert dice(find_nuclei(series[2].photograph(), model=model).labels, series[2].truth) > 0.9
    assert find_nuclei(glass, model=model).table.empty


@pytest.mark.parametrize("images", [[], np.zeros((9, 9)), np.zeros((9, 9, 3))])
def test_fitting_needs_a_list_of_pictures(images):
    with pytest.raises(InputError, match="list of images"):
        fit_nucleus_model(images)


@pytest.mark.parametrize("options", [{}, {"diameter": 21}, {"pixel_size": (0.3, 0.31)}])
def test_what_is_saved_loads_unchanged(new_scene, tmp_path, options):
    model = fit_nucleus_model([new_scene().scatter_nuclei(20).photograph()], **options)
    save_nucleus_model(model, tmp_path / "model.json")
    assert load_nucleus_model(tmp_path / "model.json") == model


@pytest.mark.parametrize("diameter", [10, 60])
@pytest.mark.parametrize("sized", [True, False], ids=["pixel sizes", "none"])
def test_a_model_applies_at_another_resolution(new_scene, diameter, sized):
    first = new_scene().scatter_nuclei(24).photograph()
    model = find_nuclei(first, pixel_size=0.25 if sized else None).model
    scene = new_scene(shape=(480, 480)).scatter_nuclei(diameter)
    found = find_nuclei(scene.photograph(), model=model, pixel_size=6 / diameter if sized else None)
    assert found.model.diameter == pytest.approx(diameter, rel=0.25)
    assert len(found.table) == scene.truth.max()


def test_a_given_diameter_converts_by_pixel_size_and_is_never_estimated(new_scene):
    picture = new_scene().scatter_nuclei(20).photograph()
    model = fit_nucleus_model([picture], diameter=60, pixel_size=0.25)
    assert find_nuclei(picture, model=model).model.diameter == 60
    assert find_nuclei(picture, model=model, pixel_size=0.5).model.diameter == 30
    assert find_nuclei(picture, model=model, pixel_size=0.005).model.diameter == 60
    assert find_nuclei(picture, 18, model=model, pixel_size=0.5).model.diameter == 18


def test_the_first_format_applies_its_diameter_and_keeps_its_other_fields(new_scene, tmp_path):
    (tmp_path / "old.json").write_text(json.dumps(VERSION_1))
    scene = new_scene().scatter_nuclei(20)
    found = find_nuclei(scene.photograph(), model=load_nucleus_model(tmp_path / "old.json"))
    assert (found.model.diameter, len(found.table)) == (VERSION_1["diameter"], scene.truth.max())
    found.model.save(tmp_path / "new.json")
    again = json.loads((tmp_path / "new.json").read_text())
    assert again.items() >= (VERSION_1 | {"version": 3}).items()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "no nucleus model file"),
        ("", "damaged"),
        ("[]", "damaged"),
        (json.dumps(VERSION_1)[:-20], "damaged"),
        (json.dumps(VERSION_1 | {"diameter": np.nan}), "damaged"),
        (json.dumps(VERSION_1 | {"diameter": -1}), "damaged"),
        (json.dumps(VERSION_1 | {"pixel_size": 0}), "damaged"),
        (json.dumps(VERSION_1 | {"tuned": "AAAA"}), "damaged"),
        (json.dumps(VERSION_1 | {"version": 4}), "newer"),
    ],
)
def test_bad_files_are_explained(tmp_path, content, message):
    if content is not None:
        (tmp_path / "model.json").write_text(content)
    with pytest.raises(InputError, match=message):
        load_nucleus_model(tmp_path / "model.json")
