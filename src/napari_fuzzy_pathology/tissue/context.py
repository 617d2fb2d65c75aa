"""Let the tiles round a tile count towards what it is."""

import cv2
import numpy as np
from numpy.typing import NDArray

from ..models.backbones.layout import COLUMNS, Features
from .head import Head
from .scaling import Rows, Scaling, thinned, unit_length
from .tiles import Tiles

SMOOTHING = 8.0
"""The context of painted heads and unnamed groups, in micrometres."""
LEAST_EPITHELIUM = 0.03
"""A diagnostic head's evidence fades where the tissue holds less than this share of it."""

_SMALLEST_SIGMA, _LARGEST_SIGMA = 0.3, 4  # In cells. A wider blur is done on a smaller copy.


def epithelium(features: Rows) -> Features:
    return features[:, COLUMNS["tissue"].start].astype(np.float32)


def image_row(tiles: Tiles, scaling: Scaling, diagnostic: bool) -> Features:
    """Return the layer's input if all tiles are one context. The last value is the bias's."""
    features = thinned(tiles.features)
    rows = np.pad(scaling.rows(features), ((0, 0), (0, 1)), constant_values=1)
    if not diagnostic:
        return np.asarray(rows.mean(axis=0))
    weights = epithelium(features)
    return np.asarray(weights @ rows / (weights + LEAST_EPITHELIUM).sum())


def embedding_of(tiles: Tiles, head: Head) -> Features:
    """Return the head's ``(n, d)`` embedding of the tiles, each in its context."""
    head.check_backbone(tiles.backbone)
    outputs = head.project(tiles.features)
    sigmas = head.context / np.multiply(tiles.grid.stride, tiles.working_pixel_size)
    if sigmas.max() < _SMALLEST_SIGMA or not len(outputs):
        return unit_length(outputs)
    weights = np.ones(len(outputs), np.float32)
    if head.is_diagnostic:
        weights = epithelium(tiles.features)
        total = _blurred(tiles, weights + LEAST_EPITHELIUM, sigmas)
    else:
        total = _blurred(tiles, weights, sigmas)
    for column in outputs.T[:-1]:  # The last is constant.
        column[:] = _blurred(tiles, weights * column, sigmas) / total
    return unit_length(outputs)


def _blurred(tiles: Tiles, values: Features, sigmas: NDArray[np.float64]) -> Features:
    rows, columns = tiles.grid.shape
    planes = tiles.on_grid(values, 0).reshape(-1, rows, columns)
    shrink = max(1, sigmas.min() / _LARGEST_SIGMA)
    small = max(1, round(columns / shrink)), max(1, round(rows / shrink))
    down, across = sigmas / shrink
    for plane in planes:
        copy = cv2.resize(plane, small, interpolation=cv2.INTER_AREA)
        copy = cv2.GaussianBlur(copy, (0, 0), across, sigmaY=down, borderType=cv2.BORDER_CONSTANT)
        plane[:] = cv2.resize(copy, (columns, rows))
    return planes.reshape(tiles.tissue.shape)[tiles.tissue]
