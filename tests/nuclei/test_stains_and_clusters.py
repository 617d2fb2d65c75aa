"""Counterstains, special stains, lamps, foci and cytology, none in the training's own colours."""

from functools import partial

import cv2
import numpy as np
import PIL.Image
import pytest

import napari_fuzzy_pathology as fp
from napari_fuzzy_pathology.nuclei.scores import matches

find_nuclei = partial(fp.find_nuclei, model="any-stain")

# Optical densities in red, green and blue.
HAEMATOXYLIN, NEUTRAL_RED = (0.63, 0.72, 0.3), (0.19, 0.66, 0.73)
COUNTERSTAINS = {
    "neutral red": NEUTRAL_RED,
    "nuclear fast red": (0.24, 0.83, 0.5),
    "Feulgen": (0.2, 0.94, 0.27),
    "toluidine blue": (0.8, 0.57, 0.17),
    "methyl green": (0.87, 0.3, 0.39),
    "iron haematoxylin": (0.56, 0.6, 0.57),
}


def blur(mask, sigma):
    return cv2.GaussianBlur(mask.astype(np.float32), (0, 0), sigma)


def render_stains(*layers, white=(245, 245, 245)):
    density = sum(amount[..., None] * np.divide(v, np.linalg.norm(v)) for amount, v in layers)
    noise = np.random.default_rng(0).normal(0, 1.5, density.shape)
    return (np.multiply(white, 10.0**-density) + noise).clip(0, 255).astype(np.uint8)


def count_nuclei(image, **options):
    return len(find_nuclei(image, **options).table)


@pytest.fixture(scope="module")
def section(real_examples):
    """The nuclear stain of a held-out field, and its labels."""
    example = real_examples("he_monuseg", "test")[0]
    density, labels = (
        -np.log10(example.image[:512, :512, 0].clip(1) / 255),
        example.labels[:512, :512],
    )
    return 0.5 * density / density[labels > 0].mean() * (0.4 + 0.6 * blur(labels > 0, 1)), labels


@pytest.mark.parametrize("name", COUNTERSTAINS)
def test_count_does_not_depend_on_the_counterstain(section, name):
    expected = count_nuclei(render_stains((section[0], HAEMATOXYLIN)))
    actual = count_nuclei(render_stains((section[0], COUNTERSTAINS[name])))
    assert actual == pytest.approx(expected, rel=0.1)


@pytest.mark.parametrize(
    ("counterstain", "stain", "radius", "density"),
    [
        (NEUTRAL_RED, (0.87, 0.46, 0.16), 11, 0.8),
        (HAEMATOXYLIN, (0.18, 0.97, 0.16), 11, 0.8),
        (HAEMATOXYLIN, (1, 1, 1), 3, 2),
        (NEUTRAL_RED, (0.8, 0.55, 0.15), 3, 1.2),
    ],
    ids=["Alcian blue", "PAS", "carbon", "Perls"],
)
def test_mucin_and_pigment_are_not_nuclei(section, counterstain, stain, radius, density):
    amount, labels = section
    clearance = cv2.distanceTransform((labels == 0).view(np.uint8), cv2.DIST_L2, 3)
    mask = np.zeros(labels.shape, np.uint8)
    for y, x in np.random.default_rng(0).integers(15, 497, (300, 2)).tolist():
        if clearance[y, x] > radius + 3 and not mask[y - 15 : y + 15, x - 15 : x + 15].any():
            cv2.circle(mask, (x, y), radius, 1, -1)
    image = render_stains((amount, counterstain), (density * blur(mask, radius / 8), stain))
    centres = find_nuclei(image).table[["y", "x"]].to_numpy(int)
    assert mask[*centres.T].sum() <= 0.1 * cv2.connectedComponents(mask)[0]
    assert len(centres) == pytest.approx(
        count_nuclei(render_stains((amount, counterstain))), rel=0.1
    )


@pytest.mark.parametrize("gains", [(1, 0.9, 0.7), (1, 0.8, 0.55), (0.7, 0.85, 1), (0.75, 1, 0.8)])
def test_count_does_not_depend_on_the_lamp(shared_data, gains):
    image = np.array(PIL.Image.open(shared_data / "instances/ihc_deepliif/images/Lung1.jpg"))
    assert count_nuclei((image * gains).astype("u1")) == pytest.approx(count_nuclei(image), rel=0.1)


