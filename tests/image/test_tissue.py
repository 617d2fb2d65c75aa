import cv2
import numpy as np
import pytest

import napari_fuzzy_pathology as fp


@pytest.mark.parametrize("tint", [(245, 245, 245), (215, 225, 205), (243, 226, 153), (0, 0, 0)])
def test_glass_of_any_tint_is_not_tissue(tint):
    y, x = np.mgrid[-1:1:600j, -1:1:800j]
    lit = np.multiply.outer(1 - 0.12 * (x**2 + y**2), tint)
    glass = np.random.default_rng(0).normal(lit, 6).clip(0, 255).astype(np.uint8)
    assert fp.find_tissue(glass).mask.mean() < 0.01


def test_pale_fat_is_kept_and_the_glass_beside_it_is_not():
    image = np.full((1024, 2048, 3), 244, np.uint8)
    for y in range(90, 1024, 170):
        for x in range(90, 1024, 170):
            cv2.circle(image, (x, y), 88, (236, 208, 226), 4)
    mask = fp.find_tissue(image).mask
    assert mask[4:-4, 4:124].mean() > 0.98
    assert not mask[:, 136:].any()


@pytest.mark.parametrize(
    "ink",
    [(30, 70, 180), (20, 130, 70), (200, 15, 20), (18, 18, 20)],
    ids=["blue", "green", "red", "black"],
)
def test_a_pen_line_is_not_tissue_and_the_section_beside_it_is(tissue, ink):
    picture = np.pad(tissue, ((0, 0), (0, 300), (0, 0)), constant_values=243)
    line = cv2.line(np.zeros(picture.shape[:2], np.uint8), (640, 0), (720, 512), 1, 60) > 0
    picture[line] = np.clip(np.random.default_rng(0).normal(ink, 5, (line.sum(), 3)), 0, 255)
    mask = full_size(fp.find_tissue(picture))
    assert mask[line].mean() < 0.01
    assert mask[:, :512].mean() > 0.95


def test_a_black_border_is_not_tissue(tissue):
    mask = full_size(fp.find_tissue(np.pad(tissue, ((0, 0), (200, 200), (0, 0)))))
    assert not mask[:, :190].any()
    assert mask[:, 230:680].mean() > 0.95


@pytest.mark.parametrize(("name", "channel"), [("tcga-red-pen.png", 0), ("wsi-blue-pen.png", 2)])
def test_real_pen_marks_are_left_out(shared_data, name, channel):
    picture = fp.read_image(shared_data / "slides" / name).read()
    mask, colours = full_size(fp.find_tissue(picture)), picture.astype(int)
    ink = colours[..., channel] - colours[..., 2 - channel] > (130, 0, 50)[channel]
    section = colours[..., [0, 2]].min(axis=2) - colours[..., 1] > 25
    assert mask[ink].mean() < 0.02
    assert mask[section].mean() > 0.9


def test_the_blue_cells_of_pap_smears_are_not_ink(shared_data):
    paths = sorted(shared_data.glob("nuclei/pap_fields/images/*"))
    assert np.mean([fp.find_tissue(fp.read_image(path)).ink.mean() for path in paths]) < 0.01


def full_size(found):
    size = found.image_shape[::-1]
    return cv2.resize(found.mask.view(np.uint8), size, interpolation=cv2.INTER_NEAREST_EXACT) > 0
