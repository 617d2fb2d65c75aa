import numpy as np
import pytest

from napari_fuzzy_pathology.models.backbones.layout import RESNET50
from napari_fuzzy_pathology.tissue.grid import Grid
from napari_fuzzy_pathology.tissue.tiles import Tiles


@pytest.fixture(scope="session")
def made_up_features():
    """Noisy features round one prototype per class."""

    def make(classes, seed=0):
        prototypes = np.random.default_rng(99).gamma(4, 0.1, (12, RESNET50.identity.width))
        noise = np.random.default_rng(seed).gamma(3, 1 / 3, (len(classes), RESNET50.identity.width))
        return (prototypes[classes] * noise).astype(np.float16)

    return make


@pytest.fixture(scope="session")
def striped_tiles(made_up_features):
    """Ten rows of 10-pixel tiles, in which each class fills five columns."""

    def make(n_classes):
        truth = np.tile(np.repeat(np.arange(n_classes), 5), (10, 1))
        grid = Grid((0, 0), (10, 10), (10, 10), truth.shape)
        features = made_up_features(truth.ravel())
        return Tiles(grid, truth >= 0, features, (100, 50 * n_classes), None), truth

    return make
