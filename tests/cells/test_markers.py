import json

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from scipy.stats import binomtest

import napari_fuzzy_pathology as fp
from napari_fuzzy_pathology.cells import scores


def scored(field, **options):
    return fp.score_marker(field.nuclei, field.image, **options)


@pytest.mark.parametrize("glass", [250, (200, 190, 175)])
def test_grades_and_scores_are_plain_arithmetic(stained, glass):
    dab = np.repeat([0, 0.28, 0.5, 0.8], [50, 25, 15, 10]).reshape(10, 10)
    cells = scored(stained(dab, glass=glass))
    np.testing.assert_allclose(cells.table["marker_level"], dab.ravel(), atol=0.02)
    assert np.bincount(cells.table["grade"]).tolist() == [50, 25, 15, 10]
    assert (cells.percent_positive, cells.h_score) == (50, pytest.approx(25 + 2 * 15 + 3 * 10))
    wilson = binomtest(50, 100).proportion_ci(method="wilson")
    score = cells.percent_positive
    assert (score.low, score.high) == pytest.approx(np.multiply(wilson, 100), abs=0.01)
    assert f"{score}" == "50% (40 to 60)"
    assert fp.regrade(cells, [0.4, 0.6, 0.9]).h_score == pytest.approx(15 + 2 * 10)
    assert scored(stained(dab), thresholds=0.4).percent_positive == 25


@pytest.mark.parametrize(("low", "high", "expected"), [(0, 0.08, 0), (0.3, 1.2, 100)])
def test_no_split_is_invented(stained, low, high, expected):
    assert scored(stained(np.linspace(low, high, 36).reshape(6, 6))).percent_positive == expected


def test_uncertain_nuclei_widen_the_range(stained):
    sure, unsure = (scored(stained([[0, level]] * 20), thresholds=0.3) for level in (0.9, 0.31))
    assert sure.percent_positive == unsure.percent_positive == 50
    assert unsure.percent_positive.low == 0 < sure.percent_positive.low
    assert unsure.h_score.low == 0 < sure.h_score.low


@pytest.mark.parametrize("share", [0, 0.04, 0.5, 0.96, 1])
def test_a_fluorescent_marker_needs_no_threshold(stained, share):
    labels, rng = stained(np.zeros((10, 10))).labels, np.random.default_rng(0)
    levels = np.where(np.arange(100) < 100 * share, 3000, 40) * rng.lognormal(0, 0.3, 100)
    planes = np.stack([2000 * (labels > 0), np.append(0, levels)[labels]])
    image = fp.Image.of(rng.normal(300 + planes, 20).astype(np.uint16), channels=["DAPI", "Ki67"])
    cells = fp.score_marker(fp.Nuclei.from_labels(labels, image), image, "ki67")
    assert cells.percent_positive == pytest.approx(100 * share)


def test_a_cytoplasmic_marker_is_scored_in_the_ring(stained):
    field = stained(np.zeros((4, 4)), around=[0, 0, 0, 0.5])
    assert scored(field).percent_positive == 0
    assert scored(field, compartment="cytoplasm").table["grade"].tolist() == [0, 0, 0, 2] * 4


@pytest.mark.parametrize("count", [300, 4000])
def test_the_hotspot_is_the_best_circle(count):
    rng = np.random.default_rng(count)
    points = rng.uniform(0, 1000, (count, 2))
    positive = rng.random(count) < 0.1 + 0.6 * (np.hypot(*(points - (300, 700)).T) < 150)
    table = pd.DataFrame(points, columns=["y", "x"]).assign(
        label=range(count), positive=positive, marker_membership=1.0 * positive
    )
    best = positive[np.argsort(cdist(points, points))[:, :200]].mean(axis=1).max()
    spot = scores.hotspot(table, 200)
    assert (len(spot.labels), spot.percent_positive) == (200, pytest.approx(100 * best))


def test_no_nuclei_give_no_score(stained):
    field = stained([[0]])
    cells = fp.score_marker(fp.Nuclei.from_labels(0 * field.labels, field.image), field.image)
    assert cells.sentences()[0] == "Positive: no nuclei"


def test_a_slide_is_filtered_scored_and_exported(island_slide, tmp_path):
    slide = fp.read_image(island_slide)
    found = fp.find_nuclei(slide)
    large = fp.filter_nuclei(found, min_area=found.table["area_um2"].median())
    cells = fp.score_marker(large, slide, "haematoxylin")
    fp.write_nuclei_geojson(tmp_path / "nuclei.geojson", cells)
    features = json.loads((tmp_path / "nuclei.geojson").read_text())["features"]
    assert 0 < len(features) == len(cells.table) < len(found.table)
    assert {f["properties"]["classification"]["name"] for f in features} <= {"1+", "2+", "3+"}
    assert (
        np.unique(cells.labels[1100:2000, 2700:3800])[1:].tolist() == cells.table["label"].tolist()
    )


def test_each_plane_of_a_stack_is_scored_on_its_own_pixels(stained):
    fields = stained([[0, 0.5]]), stained([[0.5, 0.5]])
    image, labels = (np.stack([getattr(f, name) for f in fields]) for name in ("image", "labels"))
    cells = fp.score_marker(fp.Nuclei.from_labels(labels, image), image)
    assert cells.table["positive"].tolist() == [False, True, True, True]
    regions = fp.measure_regions({"all": [(0, 0), (0, 64), (32, 64), (32, 0)]}, cells)
    assert regions[["plane", "percent_positive"]].to_numpy().tolist() == [[0, 50], [1, 100]]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"marker": "CD8"}, "haematoxylin and dab"),
        ({"thresholds": [0.4, 0.2, 0.6]}, "three that rise"),
        ({"thresholds": np.nan}, "above 0"),
        ({"compartment": "membrane"}, "compartment"),
        ({"hotspot_size": 0}, "hotspot"),
    ],
)
def test_bad_options_name_their_cause(stained, options, cause):
    with pytest.raises(fp.InputError, match=cause):
        scored(stained([[0, 1]]), **options)


def test_another_image_is_refused(stained, tissue):
    with pytest.raises(fp.InputError, match="that they were found in"):
        fp.score_marker(stained([[0]]).nuclei, tissue)
