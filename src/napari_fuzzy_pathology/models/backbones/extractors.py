"""Select and cache the function that runs a backbone on a device."""

from functools import partial
from pathlib import Path

import cv2
import numpy as np
from scipy.special import softmax

from ...image.rgb import RGB
from ...progress import Progress
from .. import histology_io
from ..backends.base import Backend, BackendCache
from ..backends.onnx_backend import OnnxBackend, attach_weights
from .cache import load_conversion
from .layout import COLUMNS, ExtractFeatures, Features, WeightsSource
from .onnx_extractors import FloatExtractor, Int8Extractor, MixedExtractor

HISTOLOGY_PATH = Path(histology_io.ENTRY.weights)
HISTOLOGY_GRAPH_PATH = HISTOLOGY_PATH.with_suffix(".graph.onnx")

_MIN_INT8_COSINE = 0.995
_EXTRACTORS = BackendCache[ExtractFeatures](capacity=3)


def get_extractor(
    source: WeightsSource | None, device: str, exact: bool, progress: Progress
) -> ExtractFeatures:
    """Return the extractor for a device from `resolve_device`. None is the shipped backbone."""
    if source is None:
        key = HISTOLOGY_PATH, device, exact
        return _EXTRACTORS.get_or_build(key, partial(_build_histology_extractor, *key))
    build = partial(_build_downloaded_extractor, source, device, exact, progress)
    return _EXTRACTORS.get_or_build((source, source.path.stat().st_mtime_ns, device, exact), build)


def _build_downloaded_extractor(
    source: WeightsSource, device: str, exact: bool, progress: Progress
) -> ExtractFeatures:
    if device != "cpu":
        from ..backends.torch_backend import TorchBackend
        from .modules import load_extractor

        backend = TorchBackend(load_extractor(source), device, half=True, exact=exact)
        return lambda tiles, grid_shape: backend(tiles, grid_shape)[0]
    if source.outputs == "stages" and not exact:
        model, metadata = load_conversion(source, "int8", progress)
        if metadata["min_cosine"] >= _MIN_INT8_COSINE:
            steps = np.array(metadata["steps"], np.float32)
            return MixedExtractor(source, Int8Extractor(model, steps))
    return FloatExtractor(load_conversion(source, "float32", progress)[0])


def _build_histology_extractor(path: Path, device: str, exact: bool) -> ExtractFeatures:
    weights = histology_io.read_histology_weights(path)
    backend: Backend
    if device == "cpu":
        backend = OnnxBackend(attach_weights(HISTOLOGY_GRAPH_PATH.read_bytes(), weights))
    else:
        from ..backends.torch_backend import TorchBackend
        from ..blocks import load_weights
        from ..histology_net import HistologyNet

        backend = TorchBackend(load_weights(HistologyNet(), weights), device, exact=exact)
    return partial(_extract_histology_features, backend)


def _extract_histology_features(
    backend: Backend, images: RGB, grid_shape: tuple[int, int]
) -> Features:
    """Return class probabilities and textures, and the colour, which the network ignores."""
    (maps,) = backend(images)
    for stage in ("tissue", "cell_type", "specimen"):
        maps[:, COLUMNS[stage]] = softmax(maps[:, COLUMNS[stage]], axis=1)
    (count, channels, height, _), (rows, columns) = maps.shape, grid_shape
    pooled = maps.reshape(count, channels, rows, height // rows, columns, -1).mean(axis=(3, 5))
    colours = [cv2.resize(image, (columns, rows), interpolation=cv2.INTER_AREA) for image in images]
    densities = -np.log((np.stack(colours) + np.float32(8)) / 263)
    return np.concatenate([np.moveaxis(pooled, 1, 3), densities], axis=3)
