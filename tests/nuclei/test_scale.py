"""The size of the nuclei finds itself."""

import cv2
import numpy as np
import pytest

from napari_fuzzy_pathology import find_nuclei
from napari_fuzzy_pathology.nuclei.scores import matches


@pytest.mark.parametrize("diameter", [6, 12, 25, 50, 110, 150])
@pytest.mark.parametrize("glowing", [False, True])
def test_nuclei_of_any_size_are_found(new_scene, diameter, glowing):
    ground, colour = ((6, 6, 6), (170, 170, 170)) if glowing else ((238, 232, 236), (107, 76, 119))
    scene = new_scene(ground, shape=(max(300, 6 * diameter),) * 2)
    found = find_nuclei(scene.scatter_nuclei(diameter, [colour], spacing=3).photograph())
    assert found.model.diameter == pytest.approx(diameter, rel=0.3)
    assert len(matches(found.labels, scene.truth)) == len(found.table) == scene.truth.max()


@pytest.mark.parametrize("diameter", [None, 14])
@pytest.mark.parametrize("large", [45, 70, 110])
def test_small_and_large_nuclei_in_one_image(new_scene, large, diameter):
    scene = new_scene(shape=(400, 800))
    for y, x in scene.spots(36):
        if x < 380:
            scene.add_nucleus(scene.disc((y, x), 14))
    for y, x in scene.spots(200):
        if x > 400:
            scene.add_nucleus(scene.disc((y, x), large))
    found = find_nuclei(scene.photograph(), diameter)
    assert len(matches(found.labels, scene.truth)) == len(found.table) == scene.truth.max()


def test_a_smear_of_clumps_is_counted_nucleus_by_nucleus(new_scene):
    scene = new_scene((243, 226, 153), shape=(480, 640))
    for spot in scene.spots(160):
        scene.paint(scene.disc(spot, 110), (190, 170, 195))
        for row, column in np.ndindex(4, 4):
            place = spot + 19 * np.array([0.87 * (row - 1.5), column - 1.75 + row % 2 / 2])
            scene.add_nucleus(scene.disc(place + scene.rng.normal(0, 0.7, 2), 18))
    found = find_nuclei(scene.photograph())
    assert len(found.table) == pytest.approx(scene.truth.max(), rel=0.05)
    assert len(matches(found.labels, scene.truth)) >= 0.95 * scene.truth.max()


@pytest.mark.parametrize("pixel_size", [0.005, 0.05, 0.25, 1.0, 350])
def test_a_wrong_pixel_size_does_not_mislead(new_scene, pixel_size):
    scene = new_scene().scatter_nuclei(24)
    found = find_nuclei(scene.photograph(), pixel_size=pixel_size)
    assert found.model.diameter == pytest.approx(24, rel=0.25)
    assert len(found.table) == scene.truth.max()


def test_a_plausible_pixel_size_stands_in_where_no_nuclei_are_seen(new_scene):
    glass = new_scene().photograph()
    assert find_nuclei(glass, pixel_size=0.5).model.diameter == 12
    assert find_nuclei(glass, pixel_size=0.005).model.diameter == find_nuclei(glass).model.diameter


def test_the_grain_of_a_noisy_camera_is_not_taken_for_tiny_nuclei():
    grain = np.random.default_rng(0).normal(100, 40, (300, 300)).clip(0, 255).astype("u1")
    assert find_nuclei(grain).table.empty


def test_a_given_diameter_is_always_used(new_scene):
    picture = new_scene().scatter_nuclei(20).photograph()
    assert find_nuclei(picture, 70, pixel_size=0.3).model.diameter == 70


def test_a_lone_white_cell_has_one_nucleus_however_lobed(real_examples):
    cells = [*real_examples("blood_cellavision", "tuning"), *real_examples("blood_jtsc", "tuning")]
    assert np.mean([len(find_nuclei(each.image).table) == 1 for each in cells]) >= 0.85


def test_whole_pap_cells_are_not_taken_for_nuclei(real_examples):
    for each in real_examples("pap_fields", "tuning"):
        assert find_nuclei(each.image).model.diameter < 1.7 * each.diameter


@pytest.mark.parametrize("zoom", [0.4, 2, 3.5])
def test_real_tissue_is_counted_alike_at_any_magnification(real_examples, zoom):
    picture = real_examples("he_monuseg", "tuning")[0].image[:600, :600]
    method = cv2.INTER_AREA if zoom < 1 else cv2.INTER_CUBIC
    found = find_nuclei(cv2.resize(picture, None, fx=zoom, fy=zoom, interpolation=method))
    assert len(found.table) == pytest.approx(len(find_nuclei(picture).table), rel=0.07)