@pytest.mark.parametrize(("radius", "pixel_size"), [(85, 0.07), (40, None), (24, 0.25)])
@pytest.mark.parametrize("contrast", [500, 1200])
def test_chromocentres_are_not_nuclei(radius, pixel_size, contrast):
    rng, (nuclei, foci) = np.random.default_rng(0), np.zeros((2, 9 * radius, 9 * radius), np.uint8)
    for centre in (np.indices((3, 3)).reshape(2, -1).T + 0.5) * 3 * radius:
        cv2.circle(nuclei, centre.astype(int).tolist(), radius, 1, -1)
        for offset in 0.8 * radius * np.sqrt(rng.random(18)) * np.exp(6.3j * rng.random(18)):
            point = (centre + np.array([offset.real, offset.imag])).astype(int).tolist()
            cv2.circle(foci, point, max(1, round(radius * rng.uniform(0.06, 0.1))), 1, -1)
    signal = blur(800.0 * nuclei + contrast * blur(foci, radius / 40), 1.2)
    image = rng.normal(100 + signal, 25).clip(0).astype(np.uint16)
    assert count_nuclei(image, pixel_size=pixel_size) == 9


@pytest.mark.parametrize(
    "colour", [(205, 110, 70), (120, 170, 140), (170, 175, 150), (225, 120, 150)]
)
def test_red_cells_of_any_hue_and_platelets_are_not_nuclei(new_scene, colour):
    scene = new_scene((236, 230, 205))
    for centre in scene.rng.uniform(0, 320, (200, 2)):
        scene.paint(scene.disc(centre, 18), colour)
    for centre in scene.rng.uniform(0, 320, (25, 2)):
        scene.paint(scene.disc(centre, 5), (135, 100, 165))
    scene.scatter_nuclei(24, [(85, 60, 135)], spacing=4)
    labels = find_nuclei(scene.photograph()).labels
    assert len(matches(labels, scene.truth)) == labels.max() == scene.truth.max()


@pytest.mark.parametrize("red_cell_count", [0, 900])
@pytest.mark.parametrize("seed", range(2))
def test_ball_of_overlapping_nuclei_is_counted_under_a_yellow_lamp(seed, red_cell_count):
    rng, (nuclei, blood, cytoplasm) = np.random.default_rng(seed), np.zeros((3, 600, 800), "f4")
    for point in rng.integers((800, 600), size=(red_cell_count, 2)).tolist():
        cv2.circle(blood, point, 11, rng.uniform(0.45, 0.6), -1)
    cv2.circle(cytoplasm, (400, 300), 112, 1, -1)
    # A sunflower pattern, in which each nucleus overlaps its neighbours.
    for offset in 12.5 * np.sqrt(np.arange(60)) * np.exp(2.4j * np.arange(60)):
        centre, axes = rng.normal([400 + offset.real, 300 + offset.imag], 2), rng.uniform(23, 30, 2)
        nuclei += cv2.ellipse(
            0 * nuclei, (centre, axes, rng.uniform(0, 180)), rng.uniform(0.3, 0.45), -1
        )
    chromatin = 1 + 0.5 * blur(rng.normal(size=nuclei.shape), 1.2)
    image = render_stains(
        (blur(nuclei * chromatin + 0.15 * cytoplasm, 1.2), HAEMATOXYLIN),
        (blur(blood * (1 - cytoplasm), 1.2), (0.12, 0.72, 0.68)),
        white=(246, 222, 150),
    )
    nuclei = find_nuclei(image)
    assert len(nuclei.table) == pytest.approx(60, rel=0.2)


@pytest.mark.parametrize(("diameter", "pixel_size"), [(14, 0.05), (120, 0.5)])
def test_plausible_pixel_size_bounds_the_diameter(new_scene, diameter, pixel_size):
    image = (
        new_scene(shape=(640, 640)).scatter_nuclei(diameter, spacing=320 / diameter).photograph()
    )
    assert 3 <= find_nuclei(image, pixel_size=pixel_size).model.diameter * pixel_size <= 22
    assert find_nuclei(image, pixel_size=0.005).model.diameter == pytest.approx(diameter, rel=0.3)


@pytest.mark.parametrize("pixel_sizes", [(None, None), (0.5, 0.2)])
def test_fit_together_gives_one_diameter(new_scene, tmp_path, write_slide, pixel_sizes):
    (tmp_path / "images").mkdir()
    for diameter, pixel_size in zip((16, 40), pixel_sizes, strict=True):
        image, path = (
            new_scene().scatter_nuclei(diameter).photograph(),
            tmp_path / f"images/{diameter}.tif",
        )
        write_slide(path, image, levels=1, micrometres=pixel_size or 0.005)
    fp.run_cohort(fp.SegmentJob(fit_together=True), [tmp_path / "images"], tmp_path / "results")
    diameters = [
        fp.open_results(tmp_path / f"results/{n}.tif").nuclei.model.diameter for n in (16, 40)
    ]
    first, second = np.multiply(diameters, [size or 1 for size in pixel_sizes])
    assert first == pytest.approx(second, rel=1e-3)
    if all(pixel_sizes):
        assert first == pytest.approx(8, rel=0.15)
