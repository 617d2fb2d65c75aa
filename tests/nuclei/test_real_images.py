"""Accuracy with no hint, on patients and organs that neither training nor tuning saw."""

import cv2
import numpy as np
import pytest
from skimage.color import rgb2hed

from napari_fuzzy_pathology import find_nuclei, read_image
from napari_fuzzy_pathology.nuclei.scores import dice, matches


@pytest.mark.parametrize(
    ("name", "least"),
    [
        ("he_monuseg", 0.7),
        ("he_tnbc", 0.8),
        ("he_consep", 0.7),
        ("pap_fields", 0.85),
        ("fluo_dsb", 0.88),
        ("ihc_epcam", 0.73),
    ],
)
def test_nuclei_match_one_by_one(real_examples, name, least):
    matched = both = 0
    for each in real_examples(name, "test"):
        found = find_nuclei(each.image)
        matched += len(matches(found.labels, each.labels))
        both += len(found.table) + np.count_nonzero(each.diameters)
    assert 2 * matched / both > least


@pytest.mark.parametrize("name", ["blood_cellavision", "blood_jtsc", "pap_herlev"])
def test_single_cells_are_outlined(real_examples, name):
    pairs = [(find_nuclei(e.image).labels, e.labels) for e in real_examples(name, "test")]
    assert np.mean([dice(found[true >= 0], true[true >= 0]) for found, true in pairs]) > 0.9


@pytest.mark.parametrize("name", ["Bladder1", "Lung1"])
def test_ki67_fields_give_both_brown_and_pale_blue_nuclei(shared_data, name):
    folder = shared_data / "instances/ihc_deepliif"
    found = find_nuclei(read_image(folder / f"images/{name}.jpg")).labels
    cells, kinds = (
        cv2.imread(str(folder / f"{part}/{name}.png"), -1) for part in ("masks", "types")
    )
    for kind in (1, 2):
        covered = [(found[cells == n] > 0).mean() for n in np.unique(cells[kinds == kind])]
        assert np.mean(np.greater(covered, 0.15)) > 0.8


def test_the_sample_section_gives_blue_nuclei_and_not_brown_membranes(tissue):
    found, brown = find_nuclei(tissue), rgb2hed(tissue)[..., 2]
    assert len(found.table) > 200
    assert 9 < found.model.diameter < 20
    assert (found.labels[brown > np.quantile(brown, 0.85)] > 0).mean() < 0.05
    blue = tissue[..., 2] > tissue[..., 0].astype(int) + 20
    assert (found.labels[blue] > 0).mean() > 0.6
