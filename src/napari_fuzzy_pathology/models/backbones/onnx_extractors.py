"""Run backbones on the CPU: in float32, or ResNet50 in int8 where that is faithful."""

import threading
from pathlib import Path

import cv2
import numpy as np

from ...image.rgb import RGB
from ..backends.onnx_backend import OnnxBackend
from .cache import load_conversion
from .layout import RESNET50, Features, WeightsSource

_THREAD_COUNT = 1  # A batch for each core is faster than sharing one.
# Of the stem's values. Stains stay far below; garish colours and harsh noise do not.
_MAX_SATURATED_FRACTION = 0.003
# Rounding errors average out over a tile's many, varied positions. They do not in a tile that is
# small, almost flat or out of focus.
_MIN_INT8_SIDE = 192
# In grey levels between pixels two apart, each difference clipped to the second value.
_MIN_MEAN_GRADIENT, _GRADIENT_CLIP = 2.4, 6
_MIN_MEAN_LAPLACIAN = 3.1


class FloatExtractor:
    """Runs a model in float32."""

    def __init__(self, model: Path) -> None:
        self._backend = OnnxBackend(model, _THREAD_COUNT)

    def __call__(self, tiles: RGB, grid_shape: tuple[int, int]) -> Features:
        return _pool_stages(self._backend(tiles), grid_shape)


class Int8Extractor:
    """Runs the quantized ResNet50. Tiles that exceed its calibrated ranges get NaN."""

    def __init__(self, model: Path, steps: Features) -> None:
        self._backend, self._steps = OnnxBackend(model, _THREAD_COUNT), steps

    def __call__(self, tiles: RGB, grid_shape: tuple[int, int]) -> Features:
        stems, *stages = self._backend(tiles)
        features = _pool_stages(stages, grid_shape) * self._steps
        saturated_counts = np.array([np.count_nonzero(stem == 255) for stem in stems])
        features[saturated_counts > _MAX_SATURATED_FRACTION * stems[0].size] = np.nan
        return features


class MixedExtractor:
    """Runs in int8 the tiles that tolerate it, and the others in float32."""

    def __init__(self, source: WeightsSource, quantized: Int8Extractor) -> None:
        self._source, self._quantized, self._lock = source, quantized, threading.Lock()
        self._exact: FloatExtractor | None = None

    def __call__(self, tiles: RGB, grid_shape: tuple[int, int]) -> Features:
        features = np.full((len(tiles), *grid_shape, RESNET50.identity.width), np.nan, np.float32)
        if any(selected := [can_use_int8(tile) for tile in tiles]):
            features[selected] = self._quantized(tiles[selected], grid_shape)
        if (remaining := np.isnan(features[:, 0, 0, 0])).any():
            with self._lock:  # The float32 model is converted only once a tile needs it.
                if self._exact is None:
                    self._exact = FloatExtractor(load_conversion(self._source, "float32")[0])
            features[remaining] = self._exact(tiles[remaining], grid_shape)
        return features


def can_use_int8(tile: RGB) -> bool:
    """Tell whether int8 is precise enough for this tile. The answer depends on no other tile."""
    if min(tile.shape[:2]) < _MIN_INT8_SIDE:
        return False
    green = np.ascontiguousarray(tile[..., 1])
    gradients = np.minimum(cv2.absdiff(green[::2, 2:], green[::2, :-2]), _GRADIENT_CLIP)
    sharpness = cv2.norm(cv2.Laplacian(green, cv2.CV_16S), cv2.NORM_L1) / green.size
    return cv2.mean(gradients)[0] >= _MIN_MEAN_GRADIENT and sharpness >= _MIN_MEAN_LAPLACIAN


def _pool_stages(stages: list[Features], grid_shape: tuple[int, int]) -> Features:
    pooled = []
    for maps in stages:
        count, _, width, channels = maps.shape
        bands = maps.reshape(count * grid_shape[0], -1, width * channels)
        # OpenCV averages bytes several times faster than numpy.
        rows = np.stack([cv2.reduce(band, 0, cv2.REDUCE_AVG, dtype=cv2.CV_32F) for band in bands])
        pooled.append(rows.reshape(count, *grid_shape, -1, channels).mean(axis=3, dtype=np.float32))
    return np.concatenate(pooled, axis=3)
