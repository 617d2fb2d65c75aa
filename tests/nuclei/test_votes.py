"""From the network's maps to nuclei, with maps that are known."""

import numpy as np
import pytest
import skfuzzy
from scipy import ndimage

from napari_fuzzy_pathology.models.nucleus_io import STRIDE, Output
from napari_fuzzy_pathology.nuclei.instances import Instances
from napari_fuzzy_pathology.nuclei.rasterization import rasterize_instances
from napari_fuzzy_pathology.nuclei.scores import matches
from napari_fuzzy_pathology.nuclei.votes import Votes, cluster_votes
from napari_fuzzy_pathology.training.examples import Example
from napari_fuzzy_pathology.training.targets import Target, compute_targets


def perfect_maps(labels):
    expected = compute_targets(
        labels, np.float32(labels > 0), Example(None, labels, "h&e").diameters
    )
    maps = np.full((len(Output), *labels.shape), 3, np.float32)
    maps[Output.FOREGROUND] = np.where(labels > 0, 6, -6)
    for name in ("OFFSET_Y", "OFFSET_X", "SIZE"):
        maps[Output[name]] = expected[Target[name]]
    return maps


def touching(new_scene, seed):
    scene = new_scene(shape=(90, 131), seed=seed)
    for spot in scene.spots(15):
        scene.add_nucleus(scene.disc(spot, scene.rng.uniform(10, 18)))
    return scene.truth


@pytest.mark.parametrize("seed", range(5))
def test_the_compute_targets_training_give_back_the_labels(new_scene, seed):
    truth = touching(new_scene, seed)
    overlaps = matches(Instances.from_maps(perfect_maps(truth)).labels, truth)
    assert len(overlaps) == truth.max()
    assert min(overlaps.values()) > 0.97


def test_memberships_are_scikit_fuzzys_but_for_the_noise_cluster():
    rng = np.random.default_rng(0)
    places = np.repeat([(20, 20), (20, 29)], 400, axis=0) + rng.normal(0, 1.2, (800, 2))
    ones = np.ones(800, np.float32)
    votes = Votes(
        np.zeros((800, 2), np.int32),
        places.astype(np.float32),
        0 * ones,
        ones,
        ones,
        ones,
        9 * ones,
    )
    clusters, memberships = cluster_votes(votes, (40, 50))
    expected = skfuzzy.cmeans(places.T, 2, 1.5, 1e-9, 100, seed=0)[1]
    assert len(set(zip(clusters, expected.argmax(axis=0), strict=True))) == 2
    assert np.abs(memberships - expected.max(axis=0)).mean() < 0.01


def test_a_vote_for_nowhere_belongs_to_the_noise():
    places = np.array([(20, 20)] * 100 + [(20, 30), (20, 45)], np.float32)
    ones = np.ones(102, np.float32)
    votes = Votes(np.zeros((102, 2), np.int32), places, 0 * ones, ones, ones, ones, 7 * ones)
    clusters, memberships = cluster_votes(votes, (40, 50))
    assert clusters[-3:].tolist() == [1, 1, 0]
    assert memberships[-3:] == pytest.approx([1, 1 / (1 + (10 / 5.6) ** 4), 0], abs=0.002)


@pytest.mark.parametrize("factor", [9, STRIDE, 27, 70])
def test_drawing_keeps_each_nucleus_its_place_and_its_membership(new_scene, factor):
    found = Instances.from_maps(perfect_maps(touching(new_scene, 0)))
    numbers = np.arange(1, len(found.areas))
    expected = np.random.default_rng(0).uniform(0, 1, len(found.areas))
    labels, membership = rasterize_instances(
        found, expected, factor, (90 * factor // STRIDE, 131 * factor // STRIDE)
    )
    before, after = (
        np.array(ndimage.center_of_mass(x > 0, x, numbers)) for x in (found.labels, labels)
    )
    np.testing.assert_allclose((after + 0.5) * STRIDE / factor - 0.5, before, atol=0.8)
    np.testing.assert_allclose(ndimage.mean(membership, labels, numbers), expected[1:], atol=1e-5)
    assert 0 <= membership.min() <= membership.max() <= 1
