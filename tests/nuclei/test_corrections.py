from contextlib import suppress

import cv2
import numpy as np
import pandas as pd
import pytest

import napari_fuzzy_pathology as fp
from napari_fuzzy_pathology.cells.redoing import decided, edited
from napari_fuzzy_pathology.nuclei.edits import painting


def repainted(nuclei, image, labels, plane=0):
    image = fp.Image.of(image)
    return edited(nuclei, painting(nuclei, image, plane, image.whole, labels), image)


def test_far_pieces_get_numbers_and_near_ones_stay_lobes():
    before, image = np.zeros((2, 60, 90), np.int32), np.zeros((2, 60, 90, 3), np.uint8)
    before[0, 30:50, 30:50], before[0, :12, 70:90] = 1, 2
    painted = before.copy()
    painted[0, 40:50, 53:56] = painted[0, :15, :15] = painted[1, 40:50, 40:50] = 1
    nuclei = fp.Nuclei.from_labels(before, image)
    for plane in (0, 1):
        nuclei = repainted(nuclei, image, painted[plane], plane)
    labels = nuclei.labels
    assert labels[0, 45, [45, 54]].tolist() == [1, 1]
    assert (labels[0, 0, 0], labels[1, 45, 45], labels[0, 6, 82]) == (3, 4, 2)
    np.testing.assert_array_equal(labels > 0, painted > 0)


def test_a_cut_makes_two_nuclei_and_a_split_finds_the_waist(smear):
    labels = np.zeros(smear.shape[:2], np.int32)
    for centre, radius in (((50, 50), 14), ((71, 50), 9)):
        cv2.circle(labels, centre, radius, 1, -1)
    nuclei = fp.Nuclei.from_labels(labels, smear)
    split = decided(nuclei, fp.Image.of(smear), 0, "split").table
    assert sorted(split["x"]) == pytest.approx([50, 71], abs=1)
    labels[:, 63] = 0
    assert len(repainted(nuclei, smear, labels).table) == 2


@pytest.mark.parametrize("seed", range(3))
def test_after_any_edits_the_table_is_that_of_the_labels(tissue, seed):
    rng, picture = np.random.default_rng(seed), tissue[:160, 200:400]
    nuclei = fp.score_marker(fp.find_nuclei(picture), picture, thresholds=0.3)
    for _ in range(8):
        labels, (y, x) = np.array(nuclei.labels), rng.integers(0, 150, 2)
        height, width = rng.integers(1, 30, 2)
        labels[y : y + height, x : x + width] = rng.choice([0, 0, 1, labels.max() + 1])
        nuclei = repainted(nuclei, picture, labels)
        decision = rng.choice(["keep", "delete", "split", "merge"])
        with suppress(fp.InputError):
            row = rng.integers(len(nuclei.table))
            nuclei = decided(nuclei, fp.Image.of(picture), row, decision)
    anew = fp.remeasure(nuclei, nuclei.labels, picture)
    expected = fp.score_marker(anew, picture, thresholds=0.3).table.filter(regex="^(?!cytoplasm)")
    pd.testing.assert_frame_equal(nuclei.table[expected.columns], expected, atol=1e-5)


def test_measuring_again_keeps_the_pixel_size_unless_given_another(smear):
    nuclei = fp.find_nuclei(smear, 24, pixel_size=0.5)
    area = nuclei.table["area_um2"].sum()
    assert fp.remeasure(nuclei, nuclei.labels, smear).table["area_um2"].sum() == area
    doubled = fp.remeasure(nuclei, nuclei.labels, smear, pixel_size=1)
    assert doubled.table["area_um2"].sum() == pytest.approx(4 * area)
