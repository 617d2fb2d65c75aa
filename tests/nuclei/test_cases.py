"""What pathologists expect, on generated pictures, with the diameter given and estimated."""

import numpy as np
import pytest

from napari_fuzzy_pathology import find_nuclei, measure_nuclei
from napari_fuzzy_pathology.nuclei.scores import aji, dice

SMEAR_GROUND = (243, 226, 153)
BLOOD = (217, 95, 85)
DAB = (130, 85, 50)


@pytest.fixture(params=["given", "estimated"])
def find(request):
    def labels(picture, diameter):
        return find_nuclei(picture, diameter=diameter if request.param == "given" else None).labels

    return labels


def bloody_scene(new_scene, red_cells, colour=BLOOD):
    scene = new_scene(SMEAR_GROUND)
    for spot in scene.rng.uniform(0, 320, (red_cells, 2)):
        scene.paint(scene.disc(spot, 18), np.multiply(colour, scene.rng.uniform(0.9, 1.05)))
    return scene


@pytest.mark.parametrize("jpeg", [None, 75])
@pytest.mark.parametrize(("red_cells", "spacing"), [(100, 2.5), (600, 3), (600, 14), (2000, 7)])
def test_blood_is_not_nuclei(new_scene, find, red_cells, spacing, jpeg):
    scene = bloody_scene(new_scene, red_cells).scatter_nuclei(22, spacing=spacing)
    found = find(scene.photograph(noise=6, jpeg=jpeg), 22) > 0
    assert (scene.truth[found] > 0).mean() >= 0.95
    assert found[scene.truth > 0].mean() >= 0.8


@pytest.mark.parametrize("jpeg", [None, 75])
@pytest.mark.parametrize("colour", [BLOOD, (195, 70, 65)])
@pytest.mark.parametrize("red_cells", [40, 400, 2000])
def test_a_field_of_blood_has_no_nuclei(new_scene, find, red_cells, colour, jpeg):
    assert not find(bloody_scene(new_scene, red_cells, colour).photograph(jpeg=jpeg), 20).any()


@pytest.mark.parametrize(
    "colours",
    [
        [DAB],
        [(165, 120, 80)],
        [DAB, (120, 130, 185)],
        [(90, 55, 35), (140, 150, 195)],
        [DAB, (70, 60, 140)],
    ],
)
def test_brown_nuclei_count_beside_blue_ones(new_scene, find, colours):
    scene = new_scene().scatter_nuclei(20, colours)
    found = find(scene.photograph(), 20)
    assert found.max() == pytest.approx(scene.truth.max(), rel=0.03)
    assert dice(found, scene.truth) > 0.88


@pytest.mark.parametrize("ground", [(245, 245, 245), SMEAR_GROUND, (150, 150, 160), (8, 8, 8)])
@pytest.mark.parametrize(
    "camera",
    [
        {"noise": 0},
        {"noise": 2},
        {"noise": 15},
        {"noise": 0, "vignette": 0.5},
        {"noise": 5, "vignette": 0.4},
        {"noise": 8, "jpeg": 60},
        {"noise": 12, "vignette": 0.3, "jpeg": 30},
        {"noise": 4, "vignette": 0.4, "jpeg": 10},
    ],
    ids=str,
)
def test_empty_glass_has_no_nuclei(new_scene, ground, camera, request):
    if ground == (150, 150, 160) and camera.get("jpeg") == 10:
        request.applymarker(pytest.mark.xfail(reason="JPEG blocks can pass for a nucleus"))
    picture = new_scene(ground).photograph(**camera)
    for diameter in (None, 9, 24, 60):
        assert not find_nuclei(picture, diameter=diameter).labels.any()


def test_one_nucleus_on_much_glass_is_found(new_scene, find):
    scene = new_scene(shape=(900, 900))
    scene.add_nucleus(scene.disc((700, 250), 20))
    found = find(scene.photograph(noise=6, vignette=0.3), 20)
    assert found.max() == 1
    assert dice(found, scene.truth) > 0.9


@pytest.mark.parametrize("diameter", [14, 24, 40])
@pytest.mark.parametrize(("group", "distance"), [(2, 0.75), (2, 0.95), (3, 1.0), (4, 0.9)])
def test_touching_nuclei_are_split(new_scene, find, diameter, group, distance, request):
    if request.node.callspec.id == "estimated-2-0.75-24":
        request.applymarker(pytest.mark.xfail(reason="with no lone nucleus, pairs set the scale"))
    scene = new_scene(shape=(max(320, 15 * diameter),) * 2)
    radius = distance * diameter / (2 * np.sin(np.pi / group))
    for index, spot in enumerate(scene.spots(3.6 * diameter)):
        # With no nucleus on its own, a cluster cannot be told from one lobed nucleus.
        if group > 2 and index % 4:
            scene.add_nucleus(scene.disc(spot, diameter))
            continue
        for angle in scene.rng.uniform(0, np.pi) + np.arange(group) * 2 * np.pi / group:
            centre = spot + radius * np.array([np.sin(angle), np.cos(angle)])
            scene.add_nucleus(scene.disc(centre, diameter))
    found = find(scene.photograph(), diameter)
    # Of nuclei that overlap deeply, a few pairs stay joined. None may be cut in two.
    assert (
        (0.94 if distance > 0.8 else 0.85) * scene.truth.max() <= found.max() <= scene.truth.max()
    )
    assert aji(found, scene.truth) > 0.75


