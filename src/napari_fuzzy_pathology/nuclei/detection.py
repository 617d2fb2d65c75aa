"""Detect the nuclei in a tile that the network can take at once."""

from typing import NamedTuple

import cv2
import numpy as np

from ..compiled import kernel
from ..image.rgb import RGB
from ..models.backends.base import Backend
from ..models.nucleus_inference import get_backend, predict
from ..models.nucleus_io import STRIDE, UNIT_DIAMETER, Output
from .arrays import Labels, Mask, Plane, Values
from .embeddings import EmbeddingMap
from .instances import Instances
from .model import COARSE_PASS, NucleusModel
from .rasterization import rasterize_instances
from .resampling import compute_resampling_factor, resample_image

_MIN_MEMBERSHIP = 0.25  # Dropping more, or fewer, makes counts worse.
_LARGE_DIAMETER = 2.2  # In typical diameters: the nuclei that the coarse pass is for.
_MIN_AGREEMENT = 0.4


class Detection(NamedTuple):
    """A tile's labels in raster order, each pixel's membership, and any embedding."""

    labels: Labels
    membership: Plane
    embedding_map: EmbeddingMap | None = None


def detect_nuclei(image: RGB, model: NucleusModel, device: str) -> Detection:
    """Run a model. The result at a pixel depends on little beyond ``model.reach`` of it."""
    backend, calibration = get_backend(model.network, device), model.network.calibration.membership
    factor = compute_resampling_factor(model.diameter)
    resampled = resample_image(image, factor)
    ((maps, embedding),) = predict([resampled], backend, scale_known=True)
    fine = Instances.from_maps(maps)
    confidences = fine.compute_confidences(calibration)
    labels, membership = rasterize_instances(fine, confidences, factor, image.shape)
    retained = confidences >= _MIN_MEMBERSHIP

    large = _LARGE_DIAMETER * model.diameter * STRIDE / factor
    is_large = (fine.logits > -1) & (maps[Output.SIZE] > np.log(0.8 * large / UNIT_DIAMETER))
    if np.count_nonzero(is_large) > _MIN_AGREEMENT * np.pi / 4 * large**2:
        coarse = find_instances(image, model.step, backend)
        coarse_confidences = coarse.compute_confidences(calibration)
        fine_confidences = _average_over(coarse, confidences[fine.labels])
        is_better = (
            (coarse.areas > np.pi / 4 * (large / COARSE_PASS) ** 2)
            & (_average_over(coarse, is_large) > _MIN_AGREEMENT)
            & (coarse_confidences > np.maximum(fine_confidences, _MIN_MEMBERSHIP))
        )
        if is_better.any():
            overlay = rasterize_instances(coarse, coarse_confidences, model.step, image.shape)
            retained = _merge_coarse_pass(labels, membership, retained, *overlay, is_better)
    _renumber(labels.ravel(), retained, np.zeros(len(retained), np.int32))
    if embedding is None or not model.network.calibration.type_head:
        return Detection(labels, membership)
    return Detection(labels, membership, EmbeddingMap(embedding, resampled, factor))


def find_instances(image: RGB, factor: int, backend: Backend) -> Instances:
    (prediction,) = predict([resample_image(image, factor)], backend, scale_known=True)
    return Instances.from_maps(prediction.maps)


def _average_over(coarse: Instances, fine_values: np.ndarray) -> Values:
    """Return the mean, over each nucleus of the coarse pass, of a map of the fine pass."""
    size = coarse.labels.shape[::-1]
    bottom, right = (-length % COARSE_PASS for length in fine_values.shape)
    padded = np.pad(fine_values.astype(np.float32), ((0, bottom), (0, right)), "edge")
    values = cv2.resize(padded, size, interpolation=cv2.INTER_AREA).ravel()
    return np.bincount(coarse.labels.ravel(), values, len(coarse.areas)) / coarse.areas.clip(1)


def _merge_coarse_pass(
    labels: Labels,
    membership: Plane,
    retained: Mask,
    coarse_labels: Labels,
    coarse_membership: Plane,
    is_better: Mask,
) -> Mask:
    """Replace what the better coarse nuclei cover. Return the retained labels of both passes."""
    covered = is_better[coarse_labels]
    areas = np.bincount(labels.ravel(), minlength=len(retained))
    retained = retained & (2 * np.bincount(labels[covered], minlength=len(retained)) < areas)
    covered &= ~retained[labels]
    labels[covered] = coarse_labels[covered] + len(retained)
    membership[covered] = coarse_membership[covered]
    return np.concatenate([retained, is_better])


@kernel
def _renumber(flat: Labels, retained: Mask, numbers: Labels) -> None:
    count = 0
    for i in range(len(flat)):
        label = flat[i]
        if label:
            if retained[label] and not numbers[label]:
                count += 1
                numbers[label] = count
            flat[i] = numbers[label]
