from types import SimpleNamespace

import cv2
import numpy as np
import pytest

import napari_fuzzy_pathology as fp

HAEMATOXYLIN, DAB = np.array([(0.65, 0.70, 0.29), (0.27, 0.57, 0.78)])


@pytest.fixture(scope="session")
def stained():
    """Draw discs 32 pixels apart, with these densities of DAB in them and round them."""

    def draw(dab, around=0, radius=7, glass=250):
        dab = np.asarray(dab, float)
        labels = np.zeros(32 * np.array(dab.shape), np.int32)
        radii = np.broadcast_to(radius, dab.shape)
        for number, (row, column) in enumerate(np.ndindex(dab.shape), start=1):
            cv2.circle(
                labels, (32 * column + 16, 32 * row + 16), int(radii[row, column]), number, -1
            )
        brown = np.kron(np.broadcast_to(around, dab.shape), np.ones((32, 32)))
        brown = np.where(labels > 0, np.append(0, dab)[labels], brown)
        density = 0.4 * (labels > 0)[..., None] * HAEMATOXYLIN + brown[..., None] * DAB
        image = np.rint(np.multiply(glass, 10**-density)).astype(np.uint8)
        nuclei = fp.Nuclei.from_labels(labels, image, pixel_size=0.5)
        return SimpleNamespace(image=image, labels=labels, nuclei=nuclei)

    return draw