@pytest.mark.parametrize("lobes", [3, 4])
@pytest.mark.parametrize("size", [14, 30])
def test_lobed_nuclei_stay_whole(new_scene, find, lobes, size, request):
    if size == 14 and request.node.callspec.id != "given-14-3":
        request.applymarker(pytest.mark.xfail(reason="small lobes can pass for a clump"))
    scene = new_scene()
    for spot in scene.spots(5 * size):
        scene.paint(scene.disc(spot, 3.4 * size), (225, 195, 210))
        angles = scene.rng.uniform(0, 6) + np.arange(lobes) * 1.15
        centres = spot + 0.8 * size * np.column_stack([np.sin(angles), np.cos(angles)])
        scene.add_nucleus(np.any([scene.disc(centre, size) for centre in centres], axis=0))
    found = find(scene.photograph(), size * np.sqrt(lobes))
    assert found.max() == scene.truth.max()
    assert dice(found, scene.truth) > 0.9


@pytest.mark.parametrize("scale", [2, 3])
def test_a_large_nucleus_among_small_ones_stays_whole(new_scene, find, scale):
    scene = new_scene()
    scene.add_nucleus(scene.disc((160, 160), 20 * scale))
    for spot in scene.spots(45):
        if np.hypot(*(spot - 160)) > 60:
            scene.add_nucleus(scene.disc(spot, 20))
    found = find(scene.photograph(), 20)
    assert found.max() == scene.truth.max()
    assert dice(found == found[160, 160], scene.truth == 1) > 0.9


@pytest.mark.parametrize("every", [1, 2])
@pytest.mark.parametrize("centre", [(195, 175, 205), (238, 232, 236)])
@pytest.mark.parametrize("hollow", [0.5, 0.7])
def test_hollow_nuclei_are_filled(new_scene, find, hollow, centre, every):
    scene = new_scene()
    for index, spot in enumerate(scene.spots(64)):
        scene.add_nucleus(scene.disc(spot, 30))
        if index % every == 0:
            scene.paint(scene.disc(spot, 30 * hollow), centre)
    found = find(scene.photograph(), 30)
    assert found.max() == scene.truth.max()
    assert dice(found, scene.truth) > 0.9


def test_pale_nuclei_are_found(new_scene, find):
    scene = new_scene().scatter_nuclei(24, [(205, 195, 222)])
    assert dice(find(scene.photograph(), 24), scene.truth) > 0.9


@pytest.mark.parametrize("diameter", [10, 24])
def test_nuclei_are_told_from_their_cytoplasm(new_scene, find, diameter):
    scene = new_scene()
    for spot in scene.spots(4.4 * diameter):
        scene.paint(scene.disc(spot, 3 * diameter), (160, 190, 205))
        scene.add_nucleus(scene.disc(spot, diameter), (70, 60, 120))
    assert dice(find(scene.photograph(), diameter), scene.truth) > 0.85


@pytest.mark.parametrize(
    ("ground", "nucleus", "grey"),
    [
        ((230, 230, 230), (90, 90, 90), True),
        ((10, 10, 10), (200, 200, 200), True),
        ((45, 45, 45), (150, 150, 150), True),
        ((5, 5, 5), (40, 40, 40), True),
        ((2, 2, 12), (15, 30, 210), False),
        ((3, 3, 3), (220, 20, 20), False),
    ],
)
def test_grey_and_fluorescent_nuclei_are_found(new_scene, find, ground, nucleus, grey):
    scene = new_scene(ground).scatter_nuclei(20, [nucleus])
    picture = scene.photograph()
    found = find(picture[..., 1] if grey else picture, 20)
    assert found.max() == scene.truth.max()
    assert dice(found, scene.truth) > 0.9


@pytest.mark.parametrize("floor", [0, 4000, 15_000])
def test_fluorescence_on_a_raised_and_uneven_ground(new_scene, find, floor):
    scene = new_scene((0, 0, 0)).scatter_nuclei(20, [(120, 120, 120)])
    y, x = np.indices(scene.truth.shape) / 320
    ground = floor + 9000 * x + 6000 * np.exp(-((y - 0.4) ** 2 + (x - 0.3) ** 2) / 0.05)
    found = find((60.0 * scene.photograph()[..., 0] + ground).astype(np.uint16), 20)
    assert found.max() == scene.truth.max()
    assert dice(found, scene.truth) > 0.9


@pytest.mark.parametrize("cytoplasm", [(232, 226, 222), (185, 145, 110)], ids=["clear", "brown"])
def test_brown_membranes_and_cytoplasm_are_not_nuclei(new_scene, find, cytoplasm):
    scene = new_scene()
    for spot in scene.spots(44):
        scene.paint(scene.disc(spot, 46), DAB)
        scene.paint(scene.disc(spot, 38), cytoplasm)
        scene.add_nucleus(scene.disc(spot + scene.rng.uniform(-4, 4, 2), 18), (140, 150, 195))
    found = find(scene.photograph(), 18)
    assert found.max() == scene.truth.max()
    assert dice(found, scene.truth) > 0.88


@pytest.mark.parametrize(("gain", "ground"), [(1, 4100), (4, 20_000), (16, 50_000)])
def test_a_high_ground_is_taken_off_to_find_but_not_to_measure(new_scene, gain, ground):
    scene = new_scene((10, 10, 10)).scatter_nuclei(20, [(120, 120, 120)])
    picture = scene.photograph()[..., 0].astype(np.uint16) * gain + ground
    found = find_nuclei(picture)
    assert len(found.table) == scene.truth.max()
    assert found.table["mean_brightness"].equals(
        measure_nuclei(found.labels, picture)["mean_brightness"]
    )
